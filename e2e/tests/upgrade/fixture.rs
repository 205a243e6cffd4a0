//! An export and its cluster's objects as text, to be loaded into another cluster at a later date.
//!
//! Each entry is a line `=== KIND FIELD...`. The content of an object or a file follows it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use e2e::{TestEnv, put_in_etcd, until};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

const COLLECTIONS: [(&str, &str, &str); 3] = [
    ("storage.k8s.io/v1", "StorageClass", "/apis/storage.k8s.io/v1/storageclasses"),
    ("v1", "PersistentVolume", "/api/v1/persistentvolumes"),
    ("v1", "PersistentVolumeClaim", "/api/v1/persistentvolumeclaims"),
];
const ENTRY: &str = "\n=== ";

/// Every class, PV and claim of the cluster.
pub fn objects(env: &TestEnv) -> Vec<Value> {
    let mut objects = Vec::new();
    for (version, kind, path) in COLLECTIONS {
        for mut object in env.api.list(path) {
            object["apiVersion"] = version.into();
            object["kind"] = kind.into();
            objects.push(object);
        }
    }
    objects
}

/// No controller may be running.
pub fn capture(env: &TestEnv) -> String {
    let mut entries = vec![
        "Written by commit 141427c: see ../scene.rs. Do not edit.".to_owned(),
        format!("captured {:.0}", Timestamp::now()),
    ];
    for mut object in objects(env) {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| field != "managedFields" && field != "resourceVersion");
        entries.push(format!("object\n{object}"));
    }
    capture_directory(env, "", &mut entries);
    entries.join(ENTRY).replace(&env.cluster.id(), "<cluster>").replace(&env.id, "<env>") + "\n"
}

fn capture_directory(env: &TestEnv, directory: &str, entries: &mut Vec<String>) {
    let mut children: Vec<_> = fs::read_dir(env.export.path(directory)).unwrap().map(Result::unwrap).collect();
    children.sort_by_key(fs::DirEntry::file_name);
    for child in children {
        let path = format!("{directory}{}", child.file_name().display());
        let metadata = child.metadata().unwrap();
        let fields = format!("{path} {:o} {} {}", metadata.mode() & 0o7777, metadata.uid(), metadata.gid());
        if metadata.is_dir() {
            entries.push(format!("directory {fields} {}", metadata.ino()));
            capture_directory(env, &format!("{path}/"), entries);
        } else {
            entries.push(format!("file {fields}\n{}", fs::read_to_string(child.path()).unwrap()));
        }
    }
}

/// Loads it as if it had been captured here just now: names, dates and inode numbers are adjusted, and nothing else.
pub fn load(env: &TestEnv, fixture: &str) {
    let fixture = fixture.replace("<cluster>", &env.cluster.id()).replace("<env>", &env.id);
    let mut age = SignedDuration::ZERO;
    let mut objects = Vec::new();
    let mut files = Vec::new();
    let mut inodes = Vec::new();
    for entry in fixture.strip_suffix('\n').unwrap().split(ENTRY).skip(1) {
        let (heading, content) = entry.split_once('\n').unwrap_or((entry, ""));
        match heading.split(' ').collect::<Vec<_>>()[..] {
            ["captured", time] => age = Timestamp::now().duration_since(time.parse().unwrap()),
            ["object"] => objects.push(serde_json::from_str(&with_later_dates(content, age)).unwrap()),
            ["directory", path, mode, uid, gid, inode] => {
                fs::create_dir(env.export.path(path)).unwrap();
                set_owner_and_mode(env, path, [uid, gid], mode);
                inodes.push((inode, env.export.path(path).metadata().unwrap().ino()));
            }
            ["file", path, mode, uid, gid] => files.push((path, [uid, gid], mode, content)),
            _ => panic!("not an entry of a fixture: {heading}"),
        }
    }
    for (path, owner, mode, content) in files {
        env.export.write(path, &with_inodes(&with_later_dates(content, age), &inodes));
        set_owner_and_mode(env, path, owner, mode);
    }
    let count = objects.len();
    put_in_etcd(&env.cluster, objects);
    until("the API server to show the objects", || self::objects(env).len() == count);
}

fn set_owner_and_mode(env: &TestEnv, path: &str, owner: [&str; 2], mode: &str) {
    let [uid, gid] = owner.map(|id| Some(id.parse().unwrap()));
    chown(env.export.path(path), uid, gid).unwrap();
    fs::set_permissions(env.export.path(path), Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap())).unwrap();
}

/// Moves each date in JSON text by the whole seconds of `age`.
fn with_later_dates(json: &str, age: SignedDuration) -> String {
    let shift = SignedDuration::from_secs(age.as_secs());
    let later = |part: &str| part.parse::<Timestamp>().map_or(part.into(), |date| (date + shift).to_string());
    json.split('"').map(later).collect::<Vec<_>>().join("\"")
}

/// Replaces each `inode` in a record with the number that the same directory has now.
fn with_inodes(record: &str, inodes: &[(&str, u64)]) -> String {
    const FIELD: &str = "\"inode\":";
    let Some((before, after)) = record.split_once(FIELD) else { return record.into() };
    let rest = after.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
    let old = after[..after.len() - rest.len()].trim_start();
    let (_, new) = inodes.iter().find(|(inode, _)| *inode == old).expect("the inode is a directory's");
    format!("{before}{FIELD}{new}{}", with_inodes(rest, inodes))
}

#[test]
fn dates_keep_their_age() {
    let record = r#"{"pv":"2020","releasedAt":"2020-01-01T00:00:00.5Z"}"#;
    let later = with_later_dates(record, SignedDuration::from_hours(24));
    assert_eq!(later, r#"{"pv":"2020","releasedAt":"2020-01-02T00:00:00.5Z"}"#);
}
