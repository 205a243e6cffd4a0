//! `doctor` on faults that need a real kubelet or a real NFS server.

use e2e::{Outcome, text};
use serde_json::{Value, json};

use crate::lab::*;

fn report(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("no report: {outcome:?}"))
}

/// From a workstation, with the administrator's kubeconfig.
fn outside(install: &Install, arguments: &[&str]) -> Value {
    report(workstation(&[&["doctor", "-o", "json", "--provisioner-name", &install.provisioner()], arguments].concat()))
}

fn inside(install: &Install, arguments: &[&str]) -> Value {
    report(install.command(&[&["doctor", "-o", "json"], arguments].concat()))
}

/// Waits for a fault of this check that has all of `words`.
#[track_caller]
fn finds(check: &str, words: &[&str], doctor: impl Fn() -> Value) {
    let finding = eventually(&format!("doctor to find {check} with {words:?}"), || {
        let fits = |finding: &&Value| {
            let told = finding.to_string();
            finding["check"] == check && finding["severity"] == "fault" && words.iter().all(|word| told.contains(word))
        };
        doctor()["findings"].as_array()?.iter().find(fits).cloned()
    });
    println!("{check}: {}. {}", text(&finding["cause"]), text(&finding["fix"]));
}

#[test]
#[ignore = "slow"]
fn a_healthy_install_gives_no_finding_until_its_export_goes_wrong() {
    let tenant = Tenant::alone("doctor-export");
    let install = tenant.install(Export::small("doctor-export"), json!({})).ready();
    let volume = tenant.volume("data", &install.name);
    let key = "doctor-export/data";
    tenant.pod("app", 1000, &["data"]).run("touch /data/file").ok();
    for report in [outside(&install, &[key]), inside(&install, &[key])] {
        assert_eq!(report["findings"], json!([]));
        assert!(!report["skipped"].to_string().contains(SERVER), "the server did not answer: {report}");
        assert!(!report["skipped"].to_string().contains("the export"), "the export was not seen: {report}");
    }

    install.export.run("cat /dev/zero >filler || true");
    finds("export-full", &[], || outside(&install, &[]));
    install.export.run("rm filler");
    // The server keeps files open for a while after their writers have gone.
    until("the file system to turn read-only", || {
        install.export.run("exportfs -f; mount -o remount,ro . || echo busy").is_empty()
    });
    finds("export-read-only", &[], || inside(&install, &[]));
    install.export.run(&format!("mount -o remount,rw .; rm -r {}", volume.path));
    finds("directory-missing", &[&volume.path], || inside(&install, &[key]));
    tenant.pod("late", 1000, &["data"]);
    finds("directory-missing", &["/late"], || outside(&install, &[key]));
}

#[test]
#[ignore = "slow"]
fn a_stale_export_and_one_that_the_settings_do_not_name() {
    let tenant = Tenant::new("doctor-stale");
    let parent = Export::new("doctor-stale", "mkdir root", "no_root_squash");
    let install = tenant.install(parent.folder("root"), json!({})).ready();
    finds("other-export", &[&install.export.path], || inside(&install, &["--nfs-path", &parent.path]));
    parent.run("rm -r root; mkdir root");
    finds("export-stale", &["pod"], || inside(&install, &[]));
    let findings = eventually("the replica to be unready", || {
        Some(outside(&install, &[])["findings"].take()).filter(|findings| findings[1]["check"] == "not-ready")
    });
    assert_eq!(findings[0]["check"], "export-stale");
    assert!(text(&findings[1]["effectOf"]).starts_with("export-stale"), "{findings:#}");
    assert!(text(&findings[1]["cause"]).contains("Stale"), "the replica was not asked: {findings:#}");
}

