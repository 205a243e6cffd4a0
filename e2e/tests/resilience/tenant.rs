//! What the users of volumes do, and what they expect to find.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use e2e::{Claim, Export, FsWrite, Phase, TestEnv, Volume, text};
use serde_json::{Value, json};

pub const BY_NAME: &str = "${.PVC.name}";
pub const NESTED: &str = "${.PVC.namespace}/${.PVC.name}";
/// The time of change, in seconds, of everything that `fill` makes.
pub const LONG_AGO: i64 = 1_000_000_000;
const MARKED_FILES: [&str; 2] = ["first", "last"];
/// After this long a copy can tell that a file has not changed since.
pub const SETTLING: Duration = Duration::from_millis(2100);
const FILES: [&str; 3] = ["top", "inner/middle", "inner/deep/bottom"];

/// Binds a claim, and fills its volume.
#[track_caller]
pub fn filled(env: &TestEnv, name: &str) -> Volume {
    let volume = env.bound(&env.claim(name));
    fill(env, &volume.path, &volume.name);
    volume
}

/// Makes a small tree that has one of each common kind of entry. `mark` tells its files from any others.
pub fn fill(env: &TestEnv, directory: &str, mark: &str) {
    let at = |name: &str| env.export.path(directory).join(name);
    FILES.iter().for_each(|name| env.export.write(&format!("{directory}/{name}"), &format!("{name} of {mark}")));
    symlink("top", at("symlink")).unwrap();
    fs::hard_link(at("top"), at("inner/link")).unwrap();
    fs::set_permissions(at("inner/deep"), Permissions::from_mode(0o750)).unwrap();
    fs::set_permissions(at("inner/middle"), Permissions::from_mode(0o600)).unwrap();
    let then = SystemTime::UNIX_EPOCH + Duration::from_secs(LONG_AGO.cast_unsigned());
    for name in FILES.into_iter().chain(["inner/deep", "inner"]) {
        File::open(at(name)).unwrap().set_modified(then).unwrap();
    }
}

/// Whether `directory` has all that `fill` made with this mark.
pub fn holds(env: &TestEnv, directory: &str, mark: &str) -> bool {
    let has =
        |path: &str, name: &str| env.export.read(&format!("{directory}/{path}")) == Some(format!("{name} of {mark}"));
    FILES.iter().all(|name| has(name, name)) && has("symlink", "top") && has("inner/link", "top")
}

/// Gives the files of a directory a new content, which is the same for all.
pub fn write_mark(export: &Export, directory: &str, mark: &str) {
    MARKED_FILES.iter().for_each(|name| export.write(&format!("{directory}/{name}"), mark));
}

/// What `write_mark` wrote. Fails if a file is missing, or if they are a mixture.
#[track_caller]
pub fn read_mark(export: &Export, directory: &str) -> String {
    match MARKED_FILES.map(|name| export.read(&format!("{directory}/{name}"))) {
        [Some(first), Some(last)] if first == last => first,
        marks => panic!("{directory} is not whole: {marks:?}"),
    }
}

/// Whether a restore or a move has still to be finished or undone.
pub fn has_open_cut_over(env: &TestEnv) -> bool {
    has_open_cut_over_on(env, &env.export)
}

pub fn has_open_cut_over_on(env: &TestEnv, export: &Export) -> bool {
    export.names(&format!(".nfs-provisioner-cut-overs/{}", env.cluster.id())).iter().any(|name| name.ends_with(".json"))
}

/// Whether a path, as a PV or a command gives it, is on this export.
pub fn is_on(export: &Export, path: &Value) -> bool {
    Path::new(text(path)).starts_with(&export.server_path)
}

pub fn is_intact(env: &TestEnv, volume: &Volume) -> bool {
    holds(env, &volume.path, &volume.name)
}

pub fn archive_of(volume: &Volume) -> String {
    let (parent, name) = volume.path.split_at(volume.path.rfind('/').map_or(0, |slash| slash + 1));
    let ending = if name.contains(&volume.name) { String::new() } else { format!("-{}", volume.name) };
    format!("{parent}archived-{name}{ending}")
}

pub fn is_archived(env: &TestEnv, volume: &Volume) -> bool {
    holds(env, &archive_of(volume), &volume.name)
}

pub fn is_erased(env: &TestEnv, volume: &Volume) -> bool {
    let is_trace =
        |(path, content): (String, Option<String>)| (path + &content.unwrap_or_default()).contains(&volume.name);
    !env.export.tree().into_iter().any(is_trace)
}

pub fn clone_of(source: &str) -> Value {
    json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source}}})
}

pub fn restore_from(name: &str) -> Value {
    annotated("nfs-provisioner/restore-from", name)
}

pub fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// The PVs on the environment's export.
pub fn pvs(env: &TestEnv) -> Vec<Value> {
    pvs_on(env, &[&env.export])
}

pub fn pvs_on(env: &TestEnv, exports: &[&Export]) -> Vec<Value> {
    let mut pvs = env.api.list("/api/v1/persistentvolumes");
    pvs.retain(|pv| exports.iter().any(|export| is_on(export, &e2e::source_of(pv)["path"])));
    pvs
}

pub fn phase(env: &TestEnv, pv: &str) -> String {
    text(&env.pv(pv).unwrap_or_default()["status"]["phase"]).into()
}

pub fn record(env: &TestEnv, pv: &str) -> Value {
    env.export.record(&env.cluster.id(), pv).unwrap_or_default()
}

/// Whether neither a PV, a record nor a directory was left for a claim.
pub fn left_nothing(env: &TestEnv, claim: &Claim) -> bool {
    let pv = claim.pv_name();
    env.pv(&pv).is_none() && record(env, &pv).is_null() && !env.export.tree().keys().any(|path| path.contains(&pv))
}

/// Whether the next step of an erase is about to remove a file.
pub fn is_erasing(write: &FsWrite) -> bool {
    write.phase == Phase::Before && write.operation == "unlink" && !write.is_of_records()
}

/// Whether a copy of what `fill` made has begun, and is about to make the inner directory.
pub fn is_copying(write: &FsWrite) -> bool {
    write.phase == Phase::Before && write.operation == "mkdir" && write.path.ends_with("inner")
}

/// Whether a volume's directory, and not a record, is being renamed.
pub fn is_moving(write: &FsWrite, phase: Phase) -> bool {
    write.phase == phase && write.operation == "rename" && !write.is_of_records()
}
