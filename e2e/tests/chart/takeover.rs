//! Replacing nfs-subdir-external-provisioner in place, and the way back.

use std::path::PathBuf;

use e2e::{FINALIZER, TestEnv, Volume, chart_dir, run, run_with_input, text, until};
use serde_json::{Value, json};

use crate::release::{IMAGE, Release, controller_of, fixture, helm3, helm4, page};
use crate::rendered::{Rendered, assert_has, file_with, name_of, pod_of};

const OLDER: &str = "nfs-subdir-external-provisioner";
pub const TAKEOVER: &str = "nameOverride=nfs-subdir-external-provisioner,image.repository=registry.test/ours";

/// Makes two tests of each function: one with Helm 3, and one with Helm 4.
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
    keys_that_the_older_chart_ignored_are_named_and_can_be_dropped,
    a_misspelt_policy_is_refused_and_an_upgrade_corrects_it
);

fn install_older<'a>(env: &'a TestEnv, helm: PathBuf, values: &str) -> Release<'a> {
    let release = Release::using(env, helm);
    run(release.with_chart("install", &fixture("older-chart")).args(["--set", values])).ok();
    release
}

/// A bound volume as the older provisioner makes them, with a file that holds the claim's name.
fn older_volume(env: &TestEnv, provisioner: &str, name: &str) -> Volume {
    let claim = env.claim(name);
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
        "spec": {
            "storageClassName": env.id, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    env.pv_with(&claim.pv_name(), &claim.default_directory(), pv);
    let volume = env.bound(&claim);
    env.export.write(&volume.file("file"), name);
    volume
}

fn has_our_finalizer(env: &TestEnv, volume: &Volume) -> bool {
    env.pv(&volume.name).unwrap()["metadata"]["finalizers"].to_string().contains(FINALIZER)
}

/// The names and UIDs of the objects that must be changed in place.
fn identities(release: &Release) -> String {
    let kinds = "storageclasses,deployments,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,pdb";
    let mut kubectl = release.env.cluster.kubectl();
    kubectl.args(["get", kinds, "--namespace", &release.env.id, "--selector", &format!("release={}", release.name)]);
    run(kubectl.arg("--output=custom-columns=NAME:metadata.name,UID:metadata.uid")).ok()
}

fn containers(deployment: &Value) -> Vec<&str> {
    pod_of(deployment)["containers"].as_array().unwrap().iter().map(|container| text(&container["name"])).collect()
}

fn there_and_back(helm: PathBuf) {
    let env = TestEnv::new();
    let release = install_older(&env, helm, "");
    let provisioner = text(&release.class()["provisioner"]).to_owned();
    let [kept, dropped] = ["kept", "dropped"].map(|name| older_volume(&env, &provisioner, name));
    let objects = identities(&release);

    let reusing = run(release.helm("upgrade").arg(chart_dir()).args(["--reuse-values", "--set", TAKEOVER]));
    assert_has(&reusing.refused(), &["--reset-then-reuse-values"]);
    let unnamed = release.upgrade(&format!("image.repository={IMAGE}"), &[]).refused();
    assert_eq!(containers(&release.deployment()), [OLDER]);

    let notes = release.paste(&unnamed, "helm upgrade");
    assert!(!notes.contains("WARNING"), "{notes}");
    assert_eq!(identities(&release), objects);
    assert_eq!(containers(&release.deployment()), ["nfs-provisioner"]);
    release.root_volume();
    release.await_pods(1, IMAGE);

    let controller = release.controller().start();
    until("the older volume to be inherited", || has_our_finalizer(&env, &kept));
    let fresh = env.bound(&env.claim("fresh"));
    env.reclaim(&dropped);
    assert_eq!(env.export.find("dropped"), [format!("archived-{}/file", dropped.path)]);
    let data = env.export.tree();

    run(&mut release.helm("rollback")).ok();
    controller.terminate();
    release.paste(&notes, "kubectl get pv -l");
    assert_eq!(identities(&release), objects);
    assert_eq!(containers(&release.deployment()), [OLDER]);
    release.await_pods(1, OLDER);
    for volume in [&kept, &fresh] {
        assert!(!has_our_finalizer(&env, volume));
        assert_eq!(env.volume_of(&volume.claim).unwrap().pv["spec"], volume.pv["spec"]);
    }
    assert_eq!(env.export.tree(), data);
}

fn a_whole_copy_of_its_values(helm: PathBuf) {
    let env = TestEnv::new();
    let release = Release::using(&env, helm);
    let own = format!("nfs.server=127.0.0.1,nfs.path={},storageClass.name={}", env.export.server_path, env.id);
    let with_copy = |verb, chart: PathBuf, values: &str| {
        let mut helm = release.helm(verb);
        helm.arg(chart).arg("-f").arg(fixture("older-chart/values.yaml")).arg("-f").arg(fixture("edited-copy.yaml"));
        run(helm.args(["--set", &own, "--set", values]))
    };
    with_copy("install", fixture("older-chart"), "").ok();
    let older_root = release.root_volume();
    let older_class = release.class();
    let objects = identities(&release);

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
    until("the older root to be gone", || env.pv(name_of(&older_root)).is_none());
    assert_eq!(pod_of(&release.deployment())["securityContext"]["runAsUser"], 1_000_680_000);
    release.await_pods(2, IMAGE);

    run(&mut release.helm("rollback")).ok();
    assert_eq!(name_of(&release.root_volume()), name_of(&older_root));
    release.await_pods(2, OLDER);
}

fn recycle_is_refused_until_the_pv_is_patched(helm: PathBuf) {
    let env = TestEnv::new();
    let release = install_older(&env, helm, "nfs.mountOptions={hard},nfs.reclaimPolicy=Recycle");
    let older_root = name_of(&release.root_volume()).to_owned();
    let retaining = format!("{TAKEOVER},nfs.reclaimPolicy=Retain");

    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["ERASE", &older_root]);
    let refusal = release.upgrade(&retaining, &[]).refused();
    assert_eq!(env.pv(&older_root).unwrap()["status"]["phase"], "Bound");

    release.paste(&refusal, "kubectl patch pv");
    assert_eq!(env.pv(&older_root).unwrap()["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    release.upgrade(&retaining, &[]).ok();
    until("the older root to be gone", || env.pv(&older_root).is_none());
    assert!(env.api.get(&format!("/api/v1/namespaces/default/pods/recycler-for-{older_root}")).is_none());
}

fn keys_that_the_older_chart_ignored_are_named_and_can_be_dropped(helm: PathBuf) {
    let env = TestEnv::new();
    let strays =
        r"storageClass.isDefault=true,namespace=a,ingress.hosts={a,b},nfs\.server=a,metrics=off,nfs.defaultMode=770";
    let release = install_older(&env, helm, strays);
    let refusal = release.upgrade(TAKEOVER, &[]).refused();
    assert_has(&refusal, &["--set storageClass.isDefault=null", "--set namespace=null", "--set ingress=null"]);

    release.upgrade_as_told(TAKEOVER, &refusal);
    assert_eq!(containers(&release.deployment()), ["nfs-provisioner"]);
    release.upgrade("image.tag=next", &[]).ok();
    // A deployment script keeps the flag after the key has gone.
    release.upgrade_as_told("image.tag=later", &refusal);
}

fn a_misspelt_policy_is_refused_and_an_upgrade_corrects_it(helm: PathBuf) {
    let env = TestEnv::new();
    let release = install_older(&env, helm, "storageClass.onDelete=retian,storageClass.archiveOnDelete=false");
    assert_has(&release.upgrade(TAKEOVER, &[]).refused(), &["storageClass.onDelete is \"retian\"", "retain"]);
    release.upgrade(&format!("{TAKEOVER},storageClass.onDelete=retain"), &[]).ok();

    let _controller = release.controller().start();
    let volume = env.bound(&env.claim("data"));
    env.export.write(&volume.file("file"), "kept");
    env.reclaim(&volume);
    assert_eq!(env.export.find("kept"), [volume.file("file")]);
}

#[test]
fn a_misspelt_policy_is_corrected_by_an_annotation_where_the_class_cannot_be_seen() {
    let rendered = Rendered::with("storageClass: {onDelete: retian, annotations: {nfs-provisioner/onDelete: retain}}");
    assert_eq!(rendered.one("StorageClass")["parameters"]["onDelete"], "retian");
}

#[test]
fn a_boolean_policy_is_kept_in_the_class_and_ignored_with_a_warning() {
    for (value, archives, fate) in
        [(json!(true), true, "archived"), (json!(false), true, "archived"), (json!("false"), false, "ERASED")]
    {
        let env = TestEnv::new();
        let release = Release::new(&env);
        let values = json!({"storageClass": {"onDelete": value, "archiveOnDelete": archives}}).to_string();
        run(release.with_chart("install", &fixture("older-chart")).arg("-f").arg(file_with(&values))).ok();
        let older = release.class();

        let notes = release.upgrade(TAKEOVER, &[]).ok();
        assert_has(&notes, &[&format!("onDelete: {}", value.to_string().trim_matches('"')), "is ignored", fate]);
        assert_eq!(release.class()["parameters"], older["parameters"]);
        assert_eq!(release.class()["metadata"]["annotations"], older["metadata"]["annotations"]);
        assert!(!release.upgrade("storageClass.onDelete=archive", &[]).ok().contains("WARNING"));
    }
}

#[test]
fn values_that_only_this_chart_reads_are_named_once() {
    let env = TestEnv::new();
    let release = install_older(&env, helm4(), "storageClass.mountOptions={nfsvers=3},nfs.defaultUid=0,podLabels.a=b");
    let notes = release.upgrade(TAKEOVER, &[]).ok();
    let values = [r#"storageClass.mountOptions: ["nfsvers=3"]"#, "nfs.defaultUid: 0", "podLabels", "now take effect"];
    assert_has(&notes, &values);
    assert_eq!(release.class()["mountOptions"], json!(["nfsvers=3"]));

    assert!(!release.upgrade("storageClass.mountOptions=null", &[]).ok().contains("WARNING"));
    assert!(release.class()["mountOptions"].is_null());
}

#[test]
fn helm_4_needs_force_conflicts_after_a_scale_and_keeps_rolling_updates() {
    let env = TestEnv::new();
    let release = install_older(&env, helm4(), "strategyType=RollingUpdate");
    let deployment = format!("deployment/{}", name_of(&release.deployment()));
    run(env.cluster.kubectl().args(["scale", &deployment, "--replicas=2", "--namespace", &env.id])).ok();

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
    let env = TestEnv::new();
    let [mut older, mut ours] = [helm3(), helm4()].map(|helm| Release::using(&env, helm));
    (older.name, ours.name) = (OLDER.into(), OLDER.into());
    run(&mut older.with_chart("install", &fixture("older-chart"))).ok();
    let objects = identities(&older);
    ours.paste(&page("migrating.md", &[("RELEASE", OLDER), ("NAMESPACE", &env.id)]), "helm upgrade");
    assert_eq!(identities(&ours), objects);
    assert_eq!(containers(&ours.deployment()), ["nfs-provisioner"]);
}

#[test]
fn plain_manifests_keep_their_provisioner_name_and_class() {
    let env = TestEnv::new();
    let provisioner = "k8s-sigs.io/nfs-subdir-external-provisioner";
    let class = env.class_with(json!({"provisioner": provisioner, "parameters": {"archiveOnDelete": "false"}}));
    let [kept, dropped] = ["kept", "dropped"].map(|name| older_volume(&env, provisioner, name));

    let release = Release::new(&env);
    let values =
        format!("storageClass.create=false,storageClass.provisionerName={provisioner},image.repository={IMAGE}");
    let manifests = run(release.with_chart("template", &chart_dir()).args(["--no-hooks", "--set", &values]));
    run_with_input(env.cluster.kubectl().args(["apply", "-f", "-"]), &manifests.stdout).ok();
    release.root_volume();

    let controller = controller_of(&env, Rendered::of(manifests).one("Deployment")).start();
    until("the older volumes to be inherited", || has_our_finalizer(&env, &kept) && has_our_finalizer(&env, &dropped));
    env.reclaim(&dropped);
    let fresh = env.bound(&env.claim("fresh"));
    assert_eq!(env.export.names(""), [&*fresh.path, &*kept.path]);
    assert_eq!(release.class(), class);

    controller.terminate();
    let label = text(&fresh.pv["metadata"]["labels"]["nfs-provisioner/provisioner"]);
    release.paste(&page("migrating.md", &[("LABEL", label)]), "kubectl get pv -l");
    assert!(!has_our_finalizer(&env, &kept) && !has_our_finalizer(&env, &fresh));
}
