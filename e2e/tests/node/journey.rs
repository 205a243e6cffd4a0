//! What a new user does, on each stand-in server: from the README's install to an export that is empty again.

use std::fs;
use std::time::Instant;

use e2e::{repository, run, text};
use serde_json::{Value, json};

use crate::lab::*;

/// An application as a StatefulSet of one pod, with a claim at `/data`.
#[derive(Clone, Copy)]
pub struct App {
    pub name: &'static str,
    user: u32,
    image: &'static str,
    start: &'static str,
    /// Succeeds once it has started.
    probe: &'static str,
    /// Stores `$word`, in files that it already has and in a new one.
    store: &'static str,
    /// Prints the words that have been stored, one on each line.
    list: &'static str,
    /// For the server. It prints the owners and modes that must outlast every copy.
    owners: &'static str,
}

pub const WEB: App = App {
    name: "web",
    user: 33,
    image: BUSYBOX,
    start: "cd /data; [ -e index.html ] || {
          mkdir -m750 uploads; head -c 3000000 /dev/urandom >uploads/photo; ln -s uploads/photo logo
          echo secret >config.php; chmod 600 config.php; touch index.html; }
        exec httpd -f -p 8080",
    probe: "wget -qO /dev/null 127.0.0.1:8080/logo",
    store: "cd /data; echo $word >>index.html; echo $word >>config.php; echo $word >uploads/$word",
    list: "wget -qO- 127.0.0.1:8080",
    owners: "stat -c '%n %F %u:%g %a' . index.html config.php logo uploads uploads/photo",
};

pub const POSTGRESQL: App = App {
    name: "db",
    user: 999,
    image: "localhost/postgresql:lab",
    start: "export PGDATA=/data/pg; umask 077; [ -e $PGDATA ] || cp -r /seed $PGDATA
        exec postgres -k /tmp -h '' -c jit=off -c autovacuum=off -c recovery_init_sync_method=syncfs",
    probe: "pg_isready -h /tmp",
    store: r#"psql -qh /tmp -U postgres -c "create table if not exists words (word text);
        insert into words values ('$word'); create table $word ()" -c checkpoint"#,
    list: "psql -Ath /tmp -U postgres -c 'select word from words'",
    owners: r"stat -c '%n %u:%g %a' . pg; find pg -ignore_readdir_race -printf '%y %U:%G %m\n' | sort -u",
};

/// An application that has been deployed under some name.
pub struct Instance<'a> {
    tenant: &'a Tenant,
    app: App,
    name: String,
}

impl<'a> Instance<'a> {
    pub fn deploy(tenant: &'a Tenant, app: App, name: String) -> Self {
        tenant.stateful_set_with(&name, 1, "data", &tenant.name, |spec| {
            *spec = pod_spec(app.user, &["data"]);
            spec["containers"][0]["image"] = app.image.into();
            spec["containers"][0]["command"] = json!(["sh", "-ec", app.start]);
        });
        Self { tenant, app, name }
    }

    fn deploy_on_a_clone(&self) -> Self {
        let name = format!("{}-clone", self.name);
        self.tenant.clone_of(&self.volume(), &format!("data-{name}-0"));
        Self::deploy(self.tenant, self.app, name)
    }

    pub fn claim(&self) -> String {
        format!("data-{}-0", self.name)
    }

    pub fn volume(&self) -> Volume {
        self.tenant.bound(&self.claim())
    }

    pub fn owners(&self) -> String {
        let volume = self.volume();
        let pod = self.tenant.pod_named(&format!("{}-0", self.name));
        let top = if volume.is_disk() { pod.mount_of(&volume) } else { volume.path };
        on_node(&format!("cd {top}\n{}", self.app.owners))
    }

