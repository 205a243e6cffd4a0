//! Shows a claim binding and its data being archived, on a real control plane with a local folder as the export.

use std::process::ExitCode;

use e2e::{Bed, Cluster, kube_program, run};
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
    let bed = Bed::on(Cluster::start(), &[]);
    println!("Starting nfs-provisioner with the chart's RBAC and the export {}", bed.export.dir.display());
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    bed.class_with(json!({"metadata": {"name": "nfs-client", "annotations": default}}));
    let controller = bed.start();

    println!("\nCreating a ReadWriteMany claim that names no class");
    let claim = json!({"metadata": {"namespace": "default"}, "spec": {"storageClassName": null}});
    let volume = bed.bound(&bed.claim_with("photos", claim));
    print!("{}", run(bed.cluster.kubectl().args(["get", "persistentvolumeclaims"])).ok());

    println!("\nWriting a file, as a pod would");
    bed.export.write(&volume.file("hello.txt"), "hello");
    show_files(&bed);

    println!("\nDeleting the claim");
    bed.reclaim(&volume);
    println!("  {}", bed.event(&volume.uid, "VolumeArchived", &[]));
    show_files(&bed);

    if keep {
        println!("\nStill running. Ctrl-C stops it and removes everything. In another terminal:");
        println!("  export KUBECONFIG={}", bed.cluster.kubeconfig.display());
        println!("  {} get storageclasses", kube_program("kubectl").display());
        println!("  curl http://{}/metrics", controller.address());
        loop {
            std::thread::park();
        }
    }
    println!("\nStopping, and removing everything");
}

fn show_files(bed: &Bed) {
    let files = bed.export.find("hello");
    assert_eq!(files.len(), 1, "the file should be on the export once");
    println!("  On the export: {}", files[0]);
}
