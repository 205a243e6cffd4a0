//! `restore --only`, beside a tenant who goes on working.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::owners::acting::plant_two_users;
use crate::steps::*;

const WORK: &str = ".nfs-provisioner-restore";

fn only<'a>(env: &'a TestEnv, id: &str, path: impl AsRef<[u8]>) -> Launch<'a> {
    let path = [b"--only=", path.as_ref()].concat();
    env.controller().args(&["restore", "data", "--from", id, "--yes"]).arg(OsStr::from_bytes(&path))
}

#[test]
fn a_file_or_folder_comes_back_while_the_pod_runs_and_replaces_nothing() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let live = env.export.path(&volume.path);
    plant_variety(&live);
    let long = "n".repeat(255);
    let names = [&ODD_NAMES[..], &[long.as_bytes()]].concat();
    names.iter().for_each(|name| fs::write(live.join("empty").join(OsStr::from_bytes(name)), name).unwrap());
    let deep = picture(&live.join("inner/deep"));
    let id = env.snapshot(&volume);
    env.pod_using("app", &volume.claim, json!({}));

    fs::remove_dir_all(live.join("inner")).unwrap();
    only(&env, &id, "/inner/deep/").run(&[]).ok();
    assert_eq!(
        (picture(&live.join("inner/deep")), env.export.names(&volume.file("inner"))),
        (deep, vec!["deep".into()])
    );

    fs::write(live.join("top"), "newer").unwrap();
    let beside = format!("top.restored-{id}");
    assert_says(&only(&env, &id, "top").run(&["--dry-run"]).ok(), &["stays as it is", &beside]);
    assert_says(&only(&env, &id, "top").run(&[]).ok(), &[&format!("as {beside}")]);
    assert_eq!(["top", &beside].map(|name| fs::read_to_string(live.join(name)).unwrap()), ["newer", "top\n"]);
    assert_eq!(live.join(&beside).metadata().unwrap().nlink(), 1);
    assert_says(&only(&env, &id, "top").run(&[]).refused(), &[&beside, "exists already"]);
    env.event(&volume.claim.uid, "FilesRestored", &[&beside]);

    for name in &names {
        let output = only(&env, &id, [b"empty/", *name].concat()).run(&[]).ok();
        assert!(!output.contains('\x1b') && output.lines().count() == 3, "{output}");
        let copy = [&name[..name.len().min(233)], b".restored-", id.as_bytes()].concat();
        assert_eq!(fs::read(live.join("empty").join(OsStr::from_bytes(&copy))).unwrap(), *name);
    }
    for (path, words) in
        [("absent", "has nothing at"), ("link/x", "no symlink"), ("a/../top", "\"..\""), ("/", "below")]
    {
        assert_says(&only(&env, &id, path).run(&[]).refused(), &[words]);
    }
    assert!(!live.join(WORK).exists());
    assert_eq!(
        (env.bound(&volume.claim).uid, env.controller().run(&["archives", "-o", "json"]).json()),
        (volume.uid, json!([]))
    );
}

