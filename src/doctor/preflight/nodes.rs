//! The provisioner needs `openat2`, which the older one did not.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    doctor::finding::{Finding, fault},
    model::text::abridged,
};

const OLDEST_LINUX: (u32, u32) = (5, 6);
pub const UNREAD: &str = "The nodes could not be read. Each needs Linux 5.6 or later";

pub struct NodeFacts {
    name: String,
    labels: BTreeMap<String, String>,
    kernel: String,
}

impl NodeFacts {
    /// Absent unless it runs Linux.
    pub fn of(node: &Node) -> Option<Self> {
        let info = node.status.as_ref()?.node_info.as_ref().filter(|info| info.operating_system != "windows")?;
        Some(Self { name: node.name_any(), labels: node.labels().clone(), kernel: info.kernel_version.clone() })
    }

    fn is_too_old(&self) -> bool {
        let mut numbers = self.kernel.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok());
        numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_LINUX)
    }
}

/// A fault if the pod's `nodeSelector` admits a node on which the provisioner cannot work.
pub fn old_kernels(object: &str, selector: Option<&BTreeMap<String, String>>, nodes: &[NodeFacts]) -> Option<Finding> {
    let selector = selector.into_iter().flatten();
    let is_eligible = |node: &&NodeFacts| selector.clone().all(|(key, value)| node.labels.get(key) == Some(value));
    let old = nodes.iter().filter(is_eligible).filter(|node| node.is_too_old());
    let old: Vec<_> = old.map(|node| format!("{} ({})", node.name, node.kernel)).collect();
    let cause = format!(
        "the provisioner needs Linux 5.6 or later, and would bind no claim on these nodes: {}",
        abridged(&old.join(", "), 2000)
    );
    let fix = "Upgrade their kernels, or first give the provisioner a nodeSelector that only newer nodes match. Pods that \
               only use volumes can run on any node";
    (!old.is_empty()).then(|| fault("old-kernel", object, cause, fix))
}
