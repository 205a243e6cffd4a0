//! What is at the mount path. A stale or squashing export needs real NFS: see `tests/node/doctor.rs`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use e2e::{Cluster, FaultServer, Launch, has_user_namespaces, run, text};
use serde_json::json;

use crate::fixture::DoctorFixture;

/// Runs `doctor` where a tmpfs with these options, prepared by a script, covers the export.
fn on_tmpfs<'a>(fixture: &'a DoctorFixture, options: &str, prepare: &str) -> Launch<'a> {
    fixture.env.controller().after_mounting(&format!(r#"mount -t tmpfs -o {options} tmpfs "$MOUNT_PATH" && {prepare}"#))
}

#[test]
fn a_local_folder_is_found_in_the_deployment_and_at_the_mount_path() {
    let fixture = DoctorFixture::on(Cluster::shared(), json!({"buildMode": true, "localExport": false}));
    fixture.outside(&[]).fault("not-nfs", &["/persistentvolumes is an emptyDir"]);
    fixture.doctor(&fixture.env.controller().without("LOCAL_EXPORT"), &[]).fault("not-nfs", &["NFS"]);
}

#[test]
fn on_the_server_itself_a_local_folder_can_be_examined() {
    let fixture = DoctorFixture::on(Cluster::shared(), json!({"localExport": false}));
    let _controller = fixture.start();
    fixture.mounted(&[]).only(&["not-nfs"]).fault("not-nfs", &["LOCAL_EXPORT=true"]);
    fixture.mounted(&["--local-export"]).only(&[]);
}

#[test]
fn another_export_than_the_settings_name_is_a_fault() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let other = fixture.env.export.on_server("other");
    let deployment = format!("deployment/{}-nfs-provisioner", env.id);
    run(env.cluster.kubectl().args(["set", "env", "--namespace", &env.id, &deployment, &format!("NFS_PATH={other}")]))
        .ok();
    fixture.outside(&[]).fault("other-export", &[&format!("127.0.0.1:{} is mounted", env.export.server_path), &other]);
}

#[test]
fn a_read_only_and_a_full_export_are_told_apart() {
    if !has_user_namespaces() {
        return;
    }
    let (fixture, _controller) = DoctorFixture::running();
    fixture.doctor(&on_tmpfs(&fixture, "ro", "true"), &[]).only(&["export-read-only"]);
    fixture.doctor(&on_tmpfs(&fixture, "size=4m", "true"), &[]).only(&[]);
    fixture
        .doctor(&on_tmpfs(&fixture, "size=4m", r#"! cat /dev/zero >"$MOUNT_PATH/file""#), &[])
        .only(&["export-full"]);
    fixture.doctor(&on_tmpfs(&fixture, "size=4m,nr_inodes=1", "true"), &[]).only(&["export-full"]);
}

#[test]
fn a_root_that_shuts_out_the_provisioner_is_named_with_its_mode() {
    let (fixture, _controller) = DoctorFixture::running();
    let export = &fixture.env.export;
    fs::set_permissions(&export.dir, Permissions::from_mode(0o555)).unwrap();
    let report = fixture.doctor(&fixture.env.controller(), &[]);
    report.only(&["export-permissions"]).fault("export-permissions", &[&export.server_path, "555"]);
}

#[test]
fn an_export_that_hangs_is_a_fault_and_does_not_hang_the_command() {
    let (fixture, _controller) = DoctorFixture::running();
    let faults = FaultServer::start();
    let _gate = faults.hold(|_| true);
    fixture.doctor(&fixture.env.controller().with_faults(&faults), &[]).only(&["export-hangs"]);
}

#[test]
fn a_bound_volume_without_its_directory_is_a_fault() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let [gone, _whole] = ["gone", "whole"].map(|name| env.bound(&env.claim(name)));
    fs::remove_dir(env.export.path(&gone.path)).unwrap();
    let report = fixture.inside(&[]);
    assert_eq!(report.findings.len(), 1, "{report:?}");
    report.fault("directory-missing", &[text(&gone.pv["spec"]["nfs"]["path"]), &fixture.key("gone")]);
    fixture.inside(&[&fixture.key("whole")]).only(&[]);
}

#[test]
fn a_volume_of_the_root_is_warned_of_once_there_are_snapshots_to_see() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    env.pv_with(&format!("{}-whole", env.id), "", json!({"spec": {"storageClassName": "other"}}));
    let warned = || fixture.outside(&[]).findings.iter().filter(|found| found["check"] == "snapshots-exposed").count();
    assert_eq!(warned(), 0);
    fixture.class("nightly", json!({"parameters": {"snapshotEvery": "1d"}}));
    // The provisioner's own volume of the root does not count.
    assert_eq!(warned(), 1);
    fixture.outside(&[]).warning("snapshots-exposed", &["-whole", "every namespace"]);
}
