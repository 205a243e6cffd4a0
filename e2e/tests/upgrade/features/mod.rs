//! Snapshots, open cut-overs, limits, disks, `csi` PVs, and what a move leaves on the former export.

mod opening;
mod scene;

use e2e::has_root;

use crate::fixture;

#[test]
fn those_of_59981ce_open_whole() {
    if has_root() {
        opening::assert_opens_whole(include_str!("../fixtures/59981ce/features.txt"));
    }
}

#[test]
#[ignore = "slow"]
fn todays_open_whole() {
    if has_root() {
        opening::assert_opens_whole(&fixture::keep_if_asked("features", scene::play()));
    }
}
