//! The quota agent alone, on real XFS and ext4, with input that a hostile client could have written.

use e2e::wish_file;
use serde_json::{Value, json};

use crate::lab::*;

fn wish(export: &Export, path: &str, target: &str) {
    wish_for(export, path, target, 5);
}

/// Forges a wish that names `path` and the inode of `target`.
fn wish_for(export: &Export, path: &str, target: &str, mebibytes: u64) {
    let inode = export.run(&format!("stat -c %i {target}")).parse().unwrap();
    let (file, text) = wish_file(path, inode, &json!({"bytes": mebibytes << 20}));
    export.run(&format!("mkdir -p .nfs-provisioner-quotas/wishes; echo '{text}' >{file}.new; mv {file}.new {file}"));
}

/// Waits for this many final answers, and gives the refusals, sorted.
#[track_caller]
fn answers(export: &Export, count: usize) -> (Value, Vec<String>) {
    eventually(&format!("{count} answers"), || {
        let status = export.agent_status();
        let mut refusals =
            Vec::from_iter(status["refused"].as_object()?.values().map(|it| it.to_string().replace('"', "")));
        refusals.sort();
        (status["granted"].as_array()?.len() + refusals.len() == count).then_some((status, refusals))
    })
}

fn it_keeps_to_what_is_its_own(name: &str, disk: (&str, &str), ids: u32) {
    let _tenant = Tenant::new(name);
    let whole = Export::on_disk(name, disk);
    let export = whole.folder("export");
    let [named, limited, used, free] = [0, 1, 2, 3].map(|offset| ids + offset);
    whole.run(&format!(
        "mkdir -p outside/inner export/{{volume/inner,victim,team/data,mixed/theirs,late}}; touch outside/inner/file
         cd export; echo a >victim/file; echo b >volume/inner/file; touch volume/frozen
         chmod 2770 volume volume/inner; chmod 6755 volume/inner/file
         ln victim/file volume/stolen; ln volume/inner/file volume/own; chattr +i volume/frozen; mkfifo volume/pipe
         ln -s ../outside escape; ln -s ../../outside volume/escape; mknod volume/device c 1 3
         echo named:{named} >>/etc/projid; chattr +P -p {used} team mixed/theirs
         xfs_quota -f -x -c 'limit -p bhard=7m {limited}' {0}
         mkdir -p .nfs-provisioner-quotas/wishes; cd .nfs-provisioner-quotas; ln -s ../../outside/inner/file status.json.new
         cd wishes; name=000000000000000; mkfifo ${{name}}1.json; mknod ${{name}}2.json c 1 5
         ln -s /etc/passwd ${{name}}3.json; truncate -s 100M ${{name}}4.json",
        whole.path
    ));
    let tree =
        || whole.run("find export outside ! -path '*/.nfs-provisioner-quotas*' -printf '%p %s %m %U %T@\\n' | sort");
    let before = tree();
    let agent = export.start_agent(&format!("--ids {named}-{free}"));
    for (path, target) in [
        ("../outside", "../outside"),
        ("escape", "../outside"),
        ("escape/inner", "../outside/inner"),
        ("", "."),
        ("victim", "volume"),
        ("team/data", "team/data"),
        ("mixed", "mixed"),
        ("volume", "volume"),
    ] {
        wish(&export, path, target);
    }
    answers(&export, 9);
    wish(&export, "volume/inner", "volume/inner");
    wish(&export, "late", "late");
    let (status, refusals) = answers(&export, 11);
    let theirs = [format!("{{hasOtherProject:{used}}}"), format!("{{inAdministratorsProject:{used}}}")];
    let expected = "nested noFreeId notFound notFound notFound unreadable unreadable unreadable";
    assert_eq!(refusals.join(" "), format!("{expected} {}", theirs.join(" ")));
    assert!(status["uncounted"].as_object().unwrap().values().all(|count| count.as_u64() >= Some(1)), "{status}");

    assert_eq!(
        export.projects("volume volume/inner volume/own"),
        [format!("{free}P"), format!("{free}P"), free.to_string()]
    );
    assert_eq!(export.projects(". victim victim/file mixed late team/data ../outside ../outside/inner/file"), ["0"; 8]);
    assert_eq!(whole.limits(), [format!("#{limited} 7168 0"), format!("#{free} 5120 5777")]);
    assert_eq!(tree(), before);

    // A folder that is moved out of a project keeps its id. It must get its own, and leave that project's limit alone.
    drop(agent);
    export.run("mv volume/inner moved; rm volume/own");
    wish_for(&export, "moved", "moved", 9);
    export.run(&format!("rm {}", wish_file("late", 0, &Value::Null).0));
    let _agent = export.start_agent(&format!("--ids {named}-{}", free + 1));
    answers(&export, 11);
    assert_eq!(export.projects("moved moved/file"), [format!("{}P", free + 1), (free + 1).to_string()]);
    assert_eq!(["volume", "moved"].map(|path| export.size_of(path)), [5, 9]);
}

