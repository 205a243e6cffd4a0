//! A stray key, or a value of the wrong type, gets a plain message with a fix.

use e2e::{merged, parse_yaml, text};
use serde_json::{Value, json};

use crate::rendered::{Rendered, assert_has, template, values_with};

const KEYS: &str = include_str!("../../../charts/nfs-provisioner/keys.yaml");
const CSI_DRIVER_NFS: &str = include_str!("../../../charts/nfs-provisioner/csi-driver-nfs.yaml");
const VALUES: &str = include_str!("../../../charts/nfs-provisioner/values.yaml");

#[track_caller]
fn assert_same_keys(kinds: &Value, values: &Value) {
    let Some(kinds) = kinds.as_object() else { return };
    let [mut ours, mut theirs] = [kinds, values.as_object().unwrap()].map(|map| map.keys().collect::<Vec<_>>());
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);
    kinds.iter().for_each(|(key, kind)| assert_same_keys(kind, &values[key]));
}

#[test]
fn the_values_file_has_every_known_key_and_no_other() {
    assert_same_keys(&parse_yaml(KEYS)[0], &parse_yaml(VALUES)[0]);
}

#[test]
fn a_stray_key_is_named_with_its_nearest_meaning() {
    let cases = [
        ("replicas", "replicaCount"),
        ("storageclass", "storageClass"),
        ("storageClasses", "extraStorageClasses"),
        ("mountOptions", "nfs.mountOptions"),
        ("nfsServer", "nfs.server"),
        ("nfs.sevrer", "nfs.server"),
        ("nfs.pathPattern", "storageClass.pathPattern"),
        ("storageClass.defaultclass", "storageClass.defaultClass"),
        ("storageClass.provisioner", "storageClass.provisionerName"),
        ("storageClass.nodeSelector", "nodeSelector"),
        ("metrics.alerts.enable", "metrics.alerts.enabled"),
    ];
    let set_all = |value: &str| cases.map(|(key, _)| format!("{key}={value}")).join(",");
    let refusal = template("", &["--set", &set_all("x")]).refused();
    for (key, meaning) in cases {
        let line = format!("\n{key} is not a value of this chart. Did you mean {meaning}?\n");
        assert_has(&refusal, &[&line, &format!("--set {key}=null")]);
    }
    assert_eq!(Rendered::of(template("", &["--set", &set_all("x"), "--set", &set_all("null")])), Rendered::with(""));
}

#[test]
fn a_stray_key_with_a_dot_or_in_a_list_is_explained() {
    let refusal = template("{nfs.path: /a, extraStorageClasses: [{name: a, create: true}]}", &[]).refused();
    assert_has(&refusal, &["nfs.path is written as one key", r"--set 'nfs\.path=null'"]);
    assert_has(&refusal, &["extraStorageClasses[0].create is not a value", "drops every extra class"]);
}

#[test]
fn a_value_of_csi_driver_nfs_is_refused_with_what_takes_its_place() {
    let values = "
controller: {replicas: 2, dnsPolicy: Default, resources: {nfs: {limits: {memory: 1Gi}}}, logLevel: null}
storageClass: {parameters: {Server: a, share: /, csi.storage.k8s.io/provisioner-secret-name: a, odd: 1}}
extraStorageClasses: [{name: a, parameters: {subDir: a, uid: 5}}]
node: {}";
    let refusal = template(values, &[]).refused();
    for (key, ending) in [
        ("controller.replicas", "use replicaCount instead."),
        ("controller.resources", "use resources instead."),
        ("controller.dnsPolicy", "nothing takes its place: the server's name resolves as it does for kubelet."),
        ("storageClass.parameters.Server", "use nfs.server instead."),
        ("storageClass.parameters.share", "use nfs.path instead."),
        ("storageClass.parameters.csi.storage.k8s.io/provisioner-secret-name", "use nfs.mountOptions instead."),
        ("storageClass.parameters.odd", "not a value of this chart."),
        ("extraStorageClasses[0].parameters.subDir", "use extraStorageClasses[0].pathPattern instead."),
        ("extraStorageClasses[0].parameters.uid", "Did you mean extraStorageClasses[0].uid?"),
        ("node", "not a value of this chart."),
    ] {
        let line = refusal.lines().find(|line| line.starts_with(&format!("{key} is ")));
        assert!(line.is_some_and(|line| line.contains(ending)), "{key}: {refusal}");
    }
    assert!(!refusal.contains("logLevel"), "{refusal}");
    let flags: Vec<_> = refusal.lines().find(|line| line.starts_with("  --set")).unwrap().split_whitespace().collect();
    assert_eq!(Rendered::of(template(values, &flags)), Rendered::with(""));
}

#[test]
fn each_key_that_is_named_in_place_of_one_of_csi_driver_nfs_exists() {
    let [known, theirs] = [KEYS, CSI_DRIVER_NFS].map(|file| parse_yaml(file).remove(0));
    let is_known = |key: &str| known.pointer(&format!("/{}", key.replace('.', "/"))).is_some();
    for (key, ours) in theirs["replaced"].as_object().unwrap() {
        assert!(!is_known(key) && text(ours).split(" and ").all(is_known), "{key}: {ours}");
    }
}

/// The path of every key that takes a value.
fn paths(kinds: &Value) -> Vec<String> {
    let below = |(key, kind): (&String, &Value)| match kind {
        Value::Object(_) => paths(kind).iter().map(|path| format!("{key}.{path}")).collect(),
        _ => vec![key.clone()],
    };
    kinds.as_object().unwrap().iter().flat_map(below).collect()
}

#[test]
fn no_value_of_any_type_gets_a_raw_error() {
    let paths = paths(&parse_yaml(KEYS)[0]);
    let switches = json!({"metrics": {
        "serviceMonitor": {"enabled": true}, "alerts": {"enabled": true}, "dashboard": {"enabled": true},
    }});
    for value in [json!(30), json!(false), json!("odd"), json!([["a"]]), json!({"a": {"b": 1}})] {
        let with = |values: Value, path: &String| merged(values, &values_with(path, value.clone()));
        // One run names every key that refuses this type. Each of the others then needs a run of its own.
        let refusal = template(&paths.iter().fold(json!({}), with).to_string(), &[]).refused();
        for path in paths.iter().filter(|path| !refusal.contains(&format!("\n{path} is "))) {
            let values = with(switches.clone(), path);
            let outcome = template(&values.to_string(), &[]);
            // The chart's own messages come through `fail` and `required`.
            assert!(outcome.success || outcome.stderr.contains("execution error at"), "{values}: {}", outcome.stderr);
        }
    }
}
