//! What black-box tests cannot reach: the last checks before a write, and the bounds of a walk.
#![expect(clippy::disallowed_methods)]

mod comparing;
mod mirroring;
mod several;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use nix::errno::Errno;
use parking_lot::Mutex;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use tempfile::TempDir;

use super::{
    copy::CopyRequest,
    error::FsError,
    progress::Progress,
    root::Export,
    walk::{Folder, MAX_DEPTH, Walker},
    write_gate::WriteGate,
};
use crate::model::{
    error::{Explain, Retry},
    fixtures::{address, path},
    paths::export_path::ExportPath,
    settings::permissions::Permissions,
};

/// An export with the empty directories `a` and `b`, and the inode of `a`.
fn export() -> (TempDir, Export, u64) {
    let root = TempDir::new().unwrap();
    ["a", "b"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
    let export = Export::new(root.path().into(), address(), true).behind(WriteGate::new(|| true));
    let inode = export.stat(&path("a")).unwrap().inode;
    (root, export, inode)
}

fn shell(dir: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(dir).status().unwrap().success(), "{script}");
}

/// Makes modes bind this thread, and those that it starts, even if it is root's.
fn drop_capabilities() {
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None).unwrap() })
        .unwrap();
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
fn a_file_that_goes_stale_is_opened_anew_but_not_for_ever() {
    let (_root, export, _) = export();
    export.write_file(&path("status"), b"old").unwrap();
    let root = export.root().unwrap();
    let newest = root.read_newest("status", |file| match io::read_to_string(file.file()).unwrap() {
        text if text == "old" => {
            export.write_file(&path("status"), b"new").unwrap();
            Err(Errno::ESTALE)
        }
        text => Ok(text),
    });
    assert_eq!(newest.as_deref(), Ok("new"));
    assert_eq!(root.read_newest("status", |_| Err::<(), _>(Errno::ESTALE)), Err(Errno::ESTALE));
}

#[test]
fn only_a_reserved_name_is_erased() {
    let (root, export, _) = export();
    assert!(export.erase(&path("a"), &Progress::default()).is_err());
    assert!(root.path().join("a").exists());
}

#[test]
fn nothing_is_written_behind_a_closed_gate() {
    let (root, export, inode) = export();
    assert!(
        export.behind(WriteGate::new(|| false)).rename(&path("a"), inode, &path("c")).unwrap_err().is_gate_closed()
    );
    assert!(root.path().join("a").exists());
}

#[test]
fn only_two_listed_spellings_are_two_entries() {
    let (_root, export, _) = export();
    let lists_both = |parent, one, other| export.lists_both(&path(parent), one, other).unwrap();
    assert!(lists_both("", "a", "b"));
    assert!(!lists_both("", "a", "A") && !lists_both("", "a", "a") && !lists_both("absent", "a", "b"));
}

/// Makes `a` one directory too deep to copy, with a path longer than any call takes. Returns the deepest's parent, open.
fn bury(root: &TempDir) -> fs::File {
    let mut parent = fs::File::open(root.path().join("a")).unwrap();
    for _ in 0..MAX_DEPTH {
        let child = through(&parent).join("x".repeat(255));
        fs::create_dir(&child).unwrap();
        parent = fs::File::open(child).unwrap();
    }
    fs::create_dir(through(&parent).join("last")).unwrap();
    parent
}

fn through(dir: &fs::File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(dir)).into()
}

fn failed_copy(export: &Export, source: &str) -> FsError {
    let request = CopyRequest {
        from: None,
        source: path(source),
        staging: ExportPath::default().child(".nfs-provisioner-copy-x"),
        permissions: Permissions::default(),
        regroup: None,
        owners: Default::default(),
        least: None,
        check_room: false,
        limit: None,
        needs_lock: false,
    };
    export.copy(&request, &Progress::default()).unwrap_err()
}

