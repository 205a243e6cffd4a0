//! A namespace that is deleted, and whose name somebody else then gets.

use crate::steps::*;

/// Does the work of Kubernetes' own controller too, which would wait for seconds.
fn make_again(env: &TestEnv, name: &str) {
    let path = format!("/api/v1/namespaces/{name}");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    env.api.delete(&path);
    eventually("the namespace to go", || {
        let Some(going) = env.api.get(&path) else { return Some(()) };
        env.api.request("PUT", &format!("{path}/finalize"), Some(&merged(going, &json!({"spec": {"finalizers": []}}))));
        None
    });
    env.api.create(&namespace);
}

#[test]
fn an_earlier_namespaces_archive_needs_its_id_or_auto_restore() {
    let (env, controller) = serving(json!({}));
    let tenant = env.namespace("tenant");
    let (stale, _) = env.archived(&env.claim_in(&tenant, "twice", json!({})));
    env.archived(&env.claim_in(&tenant, "twice", json!({})));
    let stable = env.other_class("stable", json!({"pathPattern": BY_NAMESPACE_AND_NAME, "onDelete": "retain"}));
    let retained = env.filled(&env.claim_in(&tenant, "retained", stable.clone()));
    env.reclaim(&retained);
    let [(secret, place), (automatic, _), (older, _)] =
        ["secret", "automatic", "older"].map(|name| env.archived(&env.claim_in(&tenant, name, json!({}))));
    env.record(&older, "archived");
    controller.terminate();
    [&older, &stale].iter().for_each(|volume| env.edit_record(volume, "archived", json!({"origin": null})));
    let _controller = env.start();
    make_again(&env, &tenant);

    let id = env.id_of(&place);
    let by_name = env.claim_in(&tenant, "by-name", restoring("secret"));
    assert!(!env.refused(&by_name, &["earlier namespace", "ID", "autoRestore"]).contains(&id));
    env.refused(&env.claim_in(&tenant, "by-pv", restoring(&secret.name)), &["earlier namespace"]);
    env.refused(&env.claim_in(&tenant, "not-the-stale-one", restoring("twice")), &["earlier namespace"]);
    let heir = env.claim_in(&tenant, "retained", stable);
    env.event(&heir.uid, "ProvisioningWarning", &[&retained.name, "earlier namespace"]);
    let listed = env.refused(&env.claim_in(&tenant, "guess", restoring("s")), &["older"]);
    assert!(!listed.contains("secret") && !listed.contains("automatic"), "{listed}");

    env.api.patch(&by_name.api_path(), &restoring(&id));
    let restored = [
        (secret, by_name),
        (automatic, env.claim_in(&tenant, "automatic", env.other_class("auto", json!({"autoRestore": "true"})))),
        (older, env.claim_in(&tenant, "new", restoring("older"))),
    ];
    for (was, claim) in restored {
        assert_eq!(Some(env.bound(&claim).path), env.place_of(&was));
    }
}

#[test]
fn without_the_right_to_read_namespaces_claims_are_served_and_told() {
    let (env, controller) = serving(json!({}));
    env.archived(&env.claim("noted"));
    controller.terminate();
    let role = env.rbac.iter().find(|object| object["kind"] == "ClusterRole").unwrap();
    let mut rules = role["rules"].clone();
    let rule = rules.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"] == json!(["namespaces"]));
    rule.unwrap()["resourceNames"] = json!(["kube-system"]);
    env.api.patch(&path_of(role), &json!({"rules": rules}));
    let _controller = env.start();

    let (volume, _) = env.archived(&env.claim("data"));
    env.event(&volume.claim.uid, "ProvisioningWarning", &["may not read namespaces", "ClusterRole"]);
    assert_eq!(Some(env.bound(&env.claim_with("back", restoring("data"))).path), env.place_of(&volume));
    let waiting = env.claim_with("waiting", restoring("noted"));
    env.refused(&waiting, &["may not read namespaces", "ClusterRole"]);
}
