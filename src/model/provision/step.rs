//! The next step towards a claim's directory, from what is at its path and what an earlier attempt has left.

use std::{collections::HashSet, sync::Arc};

use super::{
    error::{PlacementError, UndeleteError},
    placement::{self, free_gid},
    plan::{InitialData, ProvisionPlan},
};
use crate::model::{
    error::ReconcileError,
    paths::{address::Address, export_path::ExportPath, found::Found, names::copy_path},
    records::{
        blocking::{Purpose, blocker},
        holder::{Hold, Holder, is_shared},
        proof::Proof,
        record::{DataSource, Record},
    },
    settings::{permissions::Permissions, policy::Policy},
};

/// What is at the claim's path.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub found: Found,
    /// There is nothing, or an empty directory.
    pub is_blank: bool,
}

impl Target {
    pub const ABSENT: Self = Self { found: Found::Nothing, is_blank: true };
}

/// The facts of one attempt, gathered under the lock on its path.
pub struct Attempt {
    pub plan: ProvisionPlan,
    /// The volume's record, still without proof, group or data source.
    pub draft: Record,
    /// The `creating` record of an earlier attempt.
    pub earlier: Option<Arc<Record>>,
    pub holders: Vec<Holder>,
    pub target: Target,
    pub address: Address,
}

#[derive(Debug, PartialEq)]
pub enum ProvisionStep {
    /// Give the claim its path as it is, or an empty directory there.
    MakeDirectory {
        warning: Option<String>,
    },
    StartCopy,
    /// Rename a finished copy or an archive to the path.
    RenameIntoPlace {
        record: Record,
        from: ExportPath,
        inode: u64,
    },
    /// The data is at the path, and only the PV is missing.
    Publish(Record),
    /// The archive was taken, changed or removed after it was chosen.
    ChooseAgain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DirectoryAction {
    Make(Permissions),
    SetPermissions(Permissions),
    /// The directory holds data, whose owner and mode stay.
    Keep,
}

#[derive(Debug, PartialEq)]
pub struct NewDirectory {
    pub record: Record,
    pub action: DirectoryAction,
    /// Nobody has asked for a mode, so the volume is made even if the server refuses the default one.
    pub wants_default_mode: bool,
}

/// The archive that a claim is to get, as the export has it now.
pub struct ArchiveFacts<'a> {
    pub record: &'a Record,
    /// The record has not changed since it was chosen.
    pub is_current: bool,
    pub found: Found,
    pub holders: &'a [Holder],
}

/// The record of a clone whose copy is whole. `ended` is the inode of a copy that has just been finished.
pub fn finished_copy(earlier: &Record, ended: Option<u64>) -> Option<Record> {
    // A record that has lost its proof was rolled back, and files may have gone from the copy with it.
    let ended = ended.filter(|_| earlier.proof == Proof::Sole);
    match (earlier.source.as_deref(), ended) {
        (Some(DataSource::Copying), Some(inode)) | (Some(&DataSource::Copied { inode }), _) => {
            // The claim's annotation can change, so the record must still say which snapshot this is.
            let copy_of = earlier.copy_of.clone().filter(|source| source.snapshot_id().is_some());
            Some(Record { source: Some(Box::new(DataSource::Copied { inode })), copy_of, ..earlier.clone() })
        }
        _ => None,
    }
}

/// The volume of a claim that is Pending although its data exists, as after a restore of etcd. `own` is the record of
/// that data. Nobody knows what has happened to the directory meanwhile, so it has no proof.
pub fn with_own_data(draft: Record, own: &Record) -> Record {
    Record { path: own.path.clone(), proof: own.proof.max(Proof::None), ..draft }.with_gid(own.spec.gid)
}

impl Attempt {
    fn server_path(&self) -> String {
        self.address.server_path(&self.plan.path)
    }

    fn is_blank(&self) -> Result<bool, PlacementError> {
        match self.target.found {
            Found::Other => Err(PlacementError::Obstructed(self.server_path())),
            _ => Ok(self.target.is_blank),
        }
    }

    /// Whether a filled directory can be renamed to the path.
    fn is_vacant(&self) -> Result<bool, PlacementError> {
        Ok(self.is_blank()? && !is_shared(&self.plan.path, &self.holders))
    }

