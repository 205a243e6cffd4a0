//! Rule 8: a claim never gets another's data by accident.

use super::{
    address::Address,
    holder::{Hold, Holder},
    names::{self, RESTORE_FROM},
    obstacle::{Obstacle, refuse, wait},
    order::Order,
    record::Proof,
};

/// What a new volume can prove of its directory. `is_blank`: it was absent or empty.
pub fn proof(is_shared: bool, is_blank: bool) -> Proof {
    match (is_shared, is_blank) {
        (true, _) => Proof::Shared,
        (false, true) => Proof::Sole,
        (false, false) => Proof::None,
    }
}

/// Whether the order may have its path, given the holders at, above and inside it.
pub fn admit(order: &Order, holders: &[Holder], address: &Address) -> Result<(), Obstacle> {
    let path = address.server_path(&order.path);
    let in_archive = holders.iter().any(|holder| holder.hold == Hold::Archive && holder.path.contains(&order.path));
    // By name too, for the incumbent's archives, which have no record.
    let named_as_archive = order.path.names().any(|name| names::archived_volume(name).is_some_and(|pv| pv != order.pv));
    if in_archive || named_as_archive {
        return refuse(format!(
            "{path} is an archive, or part of one. Use the annotation {RESTORE_FROM} in the archive's namespace, or ask \
             an administrator to run `nfs-provisioner recover --archive`"
        ));
    }

    let is_kept =
        |going: &Holder| holders.iter().any(|other| other.hold == Hold::Live && other.is_at_or_inside(&going.path));
    if let Some(going) = holders.iter().find(|holder| holder.hold == Hold::AwaitsReclaim && !is_kept(holder)) {
        return wait(format!(
            "waiting for PV {} to be reclaimed, since it is still on {path}. If this lasts, a pod still uses its claim, or \
             that PV's events say why",
            going.pv
        ));
    }

    let is_stranger =
        |holder: &&Holder| holder.cluster.is_some() || holder.namespace.as_deref() != Some(&order.claim.namespace);
    let Some(stranger) = holders.iter().find(is_stranger).filter(|_| !order.may_share()) else { return Ok(()) };
    let (whose, rebuilt) = match &stranger.cluster {
        Some(id) => ("", format!(" If that cluster no longer exists, set FORMER_CLUSTERS={id}.")),
        None => (", which is not of this namespace", String::new()),
    };
    refuse(format!(
        "{path} overlaps {}{whose}. Choose another path, or share on purpose by setting the class's annotation \
         nfs-provisioner/allowSharing to true.{rebuilt}",
        stranger.describe()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{address, holder, order};

    const BY_NAME: &str = "team/${.PVC.name}";

    fn outcome(pattern: &str, holders: &[Holder]) -> &'static str {
        match admit(&order(pattern), holders, &address()) {
            Ok(()) => "binds",
            Err(Obstacle::Waiting(_)) => "waits",
            Err(_) => "refused",
        }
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
        assert_eq!(outcome("archived-a-b-pvc-99999999-2222-3333-4444-555555555555/x", &[]), "refused");
    }
}
