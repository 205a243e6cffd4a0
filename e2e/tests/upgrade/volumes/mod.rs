//! A volume of each policy, a record in each state, and interrupted provisioning and reclaiming.

mod opening;
mod scene;

use e2e::has_root;

use crate::fixture;

#[test]
fn those_of_141427c_open_whole() {
    if has_root() {
        opening::assert_opens_whole(include_str!("../fixtures/141427c/volumes.txt"));
    }
}

#[test]
fn those_of_59981ce_open_whole() {
    if has_root() {
        opening::assert_opens_whole(include_str!("../fixtures/59981ce/volumes.txt"));
    }
}

#[test]
#[ignore = "slow"]
fn todays_open_whole() {
    if has_root() {
        opening::assert_opens_whole(&fixture::keep_if_asked("volumes", scene::play()));
    }
}
