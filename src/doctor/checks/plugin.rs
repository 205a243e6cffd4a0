//! The node plugin of an install that has it turned on.

use crate::doctor::{
    facts::Facts,
    finding::{Finding, fault},
    install::Install,
};

pub const NODE_PLUGIN: &str = "node-plugin";

pub fn check(facts: &Facts, install: &Install) -> Option<Finding> {
    let driver = install.identity.driver.as_ref()?;
    if facts.focus.is_some() && facts.bound().all(|(_, volume)| volume.spec.driver.is_none()) {
        return None;
    }
    let Some(plugin) = facts.plugins.as_ref()?.iter().find(|plugin| plugin.driver == *driver) else {
        let cause =
            format!("the node plugin {driver} is not installed, so no new pod can mount a volume that needs it");
        let fix = "Apply the chart again with csi.enabled=true, which makes its DaemonSet";
        return Some(fault(NODE_PLUGIN, &format!("CSIDriver {driver}"), cause, fix));
    };
    let cause = format!(
        "the node plugin is ready on {} of {} nodes, and only there can a new pod mount a volume that needs it",
        plugin.ready, plugin.nodes
    );
    let fix = format!(
        "Check csi.image, csi.nodeSelector and that its namespace allows privileged pods: kubectl describe --namespace \
         {} daemonset/{}",
        plugin.namespace, plugin.name
    );
    let finding = fault(NODE_PLUGIN, &format!("DaemonSet {}/{}", plugin.namespace, plugin.name), cause, fix);
    match plugin.ready {
        0 => Some(finding),
        // A node may simply be down, or the plugin be starting there.
        ready => (ready < plugin.nodes).then(|| finding.softened()),
    }
}