    fn require_vacant(&self) -> Result<(), PlacementError> {
        if self.is_vacant()? {
            return Ok(());
        }
        let path = self.server_path();
        let is_retained_here = |holder: &&Holder| holder.hold == Hold::Retained && holder.path == self.plan.path;
        Err(
            match self.holders.iter().find(is_retained_here).filter(|_| self.plan.parameters.policy == Policy::Retain) {
                Some(holder) => PlacementError::Retained {
                    path,
                    holder: holder.describe(),
                    class: self.draft.spec.class.to_string(),
                },
                None => PlacementError::Occupied(path),
            },
        )
    }

    /// The group of an earlier attempt, or else the lowest that is not `taken`. Only a class with a range gives one.
    pub fn gid(&self, taken: impl FnOnce() -> HashSet<u32>) -> Result<Option<u32>, PlacementError> {
        let Some(range) = &self.plan.parameters.gid_range else { return Ok(None) };
        let taken = taken();
        let earlier = self.earlier.as_ref().and_then(|earlier| earlier.spec.gid);
        let earlier = earlier.filter(|gid| range.contains(gid) && !taken.contains(gid));
        earlier.map_or_else(|| free_gid(range, &taken), Ok).map(Some)
    }

    /// A disk shares its directory with nothing, since another volume's pods could write to its image.
    pub fn check_disk_is_alone(&self) -> Result<(), PlacementError> {
        match blocker(Purpose::Disk, &self.plan.path, &self.holders).filter(|_| self.plan.disk.is_some()) {
            Some(user) => Err(PlacementError::SharesWithDisk { path: self.server_path(), holder: user.describe() }),
            None => Ok(()),
        }
    }

    /// A new disk takes over only data that is a disk like it, of which `recorded` tells.
    pub fn check_disk_path(&self, recorded: &[Arc<Record>]) -> Result<(), ReconcileError> {
        let path = &self.plan.path;
        let occupied = || PlacementError::Occupied(self.server_path());
        if self.is_blank()? {
            return Ok(());
        }
        let last = recorded.iter().filter(|record| record.directory() == *path).max_by_key(|record| record.created_at);
        Ok(self.draft.spec.shape().check_source(last.ok_or_else(occupied)?.spec.shape(), false)?)
    }

    pub fn new_directory(
        &self,
        taken_gids: impl FnOnce() -> HashSet<u32>,
        defaults: Permissions,
        disk_directory_mode: u32,
    ) -> Result<NewDirectory, PlacementError> {
        let Self { plan, holders, target, .. } = self;
        // The image of an earlier attempt is the volume's own.
        let has_own_image = self.earlier.as_ref().is_some_and(|it| it.spec.disk.is_some() && it.proof == Proof::Sole);
        let proof = placement::proof(is_shared(&plan.path, holders), self.is_blank()? || has_own_image);
        let is_new = target.found == Found::Nothing || proof == Proof::Sole;
        let gid = if is_new {
            self.gid(taken_gids)?
        } else {
            let shared_gid = holders.iter().filter(|holder| holder.path == plan.path).find_map(|holder| holder.gid);
            shared_gid.filter(|_| plan.parameters.gid_range.is_some())
        };
        let asked = plan.asked.or(Permissions::private_to(gid)).or(plan.parameters.permissions).or(defaults);
        let mut record = Record { proof, ..self.draft.clone() }.with_gid(gid);
        // What is asked for a disk applies inside it.
        if let Some(disk) = &mut Arc::make_mut(&mut record.spec).disk {
            disk.owner = asked.to_apply();
        }
        let asked = if plan.disk.is_some() {
            Permissions { mode: Some(disk_directory_mode), ..Permissions::default() }
        } else {
            asked
        };
        let permissions = asked.to_apply();
        let action = match target.found {
            Found::Nothing => DirectoryAction::Make(permissions),
            _ if is_new => DirectoryAction::SetPermissions(permissions),
            _ => DirectoryAction::Keep,
        };
        let wants_default_mode = asked.mode.is_none() && action != DirectoryAction::Keep;
        Ok(NewDirectory { record, action, wants_default_mode })
    }

