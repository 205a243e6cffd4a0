//! A clone copes with any tree that a tenant can make, and with what a server and the node's kernel do meanwhile.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use crate::steps::*;

const MIB: u64 = 1 << 20;
const WAITS_FOR_A_CHANGE: &str = "The copy starts again when that entry, the claim or its class changes";

static SERVER_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| preloadable("e2e/tests/blackbox/copying.c"));

/// A controller to which the export behaves as `copying.c` describes.
fn as_on_a_server(env: &TestEnv) -> Launch<'_> {
    env.controller().env("LD_PRELOAD", &*SERVER_LIBRARY)
}

fn deleting() -> TestEnv {
    with_class(json!({"pathPattern": BY_NAME, "onDelete": "delete"}))
}

/// Binds the claim `source`, and gives its directory.
fn source(env: &TestEnv) -> PathBuf {
    env.export.path(&env.bound(&env.claim("source")).path)
}

fn clone(env: &TestEnv, name: &str) -> Claim {
    env.claim_with(name, json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "source"}}}))
}

/// Waits until a clone is Bound, which must take one attempt.
#[track_caller]
fn bound_at_once(env: &TestEnv, claim: &Claim) -> Volume {
    within(3 * PATIENCE, "the clone to be Bound", || {
        let events = env.events(&claim.uid);
        let failure = events.iter().find(|event| event["reason"] == "ProvisioningFailed");
        assert_eq!(failure.map(|event| text(&event["note"])), None);
        env.volume_of(claim)
    })
}

/// A sorted line for each entry, with its depth in place of its path, which may be longer than any path can be.
fn describe(env: &TestEnv, directory: &str) -> Vec<String> {
    let format = ["-mindepth", "1", "-printf", r"%d %.12f %y %U:%G %m %n %T@\n"];
    let listing = run(Command::new("find").arg(env.export.path(directory)).args(format)).ok();
    let mut lines: Vec<_> = listing.lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Makes chains of directories with this name, each with a file at its end.
fn plant_branches(top: &Path, branches: usize, depth: usize, name: &str) {
    let wrapper = top.join("wrapper");
    for branch in 0..branches {
        let chain = top.join(format!("branch-{branch}"));
        fs::create_dir(&chain).and_then(|()| fs::write(chain.join(format!("end-{branch}")), "data")).unwrap();
        for _ in 1..depth {
            fs::create_dir(&wrapper).unwrap();
            fs::rename(&chain, wrapper.join(name)).and_then(|()| fs::rename(&wrapper, &chain)).unwrap();
        }
    }
}

/// The most memory that a process has had, if it is still running.
fn peak_mebibytes(process: &Process) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    Some(kibibytes.parse::<u64>().ok()? / 1024)
}

#[test]
fn many_deep_branches_are_cloned_and_measured_with_few_descriptors() {
    let env = deleting();
    let faults = FaultServer::start();
    let limited = env.controller().under(&["prlimit", "--nofile=1024"]);
    let _controller = limited.clone().with_faults(&faults).start();
    plant_branches(&source(&env), 40, 80, "d");
    // The pause lets many threads be at the end of a branch at once, as they are on a slow server.
    faults.intercept(|write| {
        if write.phase == Phase::Before && write.operation == "create" && write.path.contains("/end-") {
            thread::sleep(Duration::from_millis(500));
        }
        Answer::Go
    });
    bound_at_once(&env, &clone(&env, "clone"));
    assert!(describe(&env, "clone") == describe(&env, "source"));

    let measuring = env.controller().under(&["prlimit", "--nofile=100"]);
    let listed = measuring.run(&["volumes", "--measure", "-o", "json"]).json();
    assert_eq!(row(&listed, "claim", "source")["usedInodes"], 1 + 40 * 81);
}

#[test]
fn four_clones_of_many_deep_branches_share_few_descriptors() {
    let env = deleting();
    let _controller = env.controller().under(&["prlimit", "--nofile=1024"]).start();
    plant_branches(&source(&env), 12, 250, "d");
    let expected = describe(&env, "source");
    for claim in ["a", "b", "c", "d"].map(|name| clone(&env, name)) {
        assert!(describe(&env, &bound_at_once(&env, &claim).path) == expected);
    }
}

