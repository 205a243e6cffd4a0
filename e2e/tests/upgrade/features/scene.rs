//! Each feature that stores something is used, and the controller is killed with four cut-overs open.
//!
//! A volume's directory has its claim's name, since a wish and a move's copy are named by a digest of the path.

use std::fs::File;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use e2e::{
    Cluster, Export, FaultServer, Launch, Phase, Proxy, SimulatedQuotas, TestEnv, Verdict, Volume, WITH_PLUGIN, merged,
    text, until,
};
use serde_json::{Value, json};

use crate::data::{fill, fill_on, filled, record_in};
use crate::fixture;

/// After this long, a copy takes notes of a file and the next snapshot links to it.
const SETTLING: Duration = Duration::from_millis(2100);

pub fn play() -> String {
    let env = TestEnv::on(Cluster::start(), &[WITH_PLUGIN]);
    let former = env.former_export();
    let class = |suffix: &str, provisioner: &str, parameters: Value| {
        let parameters = merged(json!({"pathPattern": "${.PVC.name}", "onDelete": "delete"}), &parameters);
        let name = format!("{}{suffix}", env.id);
        env.class_with(json!({"metadata": {"name": name}, "provisioner": provisioner, "parameters": parameters}));
    };
    class("", &env.provisioner, json!({}));
    class("-archiving", &env.provisioner, json!({"onDelete": "archive"}));
    class("-scheduled", &env.provisioner, json!({"snapshotsKept": "2"}));
    class("-limited", &env.provisioner, json!({"enforceSize": "true"}));
    class("-csi", env.class_provisioner(), json!({}));
    class("-disk", env.class_provisioner(), json!({"volumeType": "disk", "uid": "999", "gid": "999"}));
    on_the_former_export(&env, &former);

    let quotas = SimulatedQuotas::on(&env.export);
    let agent = quotas.start_agent(&env);
    let proxy = Proxy::start(&env.cluster);
    let faults = FaultServer::start();
    let launch = env.controller().leaving(&former).with_quotas(&quotas).as_owner_of_all();
    let controller = launch.clone().via(&proxy).with_faults(&faults).start();
    filled(&env, &env.claim_with("limited", of_class(&env, "limited")));
    disks(&env, &launch);
    snapshots(&env, &launch);
    let restores = ["restored", "closed-restore", "committed-restore"].map(|name| restore_of(&env, &launch, name));
    launch.run(&restores[0].each_ref().map(String::as_str)).ok();
    launch.run(&["move", "moved", "--archives", "--yes"]).ok();

    // Two are stopped when their renames are made, and two when their new PV is about to be.
    let _never_opened = faults
        .hold(|write| write.phase == Phase::After && write.operation == "rename" && write.path.contains("-> closed-"));
    proxy.intercept(|request, _| {
        let makes_pv = request.method == "POST" && request.resource() == "persistentvolumes";
        if makes_pv && !request.path.contains("dryRun") { Verdict::Fail(503) } else { Verdict::Pass }
    });
    let moves = ["closed-move", "committed-move"].map(|name| launch.clone().args(&["move", name, "--yes"]));
    let restores = restores[1..].iter().map(|words| launch.clone().args(&words.each_ref().map(String::as_str)));
    let _commands: Vec<_> = restores.chain(moves).map(|command| command.spawn()).collect();
    until("four cut-overs to be stopped", || {
        stages(&env) == ["closed", "closed", "committed", "committed"]
            && env.export.has("closed-move")
            && env.export.has("closed-restore")
            && !env.export.has("closed-restore/later")
    });
    controller.kill();
    agent.kill();
    fixture::capture(&env, &former)
}

/// The stage of each open cut-over, sorted.
pub fn stages(env: &TestEnv) -> Vec<String> {
    let folder = format!(".nfs-provisioner-cut-overs/{}", env.cluster.id());
    let read = |name: &String| serde_json::from_str::<Value>(&env.export.read(&format!("{folder}/{name}"))?).ok();
    let intents = env.export.names(&folder).into_iter().filter(|name| name.ends_with(".json"));
    let mut stages: Vec<_> = intents.filter_map(|name| Some(text(&read(&name)?["cutOver"]["stage"]).into())).collect();
    stages.sort();
    stages
}

pub fn of_class(env: &TestEnv, suffix: &str) -> Value {
    json!({"spec": {"storageClassName": format!("{}-{suffix}", env.id)}})
}

pub fn disk(env: &TestEnv, mode: &str, size: &str) -> Value {
    let spec =
        json!({"volumeMode": mode, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    merged(of_class(env, "disk"), &json!({"spec": spec}))
}

fn snapshot(launch: &Launch, claim: &str) -> String {
    text(&launch.run(&["snapshots", "create", claim, "--yes", "-o", "json"]).json()[0]["id"]).into()
}

fn on_the_former_export(env: &TestEnv, former: &Export) {
    let launch = env.controller().serving(former);
    let controller = launch.start();
    let volume = |name: &str, patch: Value| -> Volume {
        let volume = env.bound(&env.claim_with(name, patch));
        fill_on(former, &volume.path, name);
        until("its record", || former.record(&env.cluster.id(), &volume.name).is_some_and(|it| it["state"] == "live"));
        volume
    };
    // An earlier claim of that name has left an archive.
    let deleted = volume("moved", of_class(env, "archiving"));
    fill_on(former, &deleted.path, "deleted");
    env.reclaim(&deleted);
    for name in ["moved", "unmoved", "closed-move", "committed-move"] {
        volume(name, json!({}));
    }
    snapshot(&launch, "moved");
    controller.terminate();
}

/// No node has formatted the second.
fn disks(env: &TestEnv, launch: &Launch) {
    let block = env.bound(&env.claim_with("block", disk(env, "Block", "4Ki")));
    let unformatted = env.bound(&env.claim_with("unformatted", disk(env, "Filesystem", "16Mi")));
    File::options().write(true).open(env.export.path("block/disk.img")).unwrap().write_all(b"rows").unwrap();
    for volume in [block, unformatted] {
        record_in(env, &volume.name, "live");
    }
    snapshot(launch, "block");
}

/// A `csi` directory gets a manual snapshot, and an in-tree one a manual one and two scheduled ones.
fn snapshots(env: &TestEnv, launch: &Launch) {
    for name in ["csi", "scheduled"] {
        filled(env, &env.claim_with(name, of_class(env, name)));
    }
    sleep(SETTLING);
    snapshot(launch, "csi");
    snapshot(launch, "scheduled");
    schedule(env, "3s");
    let count = || env.export.names(&format!(".nfs-provisioner-snapshots/{}/scheduled", env.id)).len();
    until("three snapshots, of three entries each", || count() >= 9);
    schedule(env, "1d");
}

pub fn schedule(env: &TestEnv, every: &str) {
    let patch = json!({"metadata": {"annotations": {"nfs-provisioner/snapshotEvery": every}}});
    env.api.patch(&format!("{}-scheduled", env.class_path()), &patch);
}

/// Makes a volume that has got the files of the mark "later" since its snapshot, and gives the command that undoes that.
fn restore_of(env: &TestEnv, launch: &Launch, name: &str) -> [String; 5] {
    filled(env, &env.claim(name));
    let id = snapshot(launch, name);
    fill(env, name, "later");
    ["restore", name, "--from", &id, "--yes"].map(String::from)
}