#[test]
fn a_copy_that_cannot_succeed_waits_until_its_entry_changes() {
    let (root, export, _) = export();
    let parent = bury(&root);
    let last = through(&parent).join("last");
    let error = failed_copy(&export, "a");
    assert_eq!(error.retry(), Retry::AfterChange);
    assert!(error.to_string().len() < 1024, "an event has no room for: {error}");
    assert!(export.is_unchanged(&error));

    // Longer than a tick of the clock that dates files.
    thread::sleep(Duration::from_millis(20));
    fs::write(last.join("file"), "a write is no change").unwrap();
    assert!(export.is_unchanged(&error));
    fs::set_permissions(&last, fs::Permissions::from_mode(0o701)).unwrap();
    assert!(!export.is_unchanged(&error));

    let error = failed_copy(&export, "a");
    thread::sleep(Duration::from_millis(20));
    // Like a new ACL, this changes only the ctime.
    fs::set_permissions(&last, fs::Permissions::from_mode(0o701)).unwrap();
    assert!(!export.is_unchanged(&error));

    let error = failed_copy(&export, "a");
    fs::rename(root.path().join("a"), root.path().join("moved")).unwrap();
    symlink("moved", root.path().join("a")).unwrap();
    assert!(!export.is_unchanged(&error));
}

#[test]
fn a_copy_that_may_succeed_later_is_tried_again() {
    let (_root, export, _) = export();
    assert_eq!(failed_copy(&export, "absent").retry(), Retry::Backoff);
    let stat = export.stat(&path("a")).unwrap();
    let retry = |errno| FsError::new(errno, "").blocked_by("a".into(), &stat).retry();
    for errno in [Errno::ENOSPC, Errno::EDQUOT, Errno::EIO, Errno::ESTALE, Errno::EMFILE, Errno::EBUSY, Errno::EROFS] {
        assert_eq!(retry(errno), Retry::Backoff, "{errno}");
    }
    assert_eq!(retry(Errno::ECANCELED), Retry::Reread);
}

#[test]
fn a_closed_folder_is_reopened_only_if_it_is_the_same_directory() {
    let (root, export, inode) = export();
    fs::create_dir(root.path().join("a/below")).unwrap();
    let walker = Walker::with_budgets(0, 0, 1);
    let top = walker.top(export.root().unwrap());
    let folder = top.enter(export.open(&path("a")).unwrap()).unwrap();
    let _below = folder.enter(export.open(&path("a/below")).unwrap()).unwrap();
    let reopened = || folder.dir().and_then(|dir| dir.stat()).map(|stat| stat.inode);
    assert_eq!(reopened(), Ok(inode));
    fs::rename(root.path().join("a"), root.path().join("moved")).unwrap();
    assert_eq!(reopened(), Err(Errno::ESTALE));
    fs::rename(root.path().join("b"), root.path().join("a")).unwrap();
    assert_eq!(reopened(), Err(Errno::ESTALE));
}

#[derive(Default)]
struct Visits {
    /// How many entries of each folder are being visited now.
    running: BTreeMap<PathBuf, usize>,
    most_folders: usize,
    total: usize,
}

fn count_visits(folder: &Folder, visits: &Mutex<Visits>) -> nix::Result<()> {
    let count = |change: isize| {
        let mut visits = visits.lock();
        let running = visits.running.entry(folder.path.to_path_buf()).or_default();
        *running = running.strict_add_signed(change);
        visits.most_folders = visits.most_folders.max(visits.running.values().filter(|count| **count > 0).count());
    };
    folder.visit(|entry| {
        count(1);
        visits.lock().total += 1;
        thread::sleep(Duration::from_micros(200));
        let below = folder.dir()?.open_dir(&entry.name);
        let visited = below.map_or(Ok(()), |below| count_visits(&folder.enter(below)?, visits));
        count(-1);
        visited
    })?
}

#[test]
fn past_the_budget_only_one_chain_of_wide_folders_is_open() {
    const BRANCHES: usize = 8;
    const DEPTH: usize = 6;
    const FILES: usize = 20;
    let (root, export, _) = export();
    for branch in 0..BRANCHES {
        let mut dir = root.path().join("a");
        for _ in 0..DEPTH {
            dir.push(format!("branch-{branch}"));
            fs::create_dir(&dir).unwrap();
            (0..FILES).for_each(|file| fs::write(dir.join(file.to_string()), "").unwrap());
        }
    }
    let visits = Mutex::default();
    let walker = Walker::with_budgets(BRANCHES, 0, 0);
    count_visits(&walker.top(export.open(&path("a")).unwrap()), &visits).unwrap();
    let visits = visits.into_inner();
    assert_eq!(visits.total, BRANCHES * DEPTH * (FILES + 1));
    assert_eq!(visits.most_folders, 1 + DEPTH);
}
