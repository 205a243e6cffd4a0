//! The work that is swept. A scenario says what is asked for and what must come of it, never which writes that takes.

use std::os::unix::fs::MetadataExt;

use e2e::{FINALIZER, Phase, Volume, until};
use nix::unistd::{getegid, geteuid};
use serde_json::{Value, json};

use super::{Goal, Run, sweep};
use crate::tenant::{self, BY_NAME, NESTED, clone_of, fill, holds, is_archived, is_erased, is_intact, record};

/// Makes a test of each scenario. A method of `Launch` after its name gives the controller capabilities.
macro_rules! sweeps {
    ($($(#[$attribute:meta])? $name:ident $(, $rights:ident)?: $scenario:expr,)*) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            sweep(stringify!($name), $scenario, |launch, _| launch$(.$rights())?);
        }
    )*};
}

sweeps! {
    archive: |run| reclaiming(run, json!({"pathPattern": NESTED}), is_archived),
    erase: |run| reclaiming(run, json!({"pathPattern": NESTED, "onDelete": "delete"}), is_erased),
    expire: |run| reclaiming(run, json!({"archiveRetention": "1s"}), is_erased),
    delete_an_archive: |run| deleting(run, json!({}), "archives"),
    clone: |run| cloning(run, json!({})),
    restore: |run| restoring(run, json!({})),

    // Variants of those above, and rarer work.
    #[ignore = "slow"] provision: |run| provisioning(run, json!({})),
    #[ignore = "slow"] provision_nested: |run| provisioning(run, json!({"pathPattern": NESTED})),
    #[ignore = "slow"] retain: |run| reclaiming(run, json!({"onDelete": "retain"}), is_intact),
    #[ignore = "slow"] reuse_a_path: reusing_a_path,
    #[ignore = "slow"] archive_default_name: |run| reclaiming(run, json!({}), is_archived),
    #[ignore = "slow"] erase_default_name: |run| reclaiming(run, json!({"onDelete": "delete"}), is_erased),
    #[ignore = "slow"] delete_retained_data: |run| deleting(run, json!({"onDelete": "retain"}), "volumes"),
    #[ignore = "slow"] delete_an_unrecorded_archive: deleting_unrecorded,
    #[ignore = "slow"] prune: pruning,
    #[ignore = "slow"] provision_on_data: provisioning_on_data,
    #[ignore = "slow"] gid_range_with_owner, as_owner_of_all: giving_a_group,
    #[ignore = "slow"] expand: expanding,
    #[ignore = "slow"] clone_nested: |run| cloning(run, json!({"pathPattern": NESTED})),
    #[ignore = "slow"] clone_of_a_deleted_source: cloning_a_deleted_source,
    #[ignore = "slow"] restore_to_the_same_path: |run| restoring(run, json!({"pathPattern": NESTED})),
    #[ignore = "slow"] inherit: inheriting,
    #[ignore = "slow"] share: sharing,
    #[ignore = "slow"] leave: leaving,
}

#[test]
fn provision_as_the_owner() {
    if e2e::has_root() {
        sweep("provision_as_the_owner", giving_an_owner, |launch, _| launch.as_squashed_root());
    }
}

pub fn open(run: &Run, parameters: Value) {
    run.env.class(parameters);
    run.replica.start();
}

/// Makes a claim whose volume must come to pass `check`.
pub fn binding<'a>(run: &'a Run, name: &str, patch: Value, check: impl Fn(&Volume) -> bool + 'a) -> Goal<'a> {
    run.begin();
    let claim = run.claim(name, patch);
    let is_recorded = |volume: &Volume| record(run.env, &volume.name)["state"] == "live";
    Box::new(move || run.env.volume_of(&claim).is_some_and(|volume| is_recorded(&volume) && check(&volume)))
}

fn mode_and_owner(run: &Run, volume: &Volume) -> Option<(u32, u32, u32)> {
    run.env.export.path(&volume.path).metadata().ok().map(|found| (found.mode() & 0o7777, found.uid(), found.gid()))
}

