//! Sweeps of taking, thinning, deleting and using snapshots. At every pause, each listed snapshot must be whole.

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
