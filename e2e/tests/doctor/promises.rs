//! Installs that run, and still do not do what their settings promise.

use e2e::{Cluster, Volume, eventually, merged, path_of, text, until};
use serde_json::{Value, json};

use crate::fixture::DoctorFixture;

fn of_class(class: &str) -> Value {
    json!({"spec": {"storageClassName": class}})
}

fn labelled(fixture: &DoctorFixture, volume: &Volume) {
    let label = || fixture.env.pv(&volume.name).unwrap()["metadata"]["labels"]["nfs-provisioner/provisioner"].take();
    until("the install's label", || label() == fixture.env.lock_name());
}

fn edit_record(fixture: &DoctorFixture, volume: &Volume, state: &str, patch: Value) {
    let (export, cluster) = (&fixture.env.export, fixture.env.cluster.id());
    let record = eventually("the record", || export.record(&cluster, &volume.name).filter(|it| it["state"] == state));
    export.write(&export.record_path(&cluster, &volume.name), &merged(record, &patch).to_string());
}

#[test]
fn a_plugin_that_was_turned_off_while_pvs_need_it_is_named() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let driver = format!("{}.nfs-provisioner.csi", env.id);
    let class = fixture.class("csi", json!({"provisioner": driver}));
    let controller = fixture.start_with("CSI_DRIVER_NAME", &driver);
    ["one", "two"].iter().for_each(|name| labelled(&fixture, &env.bound(&env.claim_with(name, of_class(&class)))));
    controller.terminate();
    let _controller = fixture.start();

    let fix = format!("csi.enabled=true and csi.driverName={driver}");
    for report in [fixture.outside(&[]), fixture.inside(&[])] {
        report.only(&["node-plugin"]).fault("node-plugin", &["is not installed", "2 bound claims", &fix]);
    }
    let report = fixture.outside(&[&fixture.key("two")]);
    report.only(&["node-plugin"]).fault("node-plugin", &[&fixture.key("two"), &fix]);
    assert!(!report.skipped.contains("not made by") && !report.skipped.contains("none of them"), "{report:?}");
}

#[test]
fn a_plugin_that_is_turned_on_must_run() {
    let fixture = DoctorFixture::on(Cluster::shared(), json!({"csi": {"enabled": true}}));
    let env = &fixture.env;
    let _controller = fixture.start();
    fixture.outside(&[]).fault("node-plugin", &["DaemonSet", "ready on 0 of"]);
    let set = env.api.list(&format!("/apis/apps/v1/namespaces/{}/daemonsets", env.id)).remove(0);
    env.api.delete(&path_of(&merged(set, &json!({"apiVersion": "apps/v1", "kind": "DaemonSet"}))));
    fixture.outside(&[]).fault("node-plugin", &["is not installed", "csi.enabled=true"]);
}

#[test]
fn a_bound_claim_whose_class_is_gone_or_whose_provisioner_name_was_dropped_is_a_fault() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let gone = fixture.class("gone", json!({}));
    env.bound(&env.claim_with("classless", of_class(&gone)));
    let nameless = env.bound(&env.claim("nameless"));
    let older = format!("example.com/older-{}", env.id);
    env.api
        .patch(&nameless.api_path(), &json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": older}}}));
    env.api.delete(&format!("/apis/storage.k8s.io/v1/storageclasses/{gone}"));

    for report in [fixture.outside(&[]), fixture.inside(&[])] {
        report.only(&["class-missing", "volume-provisioner"]);
        report.fault("class-missing", &[&gone, "is gone", "/classless", &format!("provisioner: {}`", env.provisioner)]);
        report.fault("volume-provisioner", &["/nameless", &format!("Add {older} to provisionerAliases")]);
    }
    fixture.outside(&[&fixture.key("classless")]).only(&["class-missing"]);
    fixture.outside(&[&fixture.key("nameless")]).only(&["volume-provisioner"]);
}

#[test]
fn a_bound_claim_on_an_export_that_was_dropped_from_the_settings_is_a_fault() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let former = env.former_export();
    let controller = env.controller().serving(&former).start();
    env.bound(&env.claim("data"));
    controller.terminate();
    let _controller = fixture.start();
    for report in [fixture.outside(&[]), fixture.inside(&[]), fixture.outside(&[&fixture.key("data")])] {
        report.only(&["volume-server"]).fault("volume-server", &[&former.server_path, "nfs.former"]);
    }
}

