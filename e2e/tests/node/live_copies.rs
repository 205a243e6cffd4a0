//! Snapshots of a disk that is in use, on a server that cannot clone a file.

use std::process::Command;

use e2e::{run, scratch_dir};
use serde_json::json;

use crate::journey::{Instance, POSTGRESQL};
use crate::lab::*;

#[test]
fn a_filesystem_and_a_block_disk_get_a_snapshot_and_grow_while_they_are_in_use() {
    let tenant = Tenant::new("live-copy");
    let install = &*APPLIANCE_PLUGIN;
    let files = tenant.disk("files", &install.disk_class(), "16Mi");
    let raw = tenant.block_disk("raw", &install.disk_class(), "16Mi");
    let pod = tenant.pod_changed("writer", 0, &["files", "raw"], last_as_device);
    let write = |word: &str| pod.run(&format!("echo {word} >/files/table; echo {word} >/dev/raw")).ok();
    write("first");
    let [of_files, of_raw] = [&files, &raw].map(|it| install.snapshot_path(&it.claim, &install.snapshot(&it.claim)));
    write("later");
    let read = format!(
        "e2fsck -fn {of_files}/disk.img >&2; debugfs -R 'cat table' {of_files}/disk.img 2>/dev/null; head -1 {of_raw}/disk.img
         ls -A {of_files}; ls -A {of_raw}; ls -A {}",
        files.path
    );
    assert_eq!(on_node(&read), "first\nfirst\ndisk.img\ndisk.img\n.nfs-provisioner-disk-holder\ndisk.img");
    raw.grow_to("32Mi");
    assert_eq!(pod.run("blockdev --getsize64 /dev/raw").ok(), "33554432\n");
    pod.end();
    install.assert_detached_and_clean(&files);
    install.await_detached(&raw);
    assert_eq!(raw.run("head -1 disk.img"), "later");
}

/// Starts the database of an image on this machine, where that takes seconds. Returns what `query` finds.
fn check_database(image: &str, query: &str) -> String {
    let here = scratch_dir("database");
    let ssh_config = std::env::var("NODELAB_SSH_CONFIG").unwrap();
    let script = format!(
        r#"ssh -F {ssh_config} {NODE} 'gzip -1 <{image}' | gunzip >disk.img; e2fsck -fn disk.img >&2
        root=$(dirname {ssh_config})/../postgresql; mount -t tmpfs tmp $root/tmp; mount --rbind /dev $root/dev
        debugfs -R "rdump pg $root/tmp" disk.img >&2; rm disk.img $root/tmp/pg/postmaster.pid
        chroot --userspec=999:999 $root /busybox/env -i PATH=/usr/lib/postgresql/15/bin:/busybox PGHOST=/tmp PGUSER=postgres \
          sh -ec 'pg_ctl start -D /tmp/pg -o "-k /tmp -c listen_addresses= -c jit=off -F" >&2
            trap "pg_ctl stop -D /tmp/pg -m immediate >&2" EXIT
            pg_amcheck --install-missing --heapallindexed --parent-check postgres >&2; psql -Atc "{query}"'"#
    );
    run(Command::new("unshare").args(["--mount", "--ipc", "bash", "-euo", "pipefail", "-c", &script]).current_dir(here))
        .ok()
}

#[test]
#[ignore = "slow, and needs NODELAB_POSTGRESQL=1"]
fn each_of_twenty_snapshots_under_pgbench_is_a_whole_database() {
    let tenant = Tenant::alone("live-pgbench");
    let install = &*APPLIANCE_PLUGIN;
    let volume = tenant.disk("data-db-0", &install.disk_class(), "192Mi");
    Instance::deploy(&tenant, POSTGRESQL, "db".into()).goes_on_to(&["first"]);
    let pod = tenant.pod_named("db-0");
    let sql = |script: &str| pod.run(&format!("export PGHOST=/tmp PGUSER=postgres; {script}")).ok();
    sql("pgbench -qi -I dtGp; setsid pgbench -n -T 3000 -R 10 </dev/null >/tmp/pgbench.log 2>&1 &");
    let count = "select count(*) from pgbench_history";
    let is_balanced = "(select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)";
    let acknowledged = || sql(&format!("psql -Atc '{count}'")).trim().parse::<u64>().unwrap();
    let (mut last, mut id) = (0, String::new());
    for round in 1..=20 {
        let before = eventually("pgbench to go on", || Some(acknowledged()).filter(|now| *now > last));
        if round > 1 {
            install.order(&["snapshots", "delete", &id, "--yes"]);
        }
        id = install.snapshot(&volume.claim);
        let image = format!("{}/disk.img", install.snapshot_path(&volume.claim, &id));
        let found = check_database(&image, &format!("select ({count}), {is_balanced}"));
        println!("Snapshot {round}: {before} transactions had been acknowledged, and it has {found}");
        last = found.trim().strip_suffix("|t").expect("the books balance").parse().unwrap();
        assert!(last >= before);
    }
    let from_the_last = json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": id}}});
    tenant.disk_claim("data-copy-0", &install.disk_class(), "192Mi", from_the_last);
    Instance::deploy(&tenant, POSTGRESQL, "copy".into()).goes_on_to(&["first", "restored"]);
}

