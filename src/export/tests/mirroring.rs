//! What the passes of a mirror set aside, read and make.

use std::{
    fs,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::Duration,
};

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::{drop_capabilities, export, shell};
use crate::{
    export::{Export, FsError, Mirroring, Progress, WriteGate},
    model::{
        fixtures::path,
        paths::{export_path::ExportPath, names::move_paths},
    },
};

struct Move {
    roots: [TempDir; 2],
    from: Export,
    to: Export,
    volume: ExportPath,
}

impl Move {
    fn of(volume: &str) -> Self {
        let ((old, from, _), (new, to, _)) = (export(), export());
        fs::create_dir_all(old.path().join(volume)).unwrap();
        Self { roots: [old, new], from, to, volume: path(volume) }
    }

    fn source(&self) -> PathBuf {
        self.roots[0].path().join(self.volume.as_str())
    }

    fn copy(&self) -> PathBuf {
        self.roots[1].path().join(move_paths(&self.volume)[0].as_str())
    }

    fn copy_ahead(&self) {
        shell(&self.source(), &format!("cp -a . {}", self.copy().display()));
    }

    /// Returns the bytes that were read.
    fn try_pass(&self, to: &Export) -> Result<u64, FsError> {
        let [staging, work] = move_paths(&self.volume);
        let (from, source, aside) = (self.from.clone(), self.volume.clone(), Some(self.volume.sibling("aside")));
        let progress = Progress::default();
        to.mirror(
            &Mirroring { from, source, staging, work, aside, has_disk: false, may_lose_owners: false },
            &progress,
        )?;
        Ok(progress.bytes.load(Relaxed))
    }

    /// Changes the source, makes a pass, and returns all that has been set aside.
    fn pass_after(&self, change: &str) -> Vec<String> {
        shell(&self.source(), change);
        self.try_pass(&self.to).unwrap();
        assert_eq!(picture(&self.copy()), picture(&self.source()));
        picture(&self.roots[1].path().join("aside"))
    }
}

/// Each entry's path, with the content of a file or the target of a symlink.
fn picture(top: &Path) -> Vec<String> {
    let listed = Command::new("find").arg(top).args(["-mindepth", "1", "-printf", "%P\\n"]).output().unwrap().stdout;
    let describe = |name: &str| match (fs::read_link(top.join(name)), fs::read_to_string(top.join(name))) {
        (Ok(target), _) => format!("{name}>{}", target.display()),
        (_, Ok(text)) => format!("{name}={}", text.trim()),
        _ => name.into(),
    };
    let mut entries: Vec<_> = String::from_utf8(listed).unwrap().lines().map(describe).collect();
    entries.sort();
    entries
}

/// Lets the source's files grow old enough to be noted as unchanged.
fn settle() {
    thread::sleep(Duration::from_millis(2100));
}

const TREE: &str = "mkdir -p d/e; echo 1 >f; echo 1 >d/e/g; echo 1 >h; ln h twin; ln -s f link";

#[test]
fn what_a_move_wrote_itself_is_never_set_aside() {
    drop_capabilities();
    let moving = Move::of("volume");
    assert!(moving.pass_after(&format!("{TREE}; chmod 555 d/e")).is_empty());
    assert!(moving.pass_after("echo 22 >f; echo 22 >h").is_empty());
    settle();
    // One pass reads the files again, and the next trusts its notes. Neither may forget whose they are.
    for change in [":", ":", "echo 333 >f; rm h; ln -sf d link; chmod 755 d/e; rm -r d; echo 3 >d", "rm *"] {
        assert_eq!(moving.pass_after(change), [""; 0], "{change}");
    }
    assert!(!moving.roots[1].path().join("aside").exists());
}

#[test]
fn what_was_copied_ahead_is_set_aside_however_often_it_was_found_equal() {
    let moving = Move::of("volume");
    shell(&moving.source(), TREE);
    moving.copy_ahead();
    settle();
    for change in [":", "echo ours >d/e/new; mkdir d/made", ":"] {
        assert!(moving.pass_after(change).is_empty());
    }
    let expected = ["d", "d/e", "d/e/g=1", "f=1", "h=1", "link>f", "twin=1"];
    assert_eq!(moving.pass_after("echo 22 >f; echo 22 >h; ln -sf h link; rm -r d"), expected);
    assert_eq!(moving.pass_after("rm *"), expected);
}