    /// Stores a word, and then finds exactly these, of which it is the last.
    #[track_caller]
    pub fn goes_on_to(&self, words: &[&str]) {
        let name = format!("{}-0", self.name);
        let pod = self.tenant.pod_named(&name);
        until(&format!("{name} to answer"), || {
            let status = pod.object()["status"].take();
            let has_crashed = status["containerStatuses"][0]["restartCount"].as_u64() > Some(0);
            assert!(!has_crashed, "{name} has crashed: {:?}", self.tenant.kubectl(&["logs", &name]));
            let wait = format!("for try in $(seq 20); do {} && exit; sleep 2; done; false", self.app.probe);
            status["phase"] == "Running" && pod.run(&wait).success
        });
        let found = pod.run(&format!("word={}; {}; {}", words[words.len() - 1], self.app.store, self.app.list)).ok();
        assert_eq!(Vec::from_iter(found.lines()), words, "in {name}");
    }

    fn delete(&self) {
        let volume = self.volume();
        self.tenant.kubectl(&["delete", "statefulset", &self.name]).ok();
        volume.reclaim();
    }
}

/// Runs the README's `helm install` and `helm test`. Names change, and the class is not the default, since other tests
/// share the cluster.
fn install_as_the_readme_says(tenant: &Tenant, export: Export, more_values: &str) -> Install {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap().replace("\\\n", "");
    let name = &tenant.name;
    let follow = |start: &str, more: &str| {
        let line = readme.lines().map(str::trim).find(|line| line.starts_with(start)).expect(start);
        let line = line.replace(" nfs-provisioner", &format!(" {name}")).replace("REGISTRY", "localhost");
        let line = line.replace("192.0.2.10", export.server).replace("/srv/nfs", &export.path);
        println!("$ {line} {more}");
        run(client("sh").args(["-c", &format!("{line} {more}")]).current_dir(repository())).ok();
    };
    let names = format!("fullnameOverride={name},storageClass.name={name},storageClass.defaultClass=false");
    let lab = format!("image.tag=lab,tests.image={BUSYBOX},leaderElection.leaseDuration={LEASE_DURATION}");
    follow("helm install ", &format!("--set {lab},{names}{more_values}"));
    follow("helm test ", "");
    Install { namespace: name.clone(), name: name.clone(), export }
}

/// What a command lists in the install's own namespace, which is also the tenant's.
#[track_caller]
pub fn listed(install: &Install, arguments: &[&str]) -> Vec<Value> {
    let scope = ["-n", &install.namespace, "-o", "json", "--provisioner-name", &install.provisioner()];
    serde_json::from_value(workstation(&[arguments, &scope].concat()).json()).expect("a list")
}

#[track_caller]
pub fn assert_no_findings(install: &Install) {
    let report = workstation(&["doctor", "-o", "json", "--provisioner-name", &install.provisioner()]);
    assert_eq!(report.json()["findings"], json!([]));
}

fn assert_usage_is_the_servers(install: &Install, instances: &[Instance]) {
    // ZFS counts a file's blocks only once its pool has been synced.
    install.export.run("sync -f .; [ $(stat -f -c %T .) != zfs ] || zpool sync");
    let rows = listed(install, &["volumes", "--measure"]);
    for instance in instances {
        let row = rows.iter().find(|row| row["claim"] == instance.claim()).expect("it is listed");
        let real: u64 = instance.volume().run("du -sB1 . | cut -f1").parse().unwrap();
        let used = row["usedBytes"].as_u64().unwrap_or_default();
        assert!(real > 2 << 20 && used.abs_diff(real) < real / 20, "the server counts {real} bytes in {row:#}");
    }
}

