//! The program behind `make demo`.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::steps::*;

#[test]
fn the_demo_archives_a_claim_keeps_running_if_asked_and_cleans_up() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    command.arg("--keep").env("NFS_PROVISIONER_BIN", provisioner_program());
    let demo = Process::spawn(&command, &scratch_dir("demo").join("log"));
    let line = demo.logged(&["export KUBECONFIG="]);
    assert_says(&demo.log(), &["Bound", "On the export: archived-default-photos-pvc-"]);

    let kubeconfig = Path::new(line.split_once('=').unwrap().1);
    let home = scratch_dir("home");
    let classes =
        run(Command::new(kube_program("kubectl")).env("KUBECONFIG", kubeconfig).env("HOME", home).args(["get", "sc"]));
    assert_says(&classes.ok(), &["nfs-client (default)"]);
    demo.signal(Signal::SIGTERM);
    until("its files to be removed", || !kubeconfig.exists());
}