#[test]
fn a_pv_that_cannot_be_reclaimed_is_a_fault_before_and_after_its_claim_goes() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let volume = env.bound(&env.claim("data"));
    let annotate = |key: &str, value: &str| {
        env.api
            .patch(&volume.api_path(), &json!({"metadata": {"annotations": {format!("nfs-provisioner/{key}"): value}}}))
    };
    let other = "00000000-0000-4000-8000-000000000000";
    annotate("cluster", other);
    fixture.outside(&[]).only(&["volume-cluster"]).warning("volume-cluster", &[&format!("FORMER_CLUSTERS={other}")]);
    annotate("cluster", &env.cluster.id());

    annotate("onDelete", "arhcive");
    let mistyped = fixture.outside(&[]).only(&["volume-policy"]).fault("volume-policy", &["arhcive"]).clone();
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["arhcive"]);
    fixture.outside(&[]).only(&["reclaim-failed"]).fault("reclaim-failed", &[&volume.name, "arhcive"]);
    fixture.inside(&[]).only(&["reclaim-waiting"]);
    fixture.apply_fix(&mistyped);
    env.gone(&volume);
    fixture.outside(&[]).only(&[]);
}

#[test]
fn a_lost_claim_and_a_resize_that_fails_are_faults() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let [lost, growing] = ["lost", "growing"].map(|name| env.bound(&env.claim(name)));
    env.api.delete(&lost.api_path());
    env.api.patch(&lost.api_path(), &json!({"metadata": {"finalizers": null}}));
    until("the claim to be Lost", || env.api.get(&lost.claim.api_path()).unwrap()["status"]["phase"] == "Lost");
    fixture.inside(&[]).only(&["volume-missing"]).fault("volume-missing", &["/lost", "recover --lost"]);

    fixture.annotate_class("enforceSize", "true");
    env.event(&growing.claim.uid, "SizeNotEnforced", &[]);
    env.api.patch(&growing.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "2Mi"}}}}));
    env.event(&growing.claim.uid, "VolumeResizeFailed", &[]);
    fixture.outside(&[]).fault("resize-failed", &["/growing", "no quota agent"]);
}

#[test]
fn scans_expiry_and_erases_that_do_not_get_done_are_found_in_the_records() {
    let (fixture, controller) = DoctorFixture::running();
    let env = &fixture.env;
    fixture.annotate_class("archiveRetention", "30d");
    let [live, old, young, stuck] = ["live", "old", "young", "stuck"].map(|name| env.bound(&env.claim(name)));
    for volume in [&old, &young, &stuck] {
        env.export.write(&volume.file("file"), "data");
        env.reclaim(volume);
    }
    fixture.mounted(&[]).only(&[]);
    controller.terminate();

    let long_ago = "2020-01-01T00:00:00Z";
    edit_record(&fixture, &live, "live", json!({"usage": {"measuredAt": long_ago, "partial": true}}));
    edit_record(&fixture, &old, "archived", json!({"createdAt": long_ago, "releasedAt": long_ago}));
    edit_record(&fixture, &stuck, "archived", json!({"state": "leftover"}));
    let report = fixture.mounted(&[]);
    report.fault("archive-overdue", &["1 archive,", &old.name, "archives delete"]);
    report.fault("erase-unfinished", &["1 directory,", &stuck.name, "archives delete"]);
    report.fault("usage-stale", &["1 volume,", "/live"]);
    report.warning("usage-partial", &["/live"]);

    fixture.annotate_class("archiveRetention", "3000w");
    fixture.annotate_class("measureUsage", "false");
    fixture.mounted(&[]).only(&["erase-unfinished", "no-leader"]);
}

#[test]
fn a_disk_without_its_image_is_a_fault() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let driver = format!("{}.nfs-provisioner.csi", env.id);
    let class =
        fixture.class("disks", json!({"provisioner": driver, "parameters": {"volumeType": "disk", "thin": "true"}}));
    let _controller = fixture.start_with("CSI_DRIVER_NAME", &driver);
    let disk = env
        .bound(&env.claim_with("data", json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"]}})));
    let doctor = || fixture.doctor(&env.controller().env("CSI_DRIVER_NAME", &driver), &[]);
    doctor().only(&[]);
    std::fs::remove_file(env.export.path(&disk.file("disk.new"))).unwrap();
    doctor().only(&["image-missing"]).fault("image-missing", &[&disk.name, "restore"]);
}

#[test]
fn two_replicas_without_an_election_are_a_fault() {
    let fixture = DoctorFixture::on(Cluster::shared(), json!({"leaderElection": {"enabled": false}}));
    let has_it = || fixture.outside(&[]).findings.iter().any(|finding| text(&finding["check"]) == "no-election");
    assert!(!has_it());
    fixture.env.api.patch(&fixture.deployment_path(), &json!({"spec": {"replicas": 2}}));
    fixture.apply_fix(fixture.outside(&[]).fault("no-election", &["2 replicas"]));
    assert!(!has_it());
}