#[test]
fn deep_branches_with_long_names_are_cloned_measured_and_erased_in_little_memory() {
    // A third of the chart's limit. Nearly all of it is stack, of which a debug build needs more than a release.
    const MOST_GROWTH: u64 = 42;
    let env = deleting();
    let controller = env.start();
    plant_branches(&source(&env), 30, 250, &"x".repeat(255));
    let before = peak_mebibytes(&controller).unwrap();
    let volume = bound_at_once(&env, &clone(&env, "clone"));
    assert!(describe(&env, "clone") == describe(&env, "source"));

    let measuring = env.controller().args(&["volumes", "--measure", "-o", "json"]).spawn();
    let mut measuring_peak = None;
    while measuring.status().is_none() {
        measuring_peak = measuring_peak.max(peak_mebibytes(&measuring));
        thread::sleep(Duration::from_millis(2));
    }
    assert_says(&measuring.log(), &[&(1 + 30 * 251).to_string()]);

    env.reclaim(&volume);
    assert_eq!(env.export.names(""), ["source"]);
    let peaks = [peak_mebibytes(&controller).unwrap(), measuring_peak.unwrap()];
    assert!(peaks.iter().all(|peak| *peak < before + MOST_GROWTH), "{peaks:?} MiB, from {before} at rest");
}

#[test]
fn a_file_with_as_many_links_as_the_server_allows_is_cloned() {
    const EXT4_LIMIT: u64 = 65_000;
    let env = deleting();
    let _controller = env.start();
    let source = source(&env);
    fs::write(source.join("0"), "data").unwrap();
    env.chmod("source/0", 0o4555);
    let link = |number: u64| fs::hard_link(source.join("0"), source.join(number.to_string()));
    (1..EXT4_LIMIT).try_for_each(link).unwrap();
    let is_full = link(EXT4_LIMIT).is_err_and(|error| error.kind() == std::io::ErrorKind::TooManyLinks);
    if !can_run("a temporary folder on ext4", is_full) {
        return;
    }
    bound_at_once(&env, &clone(&env, "clone"));
    assert_eq!(env.stat("clone/0").nlink(), EXT4_LIMIT);
    assert!(describe(&env, "clone") == describe(&env, "source"));
}

#[test]
fn a_hard_linked_file_gets_its_owner_and_mode_after_its_links() {
    if !has_root() {
        return;
    }
    let env = deleting();
    let faults = FaultServer::start();
    let _controller = env.controller().as_owner_of_all().with_faults(&faults).start();
    let source = source(&env);
    for (name, mode) in [("setuid", 0o4755), ("setgid", 0o2755), ("read-only", 0o444)] {
        fs::write(source.join(name), name).and_then(|()| chown(source.join(name), Some(999), Some(70))).unwrap();
        fs::hard_link(source.join(name), source.join(format!("also-{name}"))).unwrap();
        env.chmod(&format!("source/{name}"), mode);
    }
    bound_at_once(&env, &clone(&env, "clone"));
    assert_eq!(describe(&env, "clone"), describe(&env, "source"));

    // Only a real node refuses the late link, since a local chmod needs the capability that also permits it.
    let operations: Vec<_> = faults.writes().into_iter().map(|write| write.operation).collect();
    let last_link = operations.iter().rposition(|operation| operation == "link").unwrap();
    let too_early = operations[..last_link].iter().find(|operation| ["chown", "chmod"].contains(&operation.as_str()));
    assert_eq!(too_early, None);
}

