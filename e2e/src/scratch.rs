//! Folders and ports that last no longer than this process.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Its input closes when this process ends, however that happens. The pause lets the kernel end our other children.
const JANITOR: &str = r#"read -r _; sleep 1; chmod -R u+rwx "$1"; rm -rf --one-file-system "$1""#;

static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("nfs-e2e-").tempdir().expect("a temporary folder").keep();
    // Some tests run the controller as another user.
    fs::set_permissions(&root, Permissions::from_mode(0o711)).expect("the folder is ours");
    let janitor = Command::new("sh")
        .args(["-c", JANITOR, "janitor"])
        .arg(&root)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("sh starts");
    (root, janitor)
});

/// A new empty folder, removed when this process ends.
pub fn scratch_dir(purpose: &str) -> PathBuf {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let dir = ROOT.0.join(format!("{purpose}-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir(&dir).expect("a scratch folder");
    dir
}

/// A free loopback port, below the range from which the kernel gives ports to outgoing connections.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(15_000..32_000))
        .take(1000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free loopback port")
}
