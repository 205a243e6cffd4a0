//! Sweeps of work between two exports that both serve. The class's export is the environment's.

use e2e::{Export, Launch, Phase, Volume, source_of, until};
use serde_json::json;

use super::scenarios::open;
use super::snapshots::{reader_of, snapshotted};
use super::{Goal, Run, sweep};
use crate::tenant::{self, NESTED, SETTLING, clone_of, has_open_cut_over_on, is_on, read_mark, write_mark};

const SECOND: &str = "second";

#[test]
#[ignore = "slow"]
fn move_to_another_export() {
    sweep("move_to_another_export", moving_away, serving_both);
}

#[test]
#[ignore = "slow"]
fn move_back() {
    sweep("move_back", moving_back, serving_both);
}

#[test]
#[ignore = "slow"]
fn clone_from_another_export() {
    sweep("clone_from_another_export", |run| cloning(run, false), serving_both);
}

#[test]
#[ignore = "slow"]
fn clone_of_a_deleted_source_on_another_export() {
    sweep("clone_of_a_deleted_source_on_another_export", |run| cloning(run, true), serving_both);
}

#[test]
#[ignore = "slow"]
fn move_a_read_only_claim() {
    sweep("move_a_read_only_claim", moving_a_reader, serving_both);
}

fn serving_both<'a>(launch: Launch<'a>, second: &Export) -> Launch<'a> {
    launch.beside(&[(SECOND, second)])
}

/// The sorted marks of the archives or snapshots that are listed on an export. Each must be whole.
fn marks_listed(run: &Run, list: &str, export: &Export) -> Vec<String> {
    let rows = run.replica.listed(list).into_iter().filter(|row| is_on(export, &row["path"]));
    let mut marks: Vec<_> = rows.map(|row| read_mark(export, export.place_of(&row))).collect();
    marks.sort();
    marks
}

/// The volume holds `mark`, and its one snapshot "old". The claim must come to be Bound by itself, and what it has left
/// must become an archive. The command is given again only while the volume or the snapshot has not arrived.
fn moving<'a>(run: &'a Run, volume: Volume, mark: &'a str, [from, to]: [&'a Export; 2], name: &'a str) -> Goal<'a> {
    let order = move || run.replica.command(&["move", "data", "--to", name, "--yes"]);
    run.begin();
    order();
    Box::new(move || {
        let is_open = has_open_cut_over_on(run.env, to);
        let Some(now) = run.env.volume_of(&volume.claim).filter(|_| !is_open) else { return false };
        let has_moved = is_on(to, &source_of(&now.pv)["path"]);
        assert_eq!(read_mark(if has_moved { to } else { from }, &volume.path), mark);
        assert_eq!(marks_listed(run, "snapshots", from), ["old"]);
        let mut current = run.replica.listed("snapshots");
        current.retain(|row| row["stale"] != true);
        if !has_moved || !matches!(&current[..], [only] if is_on(to, &only["path"])) {
            order();
            return false;
        }
        assert_eq!(marks_listed(run, "snapshots", to), ["old"]);
        !from.has(&volume.path) && marks_listed(run, "archives", from) == [mark]
    })
}

fn moving_away<'a>(run: &'a Run) -> Goal<'a> {
    let (volume, _) = snapshotted(run, json!({"onDelete": "delete"}));
    moving(run, volume, "old", [&run.env.export, &run.second], SECOND)
}

/// It meets the archive and the snapshot that the first move has left.
fn moving_back<'a>(run: &'a Run) -> Goal<'a> {
    let Run { env, second, .. } = run;
    let (volume, _) = snapshotted(run, json!({"onDelete": "delete", "pathPattern": NESTED}));
    run.replica.command(&["move", "data", "--to", SECOND, "--yes"]).ok();
    write_mark(second, &volume.path, "new");
    std::thread::sleep(SETTLING);
    run.replica.lull();
    let has_moved = moving(run, volume, "new", [second, &env.export], "default");
    Box::new(move || has_moved() && marks_listed(run, "archives", &env.export) == ["old"])
}

/// Its snapshot has moved already. Wherever its PV points, it is read-only, and the snapshot there is whole.
fn moving_a_reader<'a>(run: &'a Run) -> Goal<'a> {
    let Run { env, second, .. } = run;
    let reader = env.bound(&run.claim("reader", reader_of(&snapshotted(run, json!({})).1)));
    let order = move |claim| run.replica.command(&["move", claim, "--to", SECOND, "--yes"]);
    order("data").ok();
    run.replica.lull();
    run.begin();
    order("reader");
    Box::new(move || {
        let Some(now) = env.volume_of(&reader.claim).filter(|_| !has_open_cut_over_on(env, second)) else {
            return false;
        };
        let has_moved = is_on(second, &source_of(&now.pv)["path"]);
        assert_eq!(read_mark(if has_moved { second } else { &env.export }, &reader.path), "old");
        assert_eq!(now.pv["spec"]["mountOptions"], json!(["ro"]));
        if !has_moved {
            order("reader");
        }
        has_moved
    })
}

/// Rule 24: a source whose claim is deleted once the copy has begun must outlast the copy, and then go.
fn cloning<'a>(run: &'a Run, deletes_source: bool) -> Goal<'a> {
    let Run { env, second, .. } = run;
    let class = format!("{}-{SECOND}", env.id);
    env.class_with(json!({"metadata": {"name": class}, "parameters": {"export": SECOND}}));
    open(run, json!({"onDelete": "delete"}));
    let source = run.marked(&env.export, "old");
    let make_claim = || run.claim("copy", e2e::merged(clone_of("data"), &json!({"spec": {"storageClassName": class}})));
    let claim = if deletes_source {
        let gate = run.replica.faults.hold(|it| it.phase == Phase::After && it.path.contains("provisioner-copy-"));
        let claim = make_claim();
        gate.reached();
        env.delete_claim(&source.claim);
        until("the source's PV to be Released", || ["Released", ""].contains(&&*tenant::phase(env, &source.name)));
        run.replica.lull();
        assert_eq!(read_mark(&env.export, &source.path), "old");
        run.begin();
        gate.open();
        claim
    } else {
        run.begin();
        make_claim()
    };
    Box::new(move || {
        let Some(copy) = env.volume_of(&claim) else { return false };
        assert_eq!(read_mark(second, &claim.default_directory()), "old");
        let is_recorded = second.record(&env.cluster.id(), &copy.name).is_some_and(|it| it["state"] == "live");
        let is_pinned = !env.export.names(&format!(".nfs-provisioner-pins/{}", env.cluster.id())).is_empty();
        let is_source_well = match deletes_source {
            true => tenant::left_nothing(env, &source.claim),
            false => read_mark(&env.export, &source.path) == "old",
        };
        is_recorded && !is_pinned && is_source_well
    })
}
