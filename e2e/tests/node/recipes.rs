//! The recipes of `docs/how-to.md` that need real pods, run as they are written from outside the cluster.

use e2e::{provisioner_program, repository, run_with_input, text};
use serde_json::json;

use crate::lab::*;

/// Runs one shell block of a section, answers yes to its question, and gives its output.
#[track_caller]
fn follow(tenant: &Tenant, install: &Install, heading: &str, block: usize, placeholders: &[(&str, &str)]) -> String {
    let page = std::fs::read_to_string(repository().join("docs/how-to.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let example = section.split("```sh\n").nth(block + 1).and_then(|rest| rest.split("```").next()).unwrap();
    let names = [("NAMESPACE", &*tenant.name), ("nfs-client", &install.name)];
    let example = names.iter().chain(placeholders).fold(example.to_owned(), |text, (a, b)| text.replace(a, b));
    // Other tests have installs that are broken on purpose.
    let preamble = format!(r#"nfs-provisioner() {{ "$0" "$@" --provisioner-name {}; }}"#, install.provisioner());
    let mut shell = client("bash");
    shell.args(["-euo", "pipefail", "-c", &format!("{preamble}\n{example}")]).arg(provisioner_program());
    let output = run_with_input(&mut shell, "y\n").ok();
    println!("$ {example}{output}");
    output
}

/// The cells of a table's rows.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(1).take_while(|line| !line.is_empty()).map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn a_full_export_is_freed_with_nothing_but_a_kubeconfig() {
    let tenant = Tenant::new("full");
    let disk = r#"truncate -s 32M ../full.img; mke2fs -qt ext4 -m0 ../full.img; mount -o loop ../full.img "$PWD""#;
    let install = tenant.install(Export::new("full", disk, "no_root_squash"), json!({})).ready();
    let [quiet, greedy] = ["quiet", "greedy"].map(|name| tenant.volume(name, &install.name));
    let pod = tenant.pod("tenant", 1000, &["quiet", "greedy"]);
    let refusal =
        pod.run("echo precious >/quiet/note; dd if=/dev/zero of=/greedy/log bs=64k count=600 conv=fsync").refused();
    assert!(refusal.contains("No space"), "{refusal}");
    // ext4 gives back some of what it had set aside when the data reaches the disk.
    let fill = "sync -f .; dd if=/dev/zero bs=1k >>rest || true; sync -f .; df --output=avail . | tail -1";
    until("the last block to be taken", || greedy.run(fill) == "0");
    let waiting = tenant.claim("new", &install.name);
    event(&waiting.uid, "ProvisioningFailed", &["full"]);
    event(text(&install.class()["metadata"]["uid"]), "ExportFilling", &["full/greedy grew"]);

    let step = |block, placeholders: &[_]| follow(&tenant, &install, "The export is full", block, placeholders);
    let volumes = step(0, &[]);
    let offender = rows(&volumes)[0][1];
    assert!(offender == "greedy" && volumes.contains("is full"), "{volumes}");
    pod.delete();
    step(1, &[("CLAIM", offender)]);
    greedy.gone();
    let archives = workstation(&["archives", "-n", &tenant.name]).stdout;
    assert!(tenant.volume_of("new").is_none(), "archiving has made room");
    step(2, &[("ID", rows(&archives)[0][0])]);

    tenant.bound("new").run("head -c 8M /dev/zero >file");
    assert_eq!(install.export.names_with(&greedy.claim.pv_name()), [""; 0]);
    assert_eq!(quiet.run("cat note"), "precious");
    event(&greedy.uid, "ArchiveDeleted", &["full/greedy"]);
}

#[test]
#[ignore = "slow"]
fn a_stateful_set_gets_the_right_archive_and_not_the_newest() {
    let tenant = Tenant::new("right-archive");
    let install = &*OPEN_V4;
    for content in ["right", "newer"] {
        let volume = tenant.volume("data-db-0", &install.name);
        volume.run(&format!("echo {content} >rows"));
        volume.reclaim();
    }
    tenant.stateful_set("db", 1, "data", &install.name);
    tenant.pod_named("db-0").run("echo empty >/data/rows").ok();

    let step = |block, placeholders: &[_]| follow(&tenant, install, "The right archive", block, placeholders);
    let archives = step(0, &[]);
    step(1, &[("ID", rows(&archives)[0][0])]);
    assert_eq!(tenant.pod_named("db-0").run("cat /data/rows").ok(), "right\n");
    until("the other two to be archives", || {
        install.export.run("cat archived-right-archive-*/rows | sort") == "empty\nnewer"
    });
}

#[test]
#[ignore = "slow"]
fn a_database_that_is_not_root_owns_its_directory() {
    let tenant = Tenant::new("recipe-database");
    follow(&tenant, &OPEN_V4, "A database that does not", 0, &[("postgres:17", BUSYBOX)]);
    // PostgreSQL's first start does the same.
    let first_start = r#"mkdir -p "$PGDATA"; chmod 700 "$PGDATA"; touch "$PGDATA/PG_VERSION"; stat -c '%u %a' "$PGDATA" "$PGDATA/..""#;
    assert_eq!(tenant.pod_named("postgres").run(first_start).ok(), "999 700\n999 700\n");
}

#[test]
#[ignore = "slow"]
fn a_private_directory_is_copied_to_a_disk_on_an_export_that_squashes_root() {
    let tenant = Tenant::new("recipe-disk");
    let install = &*SQUASHED_PLUGIN;
    tenant.volume("db", &install.name);
    let writer = tenant.pod("writer", 999, &["db"]);
    writer.run("mkdir -m 700 /db/private; echo rows >/db/private/table").ok();
    writer.end();
    let class = install.disk_class();
    let placeholders = [("nfs-disk", &*class), ("busybox:1.37", BUSYBOX), ("1Gi", "32Mi"), ("1h", "5m")];
    follow(&tenant, install, "Copy a directory to a disk", 0, &placeholders);
    let reader = tenant.pod("reader", 999, &["db-disk"]);
    assert_eq!(reader.run("cd /db-disk/private; cat table; stat -c '%u %a' .").ok(), "rows\n999 700\n");
}
