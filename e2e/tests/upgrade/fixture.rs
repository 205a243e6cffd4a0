//! An export, its former one and their cluster's objects as text, to be loaded into another cluster at a later date.
//!
//! Each entry is a line `=== KIND FIELD...`. The content of an object or a file follows it. What comes after the entry
//! `former` is on the former export.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use e2e::{Export, TestEnv, put_in_etcd, repository, text, until};
use jiff::{SignedDuration, Timestamp};
use ring::digest::{SHA256, digest};
use serde_json::Value;

const COLLECTIONS: [(&str, &str, &str); 3] = [
    ("storage.k8s.io/v1", "StorageClass", "/apis/storage.k8s.io/v1/storageclasses"),
    ("v1", "PersistentVolume", "/api/v1/persistentvolumes"),
    ("v1", "PersistentVolumeClaim", "/api/v1/persistentvolumeclaims"),
];
const ENTRY: &str = "\n=== ";
const INODE_FIELDS: [&str; 3] = ["\"inode\":", "\"incoming\":", "\"outgoing\":"];
pub const WISHES: &str = ".nfs-provisioner-quotas/wishes";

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
pub fn capture(env: &TestEnv, former: &Export) -> String {
    let mut entries = vec![
        "Made by a scene: see ../../main.rs. Do not edit.".to_owned(),
        format!("captured {:.0}", Timestamp::now()),
    ];
    for mut object in objects(env) {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| field != "managedFields" && field != "resourceVersion");
        entries.push(format!("object\n{object}"));
    }
    capture_directory(&env.export, "", &mut HashMap::new(), &mut entries);
    entries.push("former".into());
    capture_directory(former, "", &mut HashMap::new(), &mut entries);
    names(env).iter().fold(entries.join(ENTRY), |text, (mark, name)| text.replace(name, mark)) + "\n"
}

/// What differs from one cluster to the next, each with the mark that a fixture has in its place.
fn names(env: &TestEnv) -> [(&'static str, String); 3] {
    let namespace = env.api.get(&format!("/api/v1/namespaces/{}", env.id)).unwrap();
    [
        ("<cluster>", env.cluster.id()),
        ("<namespace>", text(&namespace["metadata"]["uid"]).into()),
        ("<env>", env.id.clone()),
    ]
}

/// `seen` has the first name of each file, by its inode.
fn capture_directory(export: &Export, directory: &str, seen: &mut HashMap<u64, String>, entries: &mut Vec<String>) {
    let mut children: Vec<_> = fs::read_dir(export.path(directory)).unwrap().map(Result::unwrap).collect();
    children.sort_by_key(fs::DirEntry::file_name);
    for child in children {
        let path = format!("{directory}{}", child.file_name().display());
        let metadata = child.metadata().unwrap();
        let fields = format!("{path} {:o} {} {}", metadata.mode() & 0o7777, metadata.uid(), metadata.gid());
        if metadata.is_dir() {
            entries.push(format!("directory {fields} {}", metadata.ino()));
            capture_directory(export, &format!("{path}/"), seen, entries);
        } else if let Some(first) = seen.get(&metadata.ino()) {
            entries.push(format!("link {path} {first}"));
        } else {
            let bytes = fs::read(child.path()).unwrap();
            entries.push(match str::from_utf8(&bytes) {
                Ok(text) if !text.contains('\0') => format!("file {fields}\n{text}"),
                _ => format!("bytes {fields} {}\n{}", bytes.len(), hexadecimal(without_last_zeros(&bytes))),
            });
            seen.insert(metadata.ino(), path);
        }
    }
}

fn without_last_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes it to the folder of the release that `WRITE_FIXTURE` names, if that is set.
pub fn keep_if_asked(name: &str, fixture: String) -> String {
    if let Some(release) = std::env::var_os("WRITE_FIXTURE") {
        let folder = repository().join("e2e/tests/upgrade/fixtures").join(release);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}.txt")), &fixture).unwrap();
    }
    fixture
}

