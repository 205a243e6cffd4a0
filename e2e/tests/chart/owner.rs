//! `actAsOwner`, and the pods that get its capabilities.

use e2e::TestEnv;
use serde_json::{Value, json};

use crate::release::{IMAGE, Release};
use crate::rendered::{Rendered, assert_has, pod_of, template};

fn capabilities(pod: &Value) -> &Value {
    &pod["containers"][0]["securityContext"]["capabilities"]
}

#[test]
fn only_a_pod_that_runs_as_root_gets_the_capabilities() {
    let openshift = ["--api-versions=security.openshift.io/v1"];
    for (values, flags, gets) in [
        // As after --reuse-values from a chart that lacked the key.
        ("actAsOwner: null", &[][..], true),
        ("actAsOwner: 'No'", &[], false),
        ("podSecurityContext: {runAsUser: 1000680000}", &[], false),
        ("podSecurityContext: {runAsNonRoot: true}", &[], false),
        ("securityContext: {runAsNonRoot: true}", &[], false),
        ("podSecurityContext: {runAsUser: 0}, securityContext: {runAsUser: 5}", &[], false),
        (
            "podSecurityContext: {runAsUser: 5, runAsNonRoot: true}, securityContext: {runAsUser: 0, runAsNonRoot: false}",
            &[],
            true,
        ),
        ("podSecurityContext: null, securityContext: null", &[], true),
        ("", &openshift, false),
        ("podSecurityContext: {runAsUser: 0}", &openshift, true),
    ] {
        let rendered = Rendered::of(template(&format!("{{{values}}}"), flags));
        let expected = if gets { json!(["SETUID", "SETGID"]) } else { Value::Null };
        assert_eq!(capabilities(rendered.pod())["add"], expected, "{values} {flags:?}");
    }
}

#[test]
fn they_are_added_to_those_that_the_values_give() {
    let rendered = Rendered::with("securityContext: {runAsGroup: 7, capabilities: {add: [CHOWN, SETGID]}}");
    assert_eq!(capabilities(rendered.pod()), &json!({"add": ["CHOWN", "SETGID", "SETUID"], "drop": ["ALL"]}));
    assert_eq!(rendered.pod()["containers"][0]["securityContext"]["runAsGroup"], 7);
    let refusal = template("securityContext: {capabilities: {add: CHOWN}}", &[]).refused();
    assert_has(&refusal, &["securityContext.capabilities is", "a map of lists"]);
}

#[test]
fn pod_security_baseline_admits_them_and_one_that_is_dropped_by_name_gets_a_warning() {
    let env = TestEnv::new();
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    env.api.patch(&format!("/api/v1/namespaces/{}", env.id), &labels);
    let release = Release::new(&env);
    release.install("").ok();
    release.await_pods(1, IMAGE);
    assert_eq!(capabilities(&release.list("api/v1", "pods")[0]["spec"])["add"], json!(["SETUID", "SETGID"]));

    let notes = release.upgrade("securityContext.capabilities.drop={SETUID}", &[]).ok();
    assert_has(&notes, &["WARNING", "names SETUID or SETGID", "actAsOwner=false"]);
    assert_eq!(capabilities(pod_of(&release.deployment())), &json!({"drop": ["SETUID"]}));
}
