//! Replacing nfs-subdir-external-provisioner in place, and the way back.

use std::path::PathBuf;

use e2e::{Bed, FINALIZER, Volume, chart_dir, run, run_with_input, text, until};
use serde_json::{Value, json};

use crate::release::{IMAGE, Release, controller_of, fixture, helm3, helm4, page};
use crate::rendered::{Rendered, assert_has, file_with, name_of, pod_of};

const OLDER: &str = "nfs-subdir-external-provisioner";
const TAKEOVER: &str = "nameOverride=nfs-subdir-external-provisioner,image.repository=registry.test/ours";

/// Makes a test of each function for each of the two Helms.
macro_rules! with_both_helms {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn helm_3() {
                super::$test(super::helm3());
            }

            #[test]
            fn helm_4() {
                super::$test(super::helm4());
            }
        }
    )*};
}

with_both_helms!(
    there_and_back,
    a_whole_copy_of_its_values,
    recycle_is_refused_until_the_pv_is_patched,
    a_key_that_the_older_chart_ignored_is_named_and_can_be_dropped
);

fn install_older<'a>(bed: &'a Bed, helm: PathBuf, values: &str) -> Release<'a> {
    let release = Release::using(bed, helm);
    run(release.with_chart("install", &fixture("older-chart")).args(["--set", values])).ok();
    release
}

/// A bound volume as the older provisioner makes them, with a file that holds the claim's name.
fn older_volume(bed: &Bed, provisioner: &str, name: &str) -> Volume {
    let claim = bed.claim(name);
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
        "spec": {
            "storageClassName": bed.id, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    bed.pv_with(&claim.pv_name(), &claim.default_directory(), pv);
    let volume = bed.bound(&claim);
    bed.export.write(&volume.file("file"), name);
    volume
}

fn has_our_finalizer(bed: &Bed, volume: &Volume) -> bool {
    bed.pv(&volume.name).unwrap()["metadata"]["finalizers"].to_string().contains(FINALIZER)
}

/// The names and UIDs of the objects that must be changed in place.
fn identities(release: &Release) -> String {
    let kinds = "storageclasses,deployments,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,pdb";
    let mut kubectl = release.bed.cluster.kubectl();
    kubectl.args(["get", kinds, "--namespace", &release.bed.id, "--selector", &format!("release={}", release.name)]);
    run(kubectl.arg("--output=custom-columns=NAME:metadata.name,UID:metadata.uid")).ok()
}

fn containers(deployment: &Value) -> Vec<&str> {
    pod_of(deployment)["containers"].as_array().unwrap().iter().map(|container| text(&container["name"])).collect()
}

fn there_and_back(helm: PathBuf) {
    let bed = Bed::new();
    let release = install_older(&bed, helm, "");
    let provisioner = text(&release.class()["provisioner"]).to_owned();
    let [kept, dropped] = ["kept", "dropped"].map(|name| older_volume(&bed, &provisioner, name));
    let objects = identities(&release);

    let reusing = run(release.helm("upgrade").arg(chart_dir()).args(["--reuse-values", "--set", TAKEOVER]));
    assert_has(&reusing.refused(), &["--reset-then-reuse-values"]);
    let unnamed = release.upgrade(&format!("image.repository={IMAGE}"), &[]).refused();
    assert_eq!(containers(&release.deployment()), [OLDER]);

    let notes = release.paste(&unnamed, "helm upgrade");
    assert_eq!(identities(&release), objects);
    assert_eq!(containers(&release.deployment()), ["nfs-provisioner"]);
    release.root_volume();
    release.await_pods(1, IMAGE);

    let controller = release.controller().start();
    until("the older volume to be inherited", || has_our_finalizer(&bed, &kept));
    let fresh = bed.bound(&bed.claim("fresh"));
    bed.reclaim(&dropped);
    assert_eq!(bed.export.find("dropped"), [format!("archived-{}/file", dropped.path)]);
    let data = bed.export.tree();

    run(&mut release.helm("rollback")).ok();
    controller.terminate();
    release.paste(&notes, "kubectl get pv -l");
    assert_eq!(identities(&release), objects);
    assert_eq!(containers(&release.deployment()), [OLDER]);
    release.await_pods(1, OLDER);
    for volume in [&kept, &fresh] {
        assert!(!has_our_finalizer(&bed, volume));
        assert_eq!(bed.volume_of(&volume.claim).unwrap().pv["spec"], volume.pv["spec"]);
    }
    assert_eq!(bed.export.tree(), data);
}

fn a_whole_copy_of_its_values(helm: PathBuf) {
    let bed = Bed::new();
    let release = Release::using(&bed, helm);
    let own = format!("nfs.server=127.0.0.1,nfs.path={},storageClass.name={}", bed.export.server_path, bed.id);
    let with_copy = |verb, chart: PathBuf, values: &str| {
        let mut helm = release.helm(verb);
        helm.arg(chart).arg("-f").arg(fixture("older-chart/values.yaml")).arg("-f").arg(fixture("edited-copy.yaml"));
        run(helm.args(["--set", &own, "--set", values]))
    };
    with_copy("install", fixture("older-chart"), "").ok();
    let (older_root, older_class, objects) = (release.root_volume(), release.class(), identities(&release));

    assert_has(&with_copy("upgrade", chart_dir(), "").refused(), &["image.repository is", "nameOverride="]);
    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["image.tag is \"v4.0.2\""]);
    with_copy("upgrade", chart_dir(), &format!("{TAKEOVER},image.tag=next")).ok();

    assert_eq!(identities(&release), objects);
    let class = release.class();
    for field in ["provisioner", "parameters", "mountOptions", "allowVolumeExpansion"] {
        assert_eq!(class[field], older_class[field], "{field}");
    }
    assert_eq!(class["metadata"]["annotations"], older_class["metadata"]["annotations"]);
    assert_eq!(release.root_volume()["spec"]["mountOptions"], json!(["nfsvers=4.1"]));
    until("the older root to be gone", || bed.pv(name_of(&older_root)).is_none());
    assert_eq!(pod_of(&release.deployment())["securityContext"]["runAsUser"], 1_000_680_000);
    release.await_pods(2, IMAGE);

    run(&mut release.helm("rollback")).ok();
    assert_eq!(name_of(&release.root_volume()), name_of(&older_root));
    release.await_pods(2, OLDER);
}