fn provisioning<'a>(run: &'a Run, parameters: Value) -> Goal<'a> {
    open(run, parameters);
    binding(run, "data", json!({}), |volume| {
        matches!(mode_and_owner(run, volume), Some((0o777, ..))) && record(run.env, &volume.name)["proof"] == "sole"
    })
}

fn provisioning_on_data<'a>(run: &'a Run) -> Goal<'a> {
    fill(run.env, "photos", "the past");
    open(run, json!({"pathPattern": BY_NAME}));
    binding(run, "photos", json!({}), |volume| {
        holds(run.env, "photos", "the past") && record(run.env, &volume.name)["proof"] == "none"
    })
}

/// Without the right to a chown, the directory is made again by its owner and renamed into place.
fn giving_an_owner<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"pathPattern": NESTED, "uid": "999", "gid": "998", "mountPermissions": "0700"}));
    binding(run, "data", json!({}), |volume| {
        mode_and_owner(run, volume) == Some((0o700, 999, 998)) && record(run.env, &volume.name)["proof"] == "sole"
    })
}

fn giving_a_group<'a>(run: &'a Run) -> Goal<'a> {
    // A range of one group, so that an attempt that keeps its group for ever blocks the claim.
    let (uid, gid) = if e2e::has_root() { (999, 4000) } else { (geteuid().as_raw(), getegid().as_raw()) };
    open(run, json!({"uid": uid.to_string(), "gidMin": gid.to_string(), "gidMax": gid.to_string()}));
    binding(run, "data", json!({}), move |volume| mode_and_owner(run, volume) == Some((0o2770, uid, gid)))
}

fn reclaiming<'a>(run: &'a Run, parameters: Value, outcome: fn(&e2e::TestEnv, &Volume) -> bool) -> Goal<'a> {
    open(run, parameters);
    releasing(run, run.filled("data"), outcome)
}

fn releasing<'a>(run: &'a Run, volume: Volume, outcome: fn(&e2e::TestEnv, &Volume) -> bool) -> Goal<'a> {
    run.begin();
    run.env.delete_claim(&volume.claim);
    Box::new(move || run.env.pv(&volume.name).is_none() && outcome(run.env, &volume))
}

/// A directory with one file, since the erase of a whole tree has sweeps of its own.
fn leave_behind(run: &Run, parameters: Value) {
    open(run, parameters);
    let volume = run.env.bound(&run.claim("data", json!({})));
    run.env.export.write(&volume.file("file"), "doomed");
    run.env.reclaim(&volume);
    run.replica.lull();
}

/// Runs a command, and again after each failure, as its user would, until the file and all records are gone.
fn ordering<'a>(run: &'a Run, command: Vec<String>) -> Goal<'a> {
    let order = move || run.replica.command(&command.iter().map(String::as_str).collect::<Vec<_>>());
    run.begin();
    order();
    Box::new(move || {
        let is_done = run.env.export.names("") == ["bystander"];
        if !is_done {
            order();
        }
        is_done && run.env.export.record_files(&run.env.cluster.id()).is_empty()
    })
}

fn deleting_listed<'a>(run: &'a Run, list: &str, flags: &[&str]) -> Goal<'a> {
    let rows = run.replica.command(&[list, "-o", "json"]).json();
    let id = rows.as_array().unwrap().iter().find_map(|row| row["id"].as_str()).expect("an ID");
    ordering(run, ["archives", "delete", "--yes", id].iter().chain(flags).map(|word| word.to_string()).collect())
}

fn deleting<'a>(run: &'a Run, parameters: Value, list: &str) -> Goal<'a> {
    leave_behind(run, parameters);
    deleting_listed(run, list, &[])
}

fn deleting_unrecorded<'a>(run: &'a Run) -> Goal<'a> {
    run.env.export.write("archived-long-ago/file", "doomed");
    open(run, json!({}));
    run.replica.lull();
    deleting_listed(run, "archives", &["--force"])
}

fn pruning<'a>(run: &'a Run) -> Goal<'a> {
    leave_behind(run, json!({}));
    ordering(run, ["archives", "prune", "--yes", "--older-than=1s"].map(String::from).into())
}

