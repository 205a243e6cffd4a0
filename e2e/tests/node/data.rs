//! Resizing, cloning, undeleting and listing volumes.

use e2e::run_with_input;
use serde_json::{Value, json};

use crate::lab::*;

#[test]
#[ignore = "slow"]
fn a_claim_grows_while_a_pod_uses_it() {
    let tenant = Tenant::new("growing");
    let volume = tenant.volume("data", &OPEN_V4.name);
    let pod = tenant.pod("user", 1000, &["data"]);
    pod.run("echo before >/data/note").ok();

    API.patch(&volume.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}));
    let status = || API.get(&volume.claim.api_path()).unwrap()["status"].take();
    until("the claim to grow", || status()["capacity"]["storage"] == "5Gi");
    assert_eq!(status()["conditions"], Value::Null);
    assert_eq!(API.get(&volume.api_path()).unwrap()["spec"]["capacity"]["storage"], "5Gi");
    assert_eq!(pod.run("echo after >>/data/note; cat /data/note").ok(), "before\nafter\n");
}

const ODD_TREE: &str = "
    mkdir -p private/deep shared 'with space'; head -c 300K /dev/urandom >private/deep/random; echo run >tool
    ln private/deep/random shared/hard; ln -s ../tool shared/relative; ln -s /etc/passwd absolute; touch empty
    echo start >sparse; truncate -s 32M sparse; echo middle >>sparse; truncate -s 64M sparse
    chown -hR 999:998 private absolute; chown 1000:4000 shared tool
    chmod 700 private; chmod 600 shared/hard; chmod 3770 shared; chmod 4755 tool; chmod 400 empty
    find . -mindepth 1 -exec touch -h -d '2020-02-03 04:05:06.789' {} +";

/// Type, owner, mode, links, time, link target and content of everything.
const DESCRIBE: &str =
    r"find . -mindepth 1 -printf '%p %y %U:%G %m %n %T@ %l\n' | sort; find . -type f -exec cksum {} + | sort";

#[test]
fn a_clone_keeps_owners_modes_times_links_and_holes() {
    let tenant = Tenant::new("clones");
    for install in [&*OPEN_V4, &*OPEN_V3] {
        let source = tenant.volume(&install.name, &install.name);
        source.run(ODD_TREE);
        let copy = tenant.bound(&tenant.clone_of(&source, &format!("copy-{}", install.name)).name);
        let found = copy.run(DESCRIBE);
        let expected = source.run(DESCRIBE);
        assert!(found == expected, "{}: the copy has\n{found}\nand the source\n{expected}", install.name);
        copy.run(&format!(
            "[ shared/hard -ef private/deep/random ]; [ ! shared/hard -ef {}/shared/hard ]",
            source.path
        ));
        let kibibytes: u32 = copy.run("du -k sparse | cut -f1").parse().unwrap();
        assert!(kibibytes < 4096, "{}: 64 MiB of holes became {kibibytes} KiB", install.name);
    }
}

