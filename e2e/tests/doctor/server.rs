//! What the server says of its versions and exports.

use e2e::path_of;
use serde_json::json;

use crate::clinic::Clinic;

#[test]
fn a_version_that_is_not_served_is_named_with_those_that_are() {
    let (clinic, _controller) = Clinic::running();
    let bed = &clinic.bed;
    let class = clinic.class("new", json!({"mountOptions": clinic.server.options("4.2")}));
    let claim = bed.claim_with("data", json!({"spec": {"storageClassName": class}}));
    let volume = bed.bound(&claim);
    let words = ["does not serve NFS version 4.2", "It serves 3, 4.0, 4.1", "nfsvers=4.1"];
    bed.event(&claim.uid, "ProvisioningWarning", &words);
    for report in [clinic.outside(&[]), clinic.inside(&[&clinic.key("data")])] {
        for object in [&class, &volume.name] {
            report.only(&["nfs-version"]).fault("nfs-version", &[&words[..], &[object]].concat());
        }
    }

    clinic.server.change(|offer| offer.versions = vec!["3"]);
    clinic.outside(&[]).fault("nfs-version", &["Deployment", "version 4.1", "nfsvers=3"]);
    clinic.server.change(|offer| offer.versions = vec!["4.1", "4.2"]);
    clinic.outside(&[]).only(&[]);
}

#[test]
fn a_server_that_does_not_answer_is_a_fault() {
    let clinic = Clinic::new();
    clinic.server.change(|offer| offer.down = true);
    let report = clinic.outside(&[]);
    report.only(&["no-leader", "not-running", "server-unreachable"]);
    report.fault("server-unreachable", &["127.0.0.1", &format!("port {}", clinic.server.port)]);
}

#[test]
fn a_server_that_only_the_nodes_reach_is_no_fault() {
    let clinic = Clinic::on(e2e::Cluster::shared(), json!({"localExport": false}));
    let _controller = clinic.start();
    clinic.server.change(|offer| offer.down = true);
    assert!(clinic.outside(&[]).only(&[]).skipped.contains("A node has mounted it"));
}

#[test]
fn a_path_that_is_not_exported_is_named_with_those_that_are() {
    let clinic = Clinic::new();
    let path = &clinic.bed.export.server_path;
    clinic.server.change(|offer| offer.exports = Some(vec![format!("{path}2"), "/home".into()]));
    clinic.outside(&[]).warning("not-exported", &[&format!("{path} is not exported"), "/home", "fsid=0"]);
    clinic.server.change(|offer| offer.versions = vec!["3"]);
    clinic.outside(&[]).fault("not-exported", &[path, "exportfs"]);

    clinic.server.change(|offer| (offer.versions, offer.exports) = (vec!["4.1"], Some(vec!["/srv/".into()])));
    clinic.outside(&[]).only(&["no-leader", "not-running"]);
    clinic.server.change(|offer| offer.exports = None);
    assert!(clinic.outside(&[]).only(&["no-leader", "not-running"]).skipped.contains("gave no list"));
}

#[test]
fn volumes_that_keep_older_mount_options_or_another_server_are_listed() {
    let (clinic, _controller) = Clinic::running();
    let bed = &clinic.bed;
    let volume = bed.bound(&bed.claim("data"));
    let mut options = clinic.server.options("4.1");
    options.reverse();
    bed.api.patch(&bed.class_path(), &json!({"mountOptions": options}));
    clinic.inside(&[]).only(&[]);

    bed.api.patch(&bed.class_path(), &json!({"mountOptions": clinic.server.options("3")}));
    let report = clinic.inside(&[]);
    clinic.apply_fix(
        report.only(&["volume-options"]).warning("volume-options", &[&volume.name, "nfsvers=4.1", "nfsvers=3"]),
    );
    clinic.inside(&[]).only(&[]);

    let claim = bed.claim_with("old", json!({"spec": {"volumeName": format!("{}-old", bed.id)}}));
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": bed.provisioner}},
        "spec": {"storageClassName": bed.id, "nfs": {"server": "former.invalid"}},
    });
    let pv = bed.pv_with(&format!("{}-old", bed.id), "old", pv);
    bed.bound(&claim);
    let name = path_of(&pv).rsplit('/').next().unwrap().to_owned();
    clinic
        .outside(&[])
        .only(&["volume-server"])
        .fault("volume-server", &[&name, "former.invalid", "NFS_SERVER_ALIASES"]);
}
