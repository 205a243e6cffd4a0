//! `ls` and `cp`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;

use crate::steps::*;

fn bytes(parts: &[&[u8]]) -> std::ffi::OsString {
    OsStr::from_bytes(&parts.concat()).into()
}

fn cp(env: &TestEnv, source: impl AsRef<OsStr>, to: &Path) -> Outcome {
    env.controller().args(&["cp"]).arg(source).arg(to).run(&[])
}

#[test]
fn a_snapshot_and_an_archive_are_listed_and_copied_whatever_their_names() {
    let (env, controller) = serving(json!({}));
    let volume = env.volume("data");
    let live = env.export.path(&volume.path);
    plant_variety(&live);
    ODD_NAMES.iter().for_each(|name| fs::write(live.join("inner").join(bytes(&[name])), name).unwrap());
    symlink(env.outside(), live.join("out")).unwrap();
    env.chmod(&volume.file("top"), 0o6755);
    let snapshot = env.snapshot(&volume);
    env.reclaim(&volume);
    let here = scratch_dir("workstation");

    for id in [snapshot, env.id_of(&format!("archived-{}", volume.path))] {
        let ls = |arguments: &[&str]| env.controller().run(&[&["ls", &id], arguments].concat());
        assert_says(&ls(&[]).ok(), &["inner/", "link -> top", "6755", "1Mi"]);
        let inner = ls(&["/inner/"]).ok();
        assert_says(&inner, &[r"new\nline", r"\u{1b}[2Jescape", r"latin-\xe9\xff", "deep/"]);
        assert_eq!((inner.lines().count(), inner.contains('\x1b')), (8, false), "{inner}");
        assert_eq!(ls(&["top", "-o", "json"]).json()[0]["sizeBytes"], 4);
        assert_eq!(ls(&["out", "-o", "json"]).json()[0]["kind"], "symlink");
        for (path, words) in
            [("absent", "has nothing at"), ("out/.", ""), ("out/x", "no symlink"), ("inner/../..", "\"..\"")]
        {
            let listed = ls(&[path]);
            assert!(listed.success == words.is_empty() && listed.stderr.contains(words), "{path}: {listed:?}");
        }

        let whole = here.join(&id);
        assert_says(&cp(&env, &id, &whole).stderr, &["1 pipe, socket or device is left out"]);
        let original = env.export.path(&format!("archived-{}", volume.path));
        run(std::process::Command::new("diff")
            .args(["-r", "--no-dereference", "-x", "pipe"])
            .args([&original, &whole]))
        .ok();
        let [top, was, sparse] =
            [whole.join("top"), original.join("top"), whole.join("sparse")].map(|it| it.metadata().unwrap());
        assert_eq!((top.mode() & 0o7700, top.mtime(), sparse.blocks()), (0o700, was.mtime(), 0));
        assert_says(&cp(&env, format!("{id}:top"), &whole).refused(), &["exists", "new name"]);
        for name in ODD_NAMES {
            let one = here.join(bytes(&[id.as_bytes(), name]));
            cp(&env, bytes(&[id.as_bytes(), b":inner/", name]), &one).ok();
            assert_eq!(fs::read(one).unwrap(), name);
        }
    }
    let dangling = here.join("dangling");
    symlink(env.outside().join("new"), &dangling).unwrap();
    let id = &snapshot_ids(&env)[0];
    cp(&env, format!("{id}:top"), &dangling).refused();
    assert_says(&cp(&env, format!("{id}:absent"), &here.join("none")).refused(), &["has nothing at"]);
    assert_says(&cp(&env, "0123456789ab:top", &here.join("none")).refused(), &["no snapshot, archive or backup"]);
    assert!(!here.join("none").exists());
    assert_untouched(&env.outside());

    // A mounted export needs no provisioner.
    controller.kill();
    cp(&env, format!("{id}:top"), &here.join("alone")).ok();
}

#[test]
fn a_large_file_takes_no_memory_and_a_folder_that_is_swapped_meanwhile_is_not_followed() {
    const BYTES: u64 = 64 << 20;
    let (env, controller) = serving(json!({}));
    let volume = env.volume("data");
    for folder in ["a", "b", "c"] {
        env.export.write(&volume.file(&format!("{folder}/large")), "");
        let file = File::options().write(true).open(env.export.path(&volume.file(&format!("{folder}/large")))).unwrap();
        // One byte in each buffer keeps all of it from passing as a hole.
        (0..BYTES / 3).step_by(16 << 10).for_each(|offset| file.write_all_at(b"x", offset).unwrap());
    }
    env.reclaim(&volume);
    let archive = format!("archived-{}", volume.path);
    let (id, copy) = (env.id_of(&archive), scratch_dir("workstation").join("copy"));
    let peak = || {
        let status = fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap()
    };
    let before = peak();

    let partial = copy.with_file_name("partial");
    let interrupted = env.controller().args(&["cp", &id]).arg(&partial).spawn();
    until("the copy to begin", || partial.exists());
    interrupted.signal(nix::sys::signal::Signal::SIGINT);
    assert!(!interrupted.exited().success() && interrupted.log().contains("is incomplete"), "{}", interrupted.log());

    let command = env.controller().args(&["cp", &id]).arg(&copy).spawn();
    let first = eventually("the copy to begin", || copy.read_dir().ok()?.next()).unwrap().file_name();
    command.pause();
    assert_says(&env.controller().run(&["archives", "delete", &id, "--yes"]).refused(), &["waits for this data"]);
    // A pod that still has the archive mounted could do this.
    for folder in ["a", "b", "c"].map(|name| env.export.path(&archive).join(name)) {
        fs::rename(&folder, env.export.path("").join(folder.file_name().unwrap())).unwrap();
        symlink(env.outside(), &folder).unwrap();
    }
    command.resume();
    assert!(command.exited().success(), "{}", command.log());
    let folders = Vec::from_iter(copy.read_dir().unwrap().flatten().filter(|it| it.file_type().unwrap().is_dir()));
    assert!(folders.len() < 3 && folders.iter().all(|it| it.path().read_dir().unwrap().count() == 1), "{folders:?}");
    assert!(
        fs::read(copy.join(&first).join("large")).unwrap()
            == fs::read(env.export.path("").join(&first).join("large")).unwrap()
    );
    assert!(peak() - before < 8 << 10, "the controller has grown by {} KiB", peak() - before);
}

#[test]
fn a_look_inside_a_snapshot_costs_no_more_beside_many_others() {
    let (env, controller) = serving(json!({}));
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    controller.terminate();
    let slow = e2e::SlowExport::new(&env.export, 1);
    let _controller = slow.controller(&env).start();
    // Other work may add to one count.
    let fewest_calls = || {
        let calls = |_| {
            slow.take_calls();
            env.controller().run(&["ls", &id]).ok();
            slow.take_calls()
        };
        (0..5).map(calls).min().unwrap()
    };
    let alone = fewest_calls();
    (0..10).for_each(|_| drop(env.snapshot(&volume)));
    let beside_ten = fewest_calls();
    assert!(alone > 0 && beside_ten < alone + 10, "{alone} calls, and then {beside_ten}");
}
