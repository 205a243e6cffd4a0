//! A VolumeSnapshotContent, and what its driver must do about it. The cluster's snapshot-controller does the rest.

use std::{collections::BTreeMap, sync::Arc};

use super::content_error::ContentError;
use crate::model::{
    csi::attributes::is_same_volume,
    kubernetes::objects::{ClaimRef, Volume},
    paths::{
        export_path::ExportPath,
        exports::{Exports, NamedExport},
        names,
    },
    settings::location,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeSnapshotContent {
    pub name: Arc<str>,
    pub uid: String,
    pub version: String,
    pub driver: String,
    /// The name of its VolumeSnapshotClass.
    pub class: Option<String>,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeSnapshot {
    pub id: ClaimRef,
    pub terminating: bool,
    /// The claim that it is of. One of a pre-provisioned content has none.
    pub claim: Option<String>,
    pub content: String,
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
    Release,
}

/// What becomes of a content for which there is no snapshot, and will be none as things stand.
#[derive(Debug, PartialEq, Eq)]
pub enum AfterFailure {
    TryAgain,
    /// Its VolumeSnapshot is being deleted. The snapshot-controller keeps that for as long as a claim waits for it,
    /// unless the content is gone.
    Delete,
    Release,
}

/// A snapshot has one place, at the top of its volume's export, so a VolumeSnapshotClass cannot name another.
pub fn check_class(
    name: &str,
    parameters: &BTreeMap<String, String>,
    exports: &Exports,
    own: &NamedExport,
) -> Result<(), ContentError> {
    match location::of_parameters(parameters, exports, own) {
        Ok(named) if named.export == own.id && named.path.is_root() => Ok(()),
        Ok(named) => Err(ContentError::InFolder {
            class: name.into(),
            folder: exports.get(named.export).place(&named.path),
            export: own.address.path.clone(),
        }),
        Err(cause) => Err(ContentError::Elsewhere { class: name.into(), cause }),
    }
}

pub const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

impl VolumeSnapshotContent {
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
                (false, true) => ContentStep::Release,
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

    /// Whether its release erases its snapshot. Of the contents `naming` that, which would each erase it, the last does.
    pub fn erases_last(&self, naming: &[Self]) -> bool {
        self.erases && !naming.iter().any(|other| other.uid != self.uid && !other.is_going() && other.erases)
    }

    /// `owner` is its VolumeSnapshot, if that exists.
    pub fn after_failure(&self, owner: Option<&VolumeSnapshot>) -> AfterFailure {
        match owner {
            _ if self.terminating => AfterFailure::Release,
            Some(owner) if owner.terminating && self.erases => AfterFailure::Delete,
            _ => AfterFailure::TryAgain,
        }
    }

    /// Whether its snapshot may be taken of this volume. The snapshot-controller passes on the handle of any driver's
    /// volume, and nothing keeps two PVs from having one handle.
    pub fn may_be_of(&self, volume: &Volume, owner: Option<&VolumeSnapshot>) -> bool {
        let named = owner.and_then(|owner| owner.claim.as_deref());
        let is_the_claim =
            |claim: &ClaimRef| claim.namespace == self.owner.namespace && named.is_none_or(|name| claim.name == name);
        let handles = volume.handle.as_deref().zip(self.volume_handle.as_deref());
        handles.is_some_and(|(own, asked)| is_same_volume(own, asked))
            && volume.spec.driver.as_deref() == Some(&self.driver)
            && volume.has_claim()
            && volume.bound_claim().is_some_and(is_the_claim)
    }

    /// Whether it has changed in more than what we write ourselves. Our own report of an error must not cause a retry.
    pub fn has_news_since(&self, earlier: &Self) -> bool {
        let theirs = |it: &Self| Self { version: String::new(), error: None, is_being_created: false, ..it.clone() };
        theirs(self) != theirs(earlier)
    }

    /// The ID of the snapshot that a claim of `requested` bytes may copy through `snapshot`.
    ///
    /// A deleted VolumeSnapshot is kept for the claims that wait for it, so they still get it. Its status then stays as
    /// it was, and only the content says whether it is ready.
    pub fn grant(&self, snapshot: &VolumeSnapshot, driver: &str, requested: u64) -> Result<&str, ContentError> {
        let name = || snapshot.id.name.to_string();
        match &self.handle {
            _ if self.owner != snapshot.id => {
                Err(ContentError::Misbound { snapshot: name(), content: self.name.clone() })
            }
            _ if self.driver != driver => {
                Err(ContentError::OtherDriver { snapshot: name(), driver: self.driver.clone() })
            }
            _ if requested < snapshot.restore_size => {
                Err(ContentError::TooSmall { snapshot: name(), bytes: snapshot.restore_size })
            }
            Some(id) if self.is_ready && !self.is_going() => Ok(id),
            _ => Err(match &self.error {
                _ if self.is_going() => ContentError::Terminating(name()),
                Some(_) if snapshot.terminating => ContentError::Terminating(name()),
                Some(error) => ContentError::Failed { snapshot: name(), error: error.clone() },
                None => ContentError::NotReady(name()),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ContentStep::*, *};
    use crate::model::fixtures::{claim_ref, identity, map};

    fn dynamic() -> VolumeSnapshotContent {
        let finalizers = vec![FINALIZER.into()];
        VolumeSnapshotContent {
            owner: claim_ref(),
            volume_handle: Some("pv".into()),
            erases: true,
            finalizers,
            ..VolumeSnapshotContent::default()
        }
    }

    fn ready() -> VolumeSnapshotContent {
        VolumeSnapshotContent { handle: Some("id".into()), is_ready: true, ..dynamic() }
    }

    #[test]
    fn a_snapshot_is_erased_only_when_its_content_and_its_volume_snapshot_both_go() {
        let deleted = || VolumeSnapshotContent { terminating: true, is_being_deleted: true, ..ready() };
        let imported = || VolumeSnapshotContent { volume_handle: None, is_ready: false, ..ready() };
        let cases = [
            (dynamic(), Take { volume_handle: "pv" }),
            (ready(), Nothing),
            (VolumeSnapshotContent { is_being_created: true, ..ready() }, LookUp),
            (VolumeSnapshotContent { is_ready: false, ..ready() }, LookUp),
            (VolumeSnapshotContent { terminating: true, ..ready() }, Nothing),
            (VolumeSnapshotContent { is_being_deleted: true, ..ready() }, Nothing),
            (deleted(), Release),
            (VolumeSnapshotContent { erases: false, ..deleted() }, Release),
            (VolumeSnapshotContent { is_being_created: true, ..deleted() }, StopCreating),
            (VolumeSnapshotContent { finalizers: Vec::new(), ..deleted() }, Nothing),
            (imported(), LookUp),
            (VolumeSnapshotContent { terminating: true, ..imported() }, LookUp),
            (VolumeSnapshotContent { terminating: true, owner: ClaimRef::default(), ..imported() }, Release),
        ];
        for (number, (content, expected)) in cases.iter().enumerate() {
            assert_eq!(content.next_step(), *expected, "case {number}");
        }
        let other = |content| [deleted(), VolumeSnapshotContent { uid: "other".into(), ..content }];
        assert!(deleted().erases_last(&other(deleted())));
        assert!(!deleted().erases_last(&other(ready())));
        assert!(!VolumeSnapshotContent { erases: false, ..deleted() }.erases_last(&[]));
    }

    #[test]
    fn a_deleted_volume_snapshot_serves_a_waiting_claim_or_is_given_up() {
        let living = VolumeSnapshot { id: claim_ref(), ..VolumeSnapshot::default() };
        let deleted = VolumeSnapshot { terminating: true, ..living.clone() };
        let name = || living.id.name.to_string();
        let failed = VolumeSnapshotContent { error: Some("why".into()), ..dynamic() };
        let going = VolumeSnapshotContent { terminating: true, is_being_deleted: true, ..ready() };
        assert_eq!(VolumeSnapshotContent { is_being_deleted: true, ..ready() }.grant(&deleted, "", 0), Ok("id"));
        assert_eq!(dynamic().grant(&deleted, "", 0), Err(ContentError::NotReady(name())));
        assert_eq!(going.grant(&deleted, "", 0), Err(ContentError::Terminating(name())));
        assert_eq!(failed.grant(&deleted, "", 0), Err(ContentError::Terminating(name())));
        assert_eq!(failed.grant(&living, "", 0), Err(ContentError::Failed { snapshot: name(), error: "why".into() }));

        assert_eq!(failed.after_failure(Some(&deleted)), AfterFailure::Delete);
        assert_eq!(failed.after_failure(Some(&living)), AfterFailure::TryAgain);
        assert_eq!(failed.after_failure(None), AfterFailure::TryAgain);
        assert_eq!(
            VolumeSnapshotContent { erases: false, ..failed.clone() }.after_failure(Some(&deleted)),
            AfterFailure::TryAgain
        );
        assert_eq!(
            VolumeSnapshotContent { terminating: true, ..failed }.after_failure(Some(&living)),
            AfterFailure::Release
        );
    }

    #[test]
    fn a_class_may_name_only_the_top_of_our_export() {
        let exports = identity().exports;
        let is_served =
            |parameters: &[(&str, &str)]| check_class("a", &map(parameters), &exports, exports.default()).is_ok();
        assert!(is_served(&[]) && is_served(&[("server", "")]) && is_served(&[("server", " NAS. ")]));
        assert!(is_served(&[("Server", "nas"), ("share", "srv/nfs/")]));
        for other in [("server", "other"), ("SERVER", "other"), ("share", "/srv"), ("share", "/srv/nfs/snapshots")] {
            assert!(!is_served(&[other]), "{other:?}");
        }
    }
}
