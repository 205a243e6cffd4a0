//! Work that one binary begins and the other goes on with, all on one export and in one cluster.
//!
//! A feature that stores something new adds a story here. Each is played twice, so that either binary begins it.

use e2e::{Cluster, FsWrite, Phase, TestEnv, Volume, merged, provisioner_program, released_program, text, until};
use serde_json::{Value, json};

use crate::data::{
    Outcome, class, clone_of, fill, holds, is_midway, outcome, record_in, record_where, restore_from, snapshot_of,
};
use crate::turns::Turns;

type Story = fn(&mut Turns);

const STORIES: [(&str, Story); 14] = [
    ("archive", archive),
    ("erase", erase),
    ("interrupted provisioning", interrupted_provisioning),
    ("clone", clone),
    ("interrupted clone", interrupted_clone),
    ("undelete", undelete),
    ("interrupted undelete", interrupted_undelete),
    ("expiry", expiry),
    ("sharing", sharing),
    ("resize", resize),
    ("labels", labels),
    ("interrupted deletion", interrupted_deletion),
    ("snapshot", snapshot),
    ("restore", restore),
];

#[test]
#[ignore = "needs scripts/build-released.sh"]
fn the_released_binary_and_todays_take_turns() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    class(&env, "erasing", json!({"onDelete": "delete", "pathPattern": "${.PVC.namespace}/${.PVC.name}"}));
    class(&env, "expiring", json!({"archiveRetention": "8s"}));
    class(&env, "sharing", json!({"onDelete": "delete", "pathPattern": "shared"}));
    class(&env, "retaining", json!({"onDelete": "retain"}));
    let programs = [released_program(), provisioner_program()];
    let mut turns = Turns::start(&env, programs.clone());
    turns.volume("bystander", of_class(&env, "erasing"));

    for first in &programs {
        for (name, story) in STORIES {
            turns.switch_to(first);
            println!("{name}, begun by {}", first.display());
            let before = env.export.tree();
            story(&mut turns);
            turns.assert_all_is_understood();
            let after = env.export.tree();
            let changed: Vec<_> = before.iter().filter(|(path, content)| after.get(*path) != Some(content)).collect();
            assert!(changed.is_empty(), "{name} changed what earlier stories left: {changed:?}");
        }
    }
}

fn of_class(env: &TestEnv, suffix: &str) -> Value {
    json!({"spec": {"storageClassName": format!("{}-{suffix}", env.id)}})
}

#[track_caller]
fn release(env: &TestEnv, volume: &Volume) -> Outcome {
    env.reclaim(volume);
    outcome(env, volume, &volume.claim.name)
}

fn is_renamed(write: &FsWrite) -> bool {
    write.phase == Phase::After && write.operation == "rename" && !write.is_of_records()
}

fn archive(turns: &mut Turns) {
    let env = turns.env;
    let [whole, interrupted] = ["archived", "half-archived"].map(|name| turns.volume(name, json!({})));
    turns.switch();
    assert_eq!(release(env, &whole), Outcome::Archived);
    turns.switch_at(is_renamed, |_| env.delete_claim(&interrupted.claim));
    env.gone(&interrupted);
    assert_eq!(outcome(env, &interrupted, &interrupted.claim.name), Outcome::Archived);
}

/// The path is a pattern's, so the erase depends on the proof that the other binary stored.
fn erase(turns: &mut Turns) {
    let env = turns.env;
    let [whole, interrupted] = ["erased", "half-erased"].map(|name| turns.volume(name, of_class(env, "erasing")));
    turns.switch();
    assert_eq!(release(env, &whole), Outcome::Erased);
    turns.switch_at(is_midway, |_| env.delete_claim(&interrupted.claim));
    env.gone(&interrupted);
    assert_eq!(outcome(env, &interrupted, &interrupted.claim.name), Outcome::Erased);
}

fn interrupted_provisioning(turns: &mut Turns) {
    let env = turns.env;
    let is_made =
        |write: &FsWrite| write.phase == Phase::After && write.operation == "mkdir" && write.path.contains("half-made");
    let claim = turns.switch_at(is_made, |turns| turns.claim("half-made", of_class(env, "erasing")));
    assert_eq!(record_in(env, &env.bound(&claim).name, "live")["proof"], "sole");
}

fn clone(turns: &mut Turns) {
    let env = turns.env;
    let source = turns.volume("source", of_class(env, "erasing"));
    turns.switch();
    let copy = turns.volume("copy", merged(clone_of(&source.claim.name), &of_class(env, "erasing")));
    assert!(holds(env, &copy.path, &source.claim.name));
    turns.switch();
    assert_eq!(release(env, &copy), Outcome::Erased);
    assert_eq!(release(env, &source), Outcome::Erased);
}

fn interrupted_clone(turns: &mut Turns) {
    let env = turns.env;
    let source = turns.volume("source", json!({}));
    let claim = turns.switch_at(is_midway, |turns| turns.claim("half-copied", clone_of(&source.claim.name)));
    let copy = env.bound(&claim);
    assert!(holds(env, &copy.path, &source.claim.name));
    record_in(env, &copy.name, "live");
    // Nothing that either binary stored about the copy may hold the source for ever.
    turns.switch();
    assert_eq!(release(env, &source), Outcome::Archived);
}

