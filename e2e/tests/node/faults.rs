//! What real NFS does to the provisioner.

use std::time::{Duration, Instant};

use e2e::{stays, text, within};
use serde_json::json;

use crate::lab::*;

/// How soon a hung or stale export must show.
const NOTICE: Duration = Duration::from_secs(30);

/// Waits until readiness, the metric and an event on a new claim all tell of the fault. Gives the event's note.
#[track_caller]
fn fault_shows(tenant: &Tenant, install: &Install, claim: &str) -> String {
    let start = Instant::now();
    let claim = tenant.claim(claim, &install.name);
    let note = within(NOTICE, "the fault to show in readiness, metrics and events", || {
        let unhealthy = install.http("/readyz").status == 503 && install.metric("export_healthy") == Some(0.0);
        find_event(&claim.uid, "ProvisioningFailed", &[&install.export.path]).filter(|_| unhealthy)
    });
    println!("Shown after {:.0?}: {note}", start.elapsed());
    note
}

#[test]
#[ignore = "slow"]
fn the_server_stops_in_the_middle_of_an_erase_and_returns() {
    let tenant = Tenant::alone("outage");
    let install = tenant.install(Export::open("outage"), json!({"storageClass": {"onDelete": "delete"}})).ready();
    let doomed = tenant.volume("doomed", &install.name);
    doomed.run("seq 3000 | xargs touch");

    let outage = Repair("rpc.nfsd");
    API.delete(&doomed.claim.api_path());
    let left = install.export.run(
        "timeout 300 sh -c 'until [ -d .nfs-provisioner-erase-* ] && [ $(ls .nfs-provisioner-erase-* | wc -l) -lt 3000 ]
           do sleep 0.1; done'
         rpc.nfsd 0; ls .nfs-provisioner-erase-* | wc -l",
    );
    assert_ne!(left, "0", "the erase ended before the server stopped");
    fault_shows(&tenant, &install, "during");

    let before = install.lease();
    stays(Duration::from_secs(20), "it leads and answers while the export hangs", || {
        install.metric("leader") == Some(1.0) && install.http("/healthz").status == 200
    });
    let after = install.lease();
    assert_ne!(after["renewTime"], before["renewTime"]);
    assert_eq!(after["acquireTime"], before["acquireTime"]);
    assert!(API.get(&doomed.api_path()).is_some(), "the PV went before its data");

    drop(outage);
    tenant.bound("during");
    doomed.gone();
    install.await_ready();
    assert_eq!(install.export.names_with(&doomed.claim.pv_name()), [""; 0]);
    assert_eq!(install.pod()["status"]["containerStatuses"][0]["restartCount"], 0);

    it_shuts_down_while_the_export_hangs(&tenant, &install);
}

fn it_shuts_down_while_the_export_hangs(tenant: &Tenant, install: &Install) {
    let pod = install.pod();
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
    let process = on_node(&format!("ctr -n k8s.io task list | grep ^{container} | tr -s ' ' | cut -d' ' -f2"));
    let outage = Repair("rpc.nfsd");
    on_node("rpc.nfsd 0");
    fault_shows(tenant, install, "again");

    // The limit is half of the grace period that kubelet gives.
    on_node(&format!("kill -TERM {process}; timeout 15 sh -c 'while [ -e /proc/{process} ]; do sleep 0.2; done'"));
    assert_eq!(text(&install.lease()["holderIdentity"]), "", "the Lease was not given up");
    drop(outage);
    tenant.bound("again");
}

#[test]
#[ignore = "slow"]
fn a_stale_export_is_told_and_a_new_pod_cures_it() {
    let tenant = Tenant::new("stale");
    let parent = Export::new("stale", "mkdir root", "no_root_squash");
    let install = tenant.install(parent.folder("root"), json!({})).ready();
    parent.run("rm -r root; mkdir root");

    let note = fault_shows(&tenant, &install, "data").to_lowercase();
    assert!(note.contains("stale") && note.contains("pod"), "{note}");
    tenant.kubectl(&["delete", "pod", text(&install.pod()["metadata"]["name"])]).ok();
    assert_eq!(
        tenant.bound("data").run("pwd"),
        format!("{}/{}", install.export.path, install.export.names_with("pvc-")[0])
    );
}

