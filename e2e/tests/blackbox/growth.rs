//! Many records do not make the work for one claim any larger. `make bench` times the same.

use std::time::Duration;

use crate::steps::*;

/// Copies an archive's record, and makes its directory, once for each number. `cluster` is whose they are.
fn plant_archives(env: &TestEnv, original: &(Volume, String), cluster: &str, numbers: std::ops::Range<usize>) {
    let (volume, archive) = original;
    let record = merged(env.record(volume, "archived"), &json!({"cluster": cluster})).to_string();
    for number in numbers {
        let pv = format!("{}{number:012}", &volume.name[..28]);
        std::fs::create_dir(env.export.path(&archive.replace(&volume.name, &pv))).unwrap();
        env.export.write(&env.export.record_path(cluster, &pv), &record.replace(&volume.name, &pv));
    }
}

#[test]
fn a_delete_reads_only_the_records_that_have_changed() {
    const RECORDS: usize = 4000;
    let (env, controller) = serving(json!({}));
    let original = env.archived(&env.claim("original"));
    controller.terminate();
    for (cluster, first) in [(OTHER_CLUSTER, 0), (&env.cluster.id(), RECORDS)] {
        plant_archives(&env, &original, cluster, first..first + RECORDS);
    }
    let counter = SlowExport::new(&env.export, 0);
    let _controller = counter.controller(&env).start();
    let volume = env.bound(&env.claim("data"));
    env.record(&volume, "live");
    counter.assert_delayed(2 * RECORDS);

    plant_archives(&env, &original, OTHER_CLUSTER, 2 * RECORDS..2 * RECORDS + 1);
    env.reclaim(&volume);
    let calls = counter.take_calls();
    // The slow audit of all records goes on meanwhile.
    assert!(calls < RECORDS / 2, "{calls} calls");
}

#[test]
fn refused_claims_are_not_reconciled_for_the_volumes_of_others() {
    const REFUSED: usize = 20;
    const DELETED: usize = 10;
    let env = with_class(json!({}));
    let controller = env.controller().env("LOG_LEVEL", "debug").start();
    let volumes: Vec<_> = (0..DELETED).map(|number| env.volume(&format!("good-{number}"))).collect();
    let refused: Vec<_> =
        (0..REFUSED).map(|number| env.claim_with(&format!("refused-{number}"), restoring("typo"))).collect();
    refused.iter().for_each(|claim| drop(env.refused(claim, &["no archive"])));

    let attempts =
        || controller.log().lines().filter(|line| line.contains("/refused-") && line.contains("reconciled")).count();
    let before = attempts();
    let start = std::time::Instant::now();
    volumes.iter().for_each(|volume| env.reclaim(volume));
    // Each is looked at again every 10 s in any case.
    let periodic = REFUSED * (1 + start.elapsed().div_duration_f32(Duration::from_secs(10)) as usize);
    assert!(before >= REFUSED && attempts() - before <= periodic, "{before} and then {} attempts", attempts());
}

#[test]
#[ignore = "slow"]
fn past_the_limit_on_records_it_warns_and_keeps_serving() {
    let env = TestEnv::new();
    let class = env.class(json!({}));
    let controller = env.start();
    let original = env.archived(&env.claim("original"));
    controller.terminate();
    plant_archives(&env, &original, &env.cluster.id(), 0..100_000);
    let _controller = env.start();
    env.event(text(&class["metadata"]["uid"]), "ClassWarning", &["100000 records", "memory"]);
    let volume = env.bound(&env.claim("data"));
    env.reclaim(&volume);
    env.record(&volume, "archived");
}
