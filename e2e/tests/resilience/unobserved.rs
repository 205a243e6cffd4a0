//! Things happen that the controller never sees: it is down, or its watches expire before they deliver.

use e2e::{Bed, Phase, until};
use serde_json::json;

use crate::replica::Replica;
use crate::tenant::{BY_NAME, filled, is_archived, is_erased, is_intact, left_nothing, phase, record};

#[derive(Clone, Copy)]
enum Blindness {
    Down,
    WatchesExpire,
}

impl Blindness {
    fn during<T>(self, replica: &Replica, unseen: impl FnOnce() -> T) -> T {
        replica.lull();
        match self {
            Self::Down => replica.process().kill(),
            Self::WatchesExpire => ["persistentvolumes", "persistentvolumeclaims", "storageclasses"]
                .into_iter()
                .for_each(|resource| replica.proxy.hold_watches(resource)),
        }
        let outcome = unseen();
        match self {
            Self::Down => replica.start(),
            Self::WatchesExpire => replica.proxy.expire_watches(),
        }
        outcome
    }
}

/// Runs a test for each kind of blindness, with a class that gives paths by name.
fn either_way(policy: &str, test: impl Fn(&Bed, &Replica, Blindness)) {
    for blindness in [Blindness::Down, Blindness::WatchesExpire] {
        let bed = Bed::new();
        bed.class(json!({"pathPattern": BY_NAME, "onDelete": policy}));
        test(&bed, &Replica::leading(&bed), blindness);
    }
}

#[test]
fn a_claim_that_came_and_went_leaves_nothing_and_one_that_stayed_binds() {
    either_way("archive", |bed, replica, blindness| {
        let (brief, lasting) = blindness.during(replica, || {
            let brief = bed.claim("brief");
            bed.delete_claim(&brief);
            (brief, bed.claim("lasting"))
        });
        bed.bound(&lasting);
        assert!(left_nothing(bed, &brief));
        assert_eq!(bed.export.names(""), ["lasting"]);
    });
}

#[test]
fn a_claim_replaced_under_its_name_starts_empty() {
    either_way("archive", |bed, replica, blindness| {
        let old = filled(bed, "data");
        let claim = blindness.during(replica, || {
            bed.delete_claim(&old.claim);
            bed.claim("data")
        });
        let new = bed.bound(&claim);
        bed.gone(&old);
        assert!(is_archived(bed, &old));
        assert!(bed.export.has(&new.path) && bed.export.names(&new.path).is_empty());
    });
}

#[test]
fn a_pv_deleted_before_it_was_seen_released_is_still_reclaimed() {
    either_way("delete", |bed, replica, blindness| {
        let volume = filled(bed, "data");
        blindness.during(replica, || {
            bed.api.delete(&volume.api_path());
            bed.delete_claim(&volume.claim);
            until("the PV to be Released", || phase(bed, &volume.name) == "Released");
        });
        bed.gone(&volume);
        assert!(is_erased(bed, &volume));
    });
}

#[test]
fn the_data_of_a_pv_that_was_removed_by_force_is_retained() {
    either_way("delete", |bed, replica, blindness| {
        let volume = filled(bed, "data");
        blindness.during(replica, || {
            bed.delete_claim(&volume.claim);
            bed.api.delete(&volume.api_path());
            bed.api.patch(&volume.api_path(), &json!({"metadata": {"finalizers": null}}));
            bed.gone(&volume);
        });
        until("the record to say retained", || record(bed, &volume.name)["state"] == "retained");
        bed.reclaim(&bed.bound(&bed.claim("data")));
        assert!(is_intact(bed, &volume));
    });
}

#[test]
fn the_policy_on_the_pv_applies_when_the_class_has_gone() {
    either_way("delete", |bed, replica, blindness| {
        let volume = filled(bed, "data");
        blindness.during(replica, || {
            bed.api.delete(&bed.class_path());
            bed.delete_claim(&volume.claim);
        });
        bed.gone(&volume);
        assert!(is_erased(bed, &volume));
    });
}

#[test]
fn the_gentler_policy_applies_when_the_class_was_replaced() {
    for (before, after) in [("delete", "archive"), ("archive", "delete")] {
        either_way(before, |bed, replica, blindness| {
            let volume = filled(bed, "data");
            blindness.during(replica, || {
                bed.api.delete(&bed.class_path());
                bed.class(json!({"pathPattern": "elsewhere/${.PVC.name}", "onDelete": after}));
                bed.delete_claim(&volume.claim);
            });
            bed.gone(&volume);
            assert!(is_archived(bed, &volume));
        });
    }
}

#[test]
fn a_static_pv_made_meanwhile_keeps_the_directory() {
    either_way("delete", |bed, replica, blindness| {
        let volume = filled(bed, "data");
        blindness.during(replica, || {
            // A list gives it after the released PV.
            bed.pv_with(&format!("z-{}", bed.id), "data/inner", json!({}));
            bed.delete_claim(&volume.claim);
            until("the PV to be Released", || phase(bed, &volume.name) == "Released");
        });
        bed.gone(&volume);
        assert!(is_intact(bed, &volume));
    });
}

#[test]
fn a_claim_deleted_between_mkdir_and_its_pv_leaves_nothing() {
    for (pattern, crashes) in [("", false), ("", true), (BY_NAME, false), (BY_NAME, true)] {
        let bed = Bed::new();
        bed.class(json!({"pathPattern": pattern, "onDelete": "delete"}));
        let replica = Replica::leading(&bed);
        let gate = replica
            .faults
            .hold(|write| write.phase == Phase::After && write.operation == "mkdir" && write.path.contains("data"));
        let claim = bed.claim("data");
        gate.reached();
        bed.delete_claim(&claim);
        if crashes {
            replica.start();
        }
        gate.open();
        replica.lull();
        until("nothing to be left", || left_nothing(&bed, &claim) && bed.export.names("").is_empty());
    }
}
