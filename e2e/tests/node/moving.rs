//! An application that keeps writing is moved to a second export, loses its files, and gets them back from a snapshot.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lab::*;

pub const CLAIM: &str = "data-db-0";

/// Scripts for the application's pod.
pub struct Application {
    image: &'static str,
    start: &'static str,
    /// Stores the number `$n`, and succeeds only once that is durable.
    store: &'static str,
    list: &'static str,
}

pub const LEDGER: Application = Application {
    image: BUSYBOX,
    start: "true",
    store: "echo $n >>/data/ledger && sync /data/ledger",
    list: "cat /data/ledger",
};

const POSTGRESQL: Application = Application {
    image: "localhost/postgresql:lab",
    start: "export PGDATA=/data/pg; [ -e $PGDATA/PG_VERSION ] || initdb --no-sync -U postgres
        rm -f $PGDATA/postmaster.pid; pg_ctl start -t 300 -o '-k /tmp -h \"\"'
        psql -h /tmp -U postgres -c 'create table if not exists ledger (n int)'",
    store: "psql -qh /tmp -U postgres -c \"insert into ledger values ($n)\"",
    list: "psql -Ath /tmp -U postgres -c 'select n from ledger'",
};

fn numbers(lines: &str) -> BTreeSet<u32> {
    lines.split_whitespace().map(|line| line.parse().expect(line)).collect()
}

/// The numbers that are acknowledged go to a volume of another install. A pod starts after the last of them, so it
/// cannot make up for one that was lost. It is killed in mid-work.
fn write_numbers(application: &Application, spec: &mut Value) {
    let Application { image, start, store, .. } = application;
    let script = format!(
        "{start}; touch /acks/list; n=$(tail -1 /acks/list)
         while sleep 0.3; do n=$((n + 1)); [ -e /acks/pause ] && continue; {store} && echo $n >>/acks/list; done"
    );
    spec["volumes"] = json!([{"name": "acks", "persistentVolumeClaim": {"claimName": "acks"}}]);
    let container = &mut spec["containers"][0];
    container["image"] = json!(image);
    container["command"] = json!(["sh", "-ec", script]);
    container["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "acks", "mountPath": "/acks"}));
}

/// A StatefulSet of one pod that keeps storing numbers in `CLAIM`.
pub struct Writer {
    pod: Pod,
    acks: Volume,
    application: &'static Application,
}

impl Writer {
    pub fn start(tenant: &Tenant, class: &str, application: &'static Application) -> Self {
        let acks = tenant.volume("acks", &OPEN_V4.name);
        tenant.stateful_set_with("db", 1, "data", class, |spec| write_numbers(application, spec));
        let writer = Self { pod: tenant.pod_named("db-0"), acks, application };
        writer.await_more();
        writer
    }

    fn acknowledged(&self) -> BTreeSet<u32> {
        numbers(&self.acks.run("cat list 2>/dev/null || true"))
    }

    fn await_more(&self) {
        let before = self.acknowledged().len();
        until("more lines to be acknowledged", || self.acknowledged().len() > before + 2);
    }

    /// It goes on, and has every number that was ever acknowledged.
    pub fn assert_nothing_is_lost(&self) {
        self.await_more();
        let wanted = self.acknowledged();
        let stored = numbers(&self.pod.run(self.application.list).ok());
        assert!(stored.is_superset(&wanted), "the move has lost {:?}", wanted.difference(&stored));
        println!("All {} acknowledged lines have been moved.", wanted.len());
    }
}

fn move_and_restore(name: &str, application: &'static Application) {
    let tenant = Tenant::new(name);
    // Kubelet finds a nested path again through folders that the node has cached.
    let values = json!({"storageClass": {"pathPattern": "${.PVC.namespace}/${.PVC.name}"}});
    let mut install = tenant.install(Export::open(&format!("{name}-old")), values).ready();
    let writer = Writer::start(&tenant, &install.name, application);
    let pod = &writer.pod;
    let old = tenant.bound(CLAIM);

    install.change_export(Export::open(&format!("{name}-new")));
    writer.await_more();
    install.order(&["move", CLAIM, "-n", name, "--restart", "--yes"]);
    let moved = tenant.bound(CLAIM);
    assert_eq!((&moved.claim.uid, &moved.path), (&old.claim.uid, &format!("{}/{name}/{CLAIM}", install.export.path)));
    let left_behind = old.run("find . -type f -exec cksum {} + | sort");
    writer.assert_nothing_is_lost();

    // A snapshot is not atomic, so the application rests meanwhile.
    pod.run("touch /acks/pause; sleep 2").ok();
    let last_night = writer.acknowledged();
    let id = install.snapshot(&moved.claim);
    // NFS keeps the folders of open files.
    assert_eq!(
        pod.run("rm -rf /data/* || true; find /data -type f ! -name '.nfs*'; echo mistake >/data/note").ok(),
        ""
    );
    install.order(&["restore", CLAIM, "-n", name, "--from", &id, "--restart", "--yes"]);
    pod.run("rm /acks/pause").ok();
    writer.await_more();
    let stored = numbers(&pod.run(&format!("[ ! -e /data/note ]; {}", application.list)).ok());
    assert!(stored.is_superset(&last_night), "the restore has lost {:?}", last_night.difference(&stored));
    assert_eq!(install.export.run(&format!("cat {name}/archived-*/note")), "mistake");
    assert_eq!(old.run("find . -type f -exec cksum {} + | sort"), left_behind);
}

#[test]
#[ignore = "slow"]
fn a_stateful_set_is_moved_and_restored_without_losing_a_line() {
    move_and_restore("ledger", &LEDGER);
}

#[test]
#[ignore = "slow, and needs NODELAB_POSTGRESQL=1"]
fn postgresql_is_moved_and_restored_without_losing_a_row() {
    move_and_restore("postgresql", &POSTGRESQL);
}
