//! Rollbacks to the released binary, which knows nothing of cut-overs, in the middle of one and after it.

use e2e::{Controller, TestEnv, Volume, kube_program, released_program, run, until};
use serde_json::json;

use crate::data::{Outcome, fill, fill_on, filled, holds, outcome, snapshot_of};

/// Kills today's binary while the claim has no PV, and gives the path of the intent.
fn interrupt(env: &TestEnv, controller: &Controller, volume: &Volume, command: &[&str]) -> String {
    let pod = env.pod_using("db-0", &volume.claim, json!({}));
    let _command = env.controller().as_administrator().args(command).args(&["--restart", "--yes"]).spawn();
    env.evicted(&pod);
    controller.kill();
    env.end_pod(&pod);
    assert!(env.pv(&volume.name).is_none());
    format!(".nfs-provisioner-cut-overs/{}/{}.json", env.cluster.id(), volume.name)
}

fn apply(env: &TestEnv, intent: &str) {
    run(env.cluster.command(&kube_program("kubectl")).args(["apply", "-f"]).arg(env.export.path(intent))).ok();
}

#[test]
#[ignore = "needs scripts/build-released.sh"]
fn after_a_rollback_in_mid_restore_the_intents_pv_is_enough() {
    let env = TestEnv::new();
    env.class(json!({"onDelete": "delete"}));
    let today = env.start();
    let volume = filled(&env, &env.claim("data"));
    let id = snapshot_of(&env, &volume);
    fill(&env, &volume.path, "later");
    let intent = interrupt(&env, &today, &volume, &["restore", "data", "-n", &env.id, "--from", &id]);

    let released = env.controller().program(released_program()).start();
    apply(&env, &intent);
    assert!(holds(&env, &env.bound(&volume.claim).path, "later"));
    released.terminate();

    let _today = env.start();
    until("the intent to be gone", || !env.export.has(&intent));
    assert!(holds(&env, &env.bound(&volume.claim).path, "later"));
}

#[test]
#[ignore = "needs scripts/build-released.sh"]
fn a_move_can_be_rolled_back_in_the_middle_and_after_its_end() {
    let env = TestEnv::new();
    env.class(json!({"pathPattern": "${.PVC.name}", "onDelete": "delete"}));
    let former = env.former_export();
    let released = env.controller().program(released_program());
    let on_former = released.clone().serving(&former).start();
    let volume = env.bound(&env.claim("data"));
    fill_on(&former, &volume.path, "data");
    until("its record", || former.record(&env.cluster.id(), &volume.name).is_some_and(|it| it["state"] == "live"));
    on_former.terminate();
    let before = former.find("top of data");
    let command = ["move", "data", "-n", &env.id];

    let intent = interrupt(&env, &env.controller().leaving(&former).start(), &volume, &command);
    let on_former = released.clone().serving(&former).start();
    apply(&env, &intent);
    assert_eq!(env.bound(&volume.claim).pv["spec"]["nfs"], volume.pv["spec"]["nfs"]);
    on_former.terminate();

    let today = env.controller().leaving(&former).start();
    until("the intent to be gone", || !env.export.has(&intent));
    env.controller().args(&command).run(&["--yes"]).ok();
    today.terminate();

    // The released binary honours the proof that came along.
    let _released = released.start();
    let moved = env.bound(&volume.claim);
    assert_eq!(outcome(&env, &moved, "data"), Outcome::InPlace);
    env.reclaim(&moved);
    assert_eq!(outcome(&env, &moved, "data"), Outcome::Erased);
    assert_eq!((before.len(), former.find("top of data")), (1, before));
}
