//! The steps of a takeover.
//!
//! Their controller erases the directory of a Released PV that has the policy Delete, and acts on what it has cached. So it
//! is stopped first. Then every PV gets Retain, so that it erases nothing even if something starts it again.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::{
    facts::{Controller, Driver},
    successor::{Release, Successor},
};
use crate::{
    doctor::preflight::commands::Target,
    model::{adoption::disarming, text::shell_word},
};

pub const VALUES_FILE: &str = "nfs-provisioner-values.yaml";
pub const CLASSES_FILE: &str = "nfs-provisioner-classes.yaml";

#[derive(Serialize)]
pub struct Step {
    pub purpose: &'static str,
    pub commands: Vec<String>,
}

fn install(Release { name, namespace, .. }: &Release, target: &Target) -> String {
    let chart = shell_word(&target.chart);
    format!("helm install {name} {chart} --namespace {namespace} --create-namespace --values {VALUES_FILE} --wait")
}

fn stop(Controller { namespace, name, selector, .. }: &Controller) -> [String; 2] {
    let selector = Vec::from_iter(selector.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    [
        format!("kubectl scale --namespace {namespace} deployment/{name} --replicas=0"),
        format!(
            "kubectl wait --namespace {namespace} pod --selector {} --for=delete --timeout=5m",
            shell_word(&selector)
        ),
    ]
}

/// It lists the PVs when it is run, since the driver may have made more by then.
fn disarm(driver: &str) -> String {
    let template = format!(
        r#"{{{{range .items}}}}{{{{if .spec.csi}}}}{{{{if and (eq .spec.csi.driver "{driver}") (eq .spec.persistentVolumeReclaimPolicy "Delete")}}}}{{{{.metadata.name}}}} {{{{end}}}}{{{{end}}}}{{{{end}}}}"#
    );
    let patch = disarming(&json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    format!(
        "kubectl get pv -o go-template={} | xargs -r kubectl patch pv -p {}",
        shell_word(&template),
        shell_word(&patch.to_string())
    )
}

/// `claims` are those to adopt, by namespace. With `-A`, `adopt` would also take the PVs of other provisioners.
pub fn steps(
    driver: &Driver,
    successor: &Successor,
    has_classes: bool,
    claims: &BTreeMap<String, Vec<String>>,
    target: &Target,
) -> Vec<Step> {
    let adopt = |(namespace, claims): (&String, &Vec<String>)| {
        let provisioner = &successor.identity.provisioner;
        format!(
            "nfs-provisioner adopt --provisioner-name {provisioner} --namespace {namespace} --restart {}",
            claims.join(" ")
        )
    };
    let steps = [
        (
            "Install this provisioner beside it. That changes no volume",
            Vec::from_iter(successor.release.as_ref().map(|release| install(release, target))),
        ),
        (
            "Stop its controller, which is the only part that erases. First pause whatever would start it again or put its \
             classes and PVs back, such as Argo CD or Flux. Pods go on mounting, and new claims wait",
            driver.controllers.iter().flat_map(|controller| stop(controller)).collect(),
        ),
        (
            "Give its PVs the policy Retain, so that it erases nothing even if it runs again. An adopted PV gets Delete back",
            vec![disarm(driver.name)],
        ),
        (
            "Replace its classes. That touches no volume, and new claims bind again",
            Vec::from_iter(has_classes.then(|| format!("kubectl replace --force --filename {CLASSES_FILE}"))),
        ),
        (
            "Adopt its volumes, whenever their pods may restart. Each command shows its plan and asks. Nothing is copied",
            claims.iter().map(adopt).collect(),
        ),
    ];
    let steps = steps.into_iter().filter(|(_, commands)| !commands.is_empty());
    let last = Step {
        purpose: "Run preflight again. Uninstall csi-driver-nfs only when that names no volume of it, since pods need its node \
                  plugin to mount and unmount. If Helm then deletes classes that its chart had made, apply the saved ones \
                  again. Keep the snapshot controller and its CRDs, if that chart has installed them",
        commands: Vec::new(),
    };
    steps.map(|(purpose, commands)| Step { purpose, commands }).chain([last]).collect()
}
