//! Owners and fresh data on the appliance, which squashes root and cannot clone a file.

use serde_json::json;

use crate::lab::*;

/// Type, owner, mode, link target and content of everything.
const DESCRIBE: &str = r"find . -printf '%p %y %U:%G %m %l\n' | sort; find . -type f -exec cksum {} + | sort";

fn snapshot_path(volume: &Volume, id: &str) -> String {
    format!(".nfs-provisioner-snapshots/{}/{}/{id}", volume.claim.namespace, volume.claim.name)
}

#[test]
fn a_class_gives_its_owner_mode_and_groups() {
    let tenant = Tenant::new("nas-classes");
    let class = |parameters| tenant.class(&APPLIANCE, parameters);
    let private = tenant.volume("private", &class(json!({"uid": "999", "gid": "998", "mountPermissions": "0700"})));
    assert_eq!(private.run("stat -c '%u:%g %a' ."), "999:998 700");
    let range = class(json!({"gidMin": "4100", "gidMax": "4101", "onDelete": "delete"}));
    let [mine, theirs] = ["mine", "theirs"].map(|name| tenant.volume(name, &range));
    assert_eq!([&mine, &theirs].map(|volume| volume.run("stat -c '%g %a' .")), ["4100 2770", "4101 2770"]);

    // If the pod mounted that volume through its claim, kubelet would give it that volume's group too.
    let pod = tenant.pod_changed("user", 999, &["private", "mine", "theirs"], |spec| {
        spec["volumes"][2] = json!({"name": "theirs", "nfs": {"server": APPLIANCE.export.server, "path": theirs.path}});
    });
    assert_eq!(pod.run("touch /private/file /mine/file; stat -c %u:%g /mine/file").ok(), "999:4100\n");
    assert!(pod.run("touch /theirs/file").refused().contains("Permission denied"));

    pod.end();
    private.reclaim();
    assert_eq!(on_node(&format!("cd {}; stat -c '%u:%g %a' .; ls", private.archive())), "999:998 700\nfile");
    mine.reclaim();
    assert_eq!(APPLIANCE.export.names_with(&mine.claim.pv_name()), [""; 0]);
}

#[test]
fn a_file_of_one_user_in_a_private_folder_of_another_is_measured_copied_and_erased() {
    let tenant = Tenant::new("nas-two-users");
    let source = tenant.volume("source", &tenant.class(&APPLIANCE, json!({"onDelete": "delete"})));
    source.run(
        "mkdir -p private/inner; head -c 2M /dev/urandom >private/secret; echo deep >private/inner/file
         chown -R 33:33 private/{secret,inner}; chown 999:999 private private/inner/file
         chmod 700 private private/inner; chmod 600 private/secret private/inner/file; sync -f .",
    );
    let listed = APPLIANCE.command(&["volumes", "-n", &tenant.name, "--measure", "-o", "json"]).json();
    assert!((2 << 20..3 << 20).contains(&listed[0]["usedBytes"].as_u64().unwrap()), "{listed}");

    let expected = source.run(DESCRIBE);
    let id = APPLIANCE.snapshot(&source.claim);
    APPLIANCE.order(&["restore", "source", "-n", &tenant.name, "--from", &id, "--yes"]);
    assert_eq!(tenant.bound("source").run(DESCRIBE), expected);
    let copy = tenant.bound(&tenant.clone_of(&source, "copy").name);
    assert_eq!(copy.run(DESCRIBE), expected);
    copy.reclaim();
    assert_eq!(APPLIANCE.export.names_with(&copy.claim.pv_name()), [""; 0]);
}

/// Mounts with other options share no cache, but are one client to the server, which recalls no delegation between them.
#[test]
fn a_snapshot_has_what_a_pod_on_its_node_has_just_written_through_a_nocto_mount() {
    let tenant = Tenant::new("nas-nocto");
    let volume = tenant.volume("data", &APPLIANCE.name);
    API.patch(&volume.api_path(), &json!({"spec": {"mountOptions": ["nocto"]}}));
    let pod = tenant.pod("writer", 1000, &["data"]);
    pod.run("grep -q ' /data .*nocto' /proc/mounts").ok();
    // Each snapshot reads the file, and so could leave a delegation for the next. The size changes only at the end.
    for content in ["one", "two", "six", "eleven"] {
        pod.run(&format!("echo {content} >/data/file")).ok();
        let id = APPLIANCE.snapshot(&volume.claim);
        assert_eq!(APPLIANCE.export.run(&format!("cat {}/file", snapshot_path(&volume, &id))), content);
    }
}

#[test]
fn without_acting_as_the_owner_what_the_server_refuses_is_explained_and_the_fix_works() {
    let tenant = Tenant::new("nas-unsquashed");
    let install = tenant.install(StandIn::APPLIANCE.export("nas-unsquashed"), json!({"actAsOwner": false})).ready();
    let volume = tenant.volume("data", &install.name);
    volume.run("mkdir -m700 private; echo secret >private/file; chmod 600 private/file; chown -R 999:999 private");
    let refusal = install.command(&["snapshots", "create", "data", "-n", &tenant.name, "--yes"]).refused();
    assert!(["private", "no_root_squash", "restart"].iter().all(|word| refusal.contains(word)), "{refusal}");
    let owned = tenant.class(&install, json!({"uid": "999"}));
    let [wanted, unwanted] = ["wanted", "unwanted"].map(|name| tenant.claim(name, &owned));
    for claim in [&wanted, &unwanted] {
        event(&claim.uid, "ProvisioningFailed", &["squash", "999"]);
        assert!(tenant.volume_of(&claim.name).is_none());
    }
    API.delete(&unwanted.api_path());
    until("the unfinished directory to go", || install.export.names_with(&unwanted.pv_name()).is_empty());

    StandIn::APPLIANCE.set_squash(&install.export, "no_root_squash");
    // Deleting the pod is not enough: its successor would mount before it has gone, and share the node's cached refusal.
    tenant.kubectl(&["rollout", "restart", "deployment", &install.name]).ok();
    tenant.kubectl(&["rollout", "status", "deployment", &install.name, "--timeout=6m"]).ok();
    install.await_ready();
    assert_eq!(tenant.bound("wanted").run("stat -c %u ."), "999");
    let id = install.snapshot(&volume.claim);
    let copy = format!("cd {}/private; stat -c '%u:%g %a' . file; cat file", snapshot_path(&volume, &id));
    assert_eq!(install.export.run(&copy), "999:999 700\n999:999 600\nsecret");
}

#[test]
#[ignore = "slow"]
fn where_all_users_are_mapped_to_one_an_unchanged_file_of_another_is_not_copied_again() {
    let tenant = Tenant::new("mapped-reuse");
    // Through 4.2 the server would clone the file.
    let values = json!({"nfs": {"mountOptions": ["nfsvers=3"]}});
    let install = tenant.install(StandIn::MAPPED.export(&tenant.name), values).ready();
    let volume = tenant.volume("data", &install.name);
    // A file that has only just changed is copied again anyway.
    volume.run("echo rows >file; chown 999:999 file; sleep 5");
    let inodes = [(); 2].map(|()| {
        install.export.run(&format!("stat -c %i {}/file", snapshot_path(&volume, &install.snapshot(&volume.claim))))
    });
    assert_eq!(inodes[0], inodes[1]);
}