fn undelete(turns: &mut Turns) {
    let env = turns.env;
    let old = turns.volume("deleted", json!({}));
    env.reclaim(&old);
    turns.switch();
    let new = turns.volume("undeleted", merged(restore_from(&old.claim.name), &of_class(env, "erasing")));
    assert!(holds(env, &new.path, &old.claim.name));
    turns.switch();
    assert_eq!(release(env, &new), Outcome::Erased);
}

fn interrupted_undelete(turns: &mut Turns) {
    let env = turns.env;
    let old = turns.volume("deleted", json!({}));
    env.reclaim(&old);
    let claim = turns.switch_at(is_renamed, |turns| turns.claim("half-undeleted", restore_from(&old.claim.name)));
    assert!(holds(env, &env.bound(&claim).path, &old.claim.name));
}

/// One binary makes the archive, the other begins to erase it when it is due, and the first finishes.
fn expiry(turns: &mut Turns) {
    let env = turns.env;
    let volume = turns.volume("expiring", of_class(env, "expiring"));
    assert_eq!(release(env, &volume), Outcome::Archived);
    turns.switch();
    turns.switch_at(is_midway, |_| ());
    until("the archive's record to go", || env.export.record(&env.cluster.id(), &volume.name).is_none());
    assert_eq!(outcome(env, &volume, &volume.claim.name), Outcome::Erased);
}

fn sharing(turns: &mut Turns) {
    let env = turns.env;
    let first = turns.volume("first", of_class(env, "sharing"));
    turns.switch();
    let second = turns.volume("second", of_class(env, "sharing"));
    turns.switch();
    assert_eq!(release(env, &second), Outcome::InPlace);
    turns.switch();
    assert_eq!(release(env, &first), Outcome::Archived);
}

fn resize(turns: &mut Turns) {
    let env = turns.env;
    let volume = turns.volume("growing", json!({}));
    for size in ["5Mi", "9Mi"] {
        turns.switch();
        env.api.patch(&volume.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        until("the new size", || {
            env.api.get(&volume.claim.api_path()).unwrap()["status"]["capacity"]["storage"] == size
        });
        assert_eq!(env.pv(&volume.name).unwrap()["spec"]["capacity"]["storage"], size);
    }
}

/// The released binary drops the claim's labels from the record, and today's puts them back.
fn labels(turns: &mut Turns) {
    let env = turns.env;
    let volume = turns.volume("labelled", json!({"metadata": {"labels": {"app": "db"}}}));
    turns.switch();
    env.api.patch(&volume.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "2Mi"}}}}));
    record_where(env, &volume.name, |record| record["size"] == "2Mi");
    turns.switch_to(&provisioner_program());
    record_where(env, &volume.name, |record| record["claimMetadata"]["labels"]["app"] == "db");
    assert_eq!(release(env, &volume), Outcome::Archived);
}

/// Only today's binary takes the order, and the released one finishes it.
fn interrupted_deletion(turns: &mut Turns) {
    let env = turns.env;
    for class in [json!({}), of_class(env, "retaining")] {
        let volume = turns.volume("deleted", class);
        env.reclaim(&volume);
        turns.switch_to(&provisioner_program());
        let lists = ["archives", "volumes"].map(|list| turns.launch().run(&[list, "-o", "json"]).json());
        let mut rows = lists.iter().flat_map(|rows| rows.as_array().unwrap());
        let id = text(&rows.find(|row| row["volume"] == *volume.name).expect("it is listed")["id"]);
        turns.switch_at(is_midway, |turns| turns.launch().args(&["archives", "delete", "--yes", id]).spawn());
        until("the erase to end", || env.export.record(&env.cluster.id(), &volume.name).is_none());
        assert_eq!(outcome(env, &volume, &volume.claim.name), Outcome::Erased);
    }
}

/// The released binary knows nothing of snapshots. It archives their volume, and leaves them for today's.
fn snapshot(turns: &mut Turns) {
    let env = turns.env;
    let volume = turns.volume("snapshotted", json!({}));
    turns.switch_to(&provisioner_program());
    let id = snapshot_of(env, &volume);
    turns.switch();
    assert_eq!(release(env, &volume), Outcome::Archived);
    turns.switch();
    let copy = turns.volume("from-snapshot", merged(restore_from(&id), &of_class(env, "erasing")));
    assert!(holds(env, &copy.path, &volume.claim.name));
    turns.switch();
    assert_eq!(release(env, &copy), Outcome::Erased);
}

/// The released binary reclaims a PV that today's has made again, and undeletes what the restore has replaced.
fn restore(turns: &mut Turns) {
    let env = turns.env;
    let volume = turns.volume("restored", of_class(env, "erasing"));
    turns.switch_to(&provisioner_program());
    let id = snapshot_of(env, &volume);
    let later = format!("{}-later", volume.claim.name);
    fill(env, &volume.path, &later);
    turns.launch().run(&["restore", &volume.claim.name, "--from", &id, "--yes"]).ok();
    turns.switch();
    let restored = env.bound(&volume.claim);
    assert!(holds(env, &restored.path, &volume.claim.name) && !holds(env, &restored.path, &later));
    env.reclaim(&restored);
    assert!(!env.export.has(&restored.path));
    let undeleted = turns.volume("replaced", restore_from(&volume.claim.name));
    assert!(holds(env, &undeleted.path, &later));
}
