//! The user as whom restic reads a tree. A process is one user, and a server may squash root.

use std::collections::BTreeMap;

use crate::model::acting::Owner;

/// What decides who may read an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guarded {
    pub owner: Owner,
    pub mode: u32,
    pub is_directory: bool,
}

/// How many entries of each kind a tree has.
#[derive(Default)]
pub struct Tally(BTreeMap<Guarded, u64>);

/// A tenant can make any number of kinds, and trees that have more are beyond one user in any case.
const MOST_KINDS: usize = 256;

impl Guarded {
    fn admits(&self, reader: Option<Owner>) -> bool {
        let shift = match reader {
            Some(reader) if reader.uid == self.owner.uid => 6,
            Some(reader) if reader.gid == self.owner.gid => 3,
            _ => 0,
        };
        let needed = if self.is_directory { 0o5 } else { 0o4 };
        (self.mode >> shift) & needed == needed
    }
}

impl Tally {
    pub fn add(&mut self, entry: Guarded) {
        let entry = Guarded { mode: entry.mode & 0o555, ..entry };
        if self.0.len() < MOST_KINDS || self.0.contains_key(&entry) {
            *self.0.entry(entry).or_default() += 1;
        }
    }

    pub fn usual_owner(&self) -> Owner {
        let count =
            |owner: &Owner| self.0.iter().filter(|(it, _)| it.owner == *owner).map(|(_, count)| count).sum::<u64>();
        self.0.keys().map(|entry| entry.owner).max_by_key(count).unwrap_or_default()
    }

    /// `None` is ourselves: if anyone may read it all, and if only root or an ACL can help.
    pub fn reader(&self) -> Option<Owner> {
        let owners = || self.0.keys().map(|entry| entry.owner);
        let mixed = owners().flat_map(|user| owners().map(move |group| Owner { uid: user.uid, gid: group.gid }));
        let mut candidates = [None].into_iter().chain(owners().chain(mixed).filter(|it| it.uid != 0).map(Some));
        candidates.find(|reader| self.0.keys().all(|entry| entry.admits(*reader))).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(entries: &[(u32, u32, u32)]) -> Tally {
        let mut tally = Tally::default();
        for &(uid, gid, mode) in entries {
            tally.add(Guarded { owner: Owner { uid, gid }, mode, is_directory: mode & 0o100 != 0 });
        }
        tally
    }

    #[test]
    fn restic_reads_as_the_one_user_who_can_read_it_all() {
        let top = (65534, 65534, 0o777);
        let reader = |entries: &[_]| tally(entries).reader().map(|it| (it.uid, it.gid));
        assert_eq!(reader(&[top, (33, 33, 0o644)]), None);
        assert_eq!(reader(&[top, (33, 33, 0o644), (999, 999, 0o700)]), Some((999, 999)));
        assert_eq!(reader(&[(0, 5000, 0o770), (33, 33, 0o600)]), Some((33, 5000)));
        assert_eq!(reader(&[top, (33, 33, 0o600), (999, 999, 0o600)]), None);
        assert_eq!(reader(&[top, (0, 0, 0o600)]), None);
        assert_eq!(tally(&[top, (33, 33, 0o644), (33, 33, 0o755)]).usual_owner().uid, 33);
    }
}
