//! Sweeps of taking, thinning, deleting and using snapshots. At every pause, each listed snapshot must be whole.

use std::cell::Cell;

use e2e::{Volume, text};
use serde_json::{Value, json};

use super::scenarios::{binding, open};
use super::{Goal, Run, sweep};
use crate::tenant::{annotated, read_mark, restore_from};

#[test]
#[ignore = "slow"]
fn take() {
    sweep("take", taking, |launch, _| launch);
}

#[test]
fn delete() {
    sweep("delete", deleting, |launch, _| launch);
}

#[test]
fn take_on_schedule_and_thin() {
    sweep("take_on_schedule_and_thin", thinning, |launch, _| launch);
}

#[test]
#[ignore = "slow"]
fn start_a_claim() {
    sweep("start_a_claim", starting_a_claim, |launch, _| launch);
}

#[test]
fn restore_only() {
    sweep("restore_only", restoring_one_file, |launch, _| launch);
}

#[test]
#[ignore = "slow"]
fn read_in_place() {
    sweep("read_in_place", reading_in_place, |launch, _| launch);
}

const CREATE: [&str; 6] = ["snapshots", "create", "data", "--yes", "-o", "json"];

/// A volume and a snapshot of it, whose files are marked "old".
pub fn snapshotted(run: &Run, parameters: Value) -> (Volume, Value) {
    open(run, parameters);
    (run.marked(&run.env.export, "old"), snapshot(run))
}

/// Takes the first snapshot of the claim `data`.
pub fn snapshot(run: &Run) -> Value {
    run.replica.command(&CREATE).ok();
    run.replica.lull();
    whole_snapshots(run).remove(0)
}

fn whole_snapshots(run: &Run) -> Vec<Value> {
    let snapshots = run.replica.listed("snapshots");
    snapshots.iter().for_each(|row| assert_eq!(read_mark(&run.env.export, run.env.export.place_of(row)), "old"));
    snapshots
}

fn taking<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({}));
    run.marked(&run.env.export, "old");
    run.begin();
    run.replica.command(&CREATE);
    Box::new(move || {
        let is_taken = !whole_snapshots(run).is_empty();
        if !is_taken {
            run.replica.command(&CREATE);
        }
        is_taken
    })
}

fn deleting<'a>(run: &'a Run) -> Goal<'a> {
    let (volume, snapshot) = snapshotted(run, json!({}));
    let delete = move || run.replica.command(&["snapshots", "delete", "--yes", text(&snapshot["id"])]);
    run.begin();
    delete();
    Box::new(move || {
        let is_gone = whole_snapshots(run).is_empty();
        if !is_gone {
            delete();
        }
        is_gone && read_mark(&run.env.export, &volume.path) == "old"
    })
}

/// The new snapshot links to the files of the one that it then replaces.
fn thinning<'a>(run: &'a Run) -> Goal<'a> {
    let env = run.env;
    let (_, old) = snapshotted(run, json!({"snapshotsKept": "1"}));
    run.replica.process().kill();
    let file = format!("{}.json", env.export.place_of(&old));
    let description = serde_json::from_str(&env.export.read(&file).unwrap()).unwrap();
    let scheduled = e2e::merged(description, &json!({"kept": 1, "takenAt": "2025-06-01T00:00:00Z"}));
    env.export.write(&file, &scheduled.to_string());
    run.replica.start();
    run.replica.lull();
    run.begin();
    env.api.patch(&env.class_path(), &annotated("nfs-provisioner/snapshotEvery", "1h"));
    Box::new(move || {
        let snapshots = whole_snapshots(run);
        assert!(!snapshots.is_empty(), "the old snapshot went before the new one was whole");
        let is_thinned = snapshots.len() == 1 && snapshots[0]["id"] != old["id"];
        // This stands for the long pause after a failed snapshot.
        if !is_thinned && run.has_hit_fault() {
            run.replica.start();
        }
        is_thinned
    })
}

fn starting_a_claim<'a>(run: &'a Run) -> Goal<'a> {
    let (_, snapshot) = snapshotted(run, json!({}));
    binding(run, "copy", restore_from(text(&snapshot["id"])), |copy| {
        read_mark(&run.env.export, &copy.path) == "old" && whole_snapshots(run).len() == 1
    })
}

pub fn reader_of(snapshot: &Value) -> Value {
    e2e::merged(restore_from(text(&snapshot["id"])), &json!({"spec": {"accessModes": ["ReadOnlyMany"]}}))
}

/// The file is whole or absent, and the working folder goes without another command.
fn restoring_one_file<'a>(run: &'a Run) -> Goal<'a> {
    let (export, (volume, snapshot)) = (&run.env.export, snapshotted(run, json!({})));
    std::fs::remove_file(export.path(&volume.file("first"))).unwrap();
    let order =
        move || run.replica.command(&["restore", "data", "--from", text(&snapshot["id"]), "--only", "first", "-y"]);
    run.begin();
    order();
    Box::new(move || {
        let is_tidy = !export.has(&volume.file(".nfs-provisioner-restore"));
        let is_back = export.has(&volume.file("first"));
        if is_tidy && !is_back {
            order();
        }
        is_tidy && is_back && read_mark(export, &volume.path) == "old"
    })
}

/// A read-only claim binds and is deleted. Its snapshot is pinned meanwhile, and untouched afterwards.
fn reading_in_place<'a>(run: &'a Run) -> Goal<'a> {
    let (env, (_, snapshot)) = (run.env, snapshotted(run, json!({"onDelete": "delete"})));
    run.begin();
    let (claim, was_bound) = (run.claim("reader", reader_of(&snapshot)), Cell::new(false));
    Box::new(move || {
        let is_pinned = !env.export.names(&format!(".nfs-provisioner-pins/{}", env.cluster.id())).is_empty();
        if let Some(reader) = env.volume_of(&claim).filter(|_| !was_bound.get()) {
            assert!(is_pinned && read_mark(&env.export, &reader.path) == "old");
            env.delete_claim(&claim);
            was_bound.set(true);
            return false;
        }
        was_bound.get() && !is_pinned && env.pv(&claim.pv_name()).is_none() && whole_snapshots(run).len() == 1
    })
}
