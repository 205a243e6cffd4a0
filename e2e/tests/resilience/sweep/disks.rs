//! Sweeps of what only an install with the node plugin does: disks and VolumeSnapshots.

use std::fs::File;
use std::io::Write;

use e2e::{TestEnv, Volume, install_snapshot_crds, merged, until};
use serde_json::{Value, json};

use super::scenarios::{binding, open};
use super::{Goal, Run, Scenario, sweep_in};
use crate::tenant::{clone_of, read_mark, record};

fn sweep(name: &str, scenario: Scenario) {
    sweep_in(TestEnv::with_plugin, name, scenario, |launch, _| launch);
}

#[test]
fn provision_a_disk() {
    sweep("provision_a_disk", provisioning);
}

#[test]
#[ignore = "slow"]
fn clone_a_disk() {
    sweep("clone_a_disk", cloning);
}

#[test]
#[ignore = "slow"]
fn grow_a_disk() {
    sweep("grow_a_disk", growing);
}

#[test]
#[ignore = "slow"]
fn take_a_volume_snapshot() {
    sweep("take_a_volume_snapshot", taking);
}

#[test]
#[ignore = "slow"]
fn delete_a_volume_snapshot() {
    sweep("delete_a_volume_snapshot", deleting);
}

/// A Block disk can be small enough for the sweep to compare its content.
fn block(size: &str) -> Value {
    json!({"spec": {"volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}})
}

fn has_image(run: &Run, volume: &Volume, start: &str, bytes: usize) -> bool {
    run.env.export.read(&volume.file("disk.img")).is_some_and(|image| image.starts_with(start) && image.len() == bytes)
}

fn written_disk(run: &Run) -> Volume {
    open(run, json!({"volumeType": "disk"}));
    let volume = run.env.bound(&run.claim("data", block("4Ki")));
    File::options()
        .write(true)
        .open(run.env.export.path(&volume.file("disk.img")))
        .unwrap()
        .write_all(b"rows")
        .unwrap();
    run.env.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
    until("the volume's record", || record(run.env, &volume.name)["state"] == "live");
    volume
}

fn provisioning<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"volumeType": "disk"}));
    binding(run, "data", block("4Ki"), |volume| {
        has_image(run, volume, "", 4096) && record(run.env, &volume.name)["proof"] == "sole"
    })
}

fn cloning<'a>(run: &'a Run) -> Goal<'a> {
    written_disk(run);
    binding(run, "copy", merged(block("8Ki"), &clone_of("data")), |copy| has_image(run, copy, "rows", 8192))
}

fn growing<'a>(run: &'a Run) -> Goal<'a> {
    let volume = written_disk(run);
    run.begin();
    run.env.api.patch(&volume.claim.api_path(), &block("8Ki"));
    Box::new(move || {
        let claim = run.env.api.get(&volume.claim.api_path()).unwrap();
        claim["status"]["conditions"][0]["type"] == "FileSystemResizePending" && has_image(run, &volume, "rows", 8192)
    })
}

fn marked_volume(run: &Run) -> Volume {
    install_snapshot_crds(&run.env.api);
    open(run, json!({}));
    run.marked(&run.env.export, "old")
}

fn taking<'a>(run: &'a Run) -> Goal<'a> {
    let volume = marked_volume(run);
    run.begin();
    let snapshot = run.env.volume_snapshot("first", &volume, json!({}));
    Box::new(move || {
        let is_ready = snapshot.is_ready();
        let listed = run.replica.listed("snapshots");
        listed.iter().for_each(|row| assert_eq!(read_mark(&run.env.export, run.env.export.place_of(row)), "old"));
        assert!(!is_ready || listed.len() == 1, "{listed:?}");
        is_ready
    })
}

fn deleting<'a>(run: &'a Run) -> Goal<'a> {
    let volume = marked_volume(run);
    let snapshot = run.env.volume_snapshot("first", &volume, json!({}));
    snapshot.ready();
    run.replica.lull();
    run.begin();
    snapshot.delete();
    Box::new(move || {
        snapshot.content().is_null()
            && run.replica.listed("snapshots").is_empty()
            && read_mark(&run.env.export, &volume.path) == "old"
    })
}
