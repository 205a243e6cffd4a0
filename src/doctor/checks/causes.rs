//! One fault shows in many checks. This tells the cause from its effects, so that the reader mends the right thing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::doctor::finding::{Finding, Severity};

const IDLE: &[&str] =
    &["not-ready", "no-leader", "claim-waiting", "snapshot-overdue", "reclaim-waiting", "usage-stale"];
const MOUNTS: &[&str] = &["export-stale", "export-hangs", "export-error", "directory-missing", "mount-failed"];
const REFUSALS: &[&str] = &["claim-refused"];
const UNUSED: &[&str] = &["export-unused"];

/// The faults of an install that have effects, from the most basic, each with the checks that it can set off. A fault
/// also explains the other findings of its own check.
const CAUSES: [(&str, &[&[&str]]); 25] = [
    ("former-mount", &[IDLE]),
    ("export-mount", &[IDLE]),
    ("server-unreachable", &[IDLE, UNUSED, MOUNTS]),
    ("not-exported", &[IDLE, UNUSED, MOUNTS, REFUSALS, &["export-permissions"]]),
    ("mount-helper", &[IDLE]),
    ("nfs-version", &[IDLE]),
    ("mount-options", &[IDLE]),
    ("mount-failed", &[IDLE]),
    ("export-unbound", &[IDLE, &["not-running"]]),
    ("not-nfs", &[IDLE, UNUSED, REFUSALS]),
    ("export-stale", &[IDLE, UNUSED, MOUNTS, REFUSALS]),
    ("export-hangs", &[IDLE, UNUSED, MOUNTS, REFUSALS]),
    ("export-error", &[IDLE, UNUSED, REFUSALS]),
    ("export-overlap", &[IDLE, REFUSALS]),
    ("export-unused", &[IDLE, REFUSALS]),
    ("not-running", &[IDLE]),
    ("rbac-namespace", &[IDLE, REFUSALS]),
    ("missing-access", &[IDLE, REFUSALS]),
    ("older-provisioner", &[&["claim-waiting"]]),
    ("not-ready", &[IDLE]),
    ("no-leader", &[IDLE]),
    ("export-full", &[&["claim-waiting"]]),
    ("export-read-only", &[&["claim-waiting"]]),
    ("other-owners", &[&["usage-partial"]]),
    ("volume-server", &[]),
];

fn rank(finding: &Finding) -> usize {
    CAUSES.iter().position(|(check, _)| *check == finding.check).unwrap_or(CAUSES.len())
}

/// What the fault of one export can set off beyond that export.
#[derive(Clone, Copy)]
enum Reach {
    Nothing,
    /// What is of no export, since rule 18 makes the Lease depend on the export `default`.
    Install,
    /// It keeps the pod from starting, so that every export is idle.
    AllWork,
}

pub struct Cause {
    check: &'static str,
    title: String,
    effects: &'static [&'static [&'static str]],
    export: Option<Arc<str>>,
    reach: Reach,
}

impl Cause {
    /// Finds the faults of one install that no more basic one explains, and marks their effects. `default` is what the
    /// findings of that export have as theirs.
    pub fn among(findings: &mut [Finding], default: Option<Arc<str>>) -> Vec<Self> {
        let exports: BTreeSet<_> = findings.iter().map(|finding| finding.export.clone()).collect();
        let mut causes = Vec::new();
        for (check, effects) in CAUSES {
            for export in &exports {
                let is_alike = |it: &&Finding| it.check == check && it.export == *export;
                let is_candidate = |it: &&Finding| it.severity == Severity::Fault && it.effect_of.is_none();
                let is_of_pod = |it: &Finding| it.object.starts_with("Pod ");
                // What the server says is more exact than what a pod has met.
                let fault = findings.iter().filter(is_alike).filter(is_candidate).min_by_key(|it| is_of_pod(it));
                let Some(title) = fault.map(Finding::title) else { continue };
                let reach = if check == "export-unbound" || findings.iter().filter(is_alike).any(is_of_pod) {
                    Reach::AllWork
                } else if *export == default {
                    Reach::Install
                } else {
                    Reach::Nothing
                };
                let cause = Self { check, title, effects, export: export.clone(), reach };
                cause.explain(findings);
                causes.push(cause);
            }
        }
        causes
    }

    fn reaches(&self, finding: &Finding) -> bool {
        match self.reach {
            _ if self.export.is_none() || self.export == finding.export => true,
            _ if self.check == finding.check => false,
            Reach::Nothing => false,
            Reach::Install => finding.export.is_none(),
            Reach::AllWork => finding.export.is_none() || IDLE.contains(&finding.check),
        }
    }

    pub fn explain(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| !finding.stands_alone && finding.title() != self.title) {
            let follows =
                finding.check == self.check || self.effects.iter().any(|checks| checks.contains(&finding.check));
            if follows && self.reaches(finding) {
                finding.effect_of.get_or_insert_with(|| self.title.clone());
            }
        }
    }
}

/// Puts each effect right after its cause, and the more basic causes first. Otherwise the order stays.
pub fn put_causes_first(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| (finding.severity, rank(finding)));
    let places: HashMap<_, _> = findings.iter().enumerate().rev().map(|(place, it)| (it.title(), place)).collect();
    findings.sort_by_cached_key(|finding| {
        let title = finding.effect_of.clone().unwrap_or_else(|| finding.title());
        (places.get(&title).copied(), finding.effect_of.is_some())
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::fault;

    #[test]
    fn effects_follow_their_cause_and_a_fault_of_its_own_stays_apart() {
        let found = [
            ("missing-access", "Deployment a"),
            ("no-leader", "Lease a"),
            ("not-exported", "Pod a"),
            ("not-exported", "server nas"),
        ];
        let mut findings = found.map(|(check, object)| fault(check, object, "", ""));
        assert_eq!(Cause::among(&mut findings, None).len(), 2);
        put_causes_first(&mut findings);
        let told = findings.map(|finding| (finding.title(), finding.effect_of.is_some()));
        let expected = [
            ("not-exported: server nas", false),
            ("not-exported: Pod a", true),
            ("no-leader: Lease a", true),
            ("missing-access: Deployment a", false),
        ];
        assert_eq!(told, expected.map(|(title, is_effect)| (title.to_owned(), is_effect)));
    }

    #[test]
    fn the_fault_of_one_export_explains_nothing_of_another_unless_it_stops_the_pod() {
        let others = [("export-hangs", "c"), ("claim-waiting", "a"), ("claim-waiting", "b"), ("no-leader", "")];
        let cases = [
            ("export-hangs", "export x", "a", [false, true, false, false]),
            ("export-hangs", "export x", "default", [false, false, false, true]),
            ("export-mount", "Pod x", "a", [false, true, true, true]),
        ];
        for (check, object, export, expected) in cases {
            let on = |check, object, export: &str| {
                fault(check, object, "", "").on((!export.is_empty()).then(|| export.into()))
            };
            let mut findings = vec![on(check, object, export)];
            findings.extend(others.map(|(check, export)| on(check, export, export)));
            Cause::among(&mut findings, Some("default".into()));
            let is_effect = |it: &Finding| it.effect_of == Some(findings[0].title());
            assert_eq!(Vec::from_iter(findings[1..].iter().map(is_effect)), expected, "{check} of {export}");
        }
    }
}
