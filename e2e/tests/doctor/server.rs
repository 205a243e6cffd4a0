//! What the server says of its versions and exports.

use e2e::path_of;
use serde_json::json;

use crate::fixture::DoctorFixture;

#[test]
fn a_version_that_is_not_served_is_named_with_those_that_are() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let class = fixture.class("new", json!({"mountOptions": fixture.server.options("4.2")}));
    let claim = env.claim_with("data", json!({"spec": {"storageClassName": class}}));
    let volume = env.bound(&claim);
    let words = ["does not serve NFS version 4.2", "It serves 3, 4.0, 4.1", "nfsvers=4.1"];
    env.event(&claim.uid, "ProvisioningWarning", &words);
    for report in [fixture.outside(&[]), fixture.inside(&[&fixture.key("data")])] {
        for object in [&class, &volume.name] {
            report.only(&["nfs-version"]).fault("nfs-version", &[&words[..], &[object]].concat());
        }
    }

    fixture.server.change(|config| config.versions = vec!["3"]);
    fixture.outside(&[]).fault("nfs-version", &["Deployment", "version 4.1", "nfsvers=3"]);
    fixture.server.change(|config| config.versions = vec!["4.1", "4.2"]);
    fixture.outside(&[]).only(&[]);
}

#[test]
fn a_server_that_does_not_answer_is_a_fault() {
    let fixture = DoctorFixture::new();
    fixture.server.change(|config| config.down = true);
    let report = fixture.outside(&[]);
    report.only(&["no-leader", "not-running", "server-unreachable"]);
    report.fault("server-unreachable", &["127.0.0.1", &format!("port {}", fixture.server.port)]);
}

#[test]
fn a_server_that_only_the_nodes_reach_is_no_fault() {
    let fixture = DoctorFixture::on(e2e::Cluster::shared(), json!({"localExport": false}));
    let _controller = fixture.start();
    fixture.server.change(|config| config.down = true);
    assert!(fixture.outside(&[]).only(&[]).skipped.contains("A node has mounted it"));
}

#[test]
fn a_path_that_is_not_exported_is_named_with_those_that_are() {
    let fixture = DoctorFixture::new();
    let path = &fixture.env.export.server_path;
    fixture.server.change(|config| config.exports = Some(vec![format!("{path}2"), "/home".into()]));
    fixture.outside(&[]).warning("not-exported", &[&format!("{path} is not exported"), "/home", "fsid=0"]);
    fixture.server.change(|config| config.versions = vec!["3"]);
    fixture.outside(&[]).fault("not-exported", &[path, "exportfs"]);

    fixture.server.change(|config| {
        config.versions = vec!["4.1"];
        config.exports = Some(vec!["/srv/".into()]);
    });
    fixture.outside(&[]).only(&["no-leader", "not-running"]);
    fixture.server.change(|config| config.exports = None);
    assert!(fixture.outside(&[]).only(&["no-leader", "not-running"]).skipped.contains("gave no list"));
}

#[test]
fn volumes_that_keep_older_mount_options_or_another_server_are_listed() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let volume = env.bound(&env.claim("data"));
    let mut options = fixture.server.options("4.1");
    options.reverse();
    env.api.patch(&env.class_path(), &json!({"mountOptions": options}));
    fixture.inside(&[]).only(&[]);

    env.api.patch(&env.class_path(), &json!({"mountOptions": fixture.server.options("3")}));
    let report = fixture.inside(&[]);
    fixture.apply_fix(
        report.only(&["volume-options"]).warning("volume-options", &[&volume.name, "nfsvers=4.1", "nfsvers=3"]),
    );
    fixture.inside(&[]).only(&[]);

    let claim = env.claim_with("old", json!({"spec": {"volumeName": format!("{}-old", env.id)}}));
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
        "spec": {"storageClassName": env.id, "nfs": {"server": "former.invalid"}},
    });
    let pv = env.pv_with(&format!("{}-old", env.id), "old", pv);
    env.bound(&claim);
    let name = path_of(&pv).rsplit('/').next().unwrap().to_owned();
    fixture
        .outside(&[])
        .only(&["volume-server"])
        .fault("volume-server", &[&name, "former.invalid", "NFS_SERVER_ALIASES"]);
}

#[test]
fn a_server_without_version_4_gives_no_disk() {
    let env = e2e::TestEnv::with_plugin();
    let server = crate::nfs_server::NfsServer::start(&env.export.server_path);
    server.change(|config| config.versions = vec!["3"]);
    env.class_with(json!({"parameters": {"volumeType": "disk"}, "mountOptions": server.options("4")[1..]}));
    let _controller = env.start();
    let claim = env.claim_with("data", json!({"spec": {"accessModes": ["ReadWriteOnce"]}}));
    env.event(&claim.uid, "ProvisioningFailed", &["does not serve NFS version 4", "second node"]);
    assert_eq!(env.export.names(""), [""; 0]);
    server.change(|config| config.versions = vec!["3", "4.2"]);
    env.bound(&claim);
}