#[test]
fn an_erase_waits_for_an_open_file() {
    let tenant = Tenant::new("open-file");
    let install = &*OPEN_V4;
    let volume = tenant.volume("data", &tenant.class(install, json!({"onDelete": "delete"})));
    // A process on the node holds the file open. It is not a pod, so it does not keep the claim from being deleted.
    let holder = on_node(&format!(
        "mkdir /mnt/open-file; mount -o nfsvers=4.2 {SERVER_NAME}:{} /mnt/open-file; cd /mnt/open-file
         echo data | tee held >other; exec 3<held; sleep 3600 </dev/null &>/dev/null & echo $!",
        volume.path
    ));

    API.delete(&volume.claim.api_path());
    let remains = || install.export.run(&format!("ls -A .nfs-provisioner-erase-{} || true", volume.claim.pv_name()));
    until("only the open file to remain", || remains().starts_with(".nfs0") && remains().lines().count() == 1);
    stays(Duration::from_secs(10), "the PV waits", || API.get(&volume.api_path()).is_some());

    on_node(&format!("kill {holder}"));
    volume.gone();
    event(&volume.uid, "VolumeErased", &[]);
    assert_eq!(install.export.names_with(&volume.claim.pv_name()), [""; 0]);
}

#[test]
fn under_squashing_a_users_private_folder_is_erased_and_that_of_root_is_left_with_a_warning() {
    let tenant = Tenant::new("private");
    for install in [&*SQUASHED_V4, &*SQUASHED_V3] {
        let class =
            tenant.class(install, json!({"onDelete": "delete", "pathPattern": "${.PVC.namespace}/${.PVC.name}"}));
        let volume = tenant.volume(&install.name, &class);
        volume.run("mkdir -m700 private users; touch {private,users}/file public; chown -R 1000:1000 users public");
        volume.reclaim();

        let leftover = format!("{}/private/.nfs-provisioner-erase-{}", install.export.path, volume.claim.pv_name());
        event(&volume.uid, "VolumeNotFullyErased", &[&leftover, "rm "]);
        assert_eq!(on_node(&format!("cd {leftover}; find . -type f")), "./private/file");
        let again = tenant.volume(&install.name, &class);
        assert_eq!((again.path.as_str(), again.run("ls -A").as_str()), (volume.path.as_str(), ""));
    }
}

#[test]
fn root_without_capabilities_erases_private_and_sticky_folders() {
    let tenant = Tenant::new("sticky");
    for install in [&*OPEN_V4, &*OPEN_V3] {
        let volume = tenant.volume(&install.name, &tenant.class(install, json!({"onDelete": "delete"})));
        volume.run(
            "mkdir -m700 private; mkdir -m1777 sticky; mkdir -m0 shut; touch {private,sticky,shut}/file
             mkfifo pipe; ln -s .. up; chown -hR 1000:1000 .; chown 1001 sticky/file",
        );
        volume.reclaim();
        assert_eq!(install.export.names_with(&volume.claim.pv_name()), [""; 0], "{}", install.name);
    }
}

#[test]
fn an_erase_enters_neither_a_nested_mount_nor_a_snapshot() {
    let tenant = Tenant::new("nested");
    for install in [&*OPEN_V4, &*OPEN_V3] {
        let volume = tenant.volume(&install.name, &tenant.class(install, json!({"onDelete": "delete"})));
        volume.run(
            "mkdir nested .snapshot plain; mount -t tmpfs nested nested; mount -t tmpfs snapshot .snapshot
             touch {nested,.snapshot,plain}/file; mount -o remount,ro .snapshot",
        );
        volume.reclaim();

        let leftover = format!("{}/.nfs-provisioner-erase-{}", install.export.path, volume.claim.pv_name());
        event(&volume.uid, "VolumeNotFullyErased", &[&leftover]);
        assert_eq!(on_node(&format!("cd {leftover}; find . -type f | sort")), "./.snapshot/file\n./nested/file");
    }
}