#[test]
fn devices_are_left_out_of_a_clone_and_pipes_are_kept() {
    if !has_root() {
        return;
    }
    let env = deleting();
    let _controller = env.start();
    let source = source(&env);
    // The major number 60 is kept for local use, and has no driver.
    for (name, kind) in [("char", SFlag::S_IFCHR), ("block", SFlag::S_IFBLK), ("pipe", SFlag::S_IFIFO)] {
        mknod(&source.join(name), kind, Mode::S_IRUSR, makedev(60, 0)).unwrap();
    }
    let claim = clone(&env, "clone");
    bound_at_once(&env, &claim);
    assert_eq!(env.export.names("clone"), ["pipe"]);
    env.event(&claim.uid, "ProvisioningWarning", &["2 device nodes"]);
}

#[test]
fn a_chown_that_the_server_refuses_names_the_sources_entry() {
    if !has_root() {
        return;
    }
    let env = deleting();
    let _controller = env.start();
    let source = source(&env);
    fs::write(source.join("theirs"), "").and_then(|()| chown(source.join("theirs"), Some(999), Some(70))).unwrap();
    let words = [&env.export.on_server("source/theirs"), "no_root_squash", "999:70", WAITS_FOR_A_CHANGE];
    let plain = clone(&env, "plain");
    env.refused(&plain, &words);
    env.delete_claim(&plain);

    fs::hard_link(source.join("theirs"), source.join("theirs-too")).unwrap();
    env.refused(&clone(&env, "linked"), &words);
}

#[test]
fn a_refusal_that_is_not_of_a_chown_does_not_blame_squashing() {
    let (env, faults, _controller) = serving_with_faults(json!({"pathPattern": BY_NAME}));
    let source = source(&env);
    fs::write(source.join("file"), "").and_then(|()| fs::hard_link(source.join("file"), source.join("twin"))).unwrap();
    symlink("file", source.join("symlink")).unwrap();
    env.chmod("source/file", 0o400);
    for (operation, fix) in [("chmod", "change of mode"), ("link", "hard link"), ("symlink", "immutable")] {
        faults
            .intercept(move |write| if write.operation == operation { Answer::Fail(Errno::EPERM) } else { Answer::Go });
        let claim = clone(&env, operation);
        let note = env.refused(&claim, &[fix, WAITS_FOR_A_CHANGE]);
        assert!(!note.contains("squash"), "{note}");
        env.delete_claim(&claim);
    }
}

#[test]
fn a_sticky_root_that_stops_an_archive_is_named_and_the_fix_works() {
    if !has_root() {
        return;
    }
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    chown(env.export.path(&volume.path), Some(999), None).unwrap();
    chown(&env.export.dir, Some(65534), Some(65534)).unwrap();
    env.chmod("", 0o1777);
    env.delete_claim(&volume.claim);
    let fix = format!("`chmod -t {}`", env.export.server_path);
    let note = env.event(&volume.uid, "VolumeFailedDelete", &["sticky", "kernel", "65534", "999", &fix]);
    assert!(!note.contains("squash"), "{note}");

    env.chmod("", 0o777);
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), Archived);
}

/// Runs `change` once, as another node would, just before the first such write of a copy.
fn before_write(
    faults: &FaultServer,
    operation: &'static str,
    name: &'static str,
    change: impl Fn() + Send + Sync + 'static,
) {
    let is_done = AtomicBool::new(false);
    faults.intercept(move |write| {
        let is_chosen = write.operation == operation && write.path.contains("-copy-") && write.path.contains(name);
        if is_chosen && !is_done.swap(true, Ordering::SeqCst) {
            change();
        }
        Answer::Go
    });
}

