//! Long jobs beside the usual tools, on real NFS. The times are printed and never judged.

use std::time::Instant;

use serde_json::json;

use crate::lab::*;

const FOLDERS: u32 = 10;
const FILES_EACH: u32 = 100;

fn seconds_from_cold<T>(work: impl FnOnce() -> T) -> (T, f64) {
    on_node("sync; echo 2 >/proc/sys/vm/drop_caches");
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

#[test]
fn many_small_files_are_measured_cloned_and_erased() {
    let tenant = Tenant::alone("timing");
    let install = tenant
        .install(Export::open("timing"), json!({"storageClass": {"onDelete": "delete"}, "usageInterval": "0"}))
        .ready();
    let source = tenant.volume("source", &install.name);
    source.run(&format!(
        "for folder in {{1..{FOLDERS}}}; do mkdir $folder; for file in {{1..{FILES_EACH}}}; do echo $file >$folder/$file; done; done
         mkdir /mnt/timing; mount {SERVER}:{} /mnt/timing",
        install.export.path
    ));
    let theirs = |script: &str| seconds_from_cold(|| on_node(&format!("cd /mnt/timing; {script}"))).1;
    let folder = source.claim.default_directory();

    let (listed, measure) = seconds_from_cold(|| install.command(&["volumes", "--measure", "-o", "json"]).json());
    assert!(listed[0]["usedInodes"].as_u64() >= Some((FOLDERS * FILES_EACH).into()), "{listed}");
    let du = theirs(&format!("du -s {folder}"));

    let (copy, clone) = seconds_from_cold(|| tenant.bound(&tenant.clone_of(&source, "copy").name));
    copy.run(&format!("diff -r . {}", source.path));
    let cp = theirs(&format!("cp -a {folder} theirs"));

    let ((), erase) = seconds_from_cold(|| copy.reclaim());
    assert_eq!(install.export.names_with(&copy.claim.pv_name()), [""; 0]);
    let rm = theirs("rm -rf theirs");

    println!("{} small files on NFS v4.2. Ours include kubectl exec, or binding and releasing.", FOLDERS * FILES_EACH);
    for (job, ours, tool, theirs) in
        [("measure", measure, "du", du), ("clone", clone, "cp -a", cp), ("erase", erase, "rm -rf", rm)]
    {
        println!("{job:8} {ours:6.1} s    {tool:7} {theirs:6.1} s    {:.2} times as fast", theirs / ours);
    }
}

#[test]
fn a_large_file_on_xfs_is_snapshotted_without_being_read() {
    let tenant = Tenant::alone("timing-xfs");
    let disk = r#"truncate -s 3G ../xfs.img; mkfs.xfs -q ../xfs.img; mount -o loop ../xfs.img "$PWD""#;
    let values = json!({"nfs": {"mountOptions": ["nfsvers=4.2"]}, "usageInterval": "0"});
    let install = tenant.install(Export::new("timing-xfs", disk, "no_root_squash"), values).ready();
    let volume = tenant.volume("data", &install.name);
    // Zeros are what gzip is fastest on.
    volume.run("dd if=/dev/zero of=large bs=1M count=1024 conv=fsync status=none");
    on_node(&format!("mkdir /mnt/xfs; mount -o nfsvers=4.2 {SERVER}:{} /mnt/xfs", install.export.path));
    let used = || install.export.run("sync -f .; df -m --output=used . | tail -1").parse::<i64>().unwrap();

    let before = used();
    let (id, ours) = seconds_from_cold(|| install.snapshot(&volume.claim));
    assert!(used() - before < 10, "the snapshot shares no blocks");
    let copy = format!(".nfs-provisioner-snapshots/{}/data/{id}/large", tenant.name);
    assert_eq!(install.export.run(&format!("stat -c %s {copy}")), (1 << 30).to_string());
    let folder = volume.claim.default_directory();
    let (_, tar) = seconds_from_cold(|| on_node(&format!("cd /mnt/xfs; tar czf theirs.tgz {folder}")));
    println!("1 GiB on XFS: snapshot {ours:.1} s    tar czf {tar:.1} s    {:.1} times as fast", tar / ours);
}
