//! The objects that each of the chart's values renders.

use std::collections::BTreeMap;

use e2e::text;
use serde_json::json;

use crate::rendered::{Rendered, name_of, template};

#[test]
fn the_root_is_a_retained_pair_bound_in_advance() {
    let rendered = Rendered::with("nfs: {path: /srv, mountOptions: [nfsvers=4.1], reclaimPolicy: Delete}");
    let pv = rendered.one("PersistentVolume");
    let claim = rendered.one("PersistentVolumeClaim");
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(pv["spec"]["nfs"], json!({"server": "nas.test", "path": "/srv"}));
    assert_eq!(pv["spec"]["mountOptions"], json!(["nfsvers=4.1"]));
    assert_eq!(pv["spec"]["claimRef"], json!({"namespace": "storage", "name": name_of(claim)}));
    assert_eq!(claim["spec"]["volumeName"], name_of(pv));
    assert_eq!(claim["spec"]["storageClassName"], "");
    assert_eq!(rendered.pod()["volumes"][0]["persistentVolumeClaim"]["claimName"], name_of(claim));
}

#[test]
fn the_root_has_no_option_that_caches_for_longer_and_the_classes_keep_them() {
    let options = ["nocto", "actimeo=4", "acregmin=4", "acregmax=61", "acdirmin=31", "acdirmax=0x258"];
    for option in options.into_iter().chain(["lookupcache=all", "fsc", "fsc=tag", "softreval"]) {
        let rendered = Rendered::with(&format!("nfs: {{mountOptions: 'hard,{option},sharecache'}}"));
        assert_eq!(rendered.one("PersistentVolume")["spec"]["mountOptions"], json!(["hard", "nosharecache"]));
        assert_eq!(rendered.one("StorageClass")["mountOptions"], json!(["hard", option, "sharecache"]));
    }
}

#[test]
fn the_root_shares_no_cache_with_a_class_that_caches_for_longer() {
    for values in ["storageClass: {mountOptions: [NoCto]}", "extraStorageClasses: [{name: b, mountOptions: [fsc]}]"] {
        assert_eq!(Rendered::with(values).one("PersistentVolume")["spec"]["mountOptions"], json!(["nosharecache"]));
    }
}

#[test]
fn a_root_with_other_options_keeps_them_and_its_name() {
    let options = json!(["hard", "noac", "actimeo=3", "acdirmin=30", "acregmax=60", "lookupcache=positive", "nofsc"]);
    let rendered = Rendered::with(&json!({"nfs": {"mountOptions": options}}).to_string());
    assert_eq!(rendered.one("PersistentVolume")["spec"]["mountOptions"], options);
    // As version 0.1.0 of the chart names it. Another name would replace the PV and the pod at an upgrade.
    assert_eq!(name_of(rendered.one("PersistentVolume")), "r-nfs-provisioner-root-9b91c5b0");
}

#[test]
fn the_pod_has_two_capabilities_and_no_user() {
    let rendered = Rendered::with("");
    let container = &rendered.pod()["containers"][0];
    let capabilities = json!({"drop": ["ALL"], "add": ["SETUID", "SETGID"]});
    let context =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": capabilities});
    assert_eq!(container["securityContext"], context);
    assert_eq!(rendered.pod()["securityContext"], json!({"seccompProfile": {"type": "RuntimeDefault"}}));
    assert_eq!(container["livenessProbe"]["httpGet"]["path"], "/healthz");
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/readyz");
    assert!(container["resources"]["limits"]["memory"].is_string());
}

#[test]
fn every_variable_has_a_value() {
    let rendered = Rendered::with(
        "
nfs: {path: /srv/$(x), serverAliases: [nas, 192.0.2.1], defaultMode: '2770', defaultUid: 1000000000, defaultGid: 0}
storageClass: {provisionerName: example.com/nfs}
provisionerAliases: [fuseim.pri/ifs, old]
formerClusters: [00000000-0000-4000-8000-00000000000a, 00000000-0000-4000-8000-00000000000b]
mountPath: /mnt
localExport: true
actAsOwner: false
leaderElection: {enabled: false, leaseDuration: 30s}
usageInterval: 0
httpAddress: 0.0.0.0:9090
log: {format: json, level: debug}
extraEnv: [{name: KUBECONFIG, value: /etc/kubeconfig}]",
    );
    let expected = BTreeMap::from([
        ("PROVISIONER_NAME", "example.com/nfs"),
        ("PROVISIONER_ALIASES", "fuseim.pri/ifs,old"),
        ("NFS_SERVER", "nas.test"),
        ("NFS_PATH", "/srv/$$(x)"),
        ("NFS_SERVER_ALIASES", "nas,192.0.2.1"),
        ("NFS_DEFAULT_MODE", "2770"),
        ("NFS_DEFAULT_UID", "1000000000"),
        ("NFS_DEFAULT_GID", "0"),
        ("MOUNT_PATH", "/mnt"),
        ("FORMER_CLUSTERS", "00000000-0000-4000-8000-00000000000a,00000000-0000-4000-8000-00000000000b"),
        ("LOCAL_EXPORT", "true"),
        ("ACT_AS_OWNER", "false"),
        ("ENABLE_LEADER_ELECTION", "false"),
        ("LEASE_DURATION", "30s"),
        ("USAGE_INTERVAL", "0"),
        ("HTTP_ADDR", "0.0.0.0:9090"),
        ("LOG_FORMAT", "json"),
        ("LOG_LEVEL", "debug"),
        ("KUBECONFIG", "/etc/kubeconfig"),
    ]);
    assert_eq!(rendered.variables(), expected);
    let container = &rendered.pod()["containers"][0];
    assert_eq!(container["ports"][0]["containerPort"], 9090);
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/mnt");
}

