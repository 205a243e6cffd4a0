//! A claim that is only ReadOnlyMany reads its snapshot in place.

use crate::exports::Several;
use crate::steps::*;

pub fn read_only(patch: Value) -> Value {
    merged(json!({"spec": {"accessModes": ["ReadOnlyMany"]}}), &patch)
}

fn pins(env: &TestEnv, export: &Export) -> usize {
    export.names(&format!(".nfs-provisioner-pins/{}", env.cluster.id())).len()
}

#[test]
fn it_gets_no_copy_and_its_snapshot_outlasts_thinning_deleting_the_erase_and_the_leader() {
    let env = TestEnv::new();
    let parameters = json!({"onDelete": "delete", "snapshotsKept": "1"});
    env.class_with(json!({"parameters": parameters, "mountOptions": ["hard,rw"]}));
    let faults = FaultServer::start();
    let controller = env.controller().with_faults(&faults).start();
    let volume = env.volume("data");
    let id = scheduled_snapshot(&env, &volume);
    let before = faults.writes().len();
    let reader = env.bound(&env.claim_with("reader", read_only(restoring("data@latest"))));
    assert_eq!((&reader.path, &reader.pv["spec"]["mountOptions"]), (&tree(&volume, &id), &json!(["hard", "ro"])));
    let writes = faults.writes().split_off(before);
    assert!(writes.iter().all(|write| write.path.contains("-pins") || write.is_of_records()), "{writes:#?}");
    env.event(&reader.claim.uid, "ProvisioningSucceeded", &[&id, "read-only"]);
    let content = picture(&env.export.path(&reader.path));

    env.api.patch(&reader.api_path(), &json!({"spec": {"mountOptions": ["rw", "soft"]}}));
    until("ro to be back", || env.pv(&reader.name).unwrap()["spec"]["mountOptions"] == json!(["soft", "ro"]));
    let run = |arguments: &[&str]| env.controller().run(&[arguments, &["--yes"]].concat());
    assert_says(&run(&["snapshots", "create", "reader"]).refused(), &["only reads the snapshot", &id]);
    assert_says(&run(&["restore", "reader", "--from", &id]).refused(), &["only reads the snapshot"]);
    let listed = env.controller().run(&["volumes", "-o", "json"]).json();
    assert_eq!(
        [&row(&listed, "claim", "reader")["readsSnapshot"], &row(&listed, "claim", "reader")["fate"]],
        [&id, "leave"]
    );

    controller.kill();
    let controller = env.start();
    assert_says(&run(&["snapshots", "delete", &id]).refused(), &["reader", "in place"]);
    env.annotate_class("snapshotEvery", "1s");
    let taken = || controller.metric("operations_total", &[("operation", "snapshot"), ("result", "success")]);
    until("three more", || taken() >= Some(3.0));
    env.annotate_class("snapshotEvery", "never");
    env.reclaim(&volume);
    until("all others to go with the volume", || snapshot_ids(&env) == [&*id]);
    assert!(!env.reasons(&reader.claim.uid).iter().any(|reason| reason.starts_with("Snapshot")));

    env.reclaim(&reader);
    until("the pin to go", || pins(&env, &env.export) == 0);
    assert_eq!(picture(&env.export.path(&reader.path)), content);
    assert_eq!(env.controller().run(&["archives", "-o", "json"]).json(), json!([]));
    run(&["snapshots", "delete", &id]).ok();
}

#[test]
fn its_snapshot_is_pinned_before_its_pv_exists() {
    let env = with_class(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let _controller = env.controller().via(&proxy).start();
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    let gate = proxy.hold(|request, phase| {
        phase == Phase::Before && request.method == "POST" && request.resource() == "persistentvolumes"
    });
    let claim = env.claim_with("reader", read_only(restoring(&id)));
    gate.reached();
    // The claim now names nothing, and no PV does yet.
    env.api.patch(&claim.api_path(), &annotations(json!({"nfs-provisioner/restore-from": null})));
    stays(A_WHILE, "it cannot be deleted", || !env.controller().run(&["snapshots", "delete", &id, "--yes"]).success);
    gate.open();
    assert!(env.export.has(&env.bound(&claim).file(&volume.name)));
}

#[test]
fn any_other_claim_gets_a_copy_or_nothing() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    env.refused(&env.claim_in(&env.namespace("other"), "stranger", read_only(restoring(&id))), &["no snapshot"]);
    let writable = merged(restoring(&id), &json!({"spec": {"accessModes": ["ReadOnlyMany", "ReadWriteOnce"]}}));
    for (name, patch) in [("writable", writable), ("clone", read_only(clone_of("data")))] {
        let copy = env.bound(&env.claim_with(name, patch));
        assert!(copy.path == copy.claim.default_directory() && env.export.has(&copy.file(&volume.name)), "{name}");
    }
}

#[test]
fn a_move_points_it_at_the_moved_snapshot() {
    let mut several = Several::new(json!({"onDelete": "delete"}));
    let env = &several.env;
    let [volume, erased] = ["data", "erased"].map(|name| env.volume(name));
    let readers = [&volume, &erased].map(|source| {
        let claim =
            several.claim_on_fast(&format!("of-{}", source.claim.name), read_only(restoring(&env.snapshot(source))));
        env.bound(&claim)
    });
    assert!(!readers.iter().any(|reader| several.is_on_fast(&reader.claim)));
    env.reclaim(&erased);
    let status = |several: &Several, export| {
        several.run(&["move", "--status", "--export", export, "-o", "json"]).json()[0].take()
    };
    assert_says(&several.run(&["move", "of-data", "--to", "fast", "--yes"]).refused(), &["only reads", "own volume"]);
    several.run(&["move", "data", "--to", "fast", "--yes"]).ok();
    assert_eq!(status(&several, "default")["canBeTurnedOff"], false);

    let are_on = |several: &Several, export: &Export, other: &Export| {
        for reader in &readers {
            let pv = eventually("the PV", || several.env.pv(&reader.name));
            assert_eq!(
                (&source_of(&pv)["path"], &pv["spec"]["mountOptions"]),
                (&export.on_server(&reader.path).into(), &json!(["ro"]))
            );
            assert_eq!(export.names(&reader.path).len(), 1);
        }
        until("the pins to follow", || [export, other].map(|it| pins(&several.env, it)) == [2, 0]);
    };
    assert_says(
        &several.run(&["move", "-A", "--to", "fast", "--yes"]).ok(),
        &["point it at the snapshot", "now reads"],
    );
    are_on(&several, &several.fast, &several.env.export);
    assert_eq!(status(&several, "default")["canBeTurnedOff"], true);

    several.restart(json!({"draining": true}));
    several.run(&["move", "-A", "--yes"]).ok();
    are_on(&several, &several.env.export, &several.fast);
}
