//! A disk beside a directory on the same export, across a network with latency, and the plugin's memory.

use serde_json::json;

use crate::disks::postgresql;
use crate::lab::*;

pub const LATENCY: &str = "5ms";
pub const ROUNDS: usize = 3;

/// Each work's name, its script, and how many times as fast a disk must be.
const WORKS: [(&str, &str, f64); 3] = [
    ("unpack 2,000 small files", "tar -x --no-same-owner -f /tmp/speed/files.tar", 20.0),
    ("500 SQLite transactions", "sqlite3 rows.db </tmp/speed/rows.sql", 2.0),
    ("write 128 MiB", "dd if=/dev/zero of=large bs=1M count=128 status=none", 0.7),
];

/// It ends when the data is on the server.
fn seconds(mount: &str, script: &str) -> f64 {
    let timed = format!(
        "cd {mount}; mkdir work; cd work; sync -f .; TIMEFORMAT=%R; {{ time {{ {script}; sync -f .; }}; }} 2>&1"
    );
    on_node(&timed).parse().unwrap()
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn transactions_per_second(tenant: &Tenant, claim: &str) -> f64 {
    let pod = postgresql(tenant, &format!("postgresql-{claim}"), claim);
    let report = pod.run("pgbench -h /tmp -qi postgres 2>&1; pgbench -h /tmp -T 30 postgres").ok();
    pod.end();
    report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok()).expect(&report)
}

#[test]
#[ignore = "needs two nodes and NODELAB_POSTGRESQL"]
fn a_disk_is_faster_than_a_directory() {
    needs_two_nodes();
    let tenant = Tenant::alone("speed");
    let install = Install::with_plugin(&tenant.name, Export::on(APART, "speed", "true", "no_root_squash"), json!({}))
        .with_ready_plugin();
    let volumes = [tenant.volume("directory", &install.name), tenant.disk("disk", &install.disk_class(), "1Gi")];
    let pod = tenant.pod("holder", 1000, &["directory", "disk"]);
    pod.run("true").ok();
    on_node(
        "mkdir -p /tmp/speed/files; cd /tmp/speed
         for folder in {1..20}; do mkdir files/$folder; for file in {1..100}; do echo $file >files/$folder/$file; done; done
         tar -cf files.tar files
         { echo 'create table rows (number);'; seq -f 'insert into rows values (%g);' 500; } >rows.sql",
    );
    on_guest(APART, &format!("tc qdisc add dev eth0 root netem delay {LATENCY} limit 100000"));
    let mut missed = Vec::new();
    for (work, script, target) in WORKS {
        let [directory, disk] = volumes.each_ref().map(|volume| {
            let mount = pod.mount_of(volume);
            let round = |number| {
                let time = seconds(&mount, script);
                on_node(&format!("cd {mount}; mv work done-{number}-$RANDOM; rm -f done-*/large"));
                time
            };
            median((0..ROUNDS).map(round).collect())
        });
        println!(
            "{work}, at {LATENCY}: directory {directory:.2} s, disk {disk:.2} s, {:.2} times as fast",
            directory / disk
        );
        missed.extend((directory / disk < target).then_some(work));
    }
    pod.end();
    let [directory, disk] = ["directory", "disk"].map(|claim| transactions_per_second(&tenant, claim));
    println!(
        "pgbench, at {LATENCY}: directory {directory:.1} tps, disk {disk:.1} tps, {:.2} times as fast",
        disk / directory
    );
    on_guest(APART, "tc qdisc del dev eth0 root");
    install.assert_detached_and_clean(&volumes[1]);
    install.remove_plugin();
    assert_eq!(missed, [""; 0]);
}

#[test]
#[ignore = "slow"]
fn the_plugin_is_small_at_rest_and_with_100_volumes() {
    let tenant = Tenant::alone("plugin-memory");
    let install = Install::with_plugin(&tenant.name, Export::open(&tenant.name), json!({})).with_ready_plugin();
    let process = install.plugin_process(NODE);
    let mebibytes = |field: &str| {
        on_node(&format!("grep ^{field}: /proc/{process}/status | tr -cd 0-9")).parse::<f64>().unwrap() / 1024.0
    };
    let at_rest = mebibytes("VmRSS");
    let names = Vec::from_iter((0..100).map(|number| format!("volume-{number}")));
    for (number, name) in names.iter().enumerate() {
        let class = if number % 5 == 0 { install.disk_class() } else { install.name.clone() };
        tenant.disk_claim(name, &class, "16Mi", json!({}));
    }
    names.iter().for_each(|name| drop(tenant.bound(name)));
    let pod = tenant.pod("holder", 1000, &Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!(pod.run("for at in /volume-*; do touch $at/note; done; ls /volume-*/note | wc -l").ok(), "100\n");
    let [loaded, peak] = ["VmRSS", "VmHWM"].map(mebibytes);
    println!(
        "The plugin: {at_rest:.1} MiB at rest, {loaded:.1} MiB with 80 directories and 20 disks, {peak:.1} MiB at most"
    );
    pod.end();
    install.remove_plugin();
    assert!(at_rest <= 12.0 && loaded <= 20.0);
}
