//! An export that a replica does not use, while it may serve the others.

use crate::doctor::{
    facts::{InstallFacts, Site},
    finding::{Finding, fault},
};

pub fn check(examined: &InstallFacts, site: &Site) -> Vec<Finding> {
    // With one export the pod is not ready, which has a finding of its own.
    let statuses = examined.statuses.iter().filter(|_| examined.install.has_several_exports());
    let told = statuses.flat_map(|(pod, status)| status.unused_exports.iter().map(move |unused| (pod, unused)));
    let findings = told.filter(|(_, unused)| unused.name == site.named.name).map(|(pod, unused)| {
        if unused.overlaps {
            let fix = format!("Correct or remove {} in the chart's values. No data is touched", site.named.chart_key);
            return fault("export-overlap", &site.object(), &unused.cause, fix);
        }
        let cause = format!("the pod {pod} runs, but does not use {}: {}", site.named, unused.cause);
        fault("export-unused", &site.object(), cause, "Mend that, and the work on this export resumes by itself")
    });
    findings.collect()
}
