//! Claims that are as large as Kubernetes allows do not take the controller's memory.

use std::fs;

use e2e::{Claim, Cluster, Controller, PATIENCE, TestEnv, merged, within};
use serde_json::{Map, Value, json};

const CLAIMS: usize = 250;
const ANNOTATION_BYTES: usize = 250 * 1024;

fn peak_mebibytes(controller: &Controller) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().find_map(|word| word.parse::<usize>().ok()).unwrap() / 1024
}

/// Every other claim has its bulk in one annotation, and the rest have it in many.
fn large_claim(env: &TestEnv, class: &str, number: usize) -> Claim {
    let count = if number.is_multiple_of(2) { 1 } else { 250 };
    let filler = |key| (format!("filler-{key}"), Value::from("x".repeat(ANNOTATION_BYTES / count)));
    let annotations = merged(Map::from_iter((0..count).map(filler)).into(), &json!({"dir": format!("dir-{number}")}));
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": class}});
    env.claim_with(&format!("{class}-{number}"), patch)
}

#[test]
fn large_pending_claims_take_little_memory_whether_they_are_ours_or_not() {
    // On a cluster of its own, since every other test's controller would have to read these claims too.
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({"pathPattern": "${.PVC.annotations.dir}"}));
    env.class_with(json!({"metadata": {"name": "theirs"}, "provisioner": "example.com/other"}));
    env.class_with(json!({"metadata": {"name": "refusing"}, "parameters": {"onDelete": "unreadable"}}));
    let watching = env.start();
    env.bound(&env.claim("first"));
    let before = peak_mebibytes(&watching);

    for number in 0..CLAIMS {
        large_claim(&env, "theirs", number);
    }
    let refused: Vec<_> = (0..CLAIMS / 2).map(|number| large_claim(&env, "refusing", number)).collect();
    let serve = |controller: &Controller, number| {
        env.event(&refused[refused.len() - 1].uid, "ProvisioningFailed", &["unreadable"]);
        let claim = large_claim(&env, &env.id, number);
        // A debug build first has to read 90 MiB of claims, while the sweeps take most of the processor.
        let volume = within(5 * PATIENCE, "a large claim to be Bound", || env.volume_of(&claim));
        assert_eq!(volume.path, format!("dir-{number}"));
        let peak = peak_mebibytes(controller);
        println!("peak memory: {peak} MiB, and {before} MiB without the claims");
        assert!(peak < before + 16, "{peak} MiB, and {before} MiB without the claims");
    };
    serve(&watching, 0);
    watching.terminate();
    serve(&env.start(), 1);
}