/// A script that prints one of the counters that the NFS client keeps for a disk's mount.
fn counted(volume: &Volume, line: &str, field: usize) -> u64 {
    let stats = format!("sed -n '\\|{} mounted on|,/^device/p' /proc/self/mountstats", volume.path);
    let lines = on_node(&format!("{stats} | grep -E '^\\s*({line}):' | tr -s ' \\t' ' '"));
    lines.lines().map(|line| line.split_whitespace().nth(field).unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "slow"]
fn a_snapshot_costs_what_is_in_use_stalls_little_and_a_commit_costs_no_more() {
    let tenant = Tenant::alone("live-cost");
    let install = &*APPLIANCE_PLUGIN;
    let volume = tenant.disk("data", &tenant.class(install, json!({"volumeType": "disk", "thin": "true"})), "10Gi");
    let plain = tenant.disk("plain", &PLUGIN.disk_class(), "64Mi");
    let pod = tenant.pod("writer", 1000, &["data", "plain"]);
    assert_eq!(pod.run("grep -E ' /(data|plain) ' /proc/mounts | cut -c-8 | sort").ok(), "/dev/dm-\n/dev/loo\n");
    let [mapped, unmapped] = [&volume, &plain].map(|volume| {
        let commit =
            format!("dd if=/dev/urandom of={}/wal bs=8k conv=notrunc,fdatasync status=none", pod.mount_of(volume));
        on_node(&format!("{commit} count=100; sync; sleep 7; sync"));
        let before = counted(volume, "WRITE|COMMIT", 1);
        on_node(&format!("{} count=100", commit.replace("conv=notrunc,fdatasync", "conv=notrunc oflag=dsync")));
        counted(volume, "WRITE|COMMIT", 1) - before
    });
    println!("100 commits take {mapped} requests with device-mapper, and {unmapped} without");

    let top = pod.mount_of(&volume);
    on_node(&format!(
        "head -c 1M /dev/urandom >/tmp/piece; for n in {{1..100}}; do cat /tmp/piece; done >{top}/large; sync"
    ));
    on_node("echo 3 >/proc/sys/vm/drop_caches");
    let before = counted(&volume, "bytes", 5);
    let id = install.snapshot(&volume.claim);
    let read = (counted(&volume, "bytes", 5) - before) >> 20;
    let taken: u64 =
        on_node(&format!("du -sm {} | cut -f1", install.snapshot_path(&volume.claim, &id))).parse().unwrap();
    println!("Of 10 GiB that hold 101 MiB, the snapshot reads {read} MiB and takes {taken} MiB");

    // Each line is printed when its write has been synced.
    on_node(&format!(
        r#"setsid -f bash -c 'until [ -e /tmp/enough ]; do echo $EPOCHREALTIME; dd if=/tmp/piece of={top}/wal bs=8k count=1 \
           conv=notrunc,fdatasync status=none; done' </dev/null >/tmp/beats 2>&1"#
    ));
    (0..3).for_each(|_| drop(install.snapshot(&volume.claim)));
    let beats = on_node("touch /tmp/enough; cat /tmp/beats");
    let beats = Vec::from_iter(beats.lines().map(|beat| beat.parse::<f64>().unwrap()));
    let stall = beats.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    println!("The longest of {} commits during three snapshots took {stall:.2} s", beats.len());
    assert_eq!(
        [mapped <= unmapped + unmapped / 20, (100..=150).contains(&read), taken <= 150, stall <= 1.0],
        [true; 4]
    );
}
