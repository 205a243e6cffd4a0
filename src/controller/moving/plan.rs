//! Says what a move would do with a group, and tries all that it can beforehand.

use bytesize::ByteSize;

use super::mover::{Method, Mover};
use crate::{
    controller::{cut_over::disk_locks::DiskLocks, mounts::MountedExport},
    model::{
        error::ReconcileError,
        moving::{destination::Destination, group::Group},
        paths::names::move_paths,
        text::counted,
    },
};

/// What the groups of one step add up to.
#[derive(Default)]
pub struct Estimate {
    pub notes: Vec<String>,
    pub size_bytes: u64,
    pub needed_bytes: u64,
}

impl Mover<'_> {
    /// A move does not take a limit away. After the loss of a server nothing is held up for that, and a note says so.
    async fn check_limits(&self, group: &Group) -> Result<Option<String>, ReconcileError> {
        if !group.volumes().any(|(volume, _)| self.to.view.enforces_size(&volume.spec.class) == Some(true)) {
            return self.limit_left_behind(group).await;
        }
        match self.limiter().check_agent().await.and(self.limiter().check_export().await) {
            Err(error) if matches!(self.method, Method::NoCopy) => {
                Ok(Some(format!("It has no limit for now: {error}.")))
            }
            checked => checked.map(|()| None),
        }
    }

    async fn limit_left_behind(&self, group: &Group) -> Result<Option<String>, ReconcileError> {
        let (Method::Copy(source), Some((volume, path))) = (self.method, group.volumes().next()) else {
            return Ok(None);
        };
        let standing = source.unless_hung(source.store().limits.look(&volume.name, path, None)).await?;
        Ok(standing.in_force().map(|_| "It loses its size limit, since its class no longer has enforceSize.".into()))
    }

    async fn plan_copy(
        &self,
        source: &MountedExport,
        group: &Group,
        estimate: &mut Estimate,
    ) -> Result<(), ReconcileError> {
        let (from, top) = (source.store(), &group.top);
        source.unless_hung(self.check_source(from, group)).await?;
        let destination = self.decide(group, top, |facts| facts.for_copying()).await?;
        let is_adopted = matches!(destination, Destination::Adopt { .. });
        let present = if is_adopted { top.clone() } else { move_paths(top)[0].clone() };
        let compare = async |progress: &_| {
            source.unless_hung(self.to.store().compare(&present, &from.mount.export, top, progress)).await
        };
        let found = self.talk.run_with_progress(&format!("Measuring {}", from.server_path(top)), compare).await?;
        found.unreadable.map_or(Ok(()), Err)?;
        estimate.size_bytes += found.source.bytes;
        estimate.needed_bytes += found.missing_bytes;
        estimate.notes.extend(destination.describe().map(String::from));
        if is_adopted && found.differing.inodes > 0 {
            let files = counted(
                usize::try_from(found.differing.inodes).unwrap_or(usize::MAX),
                "file or folder",
                "files and folders",
            );
            estimate
                .notes
                .push(format!("By their sizes and times, that is {files}, with {}.", ByteSize(found.differing.bytes)));
        }
        if group.has_disk() {
            let locks = DiskLocks::of(from, group.volumes().map(|(volume, path)| (&**volume, path)));
            estimate.notes.extend(source.unless_hung(locks.warning()).await?);
            estimate.notes.push("A disk that is in use is copied while its pods are stopped, within --timeout.".into());
        }
        Ok(())
    }

    pub async fn plan_group(&self, group: &Group, estimate: &mut Estimate) -> Result<(), ReconcileError> {
        let limit_warning = self.check_limits(group).await?;
        match self.method {
            Method::InPlace => self.check_present(group).await?,
            Method::NoCopy if self.order.from_backups => self.plan_from_backups(group, estimate).await?,
            Method::NoCopy => {
                estimate.notes.extend(self.check_copies(group).await?);
                estimate.notes.push(
                    "Nothing is copied or compared. What was written after that copy was made stays behind.".into(),
                );
            }
            Method::Copy(source) => self.plan_copy(source, group, estimate).await?,
        }
        estimate.notes.extend(limit_warning);
        let list = |options: &[String]| if options.is_empty() { "none".into() } else { options.join(",") };
        for (volume, _) in group.volumes() {
            let old = &*volume.spec.mount_options;
            let new = self.new_mount_options(volume).filter(|new| new[..] != *old);
            estimate
                .notes
                .extend(new.map(|new| format!("Its mount options change from {} to {}.", list(old), list(&new))));
            let kind = self
                .new_kind(volume)
                .map(|name| if self.from.identity.is_driver(&name) { "a csi" } else { "an in-tree" });
            estimate.notes.extend(kind.map(|kind| format!("It gets {kind} PV, as its class gives.")));
        }
        Ok(())
    }
}