    /// `copied` is the record of a finished copy, and `staged` what is under the copy's reserved name.
    pub fn clone_step(&self, copied: Option<Record>, staged: Found) -> Result<ProvisionStep, PlacementError> {
        if let Some(record) = copied
            && let Some(&DataSource::Copied { inode }) = record.source.as_deref()
        {
            if staged == (Found::Directory { inode }) {
                self.require_vacant()?;
                return Ok(ProvisionStep::RenameIntoPlace { from: copy_path(&record.path, &record.pv), record, inode });
            }
            if self.target.found == (Found::Directory { inode }) {
                return Ok(ProvisionStep::Publish(record));
            }
        }
        self.require_vacant().map(|()| ProvisionStep::StartCopy)
    }

    pub fn undelete_step(&self, archive: &ArchiveFacts) -> Result<ProvisionStep, ReconcileError> {
        if let Some(earlier) = self.earlier.as_deref()
            && let Some(&DataSource::Restoring { inode, .. }) = earlier.source.as_deref()
            && self.target.found == (Found::Directory { inode })
        {
            return Ok(ProvisionStep::Publish(earlier.clone()));
        }
        let from = archive.record.directory();
        let shown = self.address.server_path(&from);
        let inode = match (archive.is_current, archive.found) {
            (true, Found::Directory { inode }) => inode,
            (true, Found::Other) => return Err(UndeleteError::Obstructed(shown).into()),
            _ => return Ok(ProvisionStep::ChooseAgain),
        };
        if let Some(user) = blocker(Purpose::Undelete, &from, archive.holders) {
            return Err(UndeleteError::InUse { archive: shown, holder: user.describe() }.into());
        }
        // An empty volume would take the record of the claim's own archive.
        let is_optional = self.plan.content == InitialData::UndeleteIfArchived && archive.record.pv != self.draft.pv;
        if is_optional && !self.is_vacant()? {
            let path = self.server_path();
            let warning = format!("the archive {shown} was not restored, since {path} is in use or holds data");
            return Ok(ProvisionStep::MakeDirectory { warning: Some(warning) });
        }
        self.draft.spec.shape().check_source(archive.record.spec.shape(), false)?;
        self.require_vacant()?;
        let mut record = Record {
            proof: if is_shared(&from, archive.holders) { Proof::Shared } else { archive.record.proof },
            source: Some(Box::new(DataSource::Restoring { inode, archive: Box::new(archive.record.clone()) })),
            ..self.draft.clone()
        };
        // Data that was worth keeping does not start to expire because a scratch claim has had it.
        Arc::make_mut(&mut record.spec).is_scratch &= archive.record.spec.is_scratch;
        Ok(ProvisionStep::RenameIntoPlace { record: record.with_gid(archive.record.spec.gid), from, inode })
    }

