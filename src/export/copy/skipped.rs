//! Counts what a copy leaves out, for the claim's events.

use parking_lot::Mutex;

use crate::export::{entry_path::EntryPath, root::Export};

/// The entries of one kind that were left out: how many, and the first.
#[derive(Default)]
pub struct Tally(Mutex<Option<(u64, EntryPath)>>);

impl Tally {
    pub fn add(&self, path: EntryPath) {
        self.0.lock().get_or_insert((0, path)).0 += 1;
    }

    fn warning(self, export: &Export, kind: &str, reason: &str) -> Option<String> {
        let (count, first) = self.0.into_inner()?;
        let first = export.entry_on_server(&first);
        Some(match count {
            1 => format!("the {kind} {first} was not copied, because {reason}"),
            _ => format!("{count} {kind}s were not copied, because {reason}. The first is {first}"),
        })
    }
}

#[derive(Default)]
pub struct Skipped {
    pub devices: Tally,
    pub mounts: Tally,
}

impl Skipped {
    /// At most one for each kind.
    pub fn warnings(self, export: &Export) -> Vec<String> {
        let devices = self.devices.warning(export, "device node", "the provisioner may not make devices");
        let mounts = self.mounts.warning(export, "mount point", "a copy stays on one filesystem");
        devices.into_iter().chain(mounts).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{address, path};

    #[test]
    fn one_warning_counts_each_kind_and_names_its_first() {
        let export = Export::new("/nowhere".into(), address(), true);
        let entry = |name: &str| EntryPath::default().join(name.as_ref());
        assert!(Skipped::default().warnings(&export).is_empty());

        let skipped = Skipped::default();
        ["null", "zero", "tty"].into_iter().for_each(|name| skipped.devices.add(entry(name)));
        skipped.mounts.add(entry("nested"));
        let [devices, mounts] = skipped.warnings(&export).try_into().unwrap();
        assert!(devices.starts_with("3 device nodes") && devices.ends_with(&export.server_path(&path("null"))));
        assert!(mounts.starts_with(&format!("the mount point {} was not", export.server_path(&path("nested")))));
    }
}