#[test]
fn every_class_parameter_has_a_value_in_any_number_of_classes() {
    let rendered = Rendered::with(
        r#"
nfs: {mountOptions: [hard]}
storageClass: {onDelete: retain, mountPermissions: "0770", uid: 4294967294, gid: 0, allowClaimPermissions: false}
extraStorageClasses:
  - name: plain
  - name: teams
    defaultClass: true
    pathPattern: 'a "b": ${.PVC.name} # \c'
    archiveOnDelete: false
    allowVolumeExpansion: false
    reclaimPolicy: Retain
    volumeBindingMode: WaitForFirstConsumer
    mountOptions: [nfsvers=3]
    allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
    allowSharing: true
    gidMin: 1000000000
    gidMax: 2000000000
    archiveRetention: 30d
    autoRestore: true
    measureUsage: false
"#,
    );
    let [first, plain, teams] = rendered.all("StorageClass")[..] else { panic!("not three classes") };
    assert_eq!(first["parameters"], json!({"archiveOnDelete": "true"}));
    let annotations = json!({
        "nfs-provisioner/mountPermissions": "0770", "nfs-provisioner/uid": "4294967294", "nfs-provisioner/gid": "0",
        "nfs-provisioner/allowClaimPermissions": "false", "nfs-provisioner/onDelete": "retain",
    });
    assert_eq!(first["metadata"]["annotations"], annotations);

    assert_eq!(plain["parameters"], json!({"archiveOnDelete": "true"}));
    assert_eq!(plain["mountOptions"], json!(["hard"]));
    assert_eq!(plain["allowVolumeExpansion"], true);
    assert_eq!(plain["provisioner"], rendered.variables()["PROVISIONER_NAME"]);

    assert_eq!(teams["parameters"], json!({"archiveOnDelete": "true", "pathPattern": r#"a "b": ${.PVC.name} # \c"#}));
    let annotations = json!({
        "storageclass.kubernetes.io/is-default-class": "true", "nfs-provisioner/allowSharing": "true",
        "nfs-provisioner/gidMin": "1000000000", "nfs-provisioner/gidMax": "2000000000",
        "nfs-provisioner/archiveRetention": "30d", "nfs-provisioner/autoRestore": "true",
        "nfs-provisioner/measureUsage": "false", "nfs-provisioner/onDelete": "delete",
    });
    assert_eq!(teams["metadata"]["annotations"], annotations);
    assert_eq!(teams["allowVolumeExpansion"], false);
    assert_eq!(teams["reclaimPolicy"], "Retain");
    assert_eq!(teams["volumeBindingMode"], "WaitForFirstConsumer");
    assert_eq!(teams["mountOptions"], json!(["nfsvers=3"]));
    assert_eq!(teams["allowedTopologies"][0]["matchLabelExpressions"][0]["key"], "zone");
}

#[test]
fn the_role_names_only_its_own_locks() {
    let rendered =
        Rendered::with("{storageClass: {provisionerName: Example.com/a_.NFS}, provisionerAliases: [fuseim.pri/ifs]}");
    let rules = &rendered.one("Role")["rules"];
    assert_eq!(rules[0]["verbs"], json!(["create"]));
    assert_eq!(rules[1]["resourceNames"], json!(["example.com-a.nfs"]));
    assert_eq!(rules[2]["resourceNames"], json!(["example.com-a.nfs", "fuseim.pri-ifs"]));

    let unelected = Rendered::with("leaderElection: {enabled: false}");
    assert!(!unelected.one("Role").to_string().contains("leases"));
    for word in ["secrets", "nodes", "*"] {
        assert!(!format!("{rules}{}", rendered.one("ClusterRole")["rules"]).contains(word), "RBAC has {word}");
    }
}

#[test]
fn several_replicas_get_a_budget_and_are_spread() {
    let one = Rendered::with("");
    assert!(one.all("PodDisruptionBudget").is_empty() && one.pod()["topologySpreadConstraints"].is_null());

    let three = Rendered::with("replicaCount: 3");
    let selector = &three.one("Deployment")["spec"]["selector"];
    assert_eq!(&three.one("PodDisruptionBudget")["spec"]["selector"], selector);
    assert_eq!(&three.pod()["topologySpreadConstraints"][0]["labelSelector"], selector);

    let declined = Rendered::with("{replicaCount: 3, podDisruptionBudget: {enabled: false}}");
    assert!(declined.all("PodDisruptionBudget").is_empty());
}

#[test]
fn labels_and_annotations_stay_text_and_leave_the_selector_alone() {
    let rendered = Rendered::with(
        r#"{labels: {app: mine, cost: 12345678}, podAnnotations: {scrape: true, note: "a: b\n{{ c }} "}}"#,
    );
    let metadata = &rendered.one("Deployment")["spec"]["template"]["metadata"];
    assert_eq!(metadata["labels"]["app"], "nfs-provisioner");
    assert_eq!(metadata["labels"]["cost"], "12345678");
    assert_eq!(metadata["annotations"], json!({"scrape": "true", "note": "a: b\n{{ c }} "}));
}

#[test]
fn the_service_monitor_finds_the_pods_and_keeps_the_claims_namespace() {
    let rendered = Rendered::with("metrics: {serviceMonitor: {enabled: true, labels: {release: prometheus}}}");
    let service = rendered.one("Service");
    let monitor = rendered.one("ServiceMonitor");
    assert_eq!(service["spec"]["selector"], rendered.one("Deployment")["spec"]["selector"]["matchLabels"]);
    assert_eq!(service["spec"]["ports"][0]["targetPort"], rendered.pod()["containers"][0]["ports"][0]["name"]);
    for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][key], value);
    }
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(monitor["spec"]["endpoints"][0]["honorLabels"], true);
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
}

