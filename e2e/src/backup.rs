//! Rolls an export back, as restoring a backup does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use crate::{Export, run, scratch_dir, until};

/// A copy of an export's data and records, with their owners, modes and times.
pub struct Backup {
    copy: PathBuf,
    storage: PathBuf,
}

impl Export {
    /// The copy is made file by file. To get the state of one instant, pause the controller or let it finish.
    #[track_caller]
    pub fn backup(&self) -> Backup {
        let storage = self.storage().to_owned();
        Backup { copy: copy_of(&storage), storage }
    }
}

impl Backup {
    /// Replaces the whole export in one step, and can be repeated. Every file and directory gets a new inode.
    #[track_caller]
    pub fn restore(&self) {
        let spare = copy_of(&self.copy);
        renameat2(AT_FDCWD, &spare, AT_FDCWD, &self.storage, RenameFlags::RENAME_EXCHANGE)
            .expect("the scratch folder's filesystem can exchange two directories");
        // A call that has a directory of the old tree open then fails, as it would with a stale NFS handle.
        until("the replaced tree to be removed", || fs::remove_dir_all(&spare).is_ok());
    }
}

#[track_caller]
fn copy_of(tree: &Path) -> PathBuf {
    let mut failures = Vec::new();
    // `cp` fails if the controller renames something meanwhile.
    while failures.len() < 5 {
        let copy = scratch_dir("backup").join("export");
        let outcome = run(Command::new("cp").arg("--archive").arg(tree).arg(&copy));
        if outcome.success {
            return copy;
        }
        failures.push(outcome.stderr);
    }
    panic!("cannot copy {}: {failures:#?}", tree.display());
}
