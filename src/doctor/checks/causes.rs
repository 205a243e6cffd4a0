//! One fault shows in many checks. This tells the cause from its effects, so that the reader mends the right thing.

use std::collections::HashMap;

use crate::doctor::finding::{Finding, Severity};

const IDLE: &[&str] =
    &["not-ready", "no-leader", "claim-waiting", "snapshot-overdue", "reclaim-waiting", "usage-stale"];
const MOUNTS: &[&str] = &["export-stale", "export-hangs", "export-error", "directory-missing", "mount-failed"];
const REFUSALS: &[&str] = &["claim-refused"];

/// The faults of an install that have effects, from the most basic, each with the checks that it can set off. A fault
/// also explains the other findings of its own check.
const CAUSES: [(&str, &[&[&str]]); 22] = [
    ("former-mount", &[IDLE]),
    ("server-unreachable", &[IDLE, MOUNTS]),
    ("not-exported", &[IDLE, MOUNTS, REFUSALS, &["export-permissions"]]),
    ("mount-helper", &[IDLE]),
    ("nfs-version", &[IDLE]),
    ("mount-options", &[IDLE]),
    ("mount-failed", &[IDLE]),
    ("export-unbound", &[IDLE, &["not-running"]]),
    ("not-nfs", &[IDLE, REFUSALS]),
    ("export-stale", &[IDLE, MOUNTS, REFUSALS]),
    ("export-hangs", &[IDLE, MOUNTS, REFUSALS]),
    ("export-error", &[IDLE, REFUSALS]),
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

pub struct Cause {
    check: &'static str,
    title: String,
    effects: &'static [&'static [&'static str]],
}

impl Cause {
    /// Finds the faults of one install that no more basic one explains, and marks their effects.
    pub fn among(findings: &mut [Finding]) -> Vec<Self> {
        let mut causes = Vec::new();
        for (check, effects) in CAUSES {
            let is_candidate =
                |it: &&Finding| it.check == check && it.severity == Severity::Fault && it.effect_of.is_none();
            // What the server says is more exact than what a pod has met.
            let fault = findings.iter().filter(is_candidate).min_by_key(|finding| finding.object.starts_with("Pod "));
            if let Some(cause) = fault.map(|fault| Self { check, title: fault.title(), effects }) {
                cause.explain(findings);
                causes.push(cause);
            }
        }
        causes
    }

    pub fn explain(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| !finding.stands_alone && finding.title() != self.title) {
            if finding.check == self.check || self.effects.iter().any(|checks| checks.contains(&finding.check)) {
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
        assert_eq!(Cause::among(&mut findings).len(), 2);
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
}