#[test]
fn on_xfs_it_keeps_to_what_is_its_own() {
    it_keeps_to_what_is_its_own("agent-xfs", XFS, 700);
}

#[test]
#[ignore = "slow"]
fn on_ext4_it_keeps_to_what_is_its_own() {
    it_keeps_to_what_is_its_own("agent-ext4", EXT4, 800);
}

#[test]
#[ignore = "slow"]
fn a_walk_survives_kills_and_a_tenant_who_swaps_in_symlinks() {
    let _tenant = Tenant::new("agent-walk");
    let export = Export::on_disk("agent-walk", XFS);
    export.run(
        "mkdir -p victim/inner volume/{1..20}; touch victim/inner/file victim/{1..40} volume/{1..20}/{1..40}
         cd volume; ln -s ../victim link; ln -s ../victim/1 file-link
         (while [ ! -e ../stop ]; do
            for n in 3 9 15; do mv -T $n away; mv -T link $n; mv -T $n link; mv -T away $n; done
            mv -T 1/1 away; mv -T file-link 1/1; mv -T 1/1 file-link; mv -T away 1/1
          done; touch ../stopped) </dev/null >/dev/null 2>&1 &",
    );
    wish(&export, "volume", "volume");
    for pause in [100, 400, 900] {
        let _agent = export.spawn_agent("");
        std::thread::sleep(std::time::Duration::from_millis(pause));
    }
    let _agent = export.start_agent("");
    answers(&export, 1);
    export.run("touch stop");
    assert_eq!(export.projects("$(find victim)"), ["0"; 43]);
    assert_eq!(export.size_of("volume"), 5);
    let projects = export.projects("$(find volume -type d)");
    assert!(projects.iter().all(|project| *project == projects[0]), "{projects:?}");
}

#[test]
#[ignore = "slow"]
fn the_fix_that_check_gives_makes_the_path_fit() {
    let _tenant = Tenant::new("agent-check");
    let check = |path: &str| on_node(&format!("{} --check --path {path} 2>&1 && echo passed || true", agent_command()));
    for (name, make, options, cause) in [
        ("plain-xfs", XFS.0, "rw", "not mounted with prjquota"),
        ("counting-xfs", XFS.0, "pqnoenforce", "not mounted with prjquota"),
        ("counting-ext4", EXT4.0, "rw", "not mounted with prjquota"),
        ("plain-ext4", "mkfs.ext4 -q", "rw", "lacks the features"),
    ] {
        let path = format!("/mnt/{name}");
        on_node(&format!(
            "mkdir {path}; truncate -s 400M {path}.img; disk=$(losetup -f --show {path}.img); {make} $disk
             mount -o {options} $disk {path}; echo $disk {path} auto prjquota >>/etc/fstab"
        ));
        let said = check(&path);
        println!("{said}");
        assert!(said.contains(cause) && !said.ends_with("passed"), "{said}");
        on_node(said.split('`').nth(1).unwrap());
        assert!(check(&path).ends_with("passed"), "{}", check(&path));
        assert_eq!(on_node(&format!("ls -A {path} | grep -v lost+found || true")), "");
    }
    assert!(check("/run").contains("it is on tmpfs"));
    let without_rights =
        on_node(&format!("{} --check --path /mnt/plain-xfs 2>&1 || true", agent_command().replace(",+fsetid", "")));
    assert!(without_rights.contains("CAP_FSETID"), "{without_rights}");
}