fn expanding<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({}));
    let volume = run.filled("data");
    run.begin();
    run.env.api.patch(&volume.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "5Mi"}}}}));
    let size = |path: String, part: &str| run.env.api.get(&path).unwrap()[part]["capacity"]["storage"].take();
    Box::new(move || size(volume.api_path(), "spec") == "5Mi" && size(volume.claim.api_path(), "status") == "5Mi")
}

fn cloning<'a>(run: &'a Run, parameters: Value) -> Goal<'a> {
    open(run, parameters);
    let source = run.filled("source");
    binding(run, "copy", clone_of("source"), move |copy| {
        holds(run.env, &copy.path, &source.name) && is_intact(run.env, &source)
    })
}

/// The source's claim is deleted once the copy has begun. Its data must outlast the copy, and then go (rule 15).
fn cloning_a_deleted_source<'a>(run: &'a Run) -> Goal<'a> {
    let env = run.env;
    open(run, json!({"onDelete": "delete"}));
    let source = run.filled("source");
    let gate = run.replica.faults.hold(|write| write.phase == Phase::After && write.path.contains("provisioner-copy-"));
    let claim = run.claim("copy", clone_of("source"));
    gate.reached();
    env.delete_claim(&source.claim);
    until("the source's PV to be Released", || ["Released", ""].contains(&&*tenant::phase(env, &source.name)));
    run.replica.lull();
    assert!(is_intact(env, &source), "the source was reclaimed during the copy");
    run.begin();
    gate.open();
    Box::new(move || {
        let is_whole =
            |copy: Volume| record(env, &copy.name)["state"] == "live" && holds(env, &copy.path, &source.name);
        env.volume_of(&claim).is_some_and(is_whole) && tenant::left_nothing(env, &source.claim)
    })
}

fn restoring<'a>(run: &'a Run, parameters: Value) -> Goal<'a> {
    open(run, parameters);
    let old = run.filled("data");
    run.env.reclaim(&old);
    run.replica.lull();
    binding(run, "data", tenant::restore_from("data"), move |new| {
        holds(run.env, &new.path, &old.name) && !is_archived(run.env, &old)
    })
}

/// Begins before the controller's first start, so that the writes of starting are swept too.
fn inheriting<'a>(run: &'a Run) -> Goal<'a> {
    let env = run.env;
    env.class(json!({"archiveOnDelete": "false"}));
    let claim = run.claim("data", json!({}));
    fill(env, &claim.default_directory(), &claim.pv_name());
    let incumbents = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
        "spec": {
            "storageClassName": env.id, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    until("the claim to be offered", || env.api.get(&claim.api_path()).unwrap()["metadata"]["annotations"].is_object());
    env.pv_with(&claim.pv_name(), &claim.default_directory(), incumbents);
    let volume = env.bound(&claim);
    run.begin();
    run.replica.spawn();
    Box::new(move || {
        let metadata = env.pv(&volume.name).unwrap()["metadata"].take();
        metadata["finalizers"].to_string().contains(FINALIZER)
            && metadata["annotations"]["nfs-provisioner/onDelete"] == "delete"
            && record(env, &volume.name)["state"] == "live"
            && is_intact(env, &volume)
    })
}

fn sharing<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"pathPattern": "shared", "onDelete": "delete"}));
    let first = run.filled("first");
    binding(run, "second", json!({}), move |_| {
        is_intact(run.env, &first) && record(run.env, &first.name)["proof"] == "shared"
    })
}

fn leaving<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"pathPattern": "shared", "onDelete": "delete"}));
    let first = run.filled("first");
    run.env.bound(&run.claim("second", json!({})));
    run.replica.lull();
    releasing(run, first, |env, first| is_intact(env, first) && record(env, &first.name)["state"] == "left")
}

fn reusing_a_path<'a>(run: &'a Run) -> Goal<'a> {
    open(run, json!({"pathPattern": BY_NAME}));
    let old = run.filled("data");
    run.replica.process().kill();
    run.env.delete_claim(&old.claim);
    until("the PV to be Released", || tenant::phase(run.env, &old.name) == "Released");
    let goal = binding(run, "data", json!({}), move |new| {
        is_archived(run.env, &old) && run.env.pv(&old.name).is_none() && run.env.export.names(&new.path).is_empty()
    });
    run.replica.spawn();
    goal
}
