//! Shows a claim binding and its data being archived, on a real control plane with a local folder as the export.

use std::process::ExitCode;

use e2e::{Cluster, TestEnv, kube_program, run};
use serde_json::json;

const USAGE: &str = "Usage: demo [--keep]\n\n  --keep  Leave everything running until Ctrl-C, and print the kubeconfig";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => demonstrate(false),
        ["--keep"] => demonstrate(true),
        ["--help" | "-h"] => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn demonstrate(keep: bool) {
    println!("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
    let env = TestEnv::on(Cluster::start(), &[]);
    println!("Starting nfs-provisioner with the chart's RBAC and the export {}", env.export.dir.display());
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    env.class_with(json!({"metadata": {"name": "nfs-client", "annotations": default}}));
    let controller = env.start();

    println!("\nCreating a ReadWriteMany claim that names no class");
    let claim = json!({"metadata": {"namespace": "default"}, "spec": {"storageClassName": null}});
    let volume = env.bound(&env.claim_with("photos", claim));
    print!("{}", run(env.cluster.kubectl().args(["get", "persistentvolumeclaims"])).ok());

    println!("\nWriting a file, as a pod would");
    env.export.write(&volume.file("hello.txt"), "hello");
    show_files(&env);

    println!("\nDeleting the claim");
    env.reclaim(&volume);
    println!("  {}", env.event(&volume.uid, "VolumeArchived", &[]));
    show_files(&env);

    if keep {
        println!("\nStill running. Ctrl-C stops it and removes everything. In another terminal:");
        println!("  export KUBECONFIG={}", env.cluster.kubeconfig.display());
        println!("  {} get storageclasses", kube_program("kubectl").display());
        println!("  curl http://{}/metrics", controller.address());
        loop {
            std::thread::park();
        }
    }
    println!("\nStopping, and removing everything");
}

fn show_files(env: &TestEnv) {
    let files = env.export.find("hello");
    assert_eq!(files.len(), 1, "the file should be on the export once");
    println!("  On the export: {}", files[0]);
}
