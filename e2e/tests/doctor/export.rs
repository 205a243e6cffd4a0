//! What is at the mount path. A stale or squashing export needs real NFS: see `tests/node/doctor.rs`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use e2e::{Cluster, FaultServer, Launch, run, text};
use serde_json::json;

use crate::clinic::Clinic;

/// Runs `doctor` where a tmpfs with these options, prepared by a script, covers the export.
fn on_tmpfs<'a>(clinic: &'a Clinic, options: &str, prepare: &str) -> Launch<'a> {
    let script = format!(r#"mount -t tmpfs -o {options} tmpfs "$MOUNT_PATH" && {prepare}; exec "$@""#);
    clinic.bed.controller().under(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"])
}

#[test]
fn a_local_folder_is_found_in_the_deployment_and_at_the_mount_path() {
    let clinic = Clinic::on(Cluster::shared(), json!({"buildMode": true, "localExport": false}));
    clinic.outside(&[]).fault("not-nfs", &["/persistentvolumes is an emptyDir"]);
    clinic.doctor(&clinic.bed.controller().without("LOCAL_EXPORT"), &[]).fault("not-nfs", &["NFS"]);
}

#[test]
fn on_the_server_itself_a_local_folder_can_be_examined() {
    let clinic = Clinic::on(Cluster::shared(), json!({"localExport": false}));
    let _controller = clinic.start();
    clinic.mounted(&[]).only(&["not-nfs"]).fault("not-nfs", &["LOCAL_EXPORT=true"]);
    clinic.mounted(&["--local-export"]).only(&[]);
}

#[test]
fn another_export_than_the_settings_name_is_a_fault() {
    let (clinic, _controller) = Clinic::running();
    let (bed, other) = (&clinic.bed, clinic.bed.export.on_server("other"));
    let deployment = format!("deployment/{}-nfs-provisioner", bed.id);
    run(bed.cluster.kubectl().args(["set", "env", "--namespace", &bed.id, &deployment, &format!("NFS_PATH={other}")]))
        .ok();
    clinic.outside(&[]).fault("other-export", &[&format!("127.0.0.1:{} is mounted", bed.export.server_path), &other]);
}

#[test]
fn a_read_only_and_a_full_export_are_told_apart() {
    let (clinic, _controller) = Clinic::running();
    clinic.doctor(&on_tmpfs(&clinic, "ro", "true"), &[]).only(&["export-read-only"]);
    clinic.doctor(&on_tmpfs(&clinic, "size=4m", "true"), &[]).only(&[]);
    clinic.doctor(&on_tmpfs(&clinic, "size=4m", r#"cat /dev/zero >"$MOUNT_PATH/file""#), &[]).only(&["export-full"]);
    clinic.doctor(&on_tmpfs(&clinic, "size=4m,nr_inodes=1", "true"), &[]).only(&["export-full"]);
}

#[test]
fn a_root_that_shuts_out_the_provisioner_is_named_with_its_mode() {
    let (clinic, _controller) = Clinic::running();
    let export = &clinic.bed.export;
    fs::set_permissions(&export.dir, Permissions::from_mode(0o555)).unwrap();
    // In a user namespace of its own, root has no more rights than the mode gives.
    let report = clinic.doctor(&clinic.bed.controller().under(&["unshare", "--user"]), &[]);
    report.only(&["export-permissions"]).fault("export-permissions", &[&export.server_path, "555"]);
}

#[test]
fn an_export_that_hangs_is_a_fault_and_does_not_hang_the_command() {
    let (clinic, _controller) = Clinic::running();
    let faults = FaultServer::start();
    let _gate = faults.hold(|_| true);
    clinic.doctor(&clinic.bed.controller().with_faults(&faults), &[]).only(&["export-hangs"]);
}

#[test]
fn a_bound_volume_without_its_directory_is_a_fault() {
    let (clinic, _controller) = Clinic::running();
    let bed = &clinic.bed;
    let [gone, _whole] = ["gone", "whole"].map(|name| bed.bound(&bed.claim(name)));
    fs::remove_dir(bed.export.path(&gone.path)).unwrap();
    let report = clinic.inside(&[]);
    assert_eq!(report.findings.len(), 1, "{report:?}");
    report.fault("directory-missing", &[text(&gone.pv["spec"]["nfs"]["path"]), &clinic.key("gone")]);
    clinic.inside(&[&clinic.key("whole")]).only(&[]);
}
