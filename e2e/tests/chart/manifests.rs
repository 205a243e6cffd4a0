//! The plain manifests in deploy/. Their names are fixed, so one test applies them all in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Claim, TestEnv, kube_program, repository, run, scratch_dir};
use serde_json::json;

use crate::release::controller_of;
use crate::rendered::{Rendered, name_of};

/// A copy of deploy/ whose kustomization has each setting changed, in its one place.
fn edited(namespace: &str, path: &str) -> PathBuf {
    let copy = scratch_dir("kustomize").join("deploy");
    run(Command::new("cp").arg("-r").arg(repository().join("deploy")).arg(&copy)).ok();
    let mut kustomization = fs::read_to_string(copy.join("kustomization.yaml")).unwrap();
    for (old, new) in [
        ("namespace: default", &*format!("namespace: {namespace}")),
        ("nfs.example.com", "127.0.0.1"),
        ("/srv/nfs", path),
        ("[hard]", "[nfsvers=4.1]"),
        ("newName: registry.example.com/nfs-provisioner", "newName: registry.test/ours"),
    ] {
        assert_eq!(kustomization.matches(old).count(), 1, "places that set {old}");
        kustomization = kustomization.replace(old, new);
    }
    fs::write(copy.join("kustomization.yaml"), kustomization).unwrap();
    copy
}

fn kustomize(folder: &Path) -> Rendered {
    Rendered::of(run(Command::new(kube_program("kubectl")).env("KUBECONFIG", "/dev/null").arg("kustomize").arg(folder)))
}

#[track_caller]
fn assert_absent(rendered: &Rendered, words: &[&str]) {
    for (object, word) in rendered.0.iter().flat_map(|object| words.iter().map(move |word| (object, word))) {
        assert!(!object.to_string().contains(word), "{word} is left in {object}");
    }
}

#[test]
fn each_setting_of_the_kustomization_reaches_every_reference() {
    let rendered = kustomize(&edited("storage", "/data"));
    assert_absent(&rendered, &["\"default\"", "example.com", "/srv/nfs", "hard"]);
    assert_eq!(rendered.one("PersistentVolume")["spec"]["claimRef"]["namespace"], "storage");
    for binding in ["RoleBinding", "ClusterRoleBinding"] {
        assert_eq!(rendered.one(binding)["subjects"][0]["namespace"], "storage");
    }
    assert_eq!(rendered.one("StorageClass")["mountOptions"], json!(["nfsvers=4.1"]));
    assert_eq!((rendered.variables()["NFS_SERVER"], rendered.variables()["NFS_PATH"]), ("127.0.0.1", "/data"));
    let unedited = Rendered(e2e::parse_yaml(include_str!("../../../deploy/nfs-provisioner.yaml")));
    let version = unedited.one("Deployment")["spec"]["template"]["spec"]["containers"][0]["image"].to_string();
    let image = version.replace("registry.example.com/nfs-provisioner", "registry.test/ours");
    assert_eq!(rendered.pod()["containers"][0]["image"].to_string(), image, "newTag is the chart's appVersion");
}

#[test]
fn an_overlays_namespace_reaches_every_reference() {
    let overlay = edited("storage", "/data").with_file_name("overlay");
    fs::create_dir(&overlay).unwrap();
    fs::write(overlay.join("kustomization.yaml"), "{namespace: elsewhere, resources: [../deploy]}").unwrap();
    assert_absent(&kustomize(&overlay), &["\"default\"", "\"namespace\":\"storage\""]);
}

#[test]
fn a_name_prefix_reaches_the_root_volumes_claim_reference() {
    let overlay = edited("storage", "/data").with_file_name("prefixed");
    fs::create_dir(&overlay).unwrap();
    fs::write(overlay.join("kustomization.yaml"), "{namePrefix: a-, resources: [../deploy]}").unwrap();
    let rendered = kustomize(&overlay);
    assert_eq!(
        rendered.one("PersistentVolume")["spec"]["claimRef"]["name"],
        name_of(rendered.one("PersistentVolumeClaim"))
    );
}

#[test]
fn kubectl_applies_the_file_and_the_kustomization() {
    let env = TestEnv::new();
    let kubectl = |verb, flag, path: &Path| run(env.cluster.kubectl().args([verb, flag]).arg(path)).ok();
    let file = repository().join("deploy/nfs-provisioner.yaml");
    let folder = edited(&env.id, &env.export.server_path);
    let rendered = kustomize(&folder);
    let root = name_of(rendered.one("PersistentVolumeClaim"));
    let root_in = |namespace: &str| Claim { namespace: namespace.into(), name: root.into(), uid: String::new() };

    kubectl("apply", "-f", &file);
    env.bound(&root_in("default"));
    kubectl("delete", "-f", &file);

    kubectl("apply", "-k", &folder);
    env.bound(&root_in(&env.id));
    kubectl("apply", "-k", &folder);
    let controller = controller_of(&env, rendered.one("Deployment")).start();
    controller.ready();
    let volume = env.bound(&env.claim_with("data", json!({"spec": {"storageClassName": "nfs-client"}})));
    assert_eq!(volume.pv["spec"]["mountOptions"], json!(["nfsvers=4.1"]));
    assert!(env.export.has(&volume.path));
}
