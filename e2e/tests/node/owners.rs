//! Owners, modes and groups, as pods meet them.

use e2e::text;
use serde_json::json;

use crate::lab::*;

#[test]
fn a_database_gets_a_private_directory_of_its_own() {
    let tenant = Tenant::new("database");
    let annotations = json!({
        "k8s-sigs.io/nfs-directory-uid": "999", "k8s-sigs.io/nfs-directory-gid": "999",
        "k8s-sigs.io/nfs-directory-mode": "0700",
    });
    let claims = [OPEN_V4.name.as_str(), OPEN_V3.name.as_str()];
    for name in claims {
        tenant.claim_with(name, name, json!({"metadata": {"annotations": annotations}}));
    }
    let database = tenant.pod("database", 999, &claims);
    let stranger = tenant.pod("stranger", 1000, &claims);
    for name in claims {
        // PostgreSQL's first start does the same.
        let seen = database.run(&format!("cd /{name}; stat -c '%u:%g %a' .; chmod 700 .; touch PG_VERSION")).ok();
        assert_eq!(seen, "999:999 700\n");
        assert!(stranger.run(&format!("ls /{name}")).refused().contains("Permission denied"));
    }
}

#[test]
fn setgid_and_large_ids_reach_the_server() {
    let tenant = Tenant::new("large-ids");
    let parameters = json!({"uid": "1000680000", "gid": "1000680001", "mountPermissions": "2775"});
    for install in [&*OPEN_V4, &*OPEN_V3, &*SQUASHED_V4, &*SQUASHED_V3] {
        let volume = tenant.volume(&install.name, &tenant.class(install, parameters.clone()));
        assert_eq!(volume.run("stat -c '%u:%g %a' ."), "1000680000:1000680001 2775", "{}", install.name);
    }
}

#[test]
fn each_volume_has_a_group_that_only_its_pods_get() {
    let tenant = Tenant::new("groups");
    let install = &*OPEN_V4;
    let class = tenant.class(install, json!({"gidMin": "4000", "gidMax": "4001"}));
    let [mine, theirs] = ["mine", "theirs"].map(|name| tenant.volume(name, &class));
    let gid = |volume: &Volume| text(&volume.pv["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"]).to_owned();
    assert_ne!(gid(&mine), gid(&theirs));

    // If the pod mounted that volume through its claim, kubelet would give it that volume's group too.
    let volumes = json!([
        {"name": "mine", "persistentVolumeClaim": {"claimName": "mine"}},
        {"name": "theirs", "nfs": {"server": SERVER, "path": theirs.path}},
    ]);
    let pod = tenant.pod_with("user", 1234, &["mine", "theirs"], json!({"volumes": volumes}));
    pod.run("touch /mine/file").ok();
    assert_eq!(mine.run("stat -c '%g %a' .; stat -c %u:%g file"), format!("{0} 2770\n1234:{0}", gid(&mine)));
    assert!(pod.run("touch /theirs/file").refused().contains("Permission denied"));
}
