//! Runs `helm template`, and looks up objects in its output.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use e2e::{Outcome, chart_dir, kube_program, parse_yaml, run, scratch_dir, text};
use serde_json::{Value, json};

const REQUIRED: &str = "{nfs: {server: nas.test}, image: {repository: registry.test/ours}}";

pub fn file_with(content: &str) -> PathBuf {
    let path = scratch_dir("file").join("file.yaml");
    fs::write(&path, content).unwrap();
    path
}

/// Values in which one key, such as `nfs.server`, is set.
pub fn values_with(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |inner, name| json!({name: inner}))
}

/// Renders the release `r` in the namespace `storage`, with `values` as a file on top of the required ones.
pub fn template(values: &str, arguments: &[&str]) -> Outcome {
    let mut helm = Command::new(kube_program("helm"));
    helm.env("KUBECONFIG", "/dev/null").args(["template", "r", "--namespace=storage", "--no-hooks"]).arg(chart_dir());
    run(helm.arg("-f").arg(file_with(REQUIRED)).arg("-f").arg(file_with(values)).args(arguments))
}

#[derive(Debug, PartialEq)]
pub struct Rendered(pub Vec<Value>);

impl Rendered {
    #[track_caller]
    pub fn with(values: &str) -> Self {
        Self::of(template(values, &[]))
    }

    #[track_caller]
    pub fn of(outcome: Outcome) -> Self {
        Self(parse_yaml(&outcome.ok()))
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn one(&self, kind: &str) -> &Value {
        let found = self.all(kind);
        assert_eq!(found.len(), 1, "objects of kind {kind}");
        found[0]
    }

    pub fn pod(&self) -> &Value {
        pod_of(self.one("Deployment"))
    }

    pub fn variables(&self) -> BTreeMap<&str, &str> {
        variables_of(self.one("Deployment"))
    }
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn pod_of(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]
}

/// The variables that have a literal value.
pub fn variables_of(deployment: &Value) -> BTreeMap<&str, &str> {
    let variables = pod_of(deployment)["containers"][0]["env"].as_array().unwrap();
    variables.iter().filter_map(|variable| Some((text(&variable["name"]), variable["value"].as_str()?))).collect()
}

#[track_caller]
pub fn assert_has(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in:\n{message}");
    }
}
