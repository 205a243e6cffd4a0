//! `nfs.former`, the export that an install is leaving.

use serde_json::json;

use crate::rendered::{Rendered, assert_has, template};

#[test]
fn it_costs_nothing_while_it_is_unset() {
    let rendered = Rendered::with("nfs: {former: {mounted: true, mountOptions: [hard]}}");
    assert!(rendered.variables().keys().all(|name| !name.starts_with("FORMER_NFS")));
    assert_eq!(rendered.all("PersistentVolume").len(), 1);
}

#[test]
fn it_is_mounted_with_its_own_options_however_it_is_typed() {
    for typed in ["server: old.test, path: /old", "server: ' OLD.test:/old/'", "path: 'old.test:/old'"] {
        let rendered =
            Rendered::with(&format!("nfs: {{mountOptions: [port=1], former: {{{typed}, mountOptions: nfsvers=3}}}}"));
        let variables = rendered.variables();
        assert_eq!([variables["FORMER_NFS_SERVER"], variables["FORMER_NFS_PATH"]], ["old.test", "/old"], "{typed}");
        let root = &rendered.all("PersistentVolume")[1]["spec"];
        assert_eq!(root["nfs"], json!({"server": "old.test", "path": "/old"}));
        let options = root["mountOptions"].to_string();
        assert!(options.contains("nfsvers=3") && !options.contains("port"), "{options}");
        let mounts = rendered.pod()["containers"][0]["volumeMounts"].as_array().unwrap();
        assert!(mounts.iter().any(|mount| mount["mountPath"] == variables["FORMER_MOUNT_PATH"]));
    }
}

#[test]
fn a_dead_server_is_named_and_not_mounted() {
    let rendered = Rendered::with("nfs: {former: {server: old.test, mounted: 'false'}}");
    let variables = rendered.variables();
    assert_eq!(variables["FORMER_NFS_PATH"], variables["NFS_PATH"]);
    assert!(!variables.contains_key("FORMER_MOUNT_PATH") && !rendered.pod().to_string().contains("former-export"));
    assert_eq!(rendered.all("PersistentVolume").len(), 1);
}

#[test]
fn a_lost_one_is_not_mounted_and_may_lie_inside_the_new_one() {
    let rendered = Rendered::with("nfs: {path: /srv, former: {path: /srv/old, lost: 'Yes'}}");
    let variables = rendered.variables();
    assert_eq!([variables["FORMER_LOST"], variables["FORMER_NFS_PATH"]], ["true", "/srv/old"]);
    assert!(!variables.contains_key("FORMER_MOUNT_PATH"));
    assert_eq!(rendered.all("PersistentVolume").len(), 1);
}

#[test]
fn one_whose_volumes_would_look_moved_is_refused() {
    for values in ["nfs: {former: {server: NAS.test}}", "nfs: {serverAliases: [old.test], former: {server: old.test}}"]
    {
        assert_has(&template(values, &[]).refused(), &["nfs.former", "would look moved"]);
    }
    assert_has(&template("nfs: {former: {path: old}}", &[]).refused(), &["nfs.former.path", "absolute"]);
}
