//! An export of a guest's NFS server, seen from the server's side.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{NODE, on_guest};

#[derive(Clone)]
pub struct Export {
    pub path: String,
    pub guest: &'static str,
}

impl Export {
    /// root:root 0755 and `no_root_squash`, as most people have it.
    pub fn open(name: &str) -> Self {
        Self::new(name, "true", "no_root_squash,crossmnt")
    }

    /// Belongs to the anonymous user, whom root is squashed to.
    pub fn squashed(name: &str) -> Self {
        Self::new(name, "chown 65534:65534 .", "root_squash")
    }

    /// A file system of 4 MiB.
    pub fn small(name: &str) -> Self {
        Self::new(name, r#"mount -t tmpfs -o size=4m,mode=755 small "$PWD""#, "no_root_squash")
    }

    /// `prepare` runs in the new folder before it is exported.
    pub fn new(name: &str, prepare: &str, options: &str) -> Self {
        Self::on(NODE, name, prepare, options)
    }

    /// As `new`, on the guest of this name.
    pub fn on(guest: &'static str, name: &str, prepare: &str, options: &str) -> Self {
        static FSID: AtomicU32 = AtomicU32::new(1);
        let path = format!("/export/{name}");
        let fsid = FSID.fetch_add(1, Ordering::Relaxed);
        on_guest(
            guest,
            &format!(
                "mkdir {path}; cd {path}; {prepare}
             flock /run/exports.lock exportfs -o rw,sync,no_subtree_check,fsid={fsid},{options} '*:{path}'"
            ),
        );
        Self { path, guest }
    }

    /// Runs a script in the export's root.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        on_guest(self.guest, &format!("cd {}\n{script}", self.path))
    }

    /// The names in the export's root that have `word` in them.
    pub fn names_with(&self, word: &str) -> Vec<String> {
        self.run("ls -A").lines().filter(|name| name.contains(word)).map(String::from).collect()
    }
}
