//! What a comparison says of a copy that was made ahead.

use std::fs;

use nix::{errno::Errno, unistd::geteuid};

use super::{bury, drop_capabilities, export, failed_copy, shell};
use crate::{
    export::{Comparison, Export, FsError, Pace, Progress, WriteGate},
    model::{fixtures::path, quota::amount::Amount},
};

const TREE: &str = "mkdir -p a/inner/deep; seq 9999 >a/inner/deep/file; ln a/inner/deep/file a/twin; seq 5000 >a/top
    ln -s top a/link; mkfifo a/pipe; : >a/empty; echo x >a/.nfs-provisioner-x; touch -d @1000.5 a/top";

fn compare(export: &Export) -> Comparison {
    export.compare(&path("copy"), export, &path("a"), &Progress::default()).unwrap()
}

#[test]
fn an_absent_copy_lacks_all_that_the_source_takes() {
    let ((root, from, _), (_other, export, _)) = (export(), export());
    shell(root.path(), TREE);
    let reserved = from.open(&path("a")).unwrap().stat_entry(".nfs-provisioner-x".as_ref()).unwrap().allocated;
    let source = Amount::from(from.measure(&path("a"), Pace::Full, &Progress::default()).unwrap());
    assert_eq!(source.inodes, 8);
    let compare =
        |export: &Export, source| export.compare(&path("no/copy"), &from, &path(source), &Progress::default());
    let missing_bytes = source.bytes + reserved;
    let expected =
        Comparison { source, missing_bytes, differing: Amount::default(), is_equal: false, unreadable: None };
    assert_eq!(compare(&export, "a"), Ok(expected));
    assert_eq!(compare(&export, "absent").unwrap_err().errno, Errno::ENOENT);
    assert!(compare(&export.behind(WriteGate::new(|| false)), "a").unwrap_err().is_gate_closed());
}

#[test]
fn each_kind_of_difference_is_counted_on_its_side() {
    let chown = if geteuid().is_root() { "chown 7 top" } else { "chmod 400 top" };
    for (change, lacks_top, differing, is_equal) in [
        (":", false, 0, true),
        ("touch -d @1000 top; touch inner; : >.nfs0123456789abcdef", false, 0, true),
        ("rm top", true, 0, false),
        ("rm empty", false, 0, false),
        ("touch -d @1000.25 top", true, 1, false),
        ("echo >>top; touch -d @1000.5 top", true, 1, false),
        ("rm top; mkdir top; : >top/below", true, 2, false),
        ("ln -sf twin link", false, 1, false),
        ("mkdir -p inner/more/below; seq 9 >inner/more/below/file", false, 3, false),
        ("chmod 600 top", false, 0, false),
        ("chmod 701 .", false, 0, false),
        (chown, false, 0, false),
    ] {
        let (root, export, _) = export();
        shell(root.path(), &format!("umask 22; {TREE}; cp -a a copy; cd copy; {change}"));
        let top = export.open(&path("a")).unwrap().stat_entry("top".as_ref()).unwrap().allocated;
        let found = compare(&export);
        let expected = (if lacks_top { top } else { 0 }, differing, is_equal, None);
        assert_eq!(
            (found.missing_bytes, found.differing.inodes, found.is_equal, found.unreadable),
            expected,
            "{change}"
        );
        assert!(differing < 2 || lacks_top || found.differing.bytes > 0);
    }
}

#[test]
fn what_cannot_be_read_gets_the_error_of_the_copier() {
    drop_capabilities();
    for closed in ["a/top", "a/inner/deep", "a"] {
        let (root, export, _) = export();
        shell(root.path(), &format!("{TREE}; cp -a a copy; chmod 0 {closed}"));
        let found = compare(&export);
        assert_eq!((found.is_equal, found.unreadable), (false, Some(failed_copy(&export, "a"))), "{closed}");
        shell(root.path(), &format!("chmod 700 {closed}"));
    }
    let (root, export, _) = export();
    bury(&root);
    fs::create_dir(root.path().join("copy")).unwrap();
    let cause = |error: FsError| (error.cause, error.fix);
    assert_eq!(compare(&export).unreadable.map(cause), Some(cause(failed_copy(&export, "a"))));
}
