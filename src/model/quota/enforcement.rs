//! A limit counts as in force only if the agent's status and the NFS server both show it.

use std::sync::Arc;

use super::{
    amount::{Amount, GRAIN},
    error::QuotaError,
    root::RootWrites,
    status::{Answer, Refusal, Status},
    wish::{LimitRequest, RequestedLimit},
};
use crate::model::error::Explanation;

/// The quota agent, as its status shows it.
#[derive(Clone, Debug, Default)]
pub enum Agent {
    #[default]
    Absent,
    Unreadable,
    Seen {
        status: Arc<Status>,
        is_running: bool,
        root: RootWrites,
    },
}

impl Agent {
    /// Its last status, if that says that the filesystem enforces. The limits outlast the agent.
    pub fn enforcing(&self) -> Result<&Status, QuotaError> {
        match self {
            Self::Absent => Err(QuotaError::NoAgent),
            Self::Unreadable => Err(QuotaError::UnreadableStatus),
            Self::Seen { status, .. } => status.unfit.clone().map_or(Ok(status), |unfit| Err(QuotaError::Unfit(unfit))),
        }
    }

    pub fn root(&self) -> RootWrites {
        if let Self::Seen { root, .. } = self { *root } else { RootWrites::default() }
    }

    /// Fails unless it can set a limit now.
    pub fn check_ready(&self) -> Result<(), QuotaError> {
        let status = self.enforcing()?;
        match self {
            Self::Seen { is_running: true, .. } => Ok(()),
            _ => Err(QuotaError::Stopped(status.written_at)),
        }
    }
}

/// What `statfs` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub total: Amount,
    pub free: Amount,
}

/// A directory beside the export's root. In a project, `statfs` gives the project's limit and what is left of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shown {
    pub inode: u64,
    pub directory: Capacity,
    pub export: Capacity,
}

impl Shown {
    pub fn has_limit(&self) -> bool {
        self.directory.total.bytes < self.export.total.bytes
    }

    /// Where the export has less left than the limit does, Linux gives the export's figures, which say nothing of it.
    fn used(&self, limit: Amount) -> Option<Amount> {
        let Capacity { total, free } = self.directory;
        let is_own = total == limit && (free.bytes == 0 || free.bytes.abs_diff(self.export.free.bytes) > GRAIN);
        is_own.then(|| Amount {
            bytes: total.bytes.saturating_sub(free.bytes),
            inodes: total.inodes.saturating_sub(free.inodes),
        })
    }
}

/// A limit that the server has. Unless `root` is limited too, it is kept up for other users, but not called enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InForce {
    pub limit: Amount,
    pub used: Option<Amount>,
    pub uncounted: u64,
    pub root: RootWrites,
}

impl InForce {
    /// The usage, if that is near the limit.
    pub fn nearly_full(&self) -> Option<Amount> {
        self.used.filter(|used| used.is_near(self.limit))
    }

