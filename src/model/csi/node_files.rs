//! The files in a disk's directory through which the leader and the nodes talk, since a node has no credentials.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{error::Explanation, paths::names::digest, text::shell_word};

const PREFIX: &str = ".nfs-provisioner-disk-";
pub const HOLDER: &str = ".nfs-provisioner-disk-holder";
pub const REQUEST: &str = ".nfs-provisioner-disk-request";
/// These two are in the folder of a request, beside the copy.
pub const ANSWER: &str = ".nfs-provisioner-disk-answer";
pub const COW: &str = ".nfs-provisioner-disk-cow";
pub const COPY_PREFIX: &str = ".nfs-provisioner-disk-copy-";
pub const STOP_PREFIX: &str = ".nfs-provisioner-disk-stop-";

pub fn is_node_file(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

/// Who attached the disk last. Only that node may heal it, or answer a request.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub node: String,
    /// Stands for the PV's handle.
    pub volume: String,
}

/// The leader's wish for a copy of the attached disk.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    /// The bytes that the copy and the COW file may take together.
    pub budget: u64,
}

impl Request {
    /// The leader makes it, so a node that is late finds no place to write in.
    pub fn folder(&self) -> String {
        format!("{COPY_PREFIX}{}", digest(&self.id))
    }

    /// The most that the COW file may take, and the most that the copy may.
    pub fn shares(&self, disk_bytes: u64) -> (u64, u64) {
        let cow = (self.budget / 4).min(disk_bytes.saturating_add(1 << 20)) & !0xffff;
        (cow, self.budget - cow)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// It has read this many bytes.
    Copying(u64),
    Done,
    NoRoom,
    Failed(String),
}

/// A node's note that the disk has stopped there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    pub node: String,
    /// By the node's clock, as the start of a container is.
    pub healed_at: Option<Timestamp>,
}

/// A running pod that has the disk.
#[derive(Clone, Debug)]
pub struct DiskUser {
    pub name: String,
    pub node: String,
    /// The earliest start of its running containers that mount the disk.
    pub running_since: Option<Timestamp>,
}

impl Stop {
    pub fn file(node: &str) -> String {
        format!("{STOP_PREFIX}{}", digest(node))
    }

    /// Whether the pod still has the mount that is dead. Kubernetes gives a start in whole seconds.
    pub fn strands(&self, pod: &DiskUser) -> bool {
        let has_old_mount = |at: Timestamp| pod.running_since.is_some_and(|since| since.as_second() < at.as_second());
        pod.node == self.node && self.healed_at.is_none_or(has_old_mount)
    }

    pub fn explain(&self, namespace: &str, pod: &DiskUser) -> Explanation {
        let DiskUser { name, node, .. } = pod;
        let (state, first) = match self.healed_at {
            Some(_) => ("It has been attached again, but only a container that restarts gets that", "Delete"),
            None => (
                "It is not attached again beside this pod if the export has refused its writes, if another node has had it, \
                 or while the provisioner copies it",
                "Free space if the export is full. Then delete",
            ),
        };
        Explanation {
            cause: format!("the disk has stopped on the node {node}, and the pod {name} cannot use it. {state}"),
            fix: Some(format!(
                "{first} the pod: kubectl delete pod --namespace {} {}",
                shell_word(namespace),
                shell_word(name)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_stranded_until_it_has_restarted_on_a_healed_disk() {
        let at = |millisecond| Timestamp::from_millisecond(millisecond).ok();
        let cases = [
            // the pod's node, its start, the healing, it is stranded
            ("one", at(1000), None, true),
            ("one", None, None, true),
            ("two", at(1000), None, false),
            ("one", at(1000), at(2500), true),
            ("one", at(2000), at(2500), false),
            ("one", None, at(2500), false),
        ];
        for (node, running_since, healed_at, is_stranded) in cases {
            let pod = DiskUser { name: "db".into(), node: node.into(), running_since };
            assert_eq!(Stop { node: "one".into(), healed_at }.strands(&pod), is_stranded, "{pod:?} {healed_at:?}");
        }
    }

    #[test]
    fn a_request_leads_nowhere_else_and_its_shares_keep_to_the_budget() {
        for budget in [0, 1, 1 << 20, 1 << 40, u64::MAX] {
            let request = Request { id: "../../etc".into(), budget };
            assert!(is_node_file(request.folder().as_bytes()) && !request.folder().contains('/'));
            let (cow, copy) = request.shares(1 << 30);
            assert!(cow + copy == budget && cow <= (1 << 30) + (1 << 20), "{budget}");
        }
    }
}
