//! What some tests need of the machine. Where it is missing they end early, but under `CI` they fail.

use std::fs::File;
use std::process::Command;

use nix::{sys::statvfs::statvfs, unistd::geteuid};

use crate::programs::variable;
use crate::run;

/// Gives `is_met`, for a test that returns early without `requirement`. Panics instead if the variable `CI` is set.
#[must_use]
#[track_caller]
pub fn can_run(requirement: &str, is_met: bool) -> bool {
    check(requirement, is_met, variable("CI").is_some())
}

/// `can_run`, for a test that changes owners.
#[must_use]
#[track_caller]
pub fn has_root() -> bool {
    can_run("root", geteuid().is_root())
}

/// `can_run`, for a test that mounts something: see `Launch::after_mounting`.
#[must_use]
#[track_caller]
pub fn has_user_namespaces() -> bool {
    can_run("user namespaces", run(Command::new("unshare").args(["--map-root-user", "--mount", "true"])).success)
}

/// `can_run`, for a test whose export ignores case.
#[must_use]
#[track_caller]
pub fn has_fuse() -> bool {
    let may_mount = geteuid().is_root() || Command::new("fusermount3").arg("--version").output().is_ok();
    can_run("/dev/fuse, and root or fusermount3", may_mount && File::open("/dev/fuse").is_ok())
}

/// The exports are temporary folders, and a scheduled snapshot keeps out of the last tenth of its export.
pub(crate) fn assert_room_for_snapshots() {
    let folder = std::env::temp_dir();
    let space = statvfs(&folder).expect("the temporary folder exists");
    assert!(
        space.blocks_available() > space.blocks() / 10,
        "the tests need a tenth of the filesystem of {folder:?} to be free. Free some space, or set TMPDIR"
    );
}

#[track_caller]
fn check(requirement: &str, is_met: bool, is_ci: bool) -> bool {
    assert!(is_met || !is_ci, "this test needs {requirement}, and no test may be skipped where CI is set");
    if !is_met {
        eprintln!("skipped: needs {requirement}");
    }
    is_met
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn a_test_runs_only_if_its_requirement_is_met() {
        assert!(check("root", true, false) && check("root", true, true));
        assert!(!check("root", false, false));
    }

    #[test]
    #[should_panic(expected = "needs root")]
    fn a_test_that_cannot_run_fails_in_ci() {
        check("root", false, true);
    }
}