    /// A warning if restored data, which `has` these permissions, lacks what the claim or its class asks for.
    pub fn kept_permissions(&self, has: Permissions, gid: Option<u32>) -> Option<String> {
        let plan = &self.plan;
        let lacks_group = plan.parameters.gid_range.is_some() && gid.is_none();
        (lacks_group || plan.asked.or(plan.parameters.permissions).to_apply().or(has) != has).then(|| {
            format!(
                "restored data keeps {has}, whatever the claim or its class asks. To change that, run chown or \
                 chmod on the server"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{address, archive, holder, plan, record},
        records::record::State,
    };

    const EMPTY: Target = Target { found: Found::Directory { inode: 9 }, is_blank: true };
    const FILE: Target = Target { found: Found::Other, is_blank: false };

    fn filled(inode: u64) -> Target {
        Target { found: Found::Directory { inode }, is_blank: false }
    }

    fn attempt(target: Target) -> Attempt {
        let draft = Record { pv: "new".into(), ..record("a").in_state(State::Creating) };
        Attempt { plan: plan("a"), draft, earlier: None, holders: Vec::new(), target, address: address() }
    }

    fn shared(target: Target) -> Attempt {
        Attempt { holders: vec![holder(Hold::Live, "a")], ..attempt(target) }
    }

    fn summary<E>(step: Result<ProvisionStep, E>) -> String {
        match step {
            Ok(ProvisionStep::RenameIntoPlace { record, .. }) => format!("move in with {:?}", record.proof),
            Ok(ProvisionStep::Publish(_)) => "publish".into(),
            Ok(ProvisionStep::MakeDirectory { .. }) => "make".into(),
            Ok(step) => format!("{step:?}"),
            Err(_) => "refuse".into(),
        }
    }

    #[test]
    fn only_a_new_or_empty_directory_gets_proof_and_permissions() {
        let mode = Permissions { mode: Some(0o777), ..Permissions::default() };
        let cases = [
            (attempt(Target::ABSENT), Some((Proof::Sole, DirectoryAction::Make(mode)))),
            (attempt(EMPTY), Some((Proof::Sole, DirectoryAction::SetPermissions(mode)))),
            (attempt(filled(1)), Some((Proof::None, DirectoryAction::Keep))),
            (shared(EMPTY), Some((Proof::Shared, DirectoryAction::Keep))),
            (attempt(FILE), None),
        ];
        for (attempt, expected) in cases {
            assert_eq!(
                attempt.new_directory(HashSet::new, mode, 0o700).ok().map(|new| (new.record.proof, new.action)),
                expected
            );
        }
    }

    #[test]
    fn only_our_own_whole_copy_is_moved_and_only_to_a_vacant_path() {
        let copying = Record { source: Some(Box::new(DataSource::Copying)), ..record("a") };
        let copied = || finished_copy(&copying, Some(1));
        let staged = |inode| Found::Directory { inode };
        let cases = [
            (attempt(Target::ABSENT), finished_copy(&copying, None), staged(1), "StartCopy"),
            (
                attempt(Target::ABSENT),
                finished_copy(&Record { proof: Proof::None, ..copying.clone() }, Some(1)),
                staged(1),
                "StartCopy",
            ),
            (attempt(EMPTY), copied(), staged(1), "move in with Sole"),
            (attempt(EMPTY), copied(), staged(2), "StartCopy"),
            (shared(EMPTY), copied(), staged(1), "refuse"),
            (attempt(filled(2)), copied(), staged(1), "refuse"),
            (attempt(filled(1)), copied(), Found::Nothing, "publish"),
            (attempt(filled(2)), copied(), Found::Nothing, "refuse"),
        ];
        for (number, (attempt, copied, staged, expected)) in cases.into_iter().enumerate() {
            assert_eq!(summary(attempt.clone_step(copied, staged)), expected, "case {number}");
        }
    }

    #[test]
    fn only_an_unchanged_archive_that_nobody_uses_is_moved_and_only_to_a_vacant_path() {
        let old = archive("old");
        let user = |hold| [holder(hold, old.directory().as_str())];
        let live = user(Hold::Live);
        let left = user(Hold::Left);
        let facts =
            || ArchiveFacts { record: &old, is_current: true, found: Found::Directory { inode: 1 }, holders: &[] };
        let begun = Record {
            source: Some(Box::new(DataSource::Restoring { inode: 1, archive: Box::new(old.clone()) })),
            ..record("a")
        };
        let optional = || Attempt {
            plan: ProvisionPlan { content: InitialData::UndeleteIfArchived, ..plan("a") },
            ..attempt(filled(2))
        };
        let cases = [
            (attempt(Target::ABSENT), facts(), "move in with Sole"),
            (attempt(EMPTY), ArchiveFacts { holders: &left, ..facts() }, "move in with Shared"),
            (attempt(EMPTY), ArchiveFacts { holders: &live, ..facts() }, "refuse"),
            (attempt(EMPTY), ArchiveFacts { is_current: false, ..facts() }, "ChooseAgain"),
            (attempt(EMPTY), ArchiveFacts { found: Found::Nothing, ..facts() }, "ChooseAgain"),
            (attempt(EMPTY), ArchiveFacts { found: Found::Other, ..facts() }, "refuse"),
            (attempt(filled(2)), facts(), "refuse"),
            (shared(EMPTY), facts(), "refuse"),
            (Attempt { earlier: Some(begun.into()), ..attempt(filled(1)) }, facts(), "publish"),
            (optional(), facts(), "make"),
            (Attempt { draft: record("a"), ..optional() }, facts(), "refuse"),
        ];
        for (number, (attempt, facts, expected)) in cases.into_iter().enumerate() {
            assert_eq!(summary(attempt.undelete_step(&facts)), expected, "case {number}");
        }
    }
}
