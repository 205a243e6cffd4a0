//! The controller reviews its own access, and says what is missing.

use crate::steps::*;

fn of_kind<'a>(env: &'a TestEnv, kind: &str) -> &'a Value {
    env.rbac.iter().find(|object| object["kind"] == kind).expect("the chart has one")
}

/// Waits until the API server's authorizer has caught up with a change of a rule.
fn await_access(env: &TestEnv, rule: &Value, verb: &Value, allowed: bool) {
    let resource = text(&rule["resources"][0]);
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let user =
        format!("system:serviceaccount:{}:{}", env.id, text(&of_kind(env, "ServiceAccount")["metadata"]["name"]));
    let attributes = json!({
        "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource, "verb": verb,
        "name": rule["resourceNames"][0], "namespace": env.id,
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
        "spec": {"user": user, "resourceAttributes": attributes},
    });
    until("the authorizer to catch up", || env.api.create(&review)["status"]["allowed"] == allowed);
}

#[test]
fn taking_away_any_one_verb_is_noticed() {
    let env = with_class(json!({}));
    let controller = env.start();
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    env.pod_using("db-0", &volume.claim, json!({}));
    controller.terminate();
    let mut tried = 0;
    for role in ["ClusterRole", "Role"].map(|kind| of_kind(&env, kind)) {
        for (index, rule) in role["rules"].as_array().unwrap().iter().enumerate() {
            // `volume_snapshots` takes these away.
            let is_optional = text(&rule["apiGroups"][0]).ends_with("snapshot.storage.k8s.io");
            for verb in rule["verbs"].as_array().unwrap().iter().filter(|_| !is_optional) {
                let mut rules = role["rules"].clone();
                // A rule must have some verb.
                rules[index]["verbs"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .filter(|v| *v == verb)
                    .for_each(|v| *v = "none".into());
                env.api.patch(&path_of(role), &json!({"rules": rules}));
                await_access(&env, rule, verb, false);

                let controller = env.controller().spawn();
                let missing = [text(verb), text(&rule["resources"][0])];
                // Only a cut-over needs these, so an install with the released RBAC stays ready.
                if ["pods", "poddisruptionbudgets"].contains(&missing[1]) {
                    controller.logged(&["leading"]);
                    controller.ready();
                    let restore = ["restore", "data", "-n", &env.id, "--from", &id, "--restart", "--dry-run"];
                    assert_says(&env.controller().as_administrator().run(&restore).refused(), &missing);
                } else {
                    controller.logged(&missing);
                    let (status, reasons) = controller.http("/readyz");
                    assert_eq!(status, 503, "ready without {missing:?}");
                    assert_says(&reasons, &missing);
                }

                env.api.patch(&path_of(role), &json!({"rules": role["rules"]}));
                await_access(&env, rule, verb, true);
                tried += 1;
            }
        }
    }
    assert!(tried >= 20, "only {tried} verbs were tried");
}

#[test]
fn a_role_in_another_namespace_is_explained_and_the_printed_role_fixes_it() {
    let env = with_class(json!({}));
    let namespace = env.namespace("pod");
    let controller = env.controller().env("POD_NAMESPACE", &namespace).spawn();
    let claim = env.claim("data");
    for verb in ["create", "get", "list", "watch", "update"] {
        controller.logged(&[verb, "leases", &namespace]);
    }
    env.refused(&claim, &["leases", &namespace]);
    assert_eq!((controller.http("/healthz").0, controller.http("/readyz").0), (200, 503));

    run_with_input(env.cluster.kubectl().args(["apply", "-f", "-"]), &printed_yaml(&controller)).ok();
    env.bound(&claim);
    controller.ready();
}

fn printed_yaml(controller: &Controller) -> String {
    controller.logged(&["RoleBinding"]);
    let log = controller.log();
    let from_yaml = log.lines().skip_while(|line| !line.starts_with("apiVersion") && *line != "---");
    // A line of the log starts with its date.
    from_yaml.take_while(|line| !line.starts_with(char::is_numeric)).collect::<Vec<_>>().join("\n")
}
