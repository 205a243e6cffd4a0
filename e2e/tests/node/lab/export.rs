//! An export of a guest's NFS server, seen from the server's side.

use super::{APART, APART_SERVER, NODE, SERVER, on_guest};

#[derive(Clone)]
pub struct Export {
    pub path: String,
    pub guest: &'static str,
    /// The address at which it is served.
    pub server: &'static str,
}

impl Export {
    /// root:root 0755 and `no_root_squash`.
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
        let path = format!("/export/{name}");
        on_guest(guest, &format!("mkdir {path}; cd {path}; {prepare}"));
        let export = Self { path, guest, server: if guest == APART { APART_SERVER } else { SERVER } };
        export.serve(options);
        export
    }

    /// Exports it again with `root_squash`, and gives it to the anonymous user.
    pub fn squash_root(&self) {
        self.run("chown 65534:65534 .");
        self.serve("root_squash");
    }

    fn serve(&self, options: &str) {
        self.run(&format!(
            r#"fsid=$(pwd | md5sum | cut -c-32)
             flock /run/exports.lock exportfs -o rw,sync,no_subtree_check,fsid=$fsid,{options} "*:$PWD" "#
        ));
    }

    /// One of its folders, taken as an export.
    pub fn folder(&self, name: &str) -> Self {
        Self { path: format!("{}/{name}", self.path), ..*self }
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
