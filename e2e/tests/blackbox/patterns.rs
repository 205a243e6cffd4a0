//! From `pathPattern` to a directory.

use crate::steps::*;

#[test]
fn every_variable_and_spelling_of_a_pattern_gives_its_path() {
    let (env, _controller) = serving(json!({}));
    let metadata = json!({"metadata": {"labels": {"team": "red"}, "annotations": {"nfs.io/storage-path": "x/y"}}});
    let cases = [
        ("ours", "${.PVC.namespace}/${.PVC.name}/${.PV.name}", "NS/ours/PV"),
        ("csi", "${pvc.metadata.namespace}/${pvc.metadata.name}/${pv.metadata.name}", "NS/csi/PV"),
        ("keys", "${.PVC.labels.team}-${.PVC.annotations.nfs.io/storage-path}", "red-x/y"),
        ("slashes", "/a//./${.PVC.name}/", "a/slashes"),
        ("typed", " \"b/${ .pvc.Name }\"\r\n", "b/typed"),
        ("text", "it's é; `id`/${.PVC.name}", "it's é; `id`/text"),
    ];
    for (name, pattern, expected) in cases {
        let class = env.other_class(name, json!({"pathPattern": pattern}));
        let volume = env.bound(&env.claim_with(name, merged(class, &metadata)));
        assert_eq!(volume.path, expected.replace("NS", &env.id).replace("PV", &volume.name));
        assert!(env.stat(&volume.path).is_dir());
    }
}

#[test]
fn an_unknown_or_broken_variable_is_named() {
    let (env, _controller) = serving(json!({}));
    for (name, pattern) in [("unknown", "${.PVC.nam}"), ("open", "${.PVC.name"), ("helm", "{{ .PVC.name }}")] {
        env.refused(&env.claim_with(name, env.other_class(name, json!({"pathPattern": pattern}))), &[pattern]);
    }
    assert!(env.export.tree().is_empty());
}

#[test]
fn a_missing_label_or_annotation_is_empty_text_with_a_warning() {
    let (env, _controller) = serving(json!({"pathPattern": "${.PVC.name}-${.PVC.labels.team}"}));
    let partly = env.bound(&env.claim("partly"));
    assert_eq!(partly.path, "partly-");
    env.event(&partly.claim.uid, "ProvisioningWarning", &["label", "team"]);

    let wholly = env.bound(&env.claim_with("wholly", env.other_class("dir", json!({"pathPattern": BY_ANNOTATION}))));
    assert_eq!(wholly.path, wholly.claim.default_directory());
    env.event(&wholly.claim.uid, "ProvisioningWarning", &["annotation", "dir", "default name"]);
}

#[test]
fn a_value_that_escapes_or_gives_the_root_is_quoted_and_can_be_corrected() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let values =
        ["../other-team", "a/../../b", "/", ".", ".//.", ".nfs-provisioner", "a/.NFS-provisioner-x", "a\u{1b}[2J\nb"];
    let claims: Vec<_> = values.iter().zip(0..).map(|(value, n)| env.claim_at(&format!("data-{n}"), value)).collect();
    for (value, claim) in values.iter().zip(&claims) {
        env.refused(claim, &[&format!("{value:?}")]);
    }
    assert!(env.export.tree().is_empty());
    env.api.patch(&claims[0].api_path(), &annotations(json!({"dir": "my-team"})));
    assert_eq!(env.bound(&claims[0]).path, "my-team");
}

#[test]
fn a_value_is_never_read_as_a_variable() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    assert_eq!(env.bound(&env.claim_at("data", "${.PVC.name}")).path, "${.PVC.name}");
}

#[test]
fn a_path_at_the_limits_works_and_one_past_them_is_refused() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let room = 1024 - env.export.on_server("").len();
    let of_length = |length: usize| format!("{}/", "d".repeat(199)).repeat(6)[..length].to_owned();
    env.archived(&env.claim_at("longest-name", &"n".repeat(255)));
    env.archived(&env.claim_at("longest-path", &of_length(room)));
    env.refused(&env.claim_at("long-name", &"n".repeat(256)), &["255 bytes"]);
    env.refused(&env.claim_at("wide-name", &"é".repeat(128)), &["255 bytes"]);
    env.refused(&env.claim_at("long-path", &of_length(room + 1)), &["1024 bytes"]);
    env.refused(&env.claim_at("huge", &"x/".repeat(100_000)), &["1024 bytes"]);
}

#[test]
fn a_class_of_csi_driver_nfs_puts_its_data_where_it_says_or_nowhere() {
    let env = TestEnv::new();
    let folder = env.export.on_server("k8s/");
    let sub_dir = "${pvc.metadata.namespace}/${pvc.metadata.name}";
    env.class(json!({"server": "NAS.example", "share": folder, "subdir": sub_dir, "onDelete": "delete"}));
    let _controller = env.controller().env("NFS_SERVER_ALIASES", "nas.example").start();
    let named = env.volume("data");
    assert_eq!(named.path, format!("k8s/{}/data", env.id));
    let plain = env.filled(&env.claim_with("plain", env.other_class("plain", json!({"share": folder}))));
    assert_eq!(plain.path, format!("k8s/{}", plain.claim.default_directory()));
    assert_eq!([env.release(&named), env.release(&plain)], [Erased, Archived]);

    let refusals = [
        (json!({"server": OTHER_SERVER}), "nfs.serverAliases"),
        (json!({"share": "/elsewhere"}), "127.0.0.1:/elsewhere"),
        (json!({"share": env.export.on_server("../other")}), ".."),
        (json!({"subDir": "a", "pathPattern": "b"}), "they differ"),
    ];
    for (number, (parameters, words)) in refusals.into_iter().enumerate() {
        let class = env.other_class(&number.to_string(), parameters);
        env.refused(&env.claim_with(&format!("refused-{number}"), class), &[words]);
    }
}
