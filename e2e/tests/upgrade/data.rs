//! The files that these tests put in volumes, and where they are afterwards.

use e2e::{Claim, Export, FsWrite, Phase, TestEnv, Volume, eventually};
use serde_json::{Value, json};

const FILES: [&str; 2] = ["top", "inner/midway"];

/// What has become of a volume's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    InPlace,
    Archived,
    Erased,
}

/// Waits until a claim is Bound and recorded, and writes files there that have the claim's name in them.
#[track_caller]
pub fn filled(env: &TestEnv, claim: &Claim) -> Volume {
    let volume = env.bound(claim);
    fill(env, &volume.path, &claim.name);
    record_in(env, &volume.name, "live");
    volume
}

pub fn fill(env: &TestEnv, directory: &str, mark: &str) {
    fill_on(&env.export, directory, mark);
}

pub fn fill_on(export: &Export, directory: &str, mark: &str) {
    for file in FILES {
        export.write(&format!("{directory}/{mark}/{file}"), &format!("{file} of {mark}"));
    }
}

/// Whether `directory` has all that `fill` wrote with this mark.
pub fn holds(env: &TestEnv, directory: &str, mark: &str) -> bool {
    FILES.iter().all(|file| env.export.read(&format!("{directory}/{mark}/{file}")) == Some(format!("{file} of {mark}")))
}

/// Panics if the files are incomplete, or in a place where no reclaim should leave them.
#[track_caller]
pub fn outcome(env: &TestEnv, volume: &Volume, mark: &str) -> Outcome {
    let record = env.export.record(&env.cluster.id(), &volume.name).unwrap_or_default();
    if holds(env, &volume.path, mark) {
        return Outcome::InPlace;
    }
    if record["location"].as_str().is_some_and(|archive| holds(env, archive, mark)) {
        return Outcome::Archived;
    }
    let remains: Vec<_> = FILES.iter().flat_map(|file| env.export.find(&format!("{file} of {mark}"))).collect();
    assert!(remains.is_empty(), "the files of {mark} are neither in place, archived nor erased: {remains:?}");
    Outcome::Erased
}

/// Waits until a volume's record passes `check`.
#[track_caller]
pub fn record_where(env: &TestEnv, pv: &str, check: impl Fn(&Value) -> bool) -> Value {
    let cluster = env.cluster.id();
    eventually(&format!("the expected record of {pv}"), || env.export.record(&cluster, pv).filter(&check))
}

#[track_caller]
pub fn record_in(env: &TestEnv, pv: &str, state: &str) -> Value {
    record_where(env, pv, |record| record["state"] == state)
}

/// Whether a copy or an erase is about to work on the innermost file that `fill` wrote.
pub fn is_midway(write: &FsWrite) -> bool {
    write.phase == Phase::Before && write.path.ends_with("midway")
}

/// Makes a class, and gives the patch that puts a claim in it.
pub fn class(env: &TestEnv, suffix: &str, parameters: Value) -> Value {
    let name = format!("{}-{suffix}", env.id);
    env.class_with(json!({"metadata": {"name": name}, "parameters": parameters}));
    json!({"spec": {"storageClassName": name}})
}

pub fn clone_of(source: &str) -> Value {
    json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source}}})
}

pub fn restore_from(claim: &str) -> Value {
    json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": claim}}})
}
