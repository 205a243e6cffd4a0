//! Things happen that the controller never sees: it is down, or its watches expire before they deliver.

use e2e::{Phase, TestEnv, until};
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
fn either_way(policy: &str, test: impl Fn(&TestEnv, &Replica, Blindness)) {
    for blindness in [Blindness::Down, Blindness::WatchesExpire] {
        let env = TestEnv::new();
        env.class(json!({"pathPattern": BY_NAME, "onDelete": policy}));
        test(&env, &Replica::leading(&env), blindness);
    }
}

#[test]
fn a_claim_that_came_and_went_leaves_nothing_and_one_that_stayed_binds() {
    either_way("archive", |env, replica, blindness| {
        let (brief, lasting) = blindness.during(replica, || {
            let brief = env.claim("brief");
            env.delete_claim(&brief);
            (brief, env.claim("lasting"))
        });
        env.bound(&lasting);
        assert!(left_nothing(env, &brief));
        assert_eq!(env.export.names(""), ["lasting"]);
    });
}

#[test]
fn a_claim_replaced_under_its_name_starts_empty() {
    either_way("archive", |env, replica, blindness| {
        let old = filled(env, "data");
        let claim = blindness.during(replica, || {
            env.delete_claim(&old.claim);
            env.claim("data")
        });
        let new = env.bound(&claim);
        env.gone(&old);
        assert!(is_archived(env, &old));
        assert!(env.export.has(&new.path) && env.export.names(&new.path).is_empty());
    });
}

#[test]
fn a_pv_deleted_before_it_was_seen_released_is_still_reclaimed() {
    either_way("delete", |env, replica, blindness| {
        let volume = filled(env, "data");
        blindness.during(replica, || {
            env.api.delete(&volume.api_path());
            env.delete_claim(&volume.claim);
            until("the PV to be Released", || phase(env, &volume.name) == "Released");
        });
        env.gone(&volume);
        assert!(is_erased(env, &volume));
    });
}

#[test]
fn the_data_of_a_pv_that_was_removed_by_force_is_retained() {
    either_way("delete", |env, replica, blindness| {
        let volume = filled(env, "data");
        blindness.during(replica, || {
            env.delete_claim(&volume.claim);
            env.api.delete(&volume.api_path());
            env.api.patch(&volume.api_path(), &json!({"metadata": {"finalizers": null}}));
            env.gone(&volume);
        });
        until("the record to say retained", || record(env, &volume.name)["state"] == "retained");
        env.reclaim(&env.bound(&env.claim("data")));
        assert!(is_intact(env, &volume));
    });
}

#[test]
fn the_policy_on_the_pv_applies_when_the_class_has_gone() {
    either_way("delete", |env, replica, blindness| {
        let volume = filled(env, "data");
        blindness.during(replica, || {
            env.api.delete(&env.class_path());
            env.delete_claim(&volume.claim);
        });
        env.gone(&volume);
        assert!(is_erased(env, &volume));
    });
}

#[test]
fn the_gentler_policy_applies_when_the_class_was_replaced() {
    for (before, after) in [("delete", "archive"), ("archive", "delete")] {
        either_way(before, |env, replica, blindness| {
            let volume = filled(env, "data");
            blindness.during(replica, || {
                env.api.delete(&env.class_path());
                env.class(json!({"pathPattern": "elsewhere/${.PVC.name}", "onDelete": after}));
                env.delete_claim(&volume.claim);
            });
            env.gone(&volume);
            assert!(is_archived(env, &volume));
        });
    }
}

#[test]
fn a_static_pv_made_meanwhile_keeps_the_directory() {
    either_way("delete", |env, replica, blindness| {
        let volume = filled(env, "data");
        blindness.during(replica, || {
            // A list gives it after the released PV.
            env.pv_with(&format!("z-{}", env.id), "data/inner", json!({}));
            env.delete_claim(&volume.claim);
            until("the PV to be Released", || phase(env, &volume.name) == "Released");
        });
        env.gone(&volume);
        assert!(is_intact(env, &volume));
    });
}

#[test]
fn a_claim_deleted_between_mkdir_and_its_pv_leaves_nothing() {
    for (pattern, crashes) in [("", false), ("", true), (BY_NAME, false), (BY_NAME, true)] {
        let env = TestEnv::new();
        env.class(json!({"pathPattern": pattern, "onDelete": "delete"}));
        let replica = Replica::leading(&env);
        let gate = replica
            .faults
            .hold(|write| write.phase == Phase::After && write.operation == "mkdir" && write.path.contains("data"));
        let claim = env.claim("data");
        gate.reached();
        env.delete_claim(&claim);
        if crashes {
            replica.start();
        }
        gate.open();
        replica.lull();
        until("nothing to be left", || left_nothing(&env, &claim) && env.export.names("").is_empty());
    }
}