#[test]
fn each_version_that_somebody_else_wrote_is_kept() {
    let moving = Move::of("volume");
    moving.pass_after("mkdir d; echo 1 >f");
    for version in [2, 3] {
        // Only the ctime gives this away, and it needs a tick of the clock.
        thread::sleep(Duration::from_millis(20));
        shell(&moving.copy(), &format!("echo {version} >f; touch -r {}/f f", moving.source().display()));
        moving.pass_after(":");
    }
    shell(&moving.copy(), "echo theirs >d/g");
    assert_eq!(moving.pass_after("rmdir d"), ["d", "d/g=theirs", "f=2", "f~2=3"]);
}

#[test]
fn a_file_that_goes_during_the_pass_that_copies_it_is_not_set_aside() {
    let moving = Move::of("volume");
    moving.copy_ahead();
    shell(&moving.copy(), "echo theirs >extra");
    shell(&moving.source(), "echo 1 >brief");
    thread::sleep(Duration::from_millis(20));
    let (source, copy) = (moving.source().join("brief"), moving.copy().join("brief"));
    let removing = WriteGate::new(move || {
        _ = copy.exists() && fs::remove_file(&source).is_ok();
        true
    });
    moving.try_pass(&moving.to.behind(removing)).unwrap();
    assert_eq!(moving.pass_after(":"), ["extra=theirs"]);
}

#[test]
fn a_pass_that_fails_still_notes_what_it_wrote() {
    drop_capabilities();
    let moving = Move::of("volume");
    shell(&moving.source(), "mkdir d; : >d/closed; chmod 0 d/closed");
    moving.try_pass(&moving.to).unwrap_err();
    assert!(moving.pass_after("rm -rf d").is_empty());
}

#[test]
fn the_holes_of_a_file_that_was_copied_ahead_are_not_read() {
    const SIZE: u64 = 256 << 20;
    for (in_source, in_copy, is_kept) in
        [(&[0][..], &[][..], true), (&[], &[0], true), (&[1], &[], false), (&[], &[1], false)]
    {
        let moving = Move::of("volume");
        moving.copy_ahead();
        let files = [(moving.source(), in_source), (moving.copy(), in_copy)].map(|(folder, bytes)| {
            let file = fs::File::create_new(folder.join("sparse")).unwrap();
            file.set_len(SIZE).unwrap();
            file.write_all_at(b"both", SIZE / 4).and(file.write_all_at(bytes, SIZE / 2)).unwrap();
            file
        });
        assert!(moving.try_pass(&moving.to).unwrap() < 1 << 20);
        let now = fs::metadata(moving.copy().join("sparse")).unwrap();
        assert_eq!(now.ino() == files[1].metadata().unwrap().ino(), is_kept);
        assert!(now.blocks() < 2048);
        shell(&moving.source(), &format!("cmp sparse {}/sparse", moving.copy().display()));
    }
}

#[test]
fn only_the_parents_that_a_mirror_makes_become_like_those_of_the_source() {
    for may_chown in [geteuid().is_root(), false] {
        let moving = Move::of("a/team/app/volume");
        let chown = if geteuid().is_root() { "chown 7:0 a/team" } else { ":" };
        shell(moving.roots[0].path(), &format!("chmod 700 a; chmod 750 a/team; chmod 2771 a/team/app; {chown}"));
        shell(moving.roots[1].path(), "chmod 775 a");
        if !may_chown {
            drop_capabilities();
        }
        moving.try_pass(&moving.to).unwrap();
        let [old, team, app] = ["a", "a/team", "a/team/app"].map(|folder| moving.to.stat(&path(folder)).unwrap());
        assert_eq!([old.mode, team.mode, app.mode], [0o775, 0o750, 0o2771]);
        assert_eq!(team.uid, if may_chown { 7 } else { geteuid().as_raw() });
        assert_eq!(moving.to.names_in(&path("a")).unwrap(), ["team"]);
    }
}
