//! Upgrades from this chart to itself never meet an immutable field.

use std::path::PathBuf;

use e2e::{TestEnv, chart_dir, run, until};
use serde_json::json;

use crate::release::{IMAGE, Release, helm3, helm4};
use crate::rendered::{assert_has, name_of, variables_of};

fn every_setting_changes_and_rolls_back(helm: PathBuf) {
    let env = TestEnv::new();
    let release = Release::using(&env, helm);
    release.install("strategyType=RollingUpdate,replicaCount=2,storageClass.onDelete=delete").ok();
    let first_root = release.root_volume();
    let first_class = release.class();

    let changes = "strategyType=Recreate,replicaCount=1,nfs.server=localhost,nfs.mountOptions={nfsvers=3},\
        storageClass.accessModes=ReadWriteOnce,storageClass.onDelete=retain,storageClass.uid=999,image.tag=next";
    release.upgrade(changes, &[]).ok();
    assert_eq!(release.root_volume()["spec"]["nfs"]["server"], "localhost");
    release.await_pods(1, ":next");
    until("the first root to be gone", || env.pv(name_of(&first_root)).is_none());
    let class = release.class();
    assert_eq!(class["parameters"], first_class["parameters"]);
    assert_eq!(class["metadata"]["annotations"]["nfs-provisioner/onDelete"], "retain");
    assert_eq!(class["metadata"]["annotations"]["nfs-provisioner/uid"], "999");
    assert_eq!(class["mountOptions"], json!(["nfsvers=3"]));

    // This upgrade does not change the PV of the export's root, so that PV stays bound.
    let root = release.root_volume();
    release.upgrade("storageClass.onDelete=", &[]).ok();
    assert!(release.class()["metadata"]["annotations"]["nfs-provisioner/onDelete"].is_null());
    assert_eq!(release.root_volume()["spec"]["claimRef"], root["spec"]["claimRef"]);

    run(release.helm("rollback").arg("1")).ok();
    assert_eq!(name_of(&release.root_volume()), name_of(&first_root));
    assert_eq!(release.class()["metadata"]["annotations"], first_class["metadata"]["annotations"]);
}

#[test]
fn every_setting_changes_and_rolls_back_with_helm_3() {
    every_setting_changes_and_rolls_back(helm3());
}

#[test]
fn every_setting_changes_and_rolls_back_with_helm_4() {
    every_setting_changes_and_rolls_back(helm4());
}

#[test]
fn a_change_that_a_class_cannot_take_stops_the_upgrade_before_it_starts() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install("").ok();
    let changes = ["provisionerName=a.test/b", "reclaimPolicy=Retain", "volumeBindingMode=WaitForFirstConsumer"];
    for change in changes {
        let refusal = release.upgrade(&format!("image.tag=next,storageClass.{change}"), &[]).refused();
        assert_has(&refusal, &change.split('=').collect::<Vec<_>>());
    }
    let refusal = release.upgrade("storageClass.pathPattern=shared", &[]).refused();
    assert_eq!(release.deployment()["metadata"]["generation"], 1);

    release.paste(&refusal, "kubectl delete storageclass");
    release.upgrade("storageClass.pathPattern=shared", &[]).ok();
    assert_eq!(release.class()["parameters"]["pathPattern"], "shared");
}

#[test]
fn an_upgrade_that_forgets_the_name_overrides_is_refused() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install(&format!("nameOverride=files,fullnameOverride=files-{}", env.id)).ok();
    let image = format!("--set=image.repository={IMAGE},image.tag=next");
    let refusal = run(release.with_chart("upgrade", &chart_dir()).arg(image)).refused();
    release.paste(&refusal, "helm upgrade");
    release.await_pods(1, ":next");
}

#[test]
fn volumes_left_on_the_old_server_or_path_are_counted() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install("provisionerAliases={older.test/nfs}").ok();
    let provisioner = release.class()["provisioner"].take();
    for (name, by) in
        [("a", provisioner.clone()), ("b", provisioner), ("c", json!("older.test/nfs")), ("d", json!("x"))]
    {
        let annotations = json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": by}}});
        env.pv_with(&format!("{}-{name}", env.id), name, annotations);
    }
    let assert_quiet = |notes: String| assert!(!notes.contains("WARNING"), "{notes}");
    assert_quiet(release.upgrade("image.tag=next", &[]).ok());

    let notes = release.upgrade("nfs.server=localhost,nfs.serverAliases={nas.test}", &[]).ok();
    assert_has(
        &notes,
        &["3 PVs on 127.0.0.1\n", "go on writing", "not be reclaimed", "nfs.former.server", "nfs-provisioner move"],
    );
    assert_quiet(release.paste(&notes, "helm upgrade"));
    assert_eq!(variables_of(&release.deployment())["NFS_SERVER_ALIASES"], "nas.test,127.0.0.1");

    // This path is the start of the old one's name, but not its parent.
    let path = &env.export.server_path[..env.export.server_path.len() - 1];
    let notes = release.upgrade(&format!("nfs.path={path}"), &[]).ok();
    assert_has(&notes, &[&format!("3 PVs on 127.0.0.1, outside {path}\n")]);
    assert!(!notes.contains("serverAliases"), "{notes}");
    assert_quiet(release.upgrade("nfs.path=/", &[]).ok());
}