#[test]
#[ignore = "slow"]
fn squashing_shuts_out_the_provisioner_and_then_a_pod_that_is_root() {
    let tenant = Tenant::new("doctor-squash");
    let install = tenant.install(Export::new("doctor-squash", "true", "root_squash"), json!({"actAsOwner": false}));
    install.pod();
    finds("export-permissions", &["755", "squash"], || inside(&install, &[]));

    install.export.run("chown 65534:65534 .");
    tenant.volume("data", &install.name).run("chown 0:0 .; chmod 755 .");
    assert!(tenant.pod("root", 0, &["data"]).run("touch /data/file").refused().contains("Permission denied"));
    finds("pod-permissions", &["squashes to 65534"], || inside(&install, &["doctor-squash/data", "--user", "0"]));
    let owned = tenant.class(&install, json!({"uid": "1000"}));
    finds("export-permissions", &[&owned, "actAsOwner"], || inside(&install, &[]));
}

#[test]
#[ignore = "slow"]
fn a_provisioner_that_cannot_mount_is_explained_from_outside() {
    let tenant = Tenant::new("doctor-unmounted");
    let install = |name: &str, values| {
        Install::helm(&tenant.name, name, Export { path: "/etc".into(), guest: NODE, server: SERVER }, values)
    };
    let unexported = install("doctor-unexported", json!({"nfs": {"mountOptions": ["nfsvers=3"]}}));
    let closed = install("doctor-closed", json!({"nfs": {"mountOptions": ["nfsvers=4.2", "port=2050", "retry=0"]}}));
    Export::open("doctor-listed");
    finds("not-exported", &["Pod ", "access denied"], || outside(&unexported, &[]));
    assert!(outside(&unexported, &[])["findings"].to_string().contains("/export/doctor-listed"));
    finds("server-unreachable", &["port 2050"], || outside(&closed, &[]));
    finds("server-unreachable", &["Pod "], || outside(&closed, &[]));
}

#[test]
#[ignore = "slow"]
fn a_version_that_the_server_lacks_and_a_node_without_the_helper() {
    let tenant = Tenant::alone("doctor-node");
    let install =
        tenant.install(Export::open("doctor-node"), json!({"nfs": {"mountOptions": ["nfsvers=4.1"]}})).ready();
    let volume = tenant.volume("data", &install.name);
    let doctor = || outside(&install, &["doctor-node/data"]);

    let repair = Repair("mv /sbin/hidden.nfs /sbin/mount.nfs");
    on_node("mv /sbin/mount.nfs /sbin/hidden.nfs");
    let pod = tenant.pod("helpless", 1000, &["data"]);
    finds("mount-helper", &["/helpless"], doctor);
    pod.delete();
    drop(repair);

    let _repair = Repair("rpc.nfsd 0; rpc.nfsd -V 3 -V 4 -V 4.2");
    on_node("rpc.nfsd 0; rpc.nfsd -N 4.2");
    API.patch(&volume.api_path(), &json!({"spec": {"mountOptions": ["nfsvers=4.2"]}}));
    finds("nfs-version", &["PersistentVolume", "nfsvers=4.1"], doctor);
    tenant.pod("too-new", 1000, &["data"]);
    finds("nfs-version", &["/too-new"], doctor);
}

#[test]
#[ignore = "slow"]
fn an_export_that_the_server_has_dropped_comes_before_its_effects() {
    let tenant = Tenant::new("doctor-dropped");
    let values = json!({"nfs": {"server": SERVER_NAME, "mountOptions": ["nfsvers=3"]}});
    let install = tenant.install(Export::open("doctor-dropped"), values).ready();
    // Only the node knows the server's name, so its answers prove that the pod has asked.
    let healthy = outside(&install, &[]);
    assert!(!healthy["skipped"].to_string().contains(SERVER_NAME), "{healthy:#}");

    on_node(&format!("flock /run/exports.lock exportfs -u '*:{}'", install.export.path));
    finds("not-exported", &[&install.export.path], || outside(&install, &[]));
    let mut findings = outside(&install, &[])["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["severity"] == "fault");
    assert_eq!(findings[0]["check"], "not-exported");
    assert!(findings.len() > 1 && findings[1..].iter().all(|it| it["effectOf"].is_string()), "{findings:#?}");
}
