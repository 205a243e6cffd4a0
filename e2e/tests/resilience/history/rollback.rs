//! What the oracle expects after the export or etcd has been restored from a backup.
//!
//! The oracle takes its own backup at the same moment, while the controller stands still.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use super::oracle::{Kind, Oracle, Stage, Tenancy};
use super::paths::contains;
use super::witness::{Fate, Sighting, Witness};

/// The files of each tenancy and of each bystander, by index.
pub struct ExportState {
    tenancies: Vec<SavedFiles>,
    bystanders: Vec<SavedFiles>,
}

struct SavedFiles {
    files: Vec<Sighting>,
    allowed: Fate,
    /// Whether the records in the backup certainly tell of the owner.
    is_recorded: bool,
}

impl SavedFiles {
    fn new(files: &[Witness], allowed: Fate, is_recorded: bool) -> Self {
        Self { files: files.iter().filter_map(Witness::sighting).collect(), allowed, is_recorded }
    }
}

/// The objects of the first cluster. A history that has a second one restores nothing.
pub struct EtcdState {
    policies: BTreeMap<Kind, Option<Fate>>,
    tenancies: Vec<SavedObjects>,
    static_pvs: Vec<Option<String>>,
}

/// What a claim and its PV said.
struct SavedObjects {
    stage: Stage,
    was_bound: bool,
    mebibytes: u32,
    promise: Fate,
    is_pinned: bool,
    is_shared: bool,
    allowed: Fate,
}

impl Oracle {
    pub fn export_state(&self) -> ExportState {
        ExportState {
            tenancies: self.tenancies.iter().map(|it| SavedFiles::new(&it.files, it.allowed, it.is_recorded)).collect(),
            bystanders: self.bystanders.iter().map(|it| SavedFiles::new(&it.files, it.allowed, it.is_known)).collect(),
        }
    }

    /// Files made since the backup are gone by nobody's fault. Those in the backup are back, and are protected again.
    pub fn roll_export_back(&mut self, state: &ExportState) {
        let mut last_owners = HashMap::new();
        for (index, tenancy) in self.tenancies.iter_mut().enumerate() {
            last_owners.extend(take(&mut tenancy.files).into_iter().map(|file| (file.name, (index, file.home))));
        }
        for (index, saved) in state.tenancies.iter().enumerate() {
            for sighting in &saved.files {
                let mut file = Witness::find_again(sighting);
                // A file stays with the volume that restored it, if it comes back inside that volume's directory.
                let restorer = last_owners.remove(&file.name).filter(|(_, home)| *home == file.location());
                let (owner, home) = restorer.unwrap_or((index, file.home.clone()));
                file.home = home;
                self.tenancies[owner].files.push(file);
            }
        }
        for (index, tenancy) in self.tenancies.iter_mut().enumerate() {
            let saved = state.tenancies.get(index);
            tenancy.is_recorded &= saved.is_some_and(|saved| saved.is_recorded);
            // A reclaim that has ended permits no second erasing, but the directory may go into another's archive.
            let since = if tenancy.is_recorded { tenancy.allowed.min(Fate::Moved) } else { Fate::Moved };
            tenancy.allowed = since.max(saved.map_or(Fate::Kept, |saved| saved.allowed));
            tenancy.reassess();
        }
        for (index, bystander) in self.bystanders.iter_mut().enumerate() {
            let saved = state.bystanders.get(index);
            bystander.files = saved.iter().flat_map(|saved| &saved.files).map(Witness::find_again).collect();
            bystander.is_known &= saved.is_some_and(|saved| saved.is_recorded);
            if bystander.is_static && bystander.pv.is_none() && !bystander.is_known {
                bystander.allowed = Fate::Erased;
            }
        }
    }

    pub fn etcd_state(&self) -> EtcdState {
        let objects = |tenancy: &Tenancy| {
            let Tenancy { stage, was_bound, mebibytes, promise, is_pinned, is_shared, allowed, .. } = *tenancy;
            SavedObjects { stage, was_bound, mebibytes, promise, is_pinned, is_shared, allowed }
        };
        EtcdState {
            policies: self.classes.iter().map(|((_, kind), class)| (*kind, class.policy)).collect(),
            tenancies: self.tenancies.iter().map(objects).collect(),
            static_pvs: self.bystanders.iter().map(|bystander| bystander.pv.clone()).collect(),
        }
    }

