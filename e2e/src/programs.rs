//! The paths of the binary under test, and of the tools that the tests use.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{run, scratch_dir};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is inside the repository")
}

pub fn chart_dir() -> PathBuf {
    repository().join("charts/nfs-provisioner")
}

/// A program of a set that `scripts/tools.sh` installs.
pub fn tool(set: &str, name: &str) -> PathBuf {
    let path = repository().join(".tools").join(set).join("bin").join(name);
    assert!(path.exists(), "{} is missing: run `scripts/tools.sh {set}`", path.display());
    path
}

/// etcd, a Kubernetes program or helm, from the set that `KUBE_TOOLS` names.
pub fn kube_program(name: &str) -> PathBuf {
    tool(&variable("KUBE_TOOLS").unwrap_or_else(|| "kube".into()), name)
}

/// The binary under test. Tests never build it.
pub fn provisioner_program() -> PathBuf {
    let path = variable("NFS_PROVISIONER_BIN").unwrap_or_else(|| "target/debug/nfs-provisioner".into());
    let path = repository().join(path);
    assert!(path.exists(), "{} is missing: run `cargo build --features failpoints`", path.display());
    path
}

/// Compiles a C file of this repository into a library for `LD_PRELOAD`.
pub fn preloadable(source: &str) -> PathBuf {
    let library = scratch_dir("preload").join("library.so");
    let mut compiler = Command::new("cc");
    run(compiler.args(["-O2", "-shared", "-fPIC", "-o"]).arg(&library).arg(repository().join(source)).arg("-ldl")).ok();
    library
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
