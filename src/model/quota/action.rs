//! What the quota agent does about one wish. It keeps no state: the kernel's quotas say how far it has come.
//!
//! A project is signed before any directory gets its id, and gets a real limit only after all files have that id.

use super::{amount::Amount, status::Refusal, wish::RequestedLimit};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub limit: Amount,
    pub used: Amount,
}

/// The project that a directory is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Project {
    None,
    Ours {
        id: u32,
        quota: Quota,
    },
    /// One of ours that is another directory's. A folder that is moved out of a volume keeps that volume's id.
    Borrowed,
    Administrators(u32),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    /// Take the directory and its files out of their project, and then decide again.
    Leave,
    SetLimit {
        id: u32,
        limit: Amount,
    },
    /// Put the directory and its files in this project, or else in a new one, and then set the limit.
    Adopt {
        id: Option<u32>,
        limit: Amount,
    },
}

/// No limit is set below what is used, since that would stop an application that runs.
pub fn check_fit(used: Amount, limit: Amount) -> Result<(), Refusal> {
    if used.fits(limit) { Ok(()) } else { Err(Refusal::TooLarge { used, limit }) }
}

/// `above` is the first project that a directory on the way to this one is in.
pub fn next_action(wished: RequestedLimit, above: Project, own: Project) -> Result<Action, Refusal> {
    match above {
        Project::None => {}
        Project::Ours { .. } | Project::Borrowed => return Err(Refusal::Nested),
        Project::Administrators(id) => return Err(Refusal::InAdministratorsProject(id)),
    }
    let limit = match wished {
        RequestedLimit::Bytes(size) => Amount::limit_for(size),
        RequestedLimit::Lifted => Amount::UNLIMITED,
    };
    match own {
        Project::Administrators(id) => Err(Refusal::InAdministratorsProject(id)),
        Project::Borrowed => Ok(Action::Leave),
        Project::None if wished == RequestedLimit::Lifted => Ok(Action::Nothing),
        Project::None => Ok(Action::Adopt { id: None, limit }),
        Project::Ours { quota, .. } if quota.limit == limit => Ok(Action::Nothing),
        Project::Ours { id, .. } if wished == RequestedLimit::Lifted => Ok(Action::SetLimit { id, limit }),
        Project::Ours { id, quota } if quota.limit == Amount::UNLIMITED => Ok(Action::Adopt { id: Some(id), limit }),
        Project::Ours { id, quota } if quota.limit.fits(limit) => Ok(Action::SetLimit { id, limit }),
        Project::Ours { id, quota } => check_fit(quota.used, limit).map(|()| Action::SetLimit { id, limit }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_action_follows_from_the_projects() {
        let [small, large] = [1 << 20, 9 << 20].map(Amount::limit_for);
        let used = Amount { bytes: 20 << 20, inodes: 1 };
        let ours = |limit, used| Project::Ours { id: 5, quota: Quota { limit, used } };
        let little = Amount::default();
        let [to_small, to_large] = [small, large].map(|limit| RequestedLimit::Bytes(limit.bytes));
        let set = |limit| Ok(Action::SetLimit { id: 5, limit });
        let theirs = || Err(Refusal::InAdministratorsProject(3));
        for (wished, above, own, action) in [
            (to_small, Project::None, Project::None, Ok(Action::Adopt { id: None, limit: small })),
            (to_small, Project::None, ours(Amount::UNLIMITED, little), Ok(Action::Adopt { id: Some(5), limit: small })),
            (to_small, Project::None, ours(small, used), Ok(Action::Nothing)),
            (to_large, Project::None, ours(small, used), set(large)),
            (to_small, Project::None, ours(large, little), set(small)),
            (to_small, Project::None, ours(large, used), Err(Refusal::TooLarge { used, limit: small })),
            (RequestedLimit::Lifted, Project::None, ours(small, used), set(Amount::UNLIMITED)),
            (RequestedLimit::Lifted, Project::None, Project::None, Ok(Action::Nothing)),
            (RequestedLimit::Lifted, Project::None, Project::Administrators(3), theirs()),
            (to_small, Project::None, Project::Administrators(3), theirs()),
            (RequestedLimit::Lifted, Project::None, Project::Borrowed, Ok(Action::Leave)),
            (to_small, Project::Administrators(3), Project::None, theirs()),
            (to_large, ours(small, little), ours(small, little), Err(Refusal::Nested)),
            (RequestedLimit::Lifted, ours(small, little), ours(small, little), Err(Refusal::Nested)),
        ] {
            assert_eq!(next_action(wished, above, own), action, "{wished:?} {above:?} {own:?}");
        }
    }
}