#[test]
fn a_tenant_who_swaps_or_makes_things_meanwhile_loses_nothing_and_leads_it_nowhere_else() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    let (live, outside) = (env.export.path(&volume.path), env.outside());
    env.export.write(&volume.file("folder/file"), "old");
    let id = env.snapshot(&volume);
    let meanwhile = |operation: &'static str, change: &dyn Fn()| {
        let gate = faults.hold(move |write| {
            write.phase == Phase::Before && write.operation == operation && write.path.ends_with("/file")
        });
        let command = only(&env, &id, "folder/file").spawn();
        gate.reached();
        change();
        gate.open();
        (command.exited().success(), command.log())
    };
    let swap = |name: &str| {
        fs::rename(live.join(name), live.join(format!("aside-{}", fastrand::u32(..)))).unwrap();
        symlink(&outside, live.join(name)).unwrap();
    };
    let unswap = |name: &str| fs::remove_file(live.join(name)).and_then(|()| fs::create_dir(live.join(name))).unwrap();

    fs::remove_file(live.join("folder/file")).unwrap();
    let (is_done, log) = meanwhile("link", &|| fs::write(live.join("folder/file"), "the tenant's").unwrap());
    assert!(is_done, "{log}");
    let [own, copy] = ["file".into(), format!("file.restored-{id}")]
        .map(|name| fs::read_to_string(live.join("folder").join(name)).unwrap());
    assert_eq!([own, copy], ["the tenant's", "old"]);
    assert_says(&only(&env, &id, "folder/file").run(&[]).refused(), &["exists already"]);
    fs::remove_file(live.join(format!("folder/file.restored-{id}"))).unwrap();

    let (is_done, log) = meanwhile("create", &|| swap("folder"));
    assert!(!is_done && log.contains("no longer a folder"), "{log}");
    unswap("folder");
    meanwhile("link", &|| swap("folder"));
    unswap("folder");
    let (is_done, log) = meanwhile("create", &|| swap(WORK));
    assert!(is_done && env.export.read(&volume.file("folder/file")).as_deref() == Some("old"), "{log}");
    assert_says(&only(&env, &id, "folder").run(&[]).refused(), &[WORK]);
    assert_untouched(&outside);
}

#[test]
fn a_folder_that_a_tenant_puts_in_the_place_of_ours_gets_nobody_a_file_of_root() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().as_owner_of_all().with_faults(&faults).start();
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    let gate =
        faults.hold(|write| write.phase == Phase::After && write.operation == "mkdir" && write.path.ends_with(WORK));
    let command = only(&env, &id, &volume.name).spawn();
    gate.reached();
    // The pool of hard links gives a file the owner and the mode that stand in its name.
    let planted = volume.file(&format!("{WORK}/links/1_1.1_0_0_{}", 0o4755));
    env.export.write(&planted, "a shell");
    fs::hard_link(env.export.path(&planted), env.export.path(&volume.file("shell"))).unwrap();
    run(std::process::Command::new("chown").args(["-R", "1000:1000"]).arg(env.export.path(&volume.file(WORK)))).ok();
    gate.open();
    assert!(!command.exited().success());
    assert_eq!((env.owner(&volume.file("shell")), env.mode(&volume.file("shell")) & 0o6000), ((1000, 1000), 0));
}

#[test]
fn under_squashing_each_entry_comes_back_with_its_owner_from_a_snapshot_or_an_archive() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let _controller = env.controller().as_squashed_root().start();
    let old = env.bound(&env.claim("data"));
    env.record(&old, "live");
    let live = env.export.path(&old.path);
    plant_two_users(&live);
    let web = picture(&live.join("web/inner/deep"));
    let guest = picture(&live.join("db/guest"));
    let snapshot = env.snapshot(&old);
    env.controller().run(&["restore", "data", "--from", &snapshot, "--yes"]).ok();
    for id in [snapshot, text(&env.controller().run(&["archives", "-o", "json"]).json()[0]["id"]).into()] {
        run(std::process::Command::new("rm").args(["-r", "web/inner", "db/guest", "web/top"]).current_dir(&live)).ok();
        for path in ["web/inner/deep", "db/guest", "web/top"] {
            only(&env, &id, path).run(&[]).ok();
        }
        assert_eq!([picture(&live.join("web/inner/deep")), picture(&live.join("db/guest"))], [&*web, &guest]);
        let access = |path: &str| (env.owner(&old.file(path)), env.mode(&old.file(path)));
        assert_eq!([access("web/top"), access("web/inner")], [((999, 4000), 0o4500), ((33, 34), 0o1700)]);
        assert!(!live.join(WORK).exists());
        let copy = scratch_dir("workstation").join("copy");
        env.controller().args(&["cp", &format!("{id}:db/guest")]).arg(&copy).run(&[]).ok();
        assert!(copy.join("1/2/3/4/5/6/7/8/file").exists());
    }
}
