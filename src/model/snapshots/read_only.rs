//! A claim that is only ReadOnlyMany gets no copy of its snapshot: its PV names the snapshot's tree.
//!
//! Snapshots share files by hard links, so one write would change them all. Kubelet ignores a PV's `readOnly`, and only
//! the mount option holds.

use super::snapshot::Snapshot;
use crate::model::paths::exports::Mode;

pub fn is_asked_for(access_modes: &[String]) -> bool {
    !access_modes.is_empty() && access_modes.iter().all(|mode| mode == "ReadOnlyMany")
}

/// Whether pods can read it where it is. Otherwise the claim gets a copy, like any other.
pub fn can_be_mounted(snapshot: &Snapshot, mode: Mode, ignores_owners: bool) -> bool {
    snapshot.disk.is_none() && mode == Mode::Serving && (!snapshot.lacks_owners() || ignores_owners)
}

/// These options with `ro`, and without `rw`.
pub fn mount_options(options: &[String]) -> Vec<String> {
    let each = options.iter().flat_map(|item| item.split(',')).map(str::trim);
    each.filter(|option| !["", "ro", "rw"].contains(option)).chain(["ro"]).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_rw_stays() {
        let given = ["rw", "nfsvers=4.1, rw ,hard", "ro", "rwx=1", ""].map(String::from);
        assert_eq!(mount_options(&given), ["nfsvers=4.1", "hard", "rwx=1", "ro"]);
        assert_eq!(mount_options(&mount_options(&given)), mount_options(&given));
    }
}