#[test]
fn a_clone_that_fills_the_export_is_told_and_finishes_when_there_is_room() {
    let tenant = Tenant::new("small");
    let install = tenant.install(Export::small("small"), json!({}));
    let source = tenant.volume("source", &install.name);
    source.run("head -c 3M /dev/urandom >big");

    let claim = tenant.clone_of(&source, "copy");
    event(&claim.uid, "ProvisioningFailed", &["The export is full"]);
    assert!(tenant.volume_of("copy").is_none());
    install.export.run(r#"mount -o remount,size=16m "$PWD""#);
    tenant.bound("copy").run(&format!("cmp big {}/big", source.path));
}

#[test]
fn a_deleted_claim_is_brought_back_by_a_rename() {
    let tenant = Tenant::new("undelete");
    for install in [&*OPEN_V3, &*SQUASHED_V4] {
        let old = tenant.volume(&install.name, &install.name);
        let inode = old.run("mkdir -m700 private; echo precious >private/note; chown -R 1000 private; stat -c %i .");
        old.reclaim();

        let from = json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": old.claim.name}}});
        let new = tenant.bound(&tenant.claim_with(&format!("back-{}", install.name), &install.name, from).name);
        assert_eq!(new.run("stat -c %i ."), inode);
        assert_eq!(install.export.names_with(&old.claim.pv_name()), [""; 0]);
    }
    let pod = tenant.pod("reader", 1000, &["back-open-v3", "back-squashed-v4"]);
    assert_eq!(pod.run("cat /back-*/private/note").ok(), "precious\nprecious\n");
}

#[test]
#[ignore = "slow"]
fn a_class_gives_a_claim_its_archive_back_by_itself() {
    let tenant = Tenant::new("auto-restore");
    let install = &*SQUASHED_V3;
    let class = tenant.class(install, json!({"autoRestore": "true"}));
    let old = tenant.volume("data", &class);
    old.run("echo precious >note");
    old.reclaim();
    assert_eq!(tenant.volume("data", &class).run("cat note"), "precious");
}

#[test]
#[ignore = "slow"]
fn an_archive_expires_and_one_without_retention_stays() {
    let tenant = Tenant::new("expiry");
    let install = &*OPEN_V3;
    let kept = tenant.volume("kept", &install.name);
    let brief = tenant.volume("brief", &tenant.class(install, json!({"archiveRetention": "5s"})));
    for volume in [&kept, &brief] {
        volume.run("echo data >file");
        volume.reclaim();
        event(&volume.uid, "VolumeArchived", &[]);
    }
    until("the archive to expire", || install.export.names_with(&brief.claim.pv_name()).is_empty());
    assert_eq!(on_node(&format!("cat {}/file", kept.archive())), "data");
}

#[test]
fn the_commands_work_through_kubectl_exec() {
    let tenant = Tenant::new("commands");
    let install = &*OPEN_V4;
    let [live, old] = ["live", "old"].map(|name| tenant.volume(name, &install.name));
    live.run("head -c 2M /dev/urandom >file; ln file twin; truncate -s 1G holes");
    old.run("echo old >note");
    old.reclaim();

    let volumes = install.command(&["volumes", "-n", &tenant.name, "--measure", "-o", "json"]).json();
    let listed = volumes.as_array().unwrap().iter().find(|volume| volume["claim"] == "live").expect("it is listed");
    assert_eq!(listed["path"], live.path);
    assert!((2 << 20..3 << 20).contains(&listed["usedBytes"].as_u64().unwrap()), "{listed}");

    let archives = install.command(&["archives", "-n", &tenant.name, "-o", "json"]).json();
    assert_eq!((archives.as_array().unwrap().len(), &archives[0]["path"]), (1, &json!(old.archive())));

    let objects =
        install.command(&["recover", "--archive", &old.archive(), "--into", &tenant.name, "--claim", "found"]);
    run_with_input(client("kubectl").args(["apply", "-f", "-"]), &objects.ok()).ok();
    assert_eq!(tenant.pod("reader", 0, &["found"]).run("cat /found/note").ok(), "old\n");
}

#[test]
#[ignore = "slow"]
fn volumes_whose_objects_were_lost_are_recovered_from_the_records() {
    let tenant = Tenant::new("recovery");
    let install = tenant.install(Export::open("recovery"), json!({}));
    let old = tenant.volume("data", &install.name);
    old.run("echo precious >note");
    let objects = eventually("its record", || Some(install.command(&["recover"])).filter(|it| it.success)).stdout;

    // The provisioner sees none of this, as if the objects had gone with their cluster.
    tenant.kubectl(&["scale", "deployment", &install.name, "--replicas=0"]).ok();
    tenant.kubectl(&["wait", "--for=delete", "pods", "--all", "--timeout=6m"]).ok();
    API.delete(&old.claim.api_path());
    API.delete(&old.api_path());
    until("the PV to be gone", || {
        API.request("PATCH", &old.api_path(), Some(&json!({"metadata": {"finalizers": null}}))).status == 404
    });
    until("the claim to be gone", || API.get(&old.claim.api_path()).is_none());

    run_with_input(client("kubectl").args(["apply", "-f", "-"]), &objects).ok();
    tenant.kubectl(&["scale", "deployment", &install.name, "--replicas=1"]).ok();
    let pod = tenant.pod("reader", 1000, &["data"]);
    assert_eq!(pod.run("cat /data/note").ok(), "precious\n");
    let new = tenant.bound("data");
    pod.delete();
    new.reclaim();
    assert_eq!(on_node(&format!("cat {}/note", old.archive())), "precious");
}