fn recycle_is_refused_until_the_pv_is_patched(helm: PathBuf) {
    let bed = Bed::new();
    let release = install_older(&bed, helm, "nfs.mountOptions={hard},nfs.reclaimPolicy=Recycle");
    let older_root = name_of(&release.root_volume()).to_owned();
    let retaining = format!("{TAKEOVER},nfs.reclaimPolicy=Retain");

    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["ERASE", &older_root]);
    let refusal = release.upgrade(&retaining, &[]).refused();
    assert_eq!(bed.pv(&older_root).unwrap()["status"]["phase"], "Bound");

    release.paste(&refusal, "kubectl patch pv");
    assert_eq!(bed.pv(&older_root).unwrap()["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    release.upgrade(&retaining, &[]).ok();
    until("the older root to be gone", || bed.pv(&older_root).is_none());
    assert!(bed.api.get(&format!("/api/v1/namespaces/default/pods/recycler-for-{older_root}")).is_none());
}

fn a_key_that_the_older_chart_ignored_is_named_and_can_be_dropped(helm: PathBuf) {
    let bed = Bed::new();
    let release = install_older(&bed, helm, "storageClass.isDefault=true");
    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["storageClass", "isDefault"]);

    let mut get = bed.cluster.helm();
    let values = run(get.args(["get", "values", &release.name, "--namespace", &bed.id, "--output=yaml"])).ok();
    let edited = file_with(&values.replace("isDefault: true", ""));
    run(release.helm("upgrade").arg(chart_dir()).arg("-f").arg(edited).args(["--set", TAKEOVER])).ok();
    assert_eq!(containers(&release.deployment()), ["nfs-provisioner"]);
}

#[test]
fn helm_4_needs_force_conflicts_after_a_scale_and_keeps_rolling_updates() {
    let bed = Bed::new();
    let release = install_older(&bed, helm4(), "strategyType=RollingUpdate");
    let deployment = format!("deployment/{}", name_of(&release.deployment()));
    run(bed.cluster.kubectl().args(["scale", &deployment, "--replicas=2", "--namespace", &bed.id])).ok();

    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["conflict", ".spec.replicas"]);
    release.upgrade(TAKEOVER, &["--force-conflicts"]).ok();
    assert_eq!(release.deployment()["spec"]["strategy"]["type"], "RollingUpdate");
    // No pod ever becomes ready here, so the older ones must go without waiting for ours.
    release.await_pods(1, IMAGE);

    release.upgrade("strategyType=Recreate", &[]).ok();
    assert_eq!(release.deployment()["spec"]["strategy"], json!({"type": "Recreate"}));
}

#[test]
fn a_release_named_after_the_older_chart_and_installed_by_helm_3_moves_with_helm_4() {
    let bed = Bed::new();
    let [mut older, mut ours] = [helm3(), helm4()].map(|helm| Release::using(&bed, helm));
    (older.name, ours.name) = (OLDER.into(), OLDER.into());
    run(&mut older.with_chart("install", &fixture("older-chart"))).ok();
    let objects = identities(&older);
    ours.paste(&page("migrating.md", &[("RELEASE", OLDER), ("NAMESPACE", &bed.id)]), "helm upgrade");
    assert_eq!(identities(&ours), objects);
    assert_eq!(containers(&ours.deployment()), ["nfs-provisioner"]);
}

#[test]
fn plain_manifests_keep_their_provisioner_name_and_class() {
    let (bed, provisioner) = (Bed::new(), "k8s-sigs.io/nfs-subdir-external-provisioner");
    let class = bed.class_with(json!({"provisioner": provisioner, "parameters": {"archiveOnDelete": "false"}}));
    let [kept, dropped] = ["kept", "dropped"].map(|name| older_volume(&bed, provisioner, name));

    let release = Release::new(&bed);
    let values =
        format!("storageClass.create=false,storageClass.provisionerName={provisioner},image.repository={IMAGE}");
    let manifests = run(release.with_chart("template", &chart_dir()).args(["--no-hooks", "--set", &values]));
    run_with_input(bed.cluster.kubectl().args(["apply", "-f", "-"]), &manifests.stdout).ok();
    release.root_volume();

    let controller = controller_of(&bed, Rendered::of(manifests).one("Deployment")).start();
    until("the older volumes to be inherited", || has_our_finalizer(&bed, &kept) && has_our_finalizer(&bed, &dropped));
    bed.reclaim(&dropped);
    let fresh = bed.bound(&bed.claim("fresh"));
    assert_eq!(bed.export.names(""), [&*fresh.path, &*kept.path]);
    assert_eq!(release.class(), class);

    controller.terminate();
    let label = text(&fresh.pv["metadata"]["labels"]["nfs-provisioner/provisioner"]);
    release.paste(&page("migrating.md", &[("LABEL", label)]), "kubectl get pv -l");
    assert!(!has_our_finalizer(&bed, &kept) && !has_our_finalizer(&bed, &fresh));
}
