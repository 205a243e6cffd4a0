//! Whom the server takes a call to be from.
//!
//! `root_squash` maps only uid 0, so a thread that has called `setfsuid` does what that user can do. A call that the
//! server refuses us is therefore made again as the owners of the entries that it concerns.

use std::marker::PhantomData;

use nix::{
    errno::Errno,
    unistd::{Gid, Uid, geteuid, setfsgid, setfsuid},
};
use parking_lot::Mutex;
use rustix::thread::{CapabilitySet, capabilities};

use crate::model::acting::Acting;
pub use crate::model::acting::Owner;

pub fn has_capabilities(wanted: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted))
}

impl Acting {
    pub fn of_this_process(is_wanted: bool) -> Self {
        Self::new(is_wanted, geteuid().is_root(), has_capabilities(CapabilitySet::SETUID | CapabilitySet::SETGID))
    }
}

/// Gives its thread another identity until it is dropped. It spans one call, since a new thread would inherit it.
struct Guard {
    before: (Uid, Gid),
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Guard {
    fn new(owner: Owner) -> nix::Result<Self> {
        let wanted = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
        let switch = || (setfsuid(wanted.0), setfsgid(wanted.1));
        let guard = Self { before: switch(), stays_on_its_thread: PhantomData };
        // These calls report no failure, but each returns the id that was in force.
        if switch() == wanted { Ok(guard) } else { Err(Errno::EPERM) }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        setfsuid(self.before.0);
        setfsgid(self.before.1);
    }
}

fn call_as<T>(owner: Option<Owner>, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let _guard = owner.map(Guard::new).transpose()?;
    call()
}

fn is_refused<T>(result: &nix::Result<T>) -> bool {
    matches!(result, Err(Errno::EACCES | Errno::EPERM))
}

/// Each owner, and then the user of one with the group of another, since a rename needs rights in up to three directories.
fn identities(owners: &[Owner]) -> Vec<Owner> {
    let mixed = owners.iter().flat_map(|user| owners.iter().map(|group| Owner { uid: user.uid, gid: group.gid }));
    let mut distinct = Vec::new();
    for owner in owners.iter().copied().chain(mixed) {
        distinct.extend((!distinct.contains(&owner)).then_some(owner));
    }
    distinct
}

pub enum Caller {
    Ourselves,
    /// For making an entry that must be this owner's.
    Only(Owner),
    /// Whoever the server accepts. It has the owner that was accepted last, or none if that was us.
    Any(Mutex<Option<Owner>>),
}

impl Caller {
    pub fn any() -> Self {
        Self::Any(Mutex::default())
    }

    pub fn may_change(&self) -> bool {
        matches!(self, Self::Any(_))
    }

    fn first(&self) -> Option<Owner> {
        match self {
            Self::Ourselves => None,
            Self::Only(owner) => Some(*owner),
            Self::Any(accepted) => *accepted.lock(),
        }
    }

    /// For what this caller has opened, which mostly has the same owner.
    pub fn passed_on(&self) -> Self {
        if matches!(self, Self::Ourselves) { Self::Ourselves } else { Self::Any(self.first().into()) }
    }

    /// For a call that cannot be repeated.
    pub fn call_once<T>(&self, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        call_as(self.first(), call)
    }

    /// `owners` is asked only after a refusal.
    pub fn call<T>(&self, owners: impl FnOnce() -> Vec<Owner>, call: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        let first = self.first();
        let result = call_as(first, &call);
        let (Self::Any(accepted), true) = (self, is_refused(&result)) else { return result };
        let others = identities(&owners()).into_iter().map(Some).chain([None]);
        for other in others.filter(|other| *other != first) {
            let result = call_as(other, &call);
            if !is_refused(&result) {
                *accepted.lock() = other;
                return result;
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_owners_are_tried_before_mixed_ones_and_none_twice() {
        let owners = [(1, 10), (2, 20), (1, 10)].map(|(uid, gid)| Owner { uid, gid });
        let tried: Vec<_> = identities(&owners).into_iter().map(|owner| (owner.uid, owner.gid)).collect();
        assert_eq!(tried, [(1, 10), (2, 20), (1, 20), (2, 10)]);
    }
}
