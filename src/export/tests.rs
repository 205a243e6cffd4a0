//! The last checks before a write, which no caller should ever trip.
#![expect(clippy::disallowed_methods)]

use std::fs;

use nix::errno::Errno;
use tempfile::TempDir;

use super::{progress::Progress, root::Export, write_gate::WriteGate};
use crate::model::fixtures::{address, path};

/// An export with the empty directories `a` and `b`, and the inode of `a`.
fn export() -> (TempDir, Export, u64) {
    let root = TempDir::new().unwrap();
    ["a", "b"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
    let export = Export::new(root.path().into(), address(), true).behind(WriteGate::new(|| true));
    let inode = export.stat(&path("a")).unwrap().inode;
    (root, export, inode)
}

#[test]
fn a_rename_moves_only_the_directory_that_was_judged_and_replaces_nothing() {
    let (_root, export, inode) = export();
    let rename = |from, to| export.rename(&path(from), inode, &path(to)).map_err(|fault| fault.errno);
    assert_eq!(
        [rename("b", "c"), rename("a", "b"), rename("a", "c")],
        [Err(Errno::ESTALE), Err(Errno::EEXIST), Ok(())]
    );
}

#[test]
fn only_a_reserved_name_is_erased() {
    let (root, export, _) = export();
    assert!(export.erase(&path("a"), &Progress::default()).is_err());
    assert!(root.path().join("a").exists());
}

#[test]
fn nothing_is_written_behind_a_shut_fence() {
    let (root, export, inode) = export();
    assert!(
        export.behind(WriteGate::new(|| false)).rename(&path("a"), inode, &path("c")).unwrap_err().is_gate_closed()
    );
    assert!(root.path().join("a").exists());
}
