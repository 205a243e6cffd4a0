//! A VolumeSnapshotContent, and what its driver must do about it. The cluster's snapshot-controller does the rest.

use std::sync::Arc;

use super::content_error::ContentError;
use crate::model::{
    kubernetes::objects::ClaimRef,
    paths::{export_path::ExportPath, names},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub name: Arc<str>,
    pub uid: String,
    pub version: String,
    pub driver: String,
    /// Its VolumeSnapshot. The UID is empty until the two are bound.
    pub owner: ClaimRef,
    /// The handle of the volume to take a snapshot of. A pre-provisioned content has none.
    pub volume_handle: Option<String>,
    /// The ID of the snapshot that it stands for: from its status, or else the pre-provisioned one.
    pub handle: Option<String>,
    pub is_ready: bool,
    pub error: Option<String>,
    /// Its `deletionPolicy` is Delete.
    pub erases: bool,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    pub is_being_created: bool,
    /// Its VolumeSnapshot is being deleted, or is gone.
    pub is_being_deleted: bool,
    pub allows_mode_change: bool,
}

/// What a claim's data source needs of a VolumeSnapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeSnapshot {
    pub id: ClaimRef,
    pub terminating: bool,
    pub is_ready: bool,
    pub content: Option<String>,
    pub restore_size: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ContentStep<'a> {
    Nothing,
    Take {
        volume_handle: &'a str,
    },
    /// Say whether the snapshot that it names exists.
    LookUp,
    /// It was deleted after a crash in the middle of its copy.
    StopCreating,
    Release {
        erase: bool,
    },
}

pub const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

impl Content {
    /// The ID of its snapshot. That of a new one comes from its UID, so that a repeated attempt meets its own work.
    pub fn snapshot_id(&self) -> String {
        self.handle.clone().unwrap_or_else(|| names::id(&self.uid, &ExportPath::default()))
    }

    /// Whether it is being deleted, and no VolumeSnapshot still stands on it.
    pub fn is_going(&self) -> bool {
        let is_unbound = self.volume_handle.is_none() && self.owner.uid.is_empty();
        self.terminating && (is_unbound || self.is_being_deleted)
    }

    pub fn next_step(&self) -> ContentStep<'_> {
        if self.is_going() {
            return match (self.is_being_created, self.finalizers.iter().any(|name| name == FINALIZER)) {
                (true, _) => ContentStep::StopCreating,
                (false, true) => ContentStep::Release { erase: self.erases },
                (false, false) => ContentStep::Nothing,
            };
        }
        match (&self.handle, &self.volume_handle) {
            (Some(_), _) if self.is_ready && !self.is_being_created => ContentStep::Nothing,
            // A handle means that the snapshot is cut, so it is never taken again.
            (Some(_), _) => ContentStep::LookUp,
            (None, Some(volume_handle)) => ContentStep::Take { volume_handle },
            (None, None) => ContentStep::Nothing,
        }
    }

    /// Whether it has changed in more than what we write ourselves. Our own report of an error must not cause a retry.
    pub fn has_news_since(&self, earlier: &Self) -> bool {
        let theirs = |it: &Self| Self { version: String::new(), error: None, is_being_created: false, ..it.clone() };
        theirs(self) != theirs(earlier)
    }

    /// The ID of the snapshot that a claim of `requested` bytes may copy through `snapshot`.
    pub fn grant(&self, snapshot: &VolumeSnapshot, driver: &str, requested: u64) -> Result<&str, ContentError> {
        let name = || snapshot.id.name.to_string();
        match &self.handle {
            _ if snapshot.terminating => Err(ContentError::Terminating(name())),
            _ if self.owner != snapshot.id => {
                Err(ContentError::Misbound { snapshot: name(), content: self.name.clone() })
            }
            _ if self.driver != driver => {
                Err(ContentError::OtherDriver { snapshot: name(), driver: self.driver.clone() })
            }
            _ if requested < snapshot.restore_size => {
                Err(ContentError::TooSmall { snapshot: name(), bytes: snapshot.restore_size })
            }
            Some(id) if snapshot.is_ready && self.is_ready => Ok(id),
            _ => Err(ContentError::NotReady(name())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ContentStep::*, *};
    use crate::model::fixtures::claim_ref;

    fn dynamic() -> Content {
        let finalizers = vec![FINALIZER.into()];
        Content { owner: claim_ref(), volume_handle: Some("pv".into()), erases: true, finalizers, ..Content::default() }
    }

    fn ready() -> Content {
        Content { handle: Some("id".into()), is_ready: true, ..dynamic() }
    }

    #[test]
    fn a_snapshot_is_erased_only_when_its_content_and_its_volume_snapshot_both_go() {
        let deleted = || Content { terminating: true, is_being_deleted: true, ..ready() };
        let imported = || Content { volume_handle: None, is_ready: false, ..ready() };
        let cases = [
            (dynamic(), Take { volume_handle: "pv" }),
            (ready(), Nothing),
            (Content { is_being_created: true, ..ready() }, LookUp),
            (Content { is_ready: false, ..ready() }, LookUp),
            (Content { terminating: true, ..ready() }, Nothing),
            (Content { is_being_deleted: true, ..ready() }, Nothing),
            (deleted(), Release { erase: true }),
            (Content { erases: false, ..deleted() }, Release { erase: false }),
            (Content { is_being_created: true, ..deleted() }, StopCreating),
            (Content { finalizers: Vec::new(), ..deleted() }, Nothing),
            (imported(), LookUp),
            (Content { terminating: true, ..imported() }, LookUp),
            (Content { terminating: true, owner: ClaimRef::default(), ..imported() }, Release { erase: true }),
        ];
        for (number, (content, expected)) in cases.iter().enumerate() {
            assert_eq!(content.next_step(), *expected, "case {number}");
        }
    }
}
