//! Long jobs beside the usual tools, on real NFS. The times are printed and never judged.

use std::time::{Duration, Instant};

use e2e::wish_file;
use serde_json::json;

use crate::lab::*;

const FOLDERS: u32 = 10;
const FILES_EACH: u32 = 100;

/// The client and the server start with none of the files in memory.
pub fn seconds_from_cold<T>(work: impl FnOnce() -> T) -> (T, f64) {
    on_node("sync; echo 2 >/proc/sys/vm/drop_caches");
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

#[test]
#[ignore = "slow"]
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
#[ignore = "slow"]
fn a_large_file_on_xfs_is_snapshotted_without_being_read() {
    let tenant = Tenant::alone("timing-xfs");
    let disk = r#"truncate -s 3G ../xfs.img; mkfs.xfs -q ../xfs.img; mount -o loop ../xfs.img "$PWD""#;
    let values = json!({"nfs": {"mountOptions": ["nfsvers=4.2"]}, "usageInterval": "0"});
    let install = tenant.install(Export::new("timing-xfs", disk, "no_root_squash"), values).ready();
    let volume = tenant.volume("data", &install.name);
    volume.run("dd if=/dev/zero of=large bs=1M count=1024 conv=fsync status=none");
    let used = || install.export.run("sync -f .; df -m --output=used . | tail -1").parse::<i64>().unwrap();

    let before = used();
    let (id, ours) = seconds_from_cold(|| install.snapshot(&volume.claim));
    assert!(used() - before < 10, "the snapshot shares no blocks");
    let copy = format!(".nfs-provisioner-snapshots/{}/data/{id}/large", tenant.name);
    assert_eq!(install.export.run(&format!("stat -c %s {copy}")), (1 << 30).to_string());
    println!("1 GiB on XFS: snapshot {ours:.1} s");
}

#[test]
#[ignore = "slow"]
fn a_limit_adds_little_to_a_claim_and_the_agent_rests_beside_10000_volumes() {
    const VOLUMES: usize = 10_000;
    let tenant = Tenant::alone("timing-limits");
    let export = Export::on_disk("timing-limits", XFS);
    let inodes = export.run(&format!("mkdir many; cd many; seq {VOLUMES} | xargs mkdir; ls -i"));
    let mut script = "mkdir -p .nfs-provisioner-quotas/wishes\n".to_owned();
    for (inode, name) in inodes.lines().filter_map(|line| line.trim().split_once(' ')) {
        let (file, text) = wish_file(&format!("many/{name}"), inode.parse().unwrap(), &json!({"bytes": 1 << 20}));
        script += &format!("echo '{text}' >{file}\n");
    }
    export.run(&script);
    // A PV of that name keeps the provisioner from withdrawing these wishes.
    let nfs = json!({"server": SERVER, "path": format!("{}/many", export.path)});
    let spec =
        json!({"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1"}, "storageClassName": "none", "nfs": nfs});
    API.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec}));
    let agent = export.start_agent("");
    assert_eq!(export.agent_status()["granted"].as_array().unwrap().len(), VOLUMES);

    let of_agent = |script: &str| on_node(&format!("cd /proc/{}; {script}", agent.id)).parse::<u64>().unwrap();
    let work = || (of_agent("awk '{print $14 + $15}' stat") * 10, of_agent("awk '/^sysc/ {n += $2} END {print n}' io"));
    // The first round after a change looks for unused ids.
    std::thread::sleep(Duration::from_secs(65));
    let before = work();
    std::thread::sleep(Duration::from_secs(120));
    let (time, calls) = work();
    let memory = of_agent("awk '/^VmRSS/ {print $2}' status") as f64 / 1024.0;
    println!("In 2 minutes at rest: {} ms, {} reads and writes, {memory:.1} MiB", time - before.0, calls - before.1);

    let install = tenant.install(export.clone(), json!({"usageInterval": "0"})).ready();
    let classes = [install.name.clone(), tenant.class(&install, json!({"enforceSize": "true"}))];
    // The provisioner reads each of those wishes at its start, since none has a record.
    std::thread::sleep(Duration::from_secs(120));
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..9 {
        for (kind, class) in classes.iter().enumerate() {
            let start = Instant::now();
            tenant.claim_with(
                &format!("claim-{kind}-{round}"),
                class,
                json!({"spec": {"resources": {"requests": {"storage": "20Mi"}}}}),
            );
            tenant.bound(&format!("claim-{kind}-{round}"));
            times[kind].push(start.elapsed());
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    for (kind, mut times) in ["without", "with"].into_iter().zip(times) {
        times.sort();
        println!("A claim {kind} a limit: {:.2?} ({:.2?} to {:.2?})", times[4], times[0], times[8]);
    }
}
