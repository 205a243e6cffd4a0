//! Claims that populators, backup tools and Kubernetes make. The tests play those tools.

use crate::steps::*;

const DAY: u64 = 86_400;

/// The cluster has none of the tools' kinds, so its garbage collector leaves such a claim alone.
fn owned_by(api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn backup_of(source: &str) -> Value {
    merged(clone_of(source), &owned_by("volsync.backube/v1alpha1", "ReplicationSource", "hourly", "none"))
}

fn populated() -> Value {
    json!({"spec": {"dataSourceRef": {"apiGroup": "example.com", "kind": "Filler", "name": "seed"}}})
}

/// Gives a volume's PV to a Pending claim, and deletes the one that had it.
fn hand_over(env: &TestEnv, volume: &Volume, to: &Claim) -> Volume {
    let claim_ref = json!({"namespace": to.namespace, "name": to.name, "uid": to.uid, "resourceVersion": null});
    env.api.patch(&volume.api_path(), &json!({"spec": {"claimRef": claim_ref}}));
    env.delete_claim(&volume.claim);
    env.api.patch(&to.api_path(), &json!({"metadata": {"labels": {"wakes": "the-binder"}}}));
    env.bound(to)
}

#[test]
fn a_stand_in_gets_a_directory_of_its_own_with_the_real_claims_mode() {
    let (env, _controller) = serving(json!({"pathPattern": "${.PVC.namespace}/${.PVC.annotations.dir}"}));
    let mode = annotations(json!({"k8s-sigs.io/nfs-directory-mode": "0750"}));
    let [first, second] = [("a", mode), ("b", json!({}))].map(|(suffix, patch)| {
        let real = env.claim_in(&env.namespace(suffix), "data", merged(populated(), &patch));
        let prime = env.filled(&env.claim(&format!("prime-{}", real.uid)));
        assert_eq!(prime.path, prime.claim.default_directory());
        hand_over(&env, &prime, &real)
    });
    assert_eq!([env.mode(&first.path), env.mode(&second.path)], [0o750, 0o777]);

    // Velero copies the real claim's annotations.
    let download = merged(restoring("long-gone"), &owned_by("velero.io/v2alpha1", "DataDownload", "one", "none"));
    for (name, patch) in [("restore-x7", download), (&format!("tmp-pvc-{}", first.claim.uid), json!({}))] {
        let volume = env.bound(&env.claim_with(name, patch));
        assert_eq!(volume.path, volume.claim.default_directory());
    }

    // Its archive is of the namespace that it has passed to.
    let namespace = &first.claim.namespace;
    let uid = env.api.get(&format!("/api/v1/namespaces/{namespace}")).unwrap()["metadata"]["uid"].take();
    until("its record to follow", || env.record(&first, "live")["origin"]["namespaceUid"] == uid);
    assert_eq!(env.release(&first), Archived);
    assert_eq!(Some(env.bound(&env.claim_in(namespace, "back", restoring("data"))).path), env.place_of(&first));
}

#[test]
fn a_shared_directory_whose_pv_passes_to_another_namespace_is_reported() {
    let (env, _controller) = serving(json!({"pathPattern": "${.PVC.namespace}"}));
    let [stays, passes] = ["stays", "passes"].map(|name| env.volume(name));
    let passed = hand_over(&env, &passes, &env.claim_in(&env.namespace("other"), "data", populated()));
    for volume in [&stays, &passed] {
        env.event(&volume.claim.uid, "VolumeShared", &[&stays.name, &passed.name, "two namespaces"]);
    }
}

#[test]
fn a_claim_with_a_selector_waits_for_its_pv_without_a_warning() {
    let (env, _controller) = serving(json!({}));
    let labels = json!({"velero.io/dynamic-pv-restore": env.id});
    let claim = env.claim_with("data", json!({"spec": {"selector": {"matchLabels": labels}}}));
    env.event(&claim.uid, "Provisioning", &["selector", "make the claim again"]);
    let stand_in = env.volume("restore");
    env.api.patch(&stand_in.api_path(), &json!({"metadata": {"labels": labels}}));
    assert_eq!(hand_over(&env, &stand_in, &claim).name, stand_in.name);
    assert_eq!(env.reasons(&claim.uid), ["Provisioning"]);
}

#[test]
fn only_a_scratch_volumes_archive_expires_after_a_day() {
    let (env, _controller) = serving(json!({}));
    env.volume("source");
    let pod = env.api.get(&env.pod_using("web-0", &env.claim("unrelated"), json!({}))).unwrap();
    let of_pod = || owned_by("v1", "Pod", "web-0", text(&pod["metadata"]["uid"]));
    let retention = |volume: &Volume| {
        env.reclaim(volume);
        env.record(volume, "archived")["retentionSeconds"].as_u64()
    };
    let in_class = |suffix, time| merged(of_pod(), &env.other_class(suffix, json!({"archiveRetention": time})));
    env.archived(&env.claim("precious"));
    let cases = [
        ("web-0-cache", of_pod(), Some(DAY)),
        ("volsync-src", backup_of("source"), Some(DAY)),
        ("web-0-week", in_class("week", "7d"), Some(7 * DAY)),
        ("web-0-forever", in_class("forever", "forever"), None),
        ("web-0-restored", merged(of_pod(), &restoring("precious")), None),
        ("data-web-0", of_pod(), None),
        ("clone", clone_of("source"), None),
    ];
    for (name, patch, expected) in cases {
        assert_eq!(retention(&env.bound(&env.claim_with(name, patch))), expected, "{name}");
    }

    let owned_later = env.volume("web-0-later");
    env.api.patch(&owned_later.claim.api_path(), &of_pod());
    assert_eq!(retention(&owned_later), None);
    let rescued = env.filled(&env.claim_with("web-0-rescued", of_pod()));
    assert_eq!(retention(&hand_over(&env, &rescued, &env.claim_with("kept", populated()))), None);
}

#[test]
fn copies_of_one_source_that_pile_up_get_a_warning() {
    let (env, _controller) = serving(json!({}));
    let id = env.snapshot(&env.volume("source"));
    env.volume("other");
    let rounds = [clone_of("source"), restoring(&id), clone_of("other"), clone_of("source")];
    let earlier = rounds.map(|patch| env.archived(&env.claim_with("round", patch)).0);
    let last = env.bound(&env.claim_with("round", restoring(&id)));
    env.event(&last.claim.uid, "ProvisioningWarning", &["3 earlier copies", "onDelete"]);
    assert!(earlier.iter().all(|volume| !env.reasons(&volume.claim.uid).contains(&"ProvisioningWarning".into())));
}

#[test]
fn a_second_copy_on_a_retained_path_is_told_that_on_delete_is_the_cause() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "onDelete": "retain"}));
    env.volume("source");
    env.reclaim(&env.bound(&env.claim_with("volsync-src", backup_of("source"))));
    let second = env.claim_with("volsync-src", backup_of("source"));
    env.refused(&second, &[&format!("onDelete of class {} is retain", env.id)]);
}
