//! Cron expressions, time zones and tiers, under a clock that is set.

use crate::steps::*;

#[test]
fn a_cron_schedule_takes_its_snapshots_in_its_zone_and_tiers_thin_them() {
    let settings =
        json!({"snapshotEvery": "30 2 * * *", "timeZone": "asia/tokyo", "snapshotsKept": "daily=2, monthly=2"});
    let env = with_class(settings);
    let (proxy, clock) = (Proxy::start(&env.cluster), Clock::right());
    let controller = env.controller().via(&proxy).with_clock(&clock).start();
    let volume = env.volume("data");
    let unwilling =
        env.bound(&env.claim_with("unwilling", annotations(json!({"nfs-provisioner/snapshotEvery": "never"}))));
    let dates = || Vec::from_iter(env.snapshots().iter().map(|row| text(&row["takenAt"])[..16].to_owned()));
    // Nothing tells the controller that its clock has been set, but a change to the class makes it look.
    let set_clock = |time: &str| {
        clock.set_to(format!("{time}:05Z").parse().unwrap());
        env.api.patch(&env.class_path(), &annotations(json!({"clock": time})));
    };
    for time in ["2090-01-30T12:00", "2090-01-30T17:30", "2090-02-03T20:00", "2090-02-04T17:31"] {
        set_clock(time);
        until(&format!("a snapshot at {time}"), || dates().last().is_some_and(|last| last[..15] == time[..15]));
    }
    set_clock("2090-02-05T17:28");
    let kept = ["2090-01-30T17:30", "2090-02-03T20:00", "2090-02-04T17:31"];
    until("the first to be thinned", || dates().len() == kept.len());
    stays(A_WHILE, "none is taken before its time", || dates().iter().map(|it| &it[..15]).eq(kept.map(|it| &it[..15])));
    let interval = controller.metric("volume_snapshot_interval_seconds", &[("persistentvolumeclaim", "data")]).unwrap();
    assert!((86_000.0..86_400.0).contains(&interval), "{interval}");

    let rows = env.controller().run(&["volumes", "-o", "json"]).json();
    let [covered, other] = [&volume, &unwilling].map(|it| row(&rows, "claim", &it.claim.name));
    assert_eq!((&covered["snapshotEvery"], &other["snapshotEvery"]), (&json!("30 2 * * *"), &Value::Null));
    assert!(text(&covered["firstSnapshotAt"]).starts_with("2090-01-30T17:3"), "{covered:#}");
    assert_says(&env.controller().run(&["volumes"]).ok(), &["COVERED", " no "]);
}

#[test]
fn a_bad_expression_or_zone_gets_an_event_that_names_it() {
    let env = TestEnv::new();
    let class = env.class(json!({"snapshotEvery": "0 25 * * *"}));
    let _controller = env.start();
    env.event(text(&class["metadata"]["uid"]), "ClassWarning", &["snapshotEvery", "0 25 * * *", "the hour"]);
    let claim = env.claim("data");
    env.refused(&claim, &["the hour"]);
    env.annotate_class("timeZone", "Berlin");
    env.annotate_class("snapshotEvery", "@daily");
    env.refused(&claim, &["timeZone", "Europe/Berlin"]);
    env.annotate_class("timeZone", "Europe/Berlin");
    env.bound(&claim);
}