    pub fn nearly_full_warning(&self, used: Amount) -> Explanation {
        Explanation {
            cause: format!("the volume holds {used}, and writes fail at its limit of {}", self.limit),
            fix: Some("Delete files that you do not need, or raise the claim's request".into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Enforcement {
    /// The volume has no limit of ours, and is to have none.
    Off,
    InForce(InForce),
    Failing(QuotaError),
}

impl Enforcement {
    pub fn in_force(&self) -> Option<InForce> {
        if let Self::InForce(in_force) = self { Some(*in_force) } else { None }
    }

    pub fn check(self) -> Result<Option<InForce>, QuotaError> {
        if let Self::Failing(error) = self { Err(error) } else { Ok(self.in_force()) }
    }

    /// A class that does not ask for a limit has no quarrel with one that the administrator, or a volume above, has.
    pub fn under(self, enforces: Option<bool>) -> Self {
        let is_anothers = matches!(
            self,
            Self::Failing(
                QuotaError::Refused { refusal: Refusal::InAdministratorsProject(_) | Refusal::Nested, .. }
                    | QuotaError::Shared { .. }
            )
        );
        if is_anothers && enforces != Some(true) { Self::Off } else { self }
    }
}

/// What has come of a wish. `path` is its directory on the server.
pub fn judge(wish: &LimitRequest, agent: &Agent, shown: &Shown, path: String) -> Enforcement {
    let outcome = || {
        let status = agent.enforcing()?;
        let answer = status.answer(&wish.key()).filter(|_| wish.inode == shown.inode);
        match (answer, wish.limit) {
            (Some(Answer::Refused(refusal)), _) => Err(QuotaError::Refused { path, refusal: *refusal }),
            (Some(Answer::Counting), _) => agent.check_ready().and(Err(QuotaError::Counting(path))),
            (None, _) => agent.check_ready().and(Err(QuotaError::Unanswered)),
            (Some(Answer::Granted { .. }), RequestedLimit::Lifted) if !shown.has_limit() => Ok(Enforcement::Off),
            (Some(Answer::Granted { .. }), RequestedLimit::Lifted) => Err(QuotaError::NotShown(path)),
            (Some(Answer::Granted { uncounted }), RequestedLimit::Bytes(size)) => {
                let limit = Amount::limit_for(size);
                if shown.directory.total.bytes != limit.bytes.min(shown.export.total.bytes) {
                    return Err(QuotaError::NotShown(path));
                }
                Ok(Enforcement::InForce(InForce { limit, used: shown.used(limit), uncounted, root: agent.root() }))
            }
        }
    };
    outcome().unwrap_or_else(Enforcement::Failing)
}

/// `statfs` does not show a limit that is larger than the export, so there the last wish has to tell.
pub fn may_have_left_a_limit(wish: &LimitRequest, status: &Status) -> bool {
    !matches!(
        (wish.limit, status.answer(&wish.key())),
        (_, Some(Answer::Refused(_))) | (RequestedLimit::Lifted, Some(Answer::Granted { .. }))
    )
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::{
        fixtures::path,
        quota::unfit::{Filesystem, Unfit},
    };

    const MIB: u64 = 1 << 20;

    fn wish(limit: RequestedLimit) -> LimitRequest {
        LimitRequest::new("pv".into(), path("a"), false, 7, limit)
    }

    fn agent(fitness: Result<Filesystem, Unfit>, wish: &LimitRequest, answer: Answer, is_running: bool) -> Agent {
        let status = Status::new(&fitness, [(&wish.key(), &answer)].into_iter(), Timestamp::UNIX_EPOCH);
        Agent::Seen { status: Status::decode(&status.encode()).unwrap().into(), is_running, root: RootWrites::Limited }
    }

    fn shown(total: u64, free: u64) -> Shown {
        let capacity = |total, free| Capacity {
            total: Amount { bytes: total * MIB, inodes: 5777 },
            free: Amount { bytes: free * MIB, inodes: 5770 },
        };
        Shown { inode: 7, directory: capacity(total, free), export: capacity(100, 10) }
    }

    #[test]
    fn a_limit_needs_both_the_status_and_statfs() {
        use QuotaError::{Counting, NoAgent, NotShown, Stopped, Unanswered};
        let asked = wish(RequestedLimit::Bytes(20 * MIB));
        let granted = || Answer::Granted { uncounted: 0 };
        let xfs = |answer, is_running| agent(Ok(Filesystem::Xfs), &asked, answer, is_running);
        let earlier = |is_running| agent(Ok(Filesystem::Xfs), &wish(RequestedLimit::Bytes(MIB)), granted(), is_running);
        let unfit = Unfit::NotEnforcing { device: "d".into() };
        for (agent, shown, outcome) in [
            (xfs(granted(), true), shown(20, 15), Ok(Some(5 * MIB))),
            (xfs(granted(), false), shown(20, 0), Ok(Some(20 * MIB))),
            (xfs(granted(), true), shown(20, 10), Ok(None)),
            (xfs(granted(), true), shown(100, 10), Err(NotShown("p".into()))),
            (xfs(granted(), true), shown(19, 10), Err(NotShown("p".into()))),
            (xfs(granted(), true), Shown { inode: 8, ..shown(20, 15) }, Err(Unanswered)),
            (xfs(Answer::Counting, true), shown(20, 15), Err(Counting("p".into()))),
            (earlier(true), shown(20, 15), Err(Unanswered)),
            (earlier(false), shown(20, 15), Err(Stopped(Timestamp::UNIX_EPOCH))),
            (Agent::Absent, shown(20, 15), Err(NoAgent)),
            // ext4 shows a limit that it only counts.
            (agent(Err(unfit.clone()), &asked, granted(), true), shown(20, 15), Err(QuotaError::Unfit(unfit))),
        ] {
            let judged = judge(&asked, &agent, &shown, "p".into()).check();
            assert_eq!(judged.map(|it| it.unwrap().used.map(|used| used.bytes)), outcome, "{agent:?} {shown:?}");
        }
    }

    #[test]
    fn a_limit_above_the_exports_size_is_in_force_but_gives_no_usage() {
        let asked = wish(RequestedLimit::Bytes(500 * MIB));
        let agent = agent(Ok(Filesystem::Ext4), &asked, Answer::Granted { uncounted: 2 }, true);
        let in_force = judge(&asked, &agent, &shown(100, 10), "p".into()).in_force().unwrap();
        assert_eq!((in_force.used, in_force.uncounted), (None, 2));
    }
}
