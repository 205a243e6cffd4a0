//! What the node's own kernel refuses a pod without capabilities, whatever the server allows.

use serde_json::json;

use crate::lab::*;

/// Type, owner, mode, links and time of everything but devices.
const DESCRIBE: &str = r"find . -mindepth 1 ! -type c ! -type b -printf '%p %y %U:%G %m %n %T@\n' | sort";

#[test]
fn a_clone_keeps_a_hard_linked_setuid_file_and_leaves_out_a_device() {
    let tenant = Tenant::alone("protected-links");
    // Distributions turn this on, and a bare kernel does not.
    on_node("echo 1 >/proc/sys/fs/protected_hardlinks");
    for install in [&*OPEN_V4, &*OPEN_V3] {
        let source = tenant.volume(&install.name, &install.name);
        source.run(
            "mkdir bin; echo run >tool; ln tool bin/tool; ln tool twin; chown 1000:4000 tool; chmod 6755 tool
             mknod device c 60 0; mkfifo pipe",
        );
        let claim = tenant.clone_of(&source, &format!("copy-{}", install.name));
        let copy = tenant.bound(&claim.name);
        assert_eq!(copy.run(DESCRIBE), source.run(DESCRIBE), "{}", install.name);
        copy.run("[ tool -ef bin/tool ]; [ ! -e device ]");
    }
    // Under root_squash the copy belongs to the anonymous user, so to the node it is another user's from the start.
    let source = tenant.volume("squashed", &SQUASHED_V4.name);
    source.run("echo run >tool; ln tool twin; ln tool triplet; chown 65534:65534 tool; chmod 4555 tool");
    let copy = tenant.bound(&tenant.clone_of(&source, "copy-squashed").name);
    assert_eq!(copy.run(DESCRIBE), source.run(DESCRIBE));
}

#[test]
fn a_sticky_root_that_stops_an_archive_is_named_and_the_fix_works() {
    let tenant = Tenant::new("sticky-root");
    let export = Export::new("sticky-root", "chown 65534:65534 .; chmod 1777 .", "no_root_squash");
    // As the directory's owner, the provisioner could rename it.
    let install = tenant.install(export, json!({"actAsOwner": false, "storageClass": {"uid": 1000}}));
    let volume = tenant.volume("data", &install.name);
    volume.run("echo precious >note");

    API.delete(&volume.claim.api_path());
    let fix = format!("chmod -t {}", install.export.path);
    event(&volume.uid, "VolumeFailedDelete", &["sticky", "kernel", &fix]);
    on_node(&fix);
    volume.gone();
    assert_eq!(on_node(&format!("cat {}/note", volume.archive())), "precious");
}

#[test]
fn a_snapshot_on_real_nfs_sees_a_hidden_change_and_links_the_rest() {
    let tenant = Tenant::new("increments");
    for install in [&*OPEN_V4, &*OPEN_V3] {
        let volume = tenant.volume(&install.name, &install.name);
        volume.run("echo same >same; echo old >hidden; setfacl -m u:1234:r same; sleep 3");
        let first = install.snapshot(&volume.claim);
        volume.run("touch -r hidden /tmp/increments; echo new >hidden; touch -r /tmp/increments hidden");
        let second = install.snapshot(&volume.claim);
        let found = install.export.run(&format!(
            "cd .nfs-provisioner-snapshots/{}/{}; [ {first}/same -ef {second}/same ]
             cat {first}/hidden {second}/hidden; getfacl -n {second}/same | grep 1234",
            tenant.name, install.name
        ));
        assert_eq!(found, "old\nnew\nuser:1234:r--", "{}", install.name);
    }
}
