//! The plain manifests in deploy/. Their names are fixed, so a test that applies them has a cluster of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Claim, Cluster, TestEnv, kube_program, parse_yaml, repository, run, run_with_input, scratch_dir};
use serde_json::json;

use crate::release::{Release, controller_of, fixture, page};
use crate::rendered::{Rendered, name_of};

/// A copy of deploy/ whose kustomization has each setting changed, in its one place.
fn edited(namespace: &str, path: &str) -> PathBuf {
    edited_copy(&repository().join("deploy"), namespace, path)
}

fn with_word(folder: PathBuf, word: &str) -> PathBuf {
    let file = folder.join("kustomization.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("word=nfsdir", &format!("word={word}"))).unwrap();
    folder
}

fn edited_copy(original: &Path, namespace: &str, path: &str) -> PathBuf {
    let copy = scratch_dir("kustomize").join("deploy");
    run(Command::new("cp").arg("-r").arg(original).arg(&copy)).ok();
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
    let unedited = Rendered(parse_yaml(include_str!("../../../deploy/nfs-provisioner.yaml")));
    let version = unedited.one("Deployment")["spec"]["template"]["spec"]["containers"][0]["image"].to_string();
    let image = version.replace("registry.example.com/nfs-provisioner", "registry.test/ours");
    assert_eq!(rendered.pod()["containers"][0]["image"].to_string(), image, "newTag is the chart's appVersion");
}

#[test]
fn an_overlays_namespace_reaches_every_reference() {
    let overlay = with_word(edited("storage", "/data"), "media").with_file_name("overlay");
    fs::create_dir(&overlay).unwrap();
    fs::write(overlay.join("kustomization.yaml"), "{namespace: elsewhere, resources: [../deploy]}").unwrap();
    assert_absent(&kustomize(&overlay), &["\"default\"", "\"namespace\":\"storage\""]);
}

#[test]
fn a_name_prefix_reaches_the_root_volumes_claim_reference() {
    let overlay = with_word(edited("storage", "/data"), "media").with_file_name("prefixed");
    fs::create_dir(&overlay).unwrap();
    fs::write(overlay.join("kustomization.yaml"), "{namePrefix: a-, resources: [../deploy]}").unwrap();
    let rendered = kustomize(&overlay);
    assert_eq!(
        rendered.one("PersistentVolume")["spec"]["claimRef"]["name"],
        name_of(rendered.one("PersistentVolumeClaim"))
    );
}

#[test]
fn one_word_renames_every_object_and_every_reference() {
    let shipped = json!(kustomize(&edited("storage", "/data")).0).to_string();
    for word in ["nfs", "team-a"] {
        let renamed = kustomize(&with_word(edited("storage", "/data"), word));
        assert!(renamed.0.iter().all(|object| name_of(object).contains(word)));
        assert_eq!(json!(renamed.0).to_string(), shipped.replace("nfsdir", word));
    }
}

/// Every object of an install, with a field that changes whenever it is changed or replaced.
fn objects(env: &TestEnv, release: &str, field: &str) -> String {
    let kinds = "storageclasses,pv,pvc,deployments,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let mut kubectl = env.cluster.kubectl();
    kubectl.args(["get", kinds, "--all-namespaces", "--selector", &format!("release={release}")]);
    let found =
        run(kubectl.arg(format!("--output=custom-columns=NAME:metadata.name,UID:metadata.uid,MORE:{field}"))).ok();
    assert_eq!(found.lines().filter(|line| !line.is_empty()).count(), 10, "a heading and nine objects:\n{found}");
    found
}

/// What `kubectl apply` last gave an object. It is absent from Helm's objects.
const APPLIED: &str = r"metadata.annotations.kubectl\.kubernetes\.io/last-applied-configuration";

fn claim_of(env: &TestEnv, class: &str) -> Claim {
    env.claim_with(class, json!({"spec": {"storageClassName": class}}))
}

#[test]
fn manifests_of_the_released_version_are_left_alone_or_upgraded_in_place() {
    let env = TestEnv::on(Cluster::start(), &[]);
    let kubectl = |verb, folder: &Path| run(env.cluster.kubectl().args([verb, "-k"]).arg(folder)).ok();
    let start = |folder: &Path| controller_of(&env, kustomize(folder).one("Deployment")).start();
    let released = edited_copy(&fixture("released-deploy"), &env.id, &env.export.server_path);
    kubectl("apply", &released);
    let controller = start(&released);
    let volume = env.bound(&claim_of(&env, "nfs-client"));
    env.export.write(&volume.file("file"), "mine");
    let before = objects(&env, "nfs-provisioner", APPLIED);
    let identities = objects(&env, "nfs-provisioner", "kind");

    // Without reading: a second install appears on the same export, and the first goes on.
    let unread = edited(&env.id, &env.export.server_path);
    kubectl("apply", &unread);
    let second = start(&unread);
    env.reclaim(&env.bound(&claim_of(&env, "nfsdir-client")));
    second.terminate();
    kubectl("delete", &unread);
    assert_eq!(objects(&env, "nfs-provisioner", APPLIED), before);
    assert_eq!(env.export.find("mine"), [volume.file("file")]);

    controller.terminate();
    let upgrade = with_word(unread, "nfs");
    assert!(!kubectl("apply", &upgrade).contains("created"));
    assert_eq!(objects(&env, "nfs-provisioner", "kind"), identities);
    let _controller = start(&upgrade);
    env.reclaim(&volume);
    assert_eq!(env.export.find("mine"), [format!("archived-{}/file", volume.path)]);
}

#[test]
fn the_released_file_is_upgraded_in_place_by_replacing_the_word() {
    let env = TestEnv::on(Cluster::start(), &[]);
    let apply = |manifests: &str| run_with_input(env.cluster.kubectl().args(["apply", "-f", "-"]), manifests).ok();
    apply(include_str!("fixtures/released-deploy/nfs-provisioner.yaml"));
    let identities = objects(&env, "nfs-provisioner", "kind");
    let applied = apply(&include_str!("../../../deploy/nfs-provisioner.yaml").replace("nfsdir", "nfs"));
    assert!(!applied.contains("created"), "{applied}");
    assert_eq!(objects(&env, "nfs-provisioner", "kind"), identities);
}

#[test]
fn kubectl_applies_the_file_and_the_kustomization_beside_the_documented_helm_install() {
    let env = TestEnv::on(Cluster::start(), &[]);
    let helms = TestEnv::on(env.cluster.clone(), &[]);
    let placeholders = [("192.0.2.10", "127.0.0.1"), ("/srv/nfs", &helms.export.server_path)];
    Release::new(&helms).paste(&page("install.md", &placeholders), "helm install");
    let untouched = objects(&env, "nfs-provisioner", APPLIED);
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
    let volume = env.bound(&claim_of(&env, "nfsdir-client"));
    assert_eq!(volume.pv["spec"]["mountOptions"], json!(["nfsvers=4.1"]));

    assert_eq!(objects(&env, "nfs-provisioner", APPLIED), untouched);
    let deployment = env.api.get("/apis/apps/v1/namespaces/nfs-provisioner/deployments/nfs-provisioner").unwrap();
    let _helms_controller = controller_of(&helms, &deployment).start();
    let other = helms.bound(&claim_of(&helms, "nfs-client"));
    assert_eq!((env.export.names(""), helms.export.names("")), (vec![volume.path], vec![other.path]));
}