#[test]
fn parts_can_be_left_to_the_administrator() {
    let values = "storageClass.create=false,rbac.create=false,serviceAccount.create=false,serviceAccount.name=mine";
    let rendered = Rendered::of(template("", &["--set", values]));
    let kinds: Vec<_> = rendered.0.iter().map(|object| text(&object["kind"])).collect();
    assert_eq!(kinds, ["PersistentVolume", "PersistentVolumeClaim", "Deployment"]);
    assert_eq!(rendered.pod()["serviceAccountName"], "mine");
}

#[test]
fn pod_labels_reach_only_the_pod_and_leave_the_selector_alone() {
    let rendered = Rendered::with(
        "{labels: {team: a}, podLabels: {team: b, mesh: false, app: x, release: x, app.kubernetes.io/name: x}}",
    );
    let deployment = rendered.one("Deployment");
    let labels = json!({
        "app": "nfs-provisioner", "release": "r", "team": "b", "mesh": "false",
        "app.kubernetes.io/name": "nfs-provisioner", "app.kubernetes.io/instance": "r",
    });
    assert_eq!(deployment["spec"]["template"]["metadata"]["labels"], labels);
    assert_eq!(deployment["spec"]["selector"]["matchLabels"], json!({"app": "nfs-provisioner", "release": "r"}));
    for object in &rendered.0 {
        let labels = &object["metadata"]["labels"];
        assert!(labels["team"] == "a" && labels["mesh"].is_null(), "{object}");
    }
}

#[test]
fn a_digest_pins_the_image() {
    let hex = "0a".repeat(32);
    for (values, name) in [
        (json!({"digest": format!("sha256:{hex}")}), "registry.test/ours"),
        (json!({"digest": format!(" @SHA256:{hex}")}), "registry.test/ours"),
        (json!({"digest": hex, "tag": "1.10"}), "registry.test/ours:1.10"),
        (json!({"digest": hex, "repository": "registry.test:5000/ours:2"}), "registry.test:5000/ours:2"),
    ] {
        let rendered = Rendered::with(&json!({"image": values}).to_string());
        assert_eq!(rendered.pod()["containers"][0]["image"], format!("{name}@sha256:{hex}"));
    }
}

#[test]
fn a_port_alone_is_an_address() {
    let rendered = Rendered::with("httpAddress: 9090");
    assert_eq!(rendered.pod()["containers"][0]["ports"][0]["containerPort"], 9090);
    assert_eq!(rendered.variables()["HTTP_ADDR"], "9090");
}
