//! Rule 8: a claim never gets another's data by accident.

use std::{collections::HashSet, ops::RangeInclusive};

use super::{error::PlacementError, plan::ProvisionPlan};
use crate::model::{
    paths::{address::Address, export_path::folded, names},
    records::{
        holder::{Hold, Holder},
        proof::Proof,
    },
};

/// What a new volume can prove of its directory. `is_blank`: it was absent or empty.
pub fn proof(is_shared: bool, is_blank: bool) -> Proof {
    match (is_shared, is_blank) {
        (true, _) => Proof::Shared,
        (false, true) => Proof::Sole,
        (false, false) => Proof::None,
    }
}

/// Whether the plan may have its path, given the holders at, above and inside it.
pub fn admit(plan: &ProvisionPlan, holders: &[Holder], address: &Address) -> Result<(), PlacementError> {
    let path = address.server_path(&plan.path);
    let in_archive = holders.iter().any(|holder| holder.hold == Hold::Archive && holder.path.contains(&plan.path));
    // By name too, for the incumbent's archives, which have no record.
    let named_as_archive =
        plan.path.names().any(|name| names::archived_volume(&folded(name)).is_some_and(|pv| pv != plan.pv));
    if in_archive || named_as_archive {
        return Err(PlacementError::InArchive(path));
    }

    // Rule 23.
    if let Some(stale) = holders.iter().find(|holder| holder.is_moved_away && holder.path.contains(&plan.path)) {
        return Err(PlacementError::StaleCopy { path: address.server_path(&stale.path), pv: stale.pv.clone() });
    }

    // Unlike us, it spares no directory that others use.
    if let Some(doomed) = holders.iter().find(|holder| holder.is_doomed) {
        return Err(PlacementError::AwaitsOtherProvisioner { pv: doomed.pv.clone(), path });
    }
    let is_kept =
        |going: &Holder| holders.iter().any(|other| other.hold == Hold::Live && other.is_at_or_inside(&going.path));
    if let Some(going) = holders.iter().find(|holder| holder.hold == Hold::AwaitsReclaim && !is_kept(holder)) {
        return Err(PlacementError::AwaitsReclaim { pv: going.pv.clone(), path });
    }

    // Its pods could write to the image, past the lock. Only an administrator's class gives the export's root.
    let is_disk = |holder: &&Holder| holder.is_disk && matches!(holder.hold, Hold::Live | Hold::Retained);
    if let Some(disk) = holders.iter().find(is_disk).filter(|_| plan.disk.is_none() && !plan.path.is_root()) {
        return Err(PlacementError::SharesWithDisk { path, holder: disk.describe() });
    }

    let is_stranger =
        |holder: &&Holder| holder.cluster.is_some() || holder.namespace.as_deref() != Some(&plan.claim.namespace);
    let Some(stranger) = holders.iter().find(is_stranger).filter(|_| !plan.parameters.may_share()) else {
        return Ok(());
    };
    let holder = stranger.describe();
    Err(match stranger.cluster.clone() {
        Some(cluster) => PlacementError::OtherCluster { path, holder, cluster },
        None => PlacementError::OtherNamespace { path, holder },
    })
}

pub fn free_gid(range: &RangeInclusive<u32>, taken: &HashSet<u32>) -> Result<u32, PlacementError> {
    range.clone().find(|gid| !taken.contains(gid)).ok_or_else(|| PlacementError::GidRangeFull(range.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{address, holder, plan};

    const BY_NAME: &str = "team/${.PVC.name}";

    fn outcome(pattern: &str, holders: &[Holder]) -> &'static str {
        match admit(&plan(pattern), holders, &address()) {
            Ok(()) => "binds",
            Err(PlacementError::AwaitsReclaim { .. }) => "waits",
            Err(_) => "refused",
        }
    }

    #[test]
    fn the_lowest_free_gid_is_given() {
        assert_eq!(free_gid(&(5..=7), &HashSet::from([5, 7])), Ok(6));
        assert!(free_gid(&(5..=6), &HashSet::from([5, 6])).is_err());
    }

    #[test]
    fn another_namespace_or_cluster_blocks_a_pattern_with_variables() {
        for place in ["team", "team/data", "team/data/db"] {
            let theirs = Holder { namespace: Some("other".into()), ..holder(Hold::Retained, place) };
            let remote = Holder { cluster: Some("id".into()), ..holder(Hold::Live, place) };
            assert_eq!(outcome(BY_NAME, std::slice::from_ref(&theirs)), "refused");
            assert_eq!(outcome(BY_NAME, &[remote]), "refused");
            assert_eq!(outcome("team/data", &[theirs]), "binds");
            assert_eq!(outcome(BY_NAME, &[holder(Hold::Live, place)]), "binds");
        }
    }

    #[test]
    fn a_claim_waits_for_a_reclaim_unless_a_live_volume_keeps_the_directory() {
        let going = holder(Hold::AwaitsReclaim, "team");
        assert_eq!(outcome(BY_NAME, std::slice::from_ref(&going)), "waits");
        assert_eq!(outcome(BY_NAME, &[going, holder(Hold::Live, "team/data")]), "binds");
    }

    #[test]
    fn no_pattern_reaches_into_an_archive() {
        assert_eq!(outcome("old/part", &[holder(Hold::Archive, "old")]), "refused");
        assert_eq!(outcome("ARCHIVED-a-b-PVC-99999999-2222-3333-4444-555555555555", &[]), "refused");
        assert_eq!(outcome("archived-a-b-pvc-99999999-2222-3333-4444-555555555555/x", &[]), "refused");
    }
}
