//! Explains kubelet's events on a pod that cannot mount.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::pods::pod_object;
use crate::{
    doctor::{
        facts::Facts,
        finding::{Finding, fault},
    },
    model::{kubernetes::objects::Volume, text::abridged},
};

pub const DIRECTORY_MISSING: &str = "directory-missing";

/// Words of mount(8), mount.nfs or kubelet in lower case, the check, the cause, and the fix. The first that fits counts.
const KNOWN: [(&[&str], &str, &str, &str); 11] = [
    (
        &["not found in the list of registered csi drivers"],
        "node-plugin",
        "the node plugin is not registered on the node",
        "Check that its pod on that node is Ready, and read its log. It needs Kubernetes 1.29, and kubelet's root \
         directory in the chart's csi.kubeletDir",
    ),
    (
        &["the disk is in use"],
        "disk-in-use",
        "another node or a copy holds the disk's lock",
        "Stop the disk's pods on the other node. The lock of a node that is dead ends with the server's lease",
    ),
    (
        &["a second node from writing"],
        "mount-options",
        "the node's mount could not keep a second node from writing to the disk",
        "Put nfsvers=4.2 in the PV's mountOptions, and remove soft, nolock and local_lock",
    ),
    (
        &["helper program", "wrong fs type", "unknown filesystem type", "didn't pass remote address"],
        "mount-helper",
        "the node has no NFS mount helper",
        "Install nfs-common (Debian, Ubuntu) or nfs-utils on every node",
    ),
    (
        &["protocol not supported", "requested nfs version", "program not registered"],
        "nfs-version",
        "the server does not serve the NFS version in its mount options",
        "Put a version that the server serves in the PV's and the class's mountOptions, or turn this one on at \
         the server",
    ),
    (
        &["incorrect mount option", "parsing error on", "rpc.statd is not running"],
        "mount-options",
        "the node cannot use its mount options",
        "Correct the PV's and the class's mountOptions. NFSv3 needs rpc.statd on the node, or nolock",
    ),
    (
        &["access denied by server"],
        "not-exported",
        "the server does not export that path to this node",
        "On the server, export the path to every node's address in /etc/exports, and run `exportfs -ra`. A BSD \
         server also needs the option -alldirs, or it lets nobody mount a directory inside the export",
    ),
    (
        &["no such file or directory"],
        "not-exported",
        "the server has no such path, or does not export it to this node",
        "Compare the path with /etc/exports on the server. NFSv4 counts its paths from the export with fsid=0, \
         if there is one",
    ),
    (
        &["operation not permitted"],
        "not-exported",
        "the server refuses the node's source port or security flavour",
        "If the node is behind NAT, add the option insecure to the export on the server. Also check the export's \
         sec= option",
    ),
    (
        &["failed to resolve server"],
        "server-unreachable",
        "the node cannot resolve the server's name",
        "Use an address, or a name that the node's own DNS knows: nodes do not use the cluster's DNS",
    ),
    (
        &["timed out", "connection refused", "no route to host", "network is unreachable", "deadline exceeded"],
        "server-unreachable",
        "the node gets no answer from the server",
        "Check that the NFS service runs, and that the node may reach TCP port 2049, and for NFSv3 rpcbind and mountd",
    ),
];

pub struct Failure {
    pub check: &'static str,
    pub cause: String,
    pub fix: String,
}

impl Failure {
    pub fn finding(self, pod: &Pod, source: &str) -> Finding {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("its node");
        fault(
            self.check,
            &pod_object(pod),
            format!("the pod cannot mount {source} on {node}: {}", self.cause),
            self.fix,
        )
    }
}

/// What the chosen messages say of a pod that has not started. They are about a volume, or else an export's root.
pub fn read(facts: &Facts, pod: &Pod, is_volume: bool, is_chosen: impl Fn(&str) -> bool) -> Option<Failure> {
    pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Pending"))?;
    let messages = facts.warnings_of(pod.metadata.uid.as_deref()?, "FailedMount");
    // kubelet's bare "timed out" follows the message that has the cause, and must not hide it.
    let message =
        messages.iter().filter(|message| is_chosen(message)).max_by_key(|message| message.contains("Output:"))?;
    let output = message.rsplit("Output:").next().unwrap_or(message).split_whitespace().collect::<Vec<_>>().join(" ");
    let describe = format!("kubectl describe --namespace {} pod/{}", pod.namespace()?, pod.name_any());
    let (check, cause, fix) = classify(&output, is_volume).unwrap_or(("mount-failed", "the mount fails", &describe));
    Some(Failure { check, cause: format!("{cause} ({})", abridged(&output, 300)), fix: fix.into() })
}

/// Why a pod that has not started cannot mount a volume.
pub fn failure(facts: &Facts, pod: &Pod, volume: &Volume) -> Option<Finding> {
    let source = volume.nfs.as_ref().map_or(format!("PV {}", volume.name), |(server, path)| format!("{server}:{path}"));
    let failure = read(facts, pod, true, |message| message.contains(&source) || message.contains(&*volume.name))?;
    Some(failure.finding(pod, &source))
}

fn classify<'a>(output: &str, is_volume: bool) -> Option<(&'static str, &'a str, &'a str)> {
    let output = output.to_lowercase();
    if is_volume && output.contains("no such file or directory") {
        let fix = "Restore the directory on the server. If it is there, check that it is exported to this node";
        return Some((DIRECTORY_MISSING, "the server does not find the volume's directory", fix));
    }
    let known = KNOWN.iter().find(|(words, ..)| words.iter().any(|word| output.contains(word)));
    known.map(|&(_, check, cause, fix)| (check, cause, fix))
}
