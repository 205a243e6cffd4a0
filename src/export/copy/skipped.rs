//! Counts what a copy leaves out, for the claim's events.

use nix::errno::Errno;
use parking_lot::Mutex;

use crate::export::{entry_path::EntryPath, error::FsError, root::Export};

/// The entries of one kind that were left out: how many, and the first.
#[derive(Default)]
pub struct Tally(Mutex<Option<(u64, EntryPath)>>);

impl Tally {
    pub fn add(&self, path: EntryPath) {
        self.0.lock().get_or_insert((0, path)).0 += 1;
    }

    fn read(&self, export: &Export) -> Option<(u64, String)> {
        self.0.lock().as_ref().map(|(count, first)| (*count, export.entry_on_server(first)))
    }

    fn not_copied(&self, export: &Export, kind: &str, reason: &str) -> Option<String> {
        Some(match self.read(export)? {
            (1, first) => format!("the {kind} {first} was not copied, because {reason}"),
            (count, first) => format!("{count} {kind}s were not copied, because {reason}. The first is {first}"),
        })
    }

    fn not_kept(&self, export: &Export, what: &str, reason: &str) -> Option<String> {
        let entries = match self.read(export)? {
            (1, first) => first,
            (count, first) => format!("{count} files and directories, such as {first},"),
        };
        Some(format!("the {what} of {entries} could not be kept, because {reason}"))
    }
}

#[derive(Default)]
pub struct Skipped {
    pub devices: Tally,
    pub mounts: Tally,
    /// The server's `.snapshot`, and reserved names.
    pub not_of_volume: Tally,
    pub attributes: Tally,
    pub owners: Tally,
    /// The directories whose copy lists other names than they do.
    pub names: Tally,
}

/// What a pass would say of the mount at `path`. It goes on, but no move accepts its copy.
pub fn mount_left_out(export: &Export, path: &EntryPath) -> FsError {
    let skipped = Skipped::default();
    skipped.mounts.add(path.clone());
    FsError::new(Errno::EXDEV, skipped.mounts(export).unwrap_or_default())
        .with_fix("On the server, unmount it, or mount it outside the volume")
}

impl Skipped {
    fn mounts(&self, export: &Export) -> Option<String> {
        self.mounts.not_copied(export, "mount point", "a copy stays on one filesystem")
    }

    pub fn omission(&self, export: &Export) -> Option<String> {
        let folds = "the new export takes names that differ in letter case or Unicode form for one name";
        self.mounts(export).or_else(|| self.names.not_kept(export, "entries", folds))
    }

    pub fn lost_owners(&self, export: &Export) -> Option<String> {
        self.owners.not_kept(export, "owner and group", "the server refuses them")
    }

    /// At most one for each other kind.
    pub fn warnings(&self, export: &Export) -> Vec<String> {
        let warnings = [
            self.devices.not_copied(export, "device node", "the provisioner may not make devices"),
            self.mounts(export),
            self.not_of_volume.not_copied(
                export,
                "folder",
                "its name and rights show it to be the server's or the provisioner's",
            ),
            self.attributes.not_kept(
                export,
                "extended attributes or ACLs",
                "the server or its NFS version refuses them",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }
}
