//! Sweeps of `restore` and `move`. Whatever befalls one, the claim must come to be Bound by itself, on all of its old
//! data or all of its new. Only then is the command given again.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use e2e::{Export, Volume, has_root, text};
use serde_json::{Value, json};

use super::scenarios::open;
use super::snapshots::{snapshot, snapshotted};
use super::{Goal, Run, sweep};
use crate::tenant::{SETTLING, has_open_cut_over, read_mark, write_mark};

#[test]
fn restore() {
    sweep("restore", |run| restoring(run, snapshotted(run, json!({"onDelete": "delete"}))), |launch, _| launch);
}

#[test]
#[ignore = "slow"]
fn restore_as_the_owner() {
    if has_root() {
        sweep("restore_as_the_owner", restoring_a_private_tree, |launch, _| launch.as_squashed_root());
    }
}

#[test]
#[ignore = "slow"]
fn move_to_a_new_server() {
    sweep("move_to_a_new_server", |run| moving(run, None, &[]), |launch, former| launch.leaving(former));
}

#[test]
#[ignore = "slow"]
fn move_onto_an_earlier_copy() {
    sweep("move_onto_an_earlier_copy", |run| moving(run, Some("odd"), &[]), |launch, former| launch.leaving(former));
}

#[test]
#[ignore = "slow"]
fn move_onto_a_backup() {
    sweep(
        "move_onto_a_backup",
        |run| moving(run, Some("old"), &["--no-copy"]),
        |launch, former| launch.leaving(former),
    );
}

/// `has_new_data` checks the data of the volume to which the claim is Bound.
fn cutting_over<'a>(
    run: &'a Run,
    volume: Volume,
    command: Vec<String>,
    has_new_data: impl Fn(&Volume) -> bool + 'a,
) -> Goal<'a> {
    let order = move || run.replica.command(&command.iter().map(String::as_str).collect::<Vec<_>>());
    run.begin();
    order();
    Box::new(move || {
        let Some(now) = run.env.volume_of(&volume.claim).filter(|_| !has_open_cut_over(run.env)) else { return false };
        let is_done = has_new_data(&now);
        if !is_done {
            order();
        }
        is_done
    })
}

fn restoring_a_private_tree<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"onDelete": "delete"}));
    let volume = run.marked(&run.env.export, "old");
    let top = run.env.export.path(&volume.path);
    e2e::run(Command::new("sh").args(["-ec", "chown -R 999:998 .; chmod -R go= ."]).current_dir(&top)).ok();
    std::thread::sleep(SETTLING);
    let is_restored = restoring(run, (volume, snapshot(run)));
    let is_theirs = move |name| top.join(name).metadata().is_ok_and(|it| it.uid() == 999 && it.mode() & 0o77 == 0);
    Box::new(move || is_restored() && is_theirs("") && is_theirs("first"))
}

fn restoring<'a>(run: &'a Run, (volume, snapshot): (Volume, Value)) -> Goal<'a> {
    let export = &run.env.export;
    write_mark(export, &volume.path, "new");
    let command = ["restore", "data", "--yes", "--from", text(&snapshot["id"])].map(String::from).into();
    cutting_over(run, volume, command, move |now| {
        assert_eq!(export.find("new").len(), 2, "what the claim held is neither in place nor archived");
        read_mark(export, &now.path) == "old"
    })
}

/// `copied` marks what is at the volume's path on the new export beforehand.
fn moving<'a>(run: &'a Run, copied: Option<&'static str>, flags: &[&str]) -> Goal<'a> {
    let Run { env, second: former, .. } = run;
    env.class(json!({"onDelete": "delete"}));
    let controller = env.controller().serving(former).start();
    let volume = run.marked(former, "old");
    controller.terminate();
    copied.inspect(|mark| write_mark(&env.export, &volume.path, mark));
    run.replica.start();
    run.replica.lull();
    let command = ["move", "data", "--yes"].iter().chain(flags).map(|word| word.to_string()).collect();
    cutting_over(run, volume, command, move |now| {
        let is_on = |export: &Export| e2e::source_of(&now.pv)["path"] == export.on_server(&now.path);
        assert_eq!(read_mark(former, &now.path), "old");
        assert!(copied != Some("odd") || env.export.find("odd").len() == 2, "what was there before is lost");
        assert!(is_on(former) || is_on(&env.export) && read_mark(&env.export, &now.path) == "old", "{}", now.pv);
        !is_on(former)
    })
}
