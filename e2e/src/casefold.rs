//! Mounts the filesystem of `bin/casefold`, which ignores letter case and Unicode form.

use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Process, repository, scratch_dir};

/// Its input closes when the mount is dropped or this process ends, however that happens.
const UNMOUNTER: &str = r#"read -r _; umount --lazy "$1" || fusermount3 -uz "$1""#;

pub(crate) struct CasefoldMount {
    /// The ordinary folder that holds the files.
    pub storage: PathBuf,
    unmounter: Child,
    pub server: Process,
}

impl CasefoldMount {
    #[track_caller]
    pub fn at(mount_point: &Path) -> Self {
        let program = repository().join("target/debug/casefold");
        assert!(program.exists(), "{} is missing: run `make build`", program.display());
        let unmounter = Command::new("sh")
            .args(["-c", UNMOUNTER, "unmounter"])
            .arg(mount_point)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh starts");
        let storage = scratch_dir("storage");
        let log = scratch_dir("casefold").join("casefold.log");
        let server = Process::spawn(Command::new(program).arg(&storage).arg(mount_point), &log);
        server.logged(&["is mounted"]);
        Self { storage, unmounter, server }
    }
}

impl Drop for CasefoldMount {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.unmounter.wait());
    }
}

impl fmt::Debug for CasefoldMount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("CasefoldMount").field(&self.storage).finish()
    }
}
