//! What goes wrong for the users of other NFS drivers, done to the node plugin.

use std::time::{Duration, Instant};

use e2e::{stays, text};
use serde_json::json;

use crate::lab::*;

#[test]
#[ignore = "slow"]
fn a_restarted_plugin_disturbs_no_pod_and_still_unmounts() {
    let tenant = Tenant::alone("plugin-restart");
    let directory = tenant.volume("directory", &PLUGIN.name);
    let disk = tenant.disk("disk", &PLUGIN.disk_class(), "32Mi");
    let pod = tenant.pod("writer", 1000, &["directory", "disk"]);
    let write =
        |word: &str| pod.run(&format!("for at in directory disk; do echo {word} >>/$at/log; sync /$at/log; done")).ok();
    write("before");
    // As a log shipper does, whose hostPath has no propagation.
    let _shipper = Repair("kill $(cat /run/shipper.pid)");
    on_node("unshare --mount --propagation private sleep 1000 </dev/null >/dev/null 2>&1 & echo $! >/run/shipper.pid");
    on_node(&format!("kill -9 {}", PLUGIN.plugin_process(NODE)));
    write("killed");
    until("the plugin to start again", || {
        PLUGIN.plugin_on(NODE)["status"]["containerStatuses"][0]["restartCount"] != 0
    });
    PLUGIN.restart_plugin(NODE);
    write("replaced");
    disk.grow_to("64Mi");
    assert_eq!(pod.run("cat /disk/log").ok(), "before\nkilled\nreplaced\n");
    assert_eq!(directory.run("cat log"), "before\nkilled\nreplaced");
    pod.end();
    assert_eq!([directory.pod_mounts(), disk.pod_mounts()], [0, 0]);
    PLUGIN.assert_detached_and_clean(&disk);
}

#[test]
#[ignore = "slow"]
fn a_stale_mount_is_made_again_and_a_missing_directory_is_not() {
    let tenant = Tenant::alone("plugin-stale");
    let volume = tenant.volume("data", &PLUGIN.name);
    let disk = tenant.disk("disk", &PLUGIN.disk_class(), "32Mi");
    let old = tenant.pod("old", 1000, &["data", "disk"]);
    old.run("echo first >/data/note").ok();
    on_node(&format!("rm -r {}", volume.path));
    let new = tenant.pod("new", 1000, &["data"]);
    event(&new.uid(), "FailedMount", &["No such file or directory"]);
    assert_eq!(PLUGIN.export.names_with(&volume.claim.pv_name()), [""; 0]);

    on_node(&format!("mkdir -m777 {0}; echo restored >{0}/note", volume.path));
    assert_eq!(new.run("cat /data/note").ok(), "restored\n");
    let through_old_mount = format!("cat {}/note 2>&1 || true", old.mount_of(&volume));
    assert!(on_node(&through_old_mount).contains("Stale"));
    // A kubelet that starts repeats Stage and Publish.
    on_node(RESTART_KUBELET);
    until("the old pod's mount to be made again", || on_node(&through_old_mount) == "restored");
    assert_eq!([volume.pod_mounts(), disk.pod_mounts()], [2, 1]);
    old.run("echo still >/disk/note; sync /disk/note").ok();
    old.end();
    PLUGIN.assert_detached_and_clean(&disk);
}

#[test]
#[ignore = "slow"]
fn version_3_without_statd_is_explained_and_never_given_nolock() {
    let tenant = Tenant::alone("plugin-statd");
    let volume = tenant.volume("data", &PLUGIN.name);
    API.patch(&volume.api_path(), &json!({"spec": {"mountOptions": ["nfsvers=3"]}}));
    let statd = Repair("rpc.statd --no-notify");
    on_node("pkill -x rpc.statd");
    let pod = tenant.pod("reader", 1000, &["data"]);
    event(&pod.uid(), "FailedMount", &["rpc.statd is not running", "nfsvers=4.2"]);
    assert_eq!(volume.pod_mounts(), 0);
    drop(statd);
    let mount = pod.run("grep ' /data ' /proc/mounts").ok();
    assert!(mount.contains("vers=3") && mount.contains("local_lock=none"), "{mount}");
}

#[test]
#[ignore = "slow"]
fn a_plugin_that_kubelet_has_not_registered_is_not_ready() {
    let tenant = Tenant::new("plugin-unregistered");
    on_node("mkdir -p /var/lib/elsewhere");
    let values = json!({"csi": {"kubeletDir": "/var/lib/elsewhere"}, "replicaCount": 0});
    let install = Install::with_plugin(&tenant.name, Export::open(&tenant.name), values);
    let status = || install.plugin_pods().pop().unwrap_or_default()["status"]["containerStatuses"][0].clone();
    until("the plugin to end, and say why", || {
        text(&status()["lastState"]["terminated"]["message"]).contains("csi.kubeletDir")
    });

    on_node("mkdir /var/lib/elsewhere/plugins_registry");
    let log = || tenant.kubectl(&["logs", &format!("daemonset/{}-node", tenant.name)]).stdout;
    until("the plugin to warn", || log().contains("kubelet has not registered the plugin"));
    stays(Duration::from_secs(15), "the plugin runs and is not ready", || {
        status()["ready"] == false && status()["state"]["running"].is_object()
    });
    install.remove_plugin();
}

#[test]
#[ignore = "needs two nodes"]
fn a_hung_server_blocks_no_other_volume_and_its_pods_can_be_deleted() {
    needs_two_nodes();
    let tenant = Tenant::alone("plugin-hung");
    let former = Export::open("plugin-hung-former");
    let values = json!({"nfs": {"former": {"server": SERVER, "path": former.path, "mounted": false}}});
    let install = Install::with_plugin(&tenant.name, Export::on(APART, &tenant.name, "true", "no_root_squash"), values)
        .with_ready_plugin();
    let directory = tenant.volume("directory", &install.name);
    let disk = tenant.disk("disk", &install.disk_class(), "32Mi");
    tenant.volume("later", &install.name);
    tenant.static_volume(
        "former",
        &install,
        json!({"server": SERVER, "share": former.path, "volumeType": "directory"}),
    );
    let running = tenant.pod("running", 1000, &["directory", "disk"]);
    running.run("echo kept >/directory/note; echo kept >/disk/note").ok();

    let cut = Repair("iptables -D OUTPUT -d 10.77.0.4 -j DROP");
    on_node("iptables -I OUTPUT -d 10.77.0.4 -j DROP");
    let waiting = tenant.pod("waiting", 1000, &["later"]);
    tenant.pod("elsewhere", 0, &["former"]).run("echo served >/former/note").ok();
    assert_eq!(former.run("cat note"), "served");
    let start = Instant::now();
    running.end();
    println!("A pod whose server hangs was gone after {:.0?}", start.elapsed());
    assert_eq!([directory.pod_mounts(), disk.pod_mounts()], [0, 0]);
    event(&waiting.uid(), "FailedMount", &["timed out"]);
    until("no helper but that of the next attempt", || {
        on_node("pgrep -cx mount.nfs || true").parse::<u32>().unwrap() <= 1
    });

    drop(cut);
    waiting.run("touch /later/note").ok();
    install.assert_detached_and_clean(&disk);
    assert_eq!(install.export.run(&format!("debugfs -R 'cat note' {}/disk.img 2>/dev/null", disk.path)), "kept");
    [waiting, tenant.pod_named("elsewhere")].iter().for_each(Pod::end);
    install.remove_plugin();
}
