//! Rule 17: neither an archive's dates nor the controller's clock are trusted.

use std::time::{Duration, Instant};

use jiff::SignedDuration;

use crate::steps::*;

#[test]
fn an_old_archive_that_a_backup_brings_back_is_watched_before_it_expires() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [watched, brief] = ["watched", "brief"].map(|name| env.archived(&env.claim(name)).0);
    controller.terminate();
    for (volume, seconds) in [(&watched, 3600), (&brief, 3)] {
        env.make_overdue(volume);
        env.edit_record(volume, "archived", json!({"retentionSeconds": seconds}));
    }
    let start = Instant::now();
    let _controller = env.start();
    until("the archive with the brief retention to expire", || env.data_of(&brief) == Erased);
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!(env.data_of(&watched), Archived);
}

#[test]
fn no_archive_expires_while_a_claim_that_may_own_it_lacks_its_directory() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let archives = ["data", "renamed", "whole"].map(|name| env.archived(&env.claim(name)).0);
    let claims = ["data", "new", "whole"].map(|name| env.volume(name));
    env.api.patch(&claims[1].claim.api_path(), &restoring("renamed"));
    controller.terminate();
    archives.iter().for_each(|archive| env.make_overdue(archive));
    claims[..2].iter().for_each(|volume| std::fs::remove_dir_all(env.export.path(&volume.path)).unwrap());

    let _controller = env.start();
    until("the archive of the claim that has its directory to expire", || env.data_of(&archives[2]) == Erased);
    stays(A_WHILE, "the others are there", || archives[..2].iter().all(|archive| env.data_of(archive) == Archived));
    env.event(&claims[1].claim.uid, "VolumeDirectoryMissing", &[&archives[1].name]);
}

#[test]
fn an_impossible_date_neither_expires_an_archive_nor_makes_older_data_the_newest() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [[future, newest], [_, past]] = ["a", "b"].map(|name| [(); 2].map(|()| env.archived(&env.claim(name)).0));
    controller.terminate();
    let next_year = jiff::Timestamp::now() + SignedDuration::from_hours(365 * 24);
    env.edit_record(&future, "archived", json!({"releasedAt": next_year}));
    env.edit_record(&past, "archived", json!({"releasedAt": "1970-01-01T00:00:00Z"}));
    env.annotate_class("autoRestore", "true");

    let _controller = env.start();
    stays(A_WHILE, "the archive of 1970 is there", || env.data_of(&past) == Archived);
    for (name, expected) in [("a", &newest), ("b", &past)] {
        let path = env.bound(&env.claim(name)).path;
        assert_eq!(env.place_of(expected), Some(path));
    }
}

#[test]
fn an_archive_that_was_made_by_a_clock_a_year_ahead_is_not_the_newest_for_ever() {
    let env = with_class(json!({"archiveRetention": "1h"}));
    let proxy = Proxy::start(&env.cluster);
    let clock = Clock::right();
    let _controller = env.controller().via(&proxy).with_clock(&clock).start();
    let (oldest, _) = env.archived(&env.claim("data"));
    clock.set_off_by(SignedDuration::from_hours(365 * 24));
    env.archived(&env.claim("data"));
    env.annotate_class("archiveRetention", "2h");
    stays(A_WHILE, "the archive that looks a year old is there", || env.data_of(&oldest) == Archived);
    clock.set_off_by(SignedDuration::ZERO);
    let (newest, _) = env.archived(&env.claim("data"));
    let path = env.bound(&env.claim_with("data", restoring("data"))).path;
    assert_eq!(env.place_of(&newest), Some(path));
}