/// Erases all snapshots and archives. Nothing of any size may then be left outside the volumes that are `kept`.
#[track_caller]
fn free_the_space(install: &Install, kept: &[Instance]) {
    for kind in ["snapshots", "archives"] {
        let rows = listed(install, &[kind]);
        let ids = Vec::from_iter(rows.iter().map(|row| text(&row["id"])));
        if !ids.is_empty() {
            install.order(&[&[kind, "delete", "--yes"], &ids[..]].concat());
        }
    }
    let skipped = String::from_iter(kept.iter().map(|it| format!("-path {} -prune -o ", it.volume().path)));
    let find =
        format!(r#"find "$PWD" -ignore_readdir_race {skipped} \( -size +64k -o -name uploads -o -name pg \) -print"#);
    until("the data to be erased", || install.export.run(&format!("{find} || echo changing")).is_empty());
}

/// `database` is PostgreSQL, with a user that can own a folder on this server.
fn journey(tenant: &Tenant, server: StandIn, more_values: &str, database: App) {
    let (name, start) = (&tenant.name, Instant::now());
    let done = |step: &str| println!("{name}, after {:.0?}: {step}", start.elapsed());
    let mut install = install_as_the_readme_says(tenant, server.export(name), more_values);
    done("installed");

    let apps = [WEB, database].map(|app| Instance::deploy(tenant, app, app.name.into()));
    apps.iter().for_each(|app| app.goes_on_to(&["first"]));
    let owners = apps.each_ref().map(Instance::owners);
    println!("{}", owners.join("\n"));
    assert!(owners[1].contains(&format!("\npg {}:", database.user)) && owners[1].ends_with(" 600"));
    let go_on_with_the_same_owners = |instances: &[Instance; 2], words: &[&str]| {
        instances.iter().for_each(|instance| instance.goes_on_to(words));
        assert_eq!(instances.each_ref().map(Instance::owners), owners, "with {words:?}");
    };
    done("both applications write");

    assert_usage_is_the_servers(&install, &apps);
    let snapshots = apps.each_ref().map(|app| install.snapshot(&app.volume().claim));
    done("measured, and snapshots taken");

    for (app, id) in apps.iter().zip(&snapshots) {
        app.goes_on_to(&["first", "mistake"]);
        install.order(&["restore", &app.claim(), "-n", name, "--from", id, "--restart", "--yes"]);
    }
    go_on_with_the_same_owners(&apps, &["first", "restored"]);
    done("restored");

    let clones = apps.each_ref().map(Instance::deploy_on_a_clone);
    go_on_with_the_same_owners(&clones, &["first", "restored", "cloned"]);
    assert_no_findings(&install);
    done("cloned");

    clones.iter().for_each(Instance::delete);
    free_the_space(&install, &apps);
    done("clones, snapshots and replaced data erased");

    install.change_export(server.export(&format!("{name}-new")));
    install.order(&["move", "-n", name, "--restart", "--yes"]);
    go_on_with_the_same_owners(&apps, &["first", "restored", "moved"]);
    assert!(apps.iter().all(|app| app.volume().path.starts_with(&install.export.path)));
    done("moved");

    apps.iter().for_each(Instance::delete);
    assert_eq!(listed(&install, &["archives"]).len(), 2);
    free_the_space(&install, &[]);
    assert_no_findings(&install);
    done("deleted, and the space freed");
}

fn tenant(name: &str) -> Tenant {
    assert!(std::env::var_os("NODELAB_POSTGRESQL").is_some(), "this test needs NODELAB_POSTGRESQL=1");
    Tenant::new(name)
}

#[test]
fn on_the_appliance() {
    journey(&tenant("appliance"), StandIn::APPLIANCE, "", POSTGRESQL);
}

/// Every file belongs to the one user, and PostgreSQL must own its folder. So it runs only as that user.
fn on_the_mapped_server(name: &str, version: &str) {
    let tenant = tenant(name);
    let database = App { user: 1000, ..POSTGRESQL };
    journey(&tenant, StandIn::MAPPED, &format!(",nfs.mountOptions[0]=nfsvers={version}"), database);

    Instance::deploy(&tenant, POSTGRESQL, "stranger".into());
    until("PostgreSQL to refuse a folder that is not its own", || {
        tenant.kubectl(&["logs", "stranger-0"]).stdout.contains("has wrong ownership")
    });
}

#[test]
#[ignore = "slow"]
fn on_the_mapped_server_through_version_3() {
    on_the_mapped_server("mapped-v3", "3");
}

#[test]
#[ignore = "slow"]
fn on_the_mapped_server_through_version_4_2() {
    on_the_mapped_server("mapped-v4", "4.2");
}

#[test]
#[ignore = "slow, and needs NODELAB_ZFS=1"]
fn on_zfs() {
    journey(&tenant("zfs"), StandIn::ZFS, "", POSTGRESQL);
}

#[test]
#[ignore = "slow"]
fn on_ganesha() {
    journey(&tenant("ganesha"), StandIn::GANESHA, "", POSTGRESQL);
}
