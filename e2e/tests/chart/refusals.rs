//! Values that cannot work are refused, with the key and the cause.

use crate::rendered::{assert_has, template};

#[track_caller]
fn assert_refused(cases: &[(&str, &[&str])]) {
    for (values, words) in cases {
        let outcome = template(values, &[]);
        assert!(!outcome.success, "accepted: {values}");
        assert_has(&outcome.stderr, words);
    }
}

#[test]
fn an_export_that_cannot_be_mounted() {
    assert_refused(&[
        ("nfs: {server: }", &["nfs.server is required"]),
        ("nfs: {server: 'nas.test:2049'}", &["nfs.mountOptions", "port=2049"]),
        ("nfs: {server: 'a.test, b.test'}", &["nfs.server", "one host name"]),
        ("nfs: {server: nas.test/srv}", &["nfs.server", "server:/path"]),
        ("nfs: {server: 'nas.test:/a', path: /b}", &["\"/a\"", "\"/b\"", "give it once"]),
        ("nfs: {path: 'other.test:/a'}", &["other.test", "nas.test", "give it once"]),
        ("nfs: {path: srv}", &["nfs.path", "absolute"]),
        ("nfs: {path: /srv/../etc}", &["nfs.path", "\"..\""]),
        (r#"nfs: {path: "/srv\nkind: x"}"#, &["nfs.path", "one line"]),
        ("nfs: {mountOptions: '-o hard'}", &["nfs.mountOptions", "-o hard"]),
    ]);
}

#[test]
fn modes_and_tags_that_yaml_has_read_as_numbers() {
    assert_refused(&[
        ("nfs: {defaultMode: 0770}", &["defaultMode", "string"]),
        ("storageClass: {mountPermissions: 770}", &["mountPermissions", "string"]),
        ("extraStorageClasses: [{name: a, mountPermissions: 0770}]", &["mountPermissions", "string"]),
        ("image: {tag: 1.10}", &["tag", "string"]),
    ]);
}

#[test]
fn unreadable_values() {
    assert_refused(&[
        ("nfs: {defaultMode: '0778'}", &["nfs.defaultMode", "0778", "octal"]),
        ("nfs: {defaultUid: -1}", &["nfs.defaultUid", "-1"]),
        ("storageClass: {gid: 4294967295}", &["storageClass.gid", "4294967295"]),
        ("storageClass: {onDelete: retian}", &["storageClass.onDelete", "retian", "archive, delete, retain"]),
        ("storageClass: {archiveOnDelete: flase}", &["storageClass.archiveOnDelete", "flase"]),
        ("storageClass: {archiveOnDelete: 'n'}", &["storageClass.archiveOnDelete", "true or false"]),
        ("storageClass: {name: My_Class}", &["storageClass.name", "lower-case"]),
        ("storageClass: {accessModes: [ReadWriteMany, Shared]}", &["storageClass.accessModes", "ReadWriteOnce"]),
        ("image: {digest: latest}", &["image.digest", "sha256:"]),
        ("extraStorageClasses: [{name: a, reclaimPolicy: Recycle}]", &["extraStorageClasses[0].reclaimPolicy"]),
        ("usageInterval: daily", &["usageInterval", "daily", "6h"]),
        ("leaderElection: {leaseDuration: 0s}", &["leaderElection.leaseDuration", "0s"]),
        ("formerClusters: old", &["formerClusters", "old", "recover"]),
        ("storageClass: {archiveRetention: 6m}", &["storageClass.archiveRetention", "ambiguous"]),
        ("httpAddress: localhost", &["httpAddress", "port"]),
    ]);
}

#[test]
fn values_that_contradict_each_other() {
    assert_refused(&[
        ("{replicaCount: 2, leaderElection: {enabled: 'false'}}", &["leaderElection.enabled", "replicaCount=1"]),
        ("{strategyType: RollingUpdate, leaderElection: {enabled: false}}", &["strategyType=Recreate"]),
        ("extraStorageClasses: [{name: nfs-client}]", &["repeats", "nfs-client"]),
        (
            "{storageClass: {defaultClass: true}, extraStorageClasses: [{name: b, defaultClass: true}]}",
            &["nfs-client and b", "one default"],
        ),
        ("image: {repository: 'ours:1', tag: '2'}", &["image.tag", "give it once"]),
        ("image: {tag: '2@sha256:aa', digest: 'sha256:bb'}", &["image.digest", "give it once"]),
    ]);
}

#[test]
fn no_image_or_the_older_provisioners() {
    assert_refused(&[
        ("image: {repository: }", &["image.repository is required", "build the Dockerfile"]),
        ("image: {repository: mirror.test/nfs-subdir-external-provisioner}", &["image.repository", "older"]),
        ("image: {repository: 'mirror.test/nfs-client-provisioner:latest'}", &["image.repository", "older"]),
        ("image: {tag: v4.0.2}", &["image.tag", "v4.0.2"]),
        ("image: {tag: 'v4.0.2@sha256:aa'}", &["image.tag", "older"]),
    ]);
}

#[test]
fn recycle_with_no_cluster_to_ask() {
    assert_refused(&[
        ("nfs: {reclaimPolicy: Recycle}", &["kubectl patch pv pv-r-nfs-subdir-external-provisioner -p"]),
        ("{nfs: {reclaimPolicy: ' recycle'}, fullnameOverride: mine}", &["kubectl patch pv pv-mine -p"]),
    ]);
}

#[test]
fn a_pod_security_policy_where_the_cluster_still_has_them() {
    let values = "podSecurityPolicy: {enabled: true}";
    template(values, &[]).ok();
    let refusal = template(values, &["--api-versions=policy/v1beta1/PodSecurityPolicy"]).refused();
    assert_has(&refusal, &["podSecurityPolicy.enabled"]);
}
