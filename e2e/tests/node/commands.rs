//! Commands from outside the cluster, with nothing but a kubeconfig.

use e2e::{parse_yaml, text};
use serde_json::{Value, json};

use crate::lab::*;

/// Other tests have installs that are broken on purpose, and those make the exit status 1.
fn across_installs(arguments: &[&str]) -> Vec<Value> {
    let outcome = workstation(&[arguments, &["-o", "json"]].concat());
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("no list: {outcome:?}"))
}

#[test]
#[ignore = "slow"]
fn one_command_reaches_every_install() {
    let tenant = Tenant::new("everywhere");
    let installs = [&*OPEN_V4, &*SQUASHED_V3];
    let volumes = installs.map(|install| tenant.volume(&install.name, &install.name));
    let paths = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| text(&row["path"]).to_owned()));
    assert_eq!(paths(&across_installs(&["-n", &tenant.name, "volumes"])), volumes.each_ref().map(|it| it.path.clone()));
    until("recover to print both PVs and claims", || {
        parse_yaml(&workstation(&["recover", "-n", &tenant.name]).stdout).len() == 4
    });

    for volume in &volumes {
        volume.run("mkdir folder; echo data >folder/file; chown -R 65534 folder");
        volume.reclaim();
    }
    let archives = across_installs(&["archives", "-n", &tenant.name]);
    assert_eq!(paths(&archives), volumes.each_ref().map(Volume::archive));
    let ids: Vec<_> = archives.iter().map(|row| text(&row["id"])).collect();
    print!("{}", workstation(&["archives", "delete", "--yes", ids[0], ids[1]]).ok());
    for (install, volume) in installs.iter().zip(&volumes) {
        assert_eq!(install.export.names_with(&volume.claim.pv_name()), [""; 0]);
    }
}

#[test]
#[ignore = "slow"]
fn a_deletion_goes_to_the_leader_of_several_replicas() {
    let tenant = Tenant::new("replicas");
    let install = tenant.install(Export::open("replicas"), json!({"replicaCount": 2}));
    tenant.kubectl(&["rollout", "status", "deployment/replicas", "--timeout=6m"]).ok();
    let provisioner = format!("--provisioner-name={}", install.provisioner());
    assert!(workstation(&["version", &provisioner]).ok().contains("Deployment replicas/replicas: "));
    // Each of the two pods leads once, so no fixed choice of pod could pass.
    for name in ["first", "second"] {
        tenant.volume(name, &install.name).reclaim();
        until("the archive to be pruned", || {
            workstation(&[&provisioner, "archives", "prune", "--older-than", "1s", "--yes"]).ok().contains("erased")
        });
        assert_eq!(install.export.names_with("pvc-"), [""; 0]);
        if name == "first" {
            let leader = text(&install.lease()["holderIdentity"]).to_owned();
            let pod = API.get(&format!("/api/v1/namespaces/replicas/pods/{leader}")).unwrap();
            let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
            on_node(&format!("ctr -n k8s.io task kill {container}"));
            until("the other replica to lead", || ![&*leader, ""].contains(&text(&install.lease()["holderIdentity"])));
        }
    }
}
