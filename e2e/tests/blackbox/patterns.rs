//! From `pathPattern` to a directory.

use crate::steps::*;

#[test]
fn every_variable_and_spelling_of_a_pattern_gives_its_path() {
    let (bed, _controller) = serving(json!({}));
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
        let class = bed.other_class(name, json!({"pathPattern": pattern}));
        let volume = bed.bound(&bed.claim_with(name, merged(class, &metadata)));
        assert_eq!(volume.path, expected.replace("NS", &bed.id).replace("PV", &volume.name));
        assert!(bed.stat(&volume.path).is_dir());
    }
}

#[test]
fn an_unknown_or_broken_variable_is_named() {
    let (bed, _controller) = serving(json!({}));
    for (name, pattern) in [("unknown", "${.PVC.nam}"), ("open", "${.PVC.name"), ("helm", "{{ .PVC.name }}")] {
        bed.refused(&bed.claim_with(name, bed.other_class(name, json!({"pathPattern": pattern}))), &[pattern]);
    }
    assert!(bed.export.tree().is_empty());
}

#[test]
fn a_missing_label_or_annotation_is_empty_text_with_a_warning() {
    let (bed, _controller) = serving(json!({"pathPattern": "${.PVC.name}-${.PVC.labels.team}"}));
    let partly = bed.bound(&bed.claim("partly"));
    assert_eq!(partly.path, "partly-");
    bed.event(&partly.claim.uid, "ProvisioningWarning", &["label", "team"]);

    let wholly = bed.bound(&bed.claim_with("wholly", bed.other_class("dir", json!({"pathPattern": BY_ANNOTATION}))));
    assert_eq!(wholly.path, wholly.claim.default_directory());
    bed.event(&wholly.claim.uid, "ProvisioningWarning", &["annotation", "dir", "default name"]);
}

#[test]
fn a_value_that_escapes_or_gives_the_root_is_quoted_and_can_be_corrected() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let values =
        ["../other-team", "a/../../b", "/", ".", ".//.", ".nfs-provisioner", "a/.NFS-provisioner-x", "a\u{1b}[2J\nb"];
    let claims: Vec<_> = values.iter().zip(0..).map(|(value, n)| bed.claim_at(&format!("data-{n}"), value)).collect();
    for (value, claim) in values.iter().zip(&claims) {
        bed.refused(claim, &[&format!("{value:?}")]);
    }
    assert!(bed.export.tree().is_empty());
    bed.api.patch(&claims[0].api_path(), &annotations(json!({"dir": "my-team"})));
    assert_eq!(bed.bound(&claims[0]).path, "my-team");
}

#[test]
fn a_value_is_never_read_as_a_variable() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    assert_eq!(bed.bound(&bed.claim_at("data", "${.PVC.name}")).path, "${.PVC.name}");
}

#[test]
fn a_path_at_the_limits_works_and_one_past_them_is_refused() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let room = 1024 - bed.export.on_server("").len();
    let of_length = |length: usize| format!("{}/", "d".repeat(199)).repeat(6)[..length].to_owned();
    bed.archived(&bed.claim_at("longest-name", &"n".repeat(255)));
    bed.archived(&bed.claim_at("longest-path", &of_length(room)));
    bed.refused(&bed.claim_at("long-name", &"n".repeat(256)), &["255 bytes"]);
    bed.refused(&bed.claim_at("wide-name", &"é".repeat(128)), &["255 bytes"]);
    bed.refused(&bed.claim_at("long-path", &of_length(room + 1)), &["1024 bytes"]);
    bed.refused(&bed.claim_at("huge", &"x/".repeat(100_000)), &["1024 bytes"]);
}
