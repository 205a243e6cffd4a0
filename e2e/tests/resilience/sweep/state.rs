//! All that a run leaves behind, in a form that is the same for runs that differ only in names, UIDs and times.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use e2e::{Claim, Export, TestEnv, text};
use serde_json::{Value, json};

use crate::tenant::{LONG_AGO, pvs_on};

const ARRIVALS: &str = ".nfs-provisioner-arrivals/";
const LINK_POOL: &str = ".nfs-provisioner-links/";
const UID_SHAPE: &[u8] = b"00000000-0000-0000-0000-000000000000";

/// A line for each fact, such as one field of a PV or the mode of a file.
pub struct State(BTreeSet<String>);

impl State {
    pub fn of(env: &TestEnv, second: &Export, claims: &[Claim]) -> Self {
        let mut things = BTreeMap::new();
        let mut names = vec![(env.cluster.id(), "<cluster>".to_owned())];
        for (number, claim) in claims.iter().enumerate() {
            names.push((claim.uid.clone(), format!("<claim {number}>")));
            let object = env.api.get(&claim.api_path()).filter(|object| object["metadata"]["uid"] == claim.uid);
            things.extend(object.map(|object| (format!("claim {}", claim.name), essence(&object))));
        }
        for pv in pvs_on(env, &[&env.export, second]) {
            names.push((text(&pv["metadata"]["uid"]).into(), "<uid of a living PV>".into()));
            things.insert(format!("PV {}", text(&pv["metadata"]["name"])), essence(&pv));
        }
        read_tree(&env.export.dir, "", &mut things);
        // Among somebody else's files, a move cannot tell one that it has half written, and sets that aside too.
        things.retain(|path, _| !(path.starts_with("archived-") && path.ends_with("~2")));
        let mut on_second = BTreeMap::new();
        read_tree(&second.dir, "", &mut on_second);
        // A resumed move accepts a snapshot that has arrived, and drops its notes, which only save reading.
        on_second.retain(|path, _| !(path.starts_with(".nfs-provisioner-snapshots/") && path.ends_with(".notes")));
        things.extend(on_second.into_iter().map(|(path, thing)| (format!("second {path}"), thing)));

        let mut facts = Vec::new();
        things.iter().for_each(|(name, thing)| flatten(name, thing, &mut facts));
        let named = |fact: String| names.iter().fold(fact, |fact, (uid, name)| fact.replace(uid, name));
        Self(facts.into_iter().map(|fact| anonymous(&named(fact), &env.id)).collect())
    }

    pub fn differences(&self, other: &Self) -> String {
        let lacking = self.0.difference(&other.0).map(|fact| format!("only in the clean run: {fact}\n"));
        lacking.chain(other.0.difference(&self.0).map(|fact| format!("only in this run: {fact}\n"))).collect()
    }
}

/// Replaces what differs between runs: the environment's id, UIDs, IDs, digests, and the inode that names a clone's hard link.
pub fn anonymous(text: &str, env: &str) -> String {
    let fits = |(byte, shape): (&u8, &u8)| if *shape == b'-' { *byte == b'-' } else { byte.is_ascii_hexdigit() };
    let mut text = text.replace(env, "<env>");
    while let Some(at) = text.as_bytes().windows(UID_SHAPE.len()).position(|part| part.iter().zip(UID_SHAPE).all(fits))
    {
        text.replace_range(at..at + UID_SHAPE.len(), "<uid>");
    }
    let is_drawn = |word: &&str| [12, 16].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    while let Some(word) = text.split(|c: char| !c.is_ascii_alphanumeric()).find(is_drawn) {
        text = text.replace(word, "<id>");
    }
    if let Some((pool, inode)) = text.split_once(LINK_POOL) {
        text = format!("{pool}{LINK_POOL}<inode>{}", inode.trim_start_matches(|c: char| c.is_ascii_digit()));
    }
    text
}

fn essence(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({
        "labels": metadata["labels"], "annotations": metadata["annotations"], "finalizers": metadata["finalizers"],
        "terminating": metadata["deletionTimestamp"].is_string(), "spec": object["spec"], "status": object["status"],
    })
}

/// What vanishes while it is read is left out, and so shows as a difference.
fn read_tree(root: &Path, directory: &str, things: &mut BTreeMap<String, Value>) {
    for entry in fs::read_dir(root.join(directory)).into_iter().flatten().flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        let path = format!("{directory}{}", entry.file_name().display());
        // A copy's notes are made of inodes and times.
        let content = (metadata.is_file() && !path.ends_with(".notes"))
            .then(|| fs::read_to_string(entry.path()).unwrap_or_default());
        let thing = json!({
            "mode": format!("{:o}", metadata.mode()), "owner": format!("{}:{}", metadata.uid(), metadata.gid()),
            "links": metadata.nlink(), "keeps its time": metadata.mtime() == LONG_AGO,
            // Their names are digests, which all look alike here.
            "receipts": path.starts_with(ARRIVALS).then(|| fs::read_dir(entry.path()).ok().map(Iterator::count)),
            "target": fs::read_link(entry.path()).ok(),
            "content": content.map(|content| serde_json::from_str(&content).unwrap_or(Value::String(content))),
        });
        if metadata.is_dir() {
            read_tree(root, &format!("{path}/"), things);
        }
        things.insert(path, thing);
    }
}

fn flatten(name: &str, value: &Value, facts: &mut Vec<String>) {
    let varies = ["At", "Time", "resourceVersion", "inode", "number"].iter().any(|ending| name.ends_with(ending));
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(key, value)| flatten(&format!("{name} {key}"), value, facts)),
        Value::Array(items) => items.iter().for_each(|item| flatten(name, item, facts)),
        _ if varies => facts.push(format!("{name} is set")),
        _ => facts.push(format!("{name} = {value}")),
    }
}

#[test]
fn states_differ_in_what_matters_and_in_nothing_else() {
    let made = |change: fn(&TestEnv)| {
        let env = TestEnv::new();
        let claim = env.claim_with("data", json!({"spec": {"storageClassName": "none"}}));
        env.pv_with(&env.id, "data", json!({"spec": {"storageClassName": "other"}}));
        e2e::until("the PV to be Available", || crate::tenant::phase(&env, &env.id) == "Available");
        let record = json!({"pv": claim.pv_name(), "proof": "sole", "createdAt": claim.uid});
        env.export.write(".nfs-provisioner/record.json", &record.to_string());
        crate::tenant::fill(&env, "data", &claim.uid);
        change(&env);
        State::of(&env, &env.former_export(), &[claim])
    };
    let clean = made(|_| {});
    let after = |change| clean.differences(&made(change));
    assert_eq!(after(|_| {}), "");
    assert!(after(|env| env.export.write("data/top", "other")).contains("data/top content"));
    assert!(after(|env| env.export.write(".nfs-provisioner/record.json", r#"{"proof":"none"}"#)).contains("proof"));
    let hold = |env: &TestEnv| {
        let finalizers = json!({"metadata": {"finalizers": [e2e::FINALIZER]}});
        env.api.patch(&format!("/api/v1/persistentvolumes/{}", env.id), &finalizers);
    };
    assert!(after(hold).contains(e2e::FINALIZER));
}
