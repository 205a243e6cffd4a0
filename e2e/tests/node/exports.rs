//! One install with two real servers.

use std::time::{Duration, Instant};

use e2e::path_of;
use serde_json::{Value, json};

use crate::lab::*;
use crate::moving::{CLAIM, LEDGER, Writer};

const OUTAGE: Duration = Duration::from_secs(120);

fn as_extra(name: &str, export: &Export, version: &str) -> Value {
    json!({"name": name, "server": export.server, "path": export.path, "mountOptions": [format!("nfsvers={version}")]})
}

#[test]
#[ignore = "slow"]
fn a_server_that_hangs_slows_no_claim_on_the_other() {
    let tenant = Tenant::alone("two-servers");
    let (other, hanging) = (Export::squashed(&tenant.name), StandIn::APPLIANCE.export(&tenant.name));
    // The harder way round: the export `default` is the one that hangs.
    let install = tenant.install(hanging, json!({"extraExports": [as_extra("other", &other, "4.2")]})).ready();
    let class = tenant.class(&install, json!({"export": "other"}));
    let doomed = Vec::from_iter((0..10).map(|number| tenant.volume(&format!("doomed-{number}"), &install.name)));
    let mut names = (0..).map(|number| format!("data-{number}"));
    let mut lives_for = |period: Duration| {
        let (start, mut lives) = (Instant::now(), Vec::new());
        while start.elapsed() < period {
            let began = Instant::now();
            tenant.volume(&names.next().unwrap(), &class).reclaim();
            lives.push(began.elapsed());
        }
        lives.sort();
        (lives[lives.len() / 2], lives[lives.len() - 1])
    };
    let before = lives_for(OUTAGE / 4);

    let cut = Repair("iptables -D OUTPUT -d 10.78.1.2 -j DROP");
    on_node(&format!("iptables -I OUTPUT -d {} -j DROP", StandIn::APPLIANCE.address));
    doomed.iter().for_each(|volume| API.delete(&volume.claim.api_path()));
    let waiting = tenant.claim("waiting", &install.name);
    let during = lives_for(OUTAGE);
    println!("From a claim's making to its PV's end, median and longest: {before:?} before, and {during:?} meanwhile.");
    assert!(during.0 < before.0 * 3 / 2 && during.1 < before.1 + Duration::from_secs(5));
    assert_eq!((install.http("/readyz").status, tenant.volume_of(&waiting.name).is_some()), (200, false));
    let listed = install.command(&["archives"]);
    assert!(
        !listed.success && listed.stdout.contains("data-0") && listed.stderr.contains("the default export"),
        "{}",
        listed.stderr
    );

    drop(cut);
    tenant.bound(&waiting.name);
    doomed.iter().for_each(Volume::gone);
    assert_eq!(install.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
#[ignore = "slow"]
fn a_stateful_set_goes_from_the_appliance_to_xfs_and_from_in_tree_to_csi() {
    let tenant = Tenant::new("to-class");
    let xfs = r#"truncate -s 400M ../to-class.img; mkfs.xfs -q ../to-class.img; mount -o loop ../to-class.img "$PWD""#;
    let fast = Export::new(&tenant.name, xfs, "no_root_squash");
    let values = json!({"nfs": {"mountOptions": []}, "storageClass": {"csi": false}, "extraExports": [as_extra("fast", &fast, "4.2")]});
    let install =
        Install::with_plugin(&tenant.name, StandIn::APPLIANCE.export(&tenant.name), values).with_ready_plugin();
    let class = tenant.class(&install, json!({}));
    let writer = Writer::start(&tenant, &class, &LEDGER);
    let old = tenant.bound(CLAIM);
    assert_eq!(old.pv["spec"]["nfs"]["server"], StandIn::APPLIANCE.address);
    let id = install.snapshot(&old.claim);

    let driver =
        API.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{}", install.disk_class())).unwrap()["provisioner"]
            .take();
    let changed = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class},
        "provisioner": driver, "mountOptions": ["nfsvers=4.2"], "parameters": {"export": "fast"},
    });
    API.delete(&path_of(&changed));
    API.create(&changed);
    install.order(&["move", CLAIM, "-n", &tenant.name, "--to-class", "--restart", "--yes"]);
    let moved = tenant.bound(CLAIM);
    assert_eq!((&moved.claim.uid, &moved.pv["spec"]["csi"]["driver"]), (&old.claim.uid, &driver));
    assert!(moved.path.starts_with(&fast.path), "{}", moved.path);
    writer.assert_nothing_is_lost();
    assert_eq!(install.export.names_with("archived-").len(), 1);
    assert_eq!(fast.run(&format!("ls .nfs-provisioner-snapshots/*/*/{id}")), "ledger");
}