#[test]
fn what_another_node_removes_during_a_copy_is_left_out() {
    let env = deleting();
    let faults = FaultServer::start();
    let _controller = as_on_a_server(&env).with_faults(&faults).start();
    let source = source(&env);
    env.export.write("source/kept/file", "kept");
    let cases = [
        ("create", "/plain", "echo data >plain", "rm plain"),
        ("create", "/sparse", "echo data >sparse; truncate -s 1M sparse", "rm sparse"),
        ("create", "-links/", "echo data >one; ln one other", "rm one other"),
        ("create", "/replaced", "echo old >replaced", "echo new >new; mv new replaced"),
        ("mkdir", "/unlisted", "mkdir unlisted; echo data >unlisted/file", "rm -r unlisted"),
        ("create", "/outer/inner/", "mkdir -p outer/inner; seq 3 | split -l1 - outer/inner/", "rm -r outer"),
    ];
    let files = |directory: &str| {
        let inside =
            |(path, content): (String, Option<String>)| Some((path.strip_prefix(directory)?.to_owned(), content?));
        env.export.tree().into_iter().filter_map(inside).collect::<Vec<_>>()
    };
    for (number, (operation, name, prepare, change)) in cases.into_iter().enumerate() {
        let source = source.clone();
        let shell = move |script| drop(run(Command::new("sh").args(["-ec", script]).current_dir(&source)).ok());
        shell(prepare);
        before_write(&faults, operation, name, move || shell(change));
        let volume = bound_at_once(&env, &clone(&env, &format!("clone-{number}")));
        assert_eq!(files(&format!("{}/", volume.path)), files("source/"), "{change}");
    }
    assert_eq!(env.export.names("source"), ["kept", "replaced"]);
}

#[test]
fn a_stale_handle_of_what_is_still_there_never_leaves_it_out() {
    let (env, faults, _controller) = serving_with_faults(json!({"pathPattern": BY_NAME}));
    source(&env);
    env.export.write("source/outer/inner/file", "data");
    let is_stale = |write: &FsWrite| write.operation == "write" && write.path.ends_with("/file");
    faults.intercept(move |write| if is_stale(write) { Answer::Fail(Errno::ESTALE) } else { Answer::Go });
    let claim = clone(&env, "clone");
    env.refused(&claim, &["inner/file", "stale"]);
    faults.intercept(|_| Answer::Go);
    env.bound(&claim);
    assert_eq!(env.export.read("clone/outer/inner/file").as_deref(), Some("data"));
}

#[test]
fn a_source_that_another_node_removes_as_a_whole_gives_no_volume() {
    let env = deleting();
    let faults = FaultServer::start();
    let _controller = as_on_a_server(&env).with_faults(&faults).start();
    let source = source(&env);
    env.export.write("source/outer/file", "data");
    before_write(&faults, "create", "/file", move || fs::remove_dir_all(&source).unwrap());
    let claim = clone(&env, "clone");
    env.refused(&claim, &["vanished"]);
    env.stays_pending(&claim);
}

/// Clones a file of 4 MiB, and one of 32 MiB that is all holes but for 1 MiB. Gives the bytes that the server copied.
fn bytes_copied_by_server(behaviour: &str) -> u64 {
    let env = deleting();
    let controller = as_on_a_server(&env).env(behaviour, "true").start();
    let source = source(&env);
    fs::write(source.join("dense"), vec![b'x'; 4 << 20]).unwrap();
    let sparse = File::create(source.join("sparse")).unwrap();
    for offset in [8 * MIB, 16 * MIB] {
        sparse.write_all_at(&vec![b'x'; 512 << 10], offset).unwrap();
    }
    sparse.set_len(32 * MIB).unwrap();

    bound_at_once(&env, &clone(&env, "clone"));
    run(Command::new("diff").arg("-r").arg(&source).arg(env.export.path("clone"))).ok();
    assert!(env.stat("clone/sparse").blocks() * 512 < 2 * MIB, "the holes were filled");
    controller.log().lines().filter_map(|line| line.split_once("the server copied ")?.1.parse::<u64>().ok()).sum()
}

#[test]
fn a_compressed_file_that_looks_sparse_is_copied_by_the_server() {
    assert_eq!(bytes_copied_by_server("SERVER_COMPRESSES"), 5 * MIB);
}

#[test]
fn holes_are_kept_where_the_server_does_not_report_them() {
    assert_eq!(bytes_copied_by_server("SERVER_HIDES_HOLES"), 4 * MIB);
}

#[test]
fn a_file_of_which_the_server_clones_only_a_part_is_copied() {
    assert_eq!(bytes_copied_by_server("SERVER_CLONES_SHORT"), 5 * MIB);
}
