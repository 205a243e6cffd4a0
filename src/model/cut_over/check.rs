//! Whether the pods of some claims can be stopped for a moment, and which of them still count.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::CutOverError;
use crate::model::kubernetes::objects::ClaimRef;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodRef {
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// An unfinished pod that has a node, and so may have the volume mounted.
#[derive(Clone, Debug, Default)]
pub struct User {
    pub pod: PodRef,
    /// The names of the claims that it mounts.
    pub claims: Vec<String>,
    /// The kind of its controller.
    pub controller: Option<String>,
    /// When its grace period ends, if it is being deleted.
    pub deleted_by: Option<Timestamp>,
    /// The budgets that its eviction would draw on, as `namespace/name`.
    pub budgets: Vec<String>,
}

impl User {
    pub fn mounts(&self, claim: &ClaimRef) -> bool {
        self.pod.namespace == claim.namespace && self.claims.iter().any(|name| *name == claim.name)
    }
}

#[derive(Clone, Debug)]
pub struct Budget {
    /// As `namespace/name`.
    pub name: String,
    pub allowed: usize,
}

/// A pod that is being deleted already is only waited for.
pub fn to_evict(users: &[User]) -> impl Iterator<Item = &User> {
    users.iter().filter(|user| user.deleted_by.is_none())
}

pub fn check_users(users: &[User], budgets: &[Budget], may_restart: bool) -> Result<(), CutOverError> {
    for user in to_evict(users) {
        match user.controller.as_deref() {
            None => return Err(CutOverError::BarePod(user.pod.key())),
            Some("Job") => return Err(CutOverError::JobPod(user.pod.key())),
            Some(_) if !may_restart => return Err(CutOverError::InUse(user.pod.key())),
            Some(_) => {}
        }
    }
    for Budget { name, allowed } in budgets {
        let pods = to_evict(users).filter(|user| user.budgets.contains(name)).count();
        if pods > *allowed {
            return Err(CutOverError::Budget { name: name.clone(), pods, allowed: *allowed });
        }
    }
    Ok(())
}

/// Whether a pod may still write. One whose server is dead cannot, and may never end by itself.
pub fn still_counts(user: &User, is_server_dead: bool, now: Timestamp) -> bool {
    !(is_server_dead && user.deleted_by.is_some_and(|deadline| deadline < now))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(controller: Option<&str>, is_deleted: bool) -> User {
        User {
            controller: controller.map(Into::into),
            deleted_by: is_deleted.then_some(Timestamp::UNIX_EPOCH),
            budgets: vec!["app/budget".into()],
            ..User::default()
        }
    }

    #[test]
    fn only_pods_that_come_back_are_evicted_and_only_when_asked() {
        let managed = || user(Some("StatefulSet"), false);
        let cases = [
            // users, allowed by the budget, --restart, the start of the refusal
            (vec![], 0, false, ""),
            (vec![managed()], 1, false, "InUse"),
            (vec![managed()], 1, true, ""),
            (vec![managed(), managed()], 1, true, "Budget"),
            (vec![managed(), user(None, true)], 1, true, ""),
            (vec![user(Some("Job"), true)], 0, false, ""),
            (vec![user(Some("Job"), false)], 1, true, "JobPod"),
            (vec![managed(), user(None, false)], 2, true, "BarePod"),
        ];
        for (number, (users, allowed, may_restart, expected)) in cases.into_iter().enumerate() {
            let refusal = check_users(&users, &[Budget { name: "app/budget".into(), allowed }], may_restart).err();
            let shown = refusal.map(|refusal| format!("{refusal:?}")).unwrap_or_default();
            assert_eq!(shown.split(['(', ' ']).next(), Some(expected), "case {number}");
        }
    }

    #[test]
    fn a_pod_past_its_grace_period_counts_unless_its_server_is_dead() {
        let later = Timestamp::UNIX_EPOCH + std::time::Duration::from_secs(1);
        let counts = |is_deleted, is_dead, now| still_counts(&user(None, is_deleted), is_dead, now);
        assert!(counts(true, false, later) && counts(false, true, later) && counts(true, true, Timestamp::UNIX_EPOCH));
        assert!(!counts(true, true, later));
    }
}