/// Loads it as if it had been captured here just now, and gives the former export. Names, dates, inode numbers and the
/// digests of wishes, which have such a number in them, are adjusted, and nothing else.
pub fn load(env: &TestEnv, fixture: &str) -> Export {
    let fixture = names(env).iter().fold(fixture.to_owned(), |text, (mark, name)| text.replace(mark, name));
    let former = env.former_export();
    let mut export = &env.export;
    let mut age = SignedDuration::ZERO;
    let mut objects = Vec::new();
    let mut texts = Vec::new();
    let mut inodes = HashMap::new();
    for entry in fixture.strip_suffix('\n').unwrap().split(ENTRY).skip(1) {
        let (heading, content) = entry.split_once('\n').unwrap_or((entry, ""));
        match heading.split(' ').collect::<Vec<_>>()[..] {
            ["captured", time] => age = Timestamp::now().duration_since(time.parse().unwrap()),
            ["object"] => objects.push(serde_json::from_str(&with_later_dates(content, age)).unwrap()),
            ["former"] => export = &former,
            ["directory", path, mode, uid, gid, inode] => {
                fs::create_dir(export.path(path)).unwrap();
                set_owner_and_mode(&export.path(path), [uid, gid], mode);
                inodes.insert(inode, export.path(path).metadata().unwrap().ino());
            }
            ["file", path, mode, uid, gid] => {
                export.write(path, "");
                set_owner_and_mode(&export.path(path), [uid, gid], mode);
                texts.push((export.path(path), content));
            }
            ["bytes", path, mode, uid, gid, size] => {
                let byte = |at| u8::from_str_radix(&content[at..at + 2], 16).unwrap();
                let mut bytes: Vec<_> = (0..content.len()).step_by(2).map(byte).collect();
                bytes.resize(size.parse().unwrap(), 0);
                fs::write(export.path(path), bytes).unwrap();
                set_owner_and_mode(&export.path(path), [uid, gid], mode);
            }
            ["link", path, first] => fs::hard_link(export.path(first), export.path(path)).unwrap(),
            _ => panic!("not an entry of a fixture: {heading}"),
        }
    }

    let adjusted = |text: &str| {
        INODE_FIELDS.iter().fold(with_later_dates(text, age), |text, field| with_inodes(&text, field, &inodes))
    };
    let wishes = texts.iter().filter(|(path, _)| path.parent().unwrap().ends_with(WISHES));
    let digests: Vec<_> = wishes.map(|(_, wish)| (digest_of(wish), digest_of(&adjusted(wish)))).collect();
    for (path, text) in &texts {
        fs::write(path, digests.iter().fold(adjusted(text), |text, (old, new)| text.replace(old, new))).unwrap();
    }
    let count = objects.len();
    put_in_etcd(&env.cluster, objects);
    until("the API server to show the objects", || self::objects(env).len() == count);
    former
}

/// The name by which the quota agent's status speaks of a wish.
fn digest_of(wish: &str) -> String {
    hexadecimal(&digest(&SHA256, wish.as_bytes()).as_ref()[..8])
}

fn set_owner_and_mode(path: &Path, owner: [&str; 2], mode: &str) {
    let [uid, gid] = owner.map(|id| Some(id.parse().unwrap()));
    chown(path, uid, gid).unwrap();
    fs::set_permissions(path, Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap())).unwrap();
}

/// Moves each date in JSON text by the whole seconds of `age`.
fn with_later_dates(json: &str, age: SignedDuration) -> String {
    let shift = SignedDuration::from_secs(age.as_secs());
    let later = |part: &str| part.parse::<Timestamp>().map_or(part.into(), |date| (date + shift).to_string());
    json.split('"').map(later).collect::<Vec<_>>().join("\"")
}

/// Replaces each value of a field in JSON text with the inode that the same directory has now.
fn with_inodes(json: &str, field: &str, inodes: &HashMap<&str, u64>) -> String {
    let Some((before, after)) = json.split_once(field) else { return json.into() };
    let rest = after.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
    let new = match after[..after.len() - rest.len()].trim_start() {
        "" => String::new(),
        old => inodes.get(old).expect("the inode is a directory's").to_string(),
    };
    format!("{before}{field}{new}{}", with_inodes(rest, field, inodes))
}

#[test]
fn dates_keep_their_age() {
    let record = r#"{"pv":"2020","releasedAt":"2020-01-01T00:00:00.5Z"}"#;
    let later = with_later_dates(record, SignedDuration::from_hours(24));
    assert_eq!(later, r#"{"pv":"2020","releasedAt":"2020-01-02T00:00:00.5Z"}"#);
}
