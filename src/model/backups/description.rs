//! What we keep in a repository beside the data. `docs/records.md` gives the format.
//!
//! A description is a tag of a small restic snapshot, so that one listing reads them all.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    acting::Owner,
    error::Explanation,
    kubernetes::{
        claim_metadata::{ClaimMetadata, Entries},
        objects::{ClaimRef, VolumeSpec},
    },
    paths::names::{RESTORE_FROM, is_id},
    records::record::Record,
    settings::values,
    snapshots::snapshot::{Contents, Snapshot, folder_of},
};

/// The tag of the restic snapshots that have a volume's files.
pub const DATA_TAG: &str = "nfs-provisioner";
/// Its name has the format's version.
pub const DESCRIPTION_TAG: &str = "nfs-provisioner-v1";
/// On a description, the ID of the backup whose files it describes. It is the same in every version of the format.
pub const DESCRIBES_TAG: &str = "describes";
/// The one file of a description. It has the snapshot's list of owners, if there is one.
pub const DESCRIPTION_FILE: &str = "owners";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Description {
    Backup(Box<Backup>),
    Restore(RestoreNote),
    Check(CheckNote),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    pub site: Arc<str>,
    pub namespace: CompactString,
    /// The first PV that has had this data under this claim name.
    pub lineage: Arc<str>,
    pub snapshot: Arc<Snapshot>,
    /// The restic snapshot that has its files. An empty volume has none.
    pub data: Option<Box<str>>,
    /// What restic has read.
    pub contents: Contents,
    /// restic keeps nothing of the directory that it starts in.
    pub top: Top,
    /// The owner that most of its entries have.
    pub usual_owner: Owner,
    /// Stands for the export and the inode of the snapshot's tree. Absent if the volume itself was read.
    pub tree: Option<Box<str>>,
    pub spec: Arc<VolumeSpec>,
    pub claim_metadata: Option<Arc<ClaimMetadata>>,
    /// The restic snapshot that has this description.
    #[serde(skip)]
    pub stored_as: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Top {
    pub owner: Owner,
    pub mode: u32,
    /// Its extended attributes and ACLs, with their values in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

/// An administrator has given a claim other data, which makes its earlier backups a doubtful start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreNote {
    pub namespace: CompactString,
    pub claim: CompactString,
    pub at: Timestamp,
}

/// Data has been read back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckNote {
    /// Rule 17: notes are put in order by this, and not by their dates.
    pub number: u64,
    pub at: Timestamp,
    /// The last of the weekly parts that has been read.
    pub part: u32,
    /// It stays until all data has been read without one.
    pub failure: Option<Explanation>,
}

/// The value of a tag that is written `name=value`.
pub fn tag_value<'a>(tags: &'a [String], name: &str) -> Option<&'a str> {
    tags.iter().find_map(|tag| tag.strip_prefix(name)?.strip_prefix('='))
}

/// Those of a backup's files, by which stock restic finds them.
pub fn data_tags(snapshot: &Snapshot) -> Vec<String> {
    let claim = format!("claim={}/{}", snapshot.namespace(), snapshot.claim);
    vec![DATA_TAG.into(), claim, format!("id={}", snapshot.id), format!("cluster={}", snapshot.cluster)]
}

impl Description {
    pub fn tags(&self) -> Vec<String> {
        let text = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default());
        let describes =
            if let Self::Backup(backup) = self { Some(format!("{DESCRIBES_TAG}={}", backup.id())) } else { None };
        describes.into_iter().chain([format!("{DESCRIPTION_TAG}={text}")]).collect()
    }

    /// `None` unless it is one that we could have written.
    pub fn decode(tags: &[String]) -> Option<Self> {
        let mut decoded =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(tag_value(tags, DESCRIPTION_TAG)?).ok()?).ok()?;
        if let Self::Backup(backup) = &mut decoded {
            let is_sound = is_id(backup.id())
                && values::namespace(&backup.namespace).is_ok_and(|it| it == backup.namespace)
                && values::object_name(backup.claim()).is_ok_and(|it| it == backup.claim());
            let folder = is_sound.then(|| folder_of(&backup.namespace, backup.claim()))?;
            Arc::make_mut(&mut backup.snapshot).folder = folder;
        }
        Some(decoded)
    }
}

impl Backup {
    pub fn id(&self) -> &str {
        &self.snapshot.id
    }

    pub fn claim(&self) -> &str {
        &self.snapshot.claim
    }

    pub fn claim_key(&self) -> String {
        format!("{}/{}", self.namespace, self.claim())
    }

    /// Such as "ID of 2027-03-01T02:00:00Z".
    pub fn dated_id(&self) -> String {
        format!("{} of {:.0}", self.id(), self.snapshot.taken_at)
    }

    /// For `recover`: a record without a PV, whose claim asks for this backup.
    pub fn as_claim(&self) -> Record {
        let mut kept = self.claim_metadata.as_deref().cloned().map(Entries::from).unwrap_or_default();
        kept.annotations.retain(|key, _| !key.eq_ignore_ascii_case(RESTORE_FROM));
        kept.annotations.insert(RESTORE_FROM.into(), self.id().into());
        let claim = ClaimRef { namespace: self.namespace.clone(), name: self.claim().into(), ..ClaimRef::default() };
        Record {
            claim: Some(claim.into()),
            spec: self.spec.clone(),
            claim_metadata: Some(Arc::new(kept.into())),
            ..Record::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::backup;

    #[test]
    fn a_description_comes_back_from_tags_that_restic_leaves_as_they_are() {
        let description = Description::Backup(backup(1, "first").into());
        let tags = description.tags();
        assert!(tags.iter().all(|tag| !tag.contains([',', ' '])), "{tags:?}");
        assert_eq!(Description::decode(&tags), Some(description));
    }

    #[test]
    fn names_that_could_leave_their_folder_make_no_description() {
        let sound = backup(1, "first");
        let named =
            |id: &str, claim: &str| Snapshot { id: id.into(), claim: claim.into(), ..Snapshot::clone(&sound.snapshot) };
        for forged in [
            Backup { namespace: "..".into(), ..sound.clone() },
            Backup { snapshot: named(sound.id(), "../other").into(), ..sound.clone() },
            Backup { snapshot: named("--force", "data").into(), ..sound.clone() },
        ] {
            assert_eq!(Description::decode(&Description::Backup(forged.into()).tags()), None);
        }
    }
}
