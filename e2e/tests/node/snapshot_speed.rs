//! Snapshots beside rsync and tar, through real NFS on the `appliance`, across a network with latency.

use std::process::Command;

use e2e::{repository, run, scratch_dir};
use serde_json::json;

use crate::lab::*;
use crate::speed::{LATENCY, ROUNDS, median};
use crate::timing::seconds_from_cold;

const FILES: usize = 5000;
const MOUNT: &str = "/mnt/snapshot-speed";

/// Fills the current folder with copies of this project's own sources, and one small folder.
fn plant(files: usize) -> String {
    let packed =
        run(Command::new("sh").args(["-c", "tar cz src e2e/src e2e/tests | base64"]).current_dir(repository())).ok();
    format!(
        "base64 -d >/tmp/sources.tgz <<END\n{packed}\nEND
         mkdir small; for name in {{1..10}}; do echo $name >small/$name; done
         for copy in {{1..99}}; do
           [ $(find . -type f | wc -l) -lt {files} ] || break; mkdir $copy; tar -xzf /tmp/sources.tgz -C $copy
         done
         find [0-9]* -type f | sort -V | tail -n +$(({files} - 9)) | xargs -r rm; find . -type d -empty -delete
         chown -R 1000:1000 .; sync -f ."
    )
}

fn seconds(work: impl FnOnce()) -> f64 {
    seconds_from_cold(work).1
}

#[test]
#[ignore = "slow"]
fn a_snapshot_is_faster_than_rsync_and_tar_and_its_size_does_not_slow_a_look_inside() {
    let tenant = Tenant::alone("snapshot-speed");
    let install = tenant.install(StandIn::APPLIANCE.export(&tenant.name), json!({"usageInterval": "0"})).ready();
    let Export { server, path, .. } = &install.export;
    let [large, small] = [("large", FILES), ("small", 100)].map(|(name, files)| {
        let volume = tenant.volume(name, &install.name);
        volume.run(&plant(files));
        volume
    });
    println!(
        "{}",
        large.run(
            "echo $(find . -type f | wc -l) files in $(find . -type d | wc -l) folders, $(du -sm . | cut -f1) MiB"
        )
    );
    install.export.run("install -d -o 1000 -g 1000 theirs");
    let _undo = Repair("tc qdisc del dev appliance root; umount /mnt/snapshot-speed");
    on_node(&format!(
        "mkdir {MOUNT}; mount -t nfs {server}:{path} {MOUNT}; tc qdisc add dev appliance root netem delay {LATENCY} limit 100000"
    ));
    let source = large.path.replace(path, MOUNT);
    let theirs = |command: String| {
        seconds(|| {
            drop(on_node(&format!("cd {MOUNT}/theirs; setpriv --reuid 1000 --regid 1000 --clear-groups {command}")))
        })
    };

    // The others take minutes, so each runs once.
    let tar = theirs(format!("tar -czf whole.tgz -C {source} ."));
    let (mut id, mut times) = (String::new(), <[Vec<f64>; 2]>::default());
    for round in 0..ROUNDS {
        if round > 0 {
            install.order(&["snapshots", "delete", &id, "--yes"]);
        }
        times[0].push(seconds(|| id = install.snapshot(&large.claim)));
    }
    for round in 1..=ROUNDS {
        install.export.run(&format!("rm -rf theirs/before; cp -a {} theirs/before", large.path));
        large.run(&format!(
            "find [0-9]* -type f | sort | sed -n {round}~100p | while read file; do echo {round} >>$file; done; sleep 3"
        ));
        times[1].push(seconds(|| id = install.snapshot(&large.claim)));
    }
    let rsync = theirs(format!("rsync -aH --link-dest=../before {source}/ after"));
    install.export.run(&format!("diff -r theirs/after .nfs-provisioner-snapshots/*/large/{id}"));
    println!("All times: {times:.1?}");
    let [first, later] = times.map(median);
    println!("The first snapshot {first:.1} s, tar {tar:.1} s: {:.2} times as fast", tar / first);
    println!("With 1% changed {later:.1} s, rsync {rsync:.1} s: {:.2} times as fast", rsync / later);

    let (ids, here) = ([id, install.snapshot(&small.claim)], scratch_dir("workstation"));
    let mut looks = <[[Vec<f64>; 2]; 2]>::default();
    for round in 0..3 * ROUNDS {
        for (id, [listings, copies]) in ids.iter().zip(&mut looks) {
            let copy = here.join(format!("{id}-{round}"));
            listings.push(seconds(|| drop(install.order(&["ls", id, "small"]))));
            copies.push(seconds(|| drop(install.order(&["cp", &format!("{id}:small/1"), copy.to_str().unwrap()]))));
        }
    }
    let [in_large, in_small] = looks.map(|times| times.map(median));
    println!("ls and cp: {in_large:.2?} s among {FILES} files, and {in_small:.2?} s among 100");
    // The times of one command differ by a tenth.
    let met =
        [tar / first >= 3.0, rsync / later >= 5.0, in_large[0] < in_small[0] * 1.1, in_large[1] < in_small[1] * 1.1];
    assert_eq!(met, [true; 4]);
}
