//! Values typed loosely render the same manifests as their usual spelling.

use crate::rendered::Rendered;

#[track_caller]
fn assert_same(clean: &str, variants: &[&str]) {
    let expected = Rendered::with(clean);
    assert_ne!(expected, Rendered::with(""), "{clean} changes nothing");
    for variant in variants {
        assert_eq!(Rendered::with(variant), expected, "{variant}");
    }
}

#[test]
fn the_export_in_other_spellings() {
    assert_same(
        "nfs: {server: files.test, path: /srv/Data}",
        &[
            "nfs: {server: ' Files.TEST ', path: ' /srv/Data/ '}",
            "nfs: {server: files.test/, path: //srv/./Data//}",
            "nfs: {server: 'files.test:/srv/Data/'}",
            "nfs: {server: 'files.test:/srv/Data', path: /srv/Data/}",
            "nfs: {server: 'NFS://files.test/srv/Data'}",
            "nfs: {server: null, path: 'files.test:/srv/Data'}",
            r#"nfs: {server: "files.test\r", path: "/srv/Data\r\n"}"#,
            "\u{feff}nfs:\r\n  server: files.test\r\n  path: /srv/Data\r\n",
        ],
    );
}

#[test]
fn ipv6_with_or_without_brackets() {
    let clean = "nfs: {server: '[2001:db8::a]', path: /srv}";
    assert_eq!(Rendered::with(clean).one("PersistentVolume")["spec"]["nfs"]["server"], "[2001:db8::a]");
    assert_same(
        clean,
        &[
            "nfs: {server: '2001:DB8::A', path: /srv}",
            "nfs: {server: '[2001:db8::a]:/srv'}",
            "nfs: {server: '2001:db8::a:/srv'}",
            "nfs: {server: 'nfs://[2001:db8::a]/srv'}",
        ],
    );
}

#[test]
fn lists_as_text() {
    assert_same(
        "{nfs: {mountOptions: [nfsvers=4.1, hard]}, provisionerAliases: [a/b, c]}",
        &[
            "{nfs: {mountOptions: 'nfsvers=4.1, hard,'}, provisionerAliases: 'a/b , c'}",
            "{nfs: {mountOptions: ['NFSVERS = 4.1,Hard', null]}, provisionerAliases: [' a/b', c, c]}",
        ],
    );
    let quoted = Rendered::with(r#"nfs: {mountOptions: ['context="u:r:T:s0:c1,c2"']}"#);
    assert_eq!(quoted.one("StorageClass")["mountOptions"][0], r#"context="u:r:T:s0:c1,c2""#);
}

#[test]
fn booleans_numbers_and_choices_in_any_case() {
    assert_same(
        "{replicaCount: 2, strategyType: RollingUpdate, rbac: {create: false}, log: {format: json},
          image: {pullPolicy: Never}, nfs: {defaultUid: 1000680000, defaultMode: '0770'},
          storageClass: {defaultClass: true, allowVolumeExpansion: false, reclaimPolicy: Retain, autoRestore: true}}",
        &[
            "{replicaCount: ' 2', strategyType: rollingupdate, rbac: {create: 'False'}, log: {format: JSON},
          image: {pullPolicy: never}, nfs: {defaultUid: '1000680000 ', defaultMode: ' 0770'},
          storageClass: {defaultClass: ' TRUE', allowVolumeExpansion: 'no', reclaimPolicy: 'retain ', autoRestore: 1}}",
        ],
    );
}

#[test]
fn the_image_in_one_field() {
    let clean = "image: {repository: 'registry.test:5000/ours', tag: '1.10'}";
    assert_eq!(Rendered::with(clean).pod()["containers"][0]["image"], "registry.test:5000/ours:1.10");
    assert_same(clean, &["image: {repository: ' registry.test:5000/ours:1.10'}"]);
}

#[test]
fn empty_keys_are_unset() {
    let empty = "{labels: , tolerations: , resources: , extraStorageClasses: , usageInterval: , podDisruptionBudget: ,
        replicaCount: , metrics: , image: {tag: , pullPolicy: }, nfs: {mountOptions: , defaultUid: , volumeName: },
        storageClass: {onDelete: , pathPattern: , annotations: , reclaimPolicy: , uid: }}";
    assert_eq!(Rendered::with(empty), Rendered::with(""));
    assert_eq!(Rendered::with("{labels: {a: }, podLabels: {b: }}"), Rendered::with(""));
}

#[test]
fn an_empty_list_or_map_in_the_wrong_brackets_is_unset() {
    let empty = "{labels: [], podLabels: '', tolerations: {}, resources: [], nodeSelector: [], affinity: '',
        imagePullSecrets: {}, extraStorageClasses: '', nfs: {mountOptions: {}}, storageClass: {annotations: ''}}";
    assert_eq!(Rendered::with(empty), Rendered::with(""));
}

#[test]
fn access_modes_as_a_list_or_abbreviated() {
    let once = ["[ReadWriteOnce]", "[ReadOnlyMany, readwriteonce]", "RWO", "ReadWriteOncePod"];
    let once = once.map(|modes| format!("storageClass: {{accessModes: {modes}}}"));
    assert_same("storageClass: {accessModes: ReadWriteOnce}", &once.each_ref().map(String::as_str));
    for many in ["[ReadWriteOnce, ReadWriteMany]", "'ReadWriteMany,ReadWriteOnce'", "[]"] {
        assert_eq!(Rendered::with(&format!("storageClass: {{accessModes: {many}}}")), Rendered::with(""), "{many}");
    }
}