    /// Claims made since the backup are forgotten, which is no reason to touch their data. Deleted ones are back.
    pub fn roll_etcd_back(&mut self, state: &EtcdState) {
        state.policies.iter().for_each(|(kind, policy)| self.set_class(0, *kind, *policy));
        for (index, bystander) in self.bystanders.iter_mut().enumerate() {
            match state.static_pvs.get(index).cloned().flatten() {
                Some(name) => bystander.regain_pv(name),
                None => drop(bystander.lose_pv()),
            }
        }
        for (index, tenancy) in self.tenancies.iter_mut().enumerate() {
            let was_closed = tenancy.stage == Stage::Closed;
            match state.tenancies.get(index) {
                Some(saved) => tenancy.revert_to(saved),
                None => tenancy.forget(),
            }
            tenancy.reassess();
            if was_closed && tenancy.stage != Stage::Closed && tenancy.is_at_home() {
                // What was put into a retained directory is part of the volume that has come back to it.
                let inside =
                    self.bystanders.iter_mut().filter(|it| it.pv.is_none() && contains(&tenancy.path, &it.path));
                inside.for_each(|bystander| bystander.allowed = Fate::Erased);
            }
        }
    }
}

impl Tenancy {
    fn forget(&mut self) {
        self.stage = Stage::Closed;
        // A volume that is recorded only as being created is undone, which may archive it.
        if !self.is_recorded {
            self.allowed = self.allowed.max(Fate::Moved);
        }
    }

    fn revert_to(&mut self, saved: &SavedObjects) {
        self.stage = saved.stage;
        self.was_bound = saved.was_bound;
        self.mebibytes = saved.mebibytes;
        self.is_pinned = saved.is_pinned;
        self.is_shared &= saved.is_shared;
        // A claim that is Pending again may get the promise that its record has.
        self.promise = if saved.was_bound { saved.promise } else { saved.promise.max(self.promise) };
        if self.is_pending() {
            self.allowed = self.allowed.max(Fate::Moved);
        } else if self.stage == Stage::Released && self.was_bound && self.is_at_home() {
            self.allowed = saved.allowed;
        }
    }

    /// Notes whether a PV and its data are still together.
    fn reassess(&mut self) {
        self.was_rolled_back = true;
        self.is_displaced = self.was_bound && !self.is_at_home();
        if self.is_live() && self.is_at_home() {
            self.allowed = Fate::Kept;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::super::oracle::sample;
    use super::*;

    fn release(oracle: &mut Oracle) {
        oracle.tenancies[0].stage = Stage::Released;
        oracle.widen();
    }

    fn objects_to_erasing(oracle: &Oracle, file: &Path) -> bool {
        assert_eq!(oracle.losses(), [""; 0]);
        fs::remove_file(file).unwrap();
        !oracle.losses().is_empty()
    }

    #[test]
    fn an_erased_file_that_a_backup_brings_back_is_protected_again() {
        let (mut oracle, file) = sample();
        let state = oracle.export_state();
        let content = fs::read(&file).unwrap();
        release(&mut oracle);
        assert!(!objects_to_erasing(&oracle, &file));
        oracle.tenancies[0].stage = Stage::Closed;
        fs::write(&file, content).unwrap();
        oracle.roll_export_back(&state);
        assert!(objects_to_erasing(&oracle, &file));
    }

    #[test]
    fn a_claim_that_is_back_in_etcd_protects_its_files_again() {
        let (mut oracle, file) = sample();
        let state = oracle.etcd_state();
        release(&mut oracle);
        oracle.roll_etcd_back(&state);
        assert!(objects_to_erasing(&oracle, &file));
    }

    #[test]
    fn deleting_a_claim_for_the_second_time_does_not_permit_erasing_its_archive() {
        let (mut oracle, file) = sample();
        let state = oracle.etcd_state();
        oracle.tenancies[0].promise = Fate::Moved;
        release(&mut oracle);
        let archived = file.with_file_name("archived");
        fs::rename(&file, &archived).unwrap();
        oracle.roll_etcd_back(&state);
        release(&mut oracle);
        assert!(objects_to_erasing(&oracle, &archived));
    }
}
