//! A snapshot's place on the export, and the file beside it that describes it. `docs/records.md` gives the format.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tiers::Tiers;
use crate::model::{
    csi::disk::{Disk, Shape},
    kubernetes::identity::Identity,
    paths::{
        export_path::{ExportPath, RESERVED},
        names::{self, SNAPSHOT_FOLDER, digest, erase_path, is_id},
    },
    records::{record::Record, uid::Uid},
};

pub const VERSION: u32 = 1;
pub const SOURCE_CHANGED: &str = "the volume was being written to, so its files may be of different moments";
const OWNERS_LISTED: &str = "the server refused it some owners, so those were stored in a list";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Whole,
    /// Its file is missing or damaged, so nothing says that the tree is complete. It can only be deleted.
    Unrecorded,
    /// Rule 14: its file is of a newer release.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    pub version: u32,
    pub id: Arc<str>,
    pub provisioner: Arc<str>,
    pub cluster: Arc<str>,
    /// The volume that it belongs to now, and that volume's claim.
    pub pv: Arc<str>,
    pub claim: Box<str>,
    /// Tells its namespace from a later one of the same name.
    #[serde(skip_serializing_if = "Uid::is_empty")]
    pub namespace_uid: Uid,
    pub gid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Disk>,
    /// The size of its volume, in bytes.
    pub capacity: u64,
    /// The VolumeSnapshotContent for which it was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Box<str>>,
    /// It was taken to be sent as a backup, and stays as the base of the next.
    #[serde(rename = "backup", skip_serializing_if = "std::ops::Not::not")]
    pub is_for_backup: bool,
    /// Rule 17: a volume's snapshots are put in order by this, and not by their dates.
    pub number: u64,
    pub taken_at: Timestamp,
    /// The `snapshotsKept` of its schedule. One that was asked for has none, and is never thinned.
    pub kept: Option<Tiers>,
    pub files: u64,
    pub bytes: u64,
    /// The least that the sizes of its files add up to. In the releases that lacked it, `files` could count too many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apparent_bytes: Option<u64>,
    /// The snapshot whose files it shares by hard links, and their part of `bytes`.
    pub linked_to: Option<Arc<str>>,
    pub linked_bytes: u64,
    pub has_reflinks: bool,
    pub source_changed: bool,
    pub warnings: Vec<String>,
    /// The server refused its tree some owners, which are in a list beside it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_owner_list: bool,
    /// `move` has brought it to another export.
    #[serde(rename = "stale", skip_serializing_if = "std::ops::Not::not")]
    pub is_moved_away: bool,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
    /// The folder of the claim for which it was taken.
    #[serde(skip)]
    pub folder: ExportPath,
    #[serde(skip)]
    pub condition: Condition,
}

/// How much a tree has, in measures that a copy to another server keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub entries: u64,
    /// The sum of the regular files' sizes.
    pub apparent_bytes: u64,
}

impl Contents {
    /// A server may add entries of its own, so more does no harm.
    pub fn covers(self, least: Self) -> bool {
        self.entries >= least.entries && self.apparent_bytes >= least.apparent_bytes
    }
}

pub fn top_folder() -> ExportPath {
    ExportPath::default().child(SNAPSHOT_FOLDER)
}

pub fn folder_of(namespace: &str, claim: &str) -> ExportPath {
    top_folder().child(namespace).child(claim)
}

pub fn is_claim_folder(folder: &ExportPath) -> bool {
    folder.parent().parent() == top_folder()
}

/// Two installs can have one claim's folder, so each has names of its own for what it has not finished.
pub fn unfinished_prefix(identity: &Identity) -> String {
    format!("{RESERVED}-copy-{}-", digest(&format!("{}/{}", identity.cluster, identity.provisioner)))
}

/// The ID of the snapshot of which this entry of a claim's folder is a remainder, if it is one that we may erase.
pub fn remainder_of<'a>(name: &'a str, identity: &Identity) -> Option<&'a str> {
    let erased = || name.strip_prefix(RESERVED)?.strip_prefix("-erase-");
    let rest = name.strip_prefix(&unfinished_prefix(identity)).or_else(erased)?;
    Some(rest.trim_end_matches("-notes").trim_end_matches("-first")).filter(|id| is_id(id))
}

/// It follows the clock where it can, so that older snapshots which a move brings later still sort first.
pub fn next_number(previous: Option<&Snapshot>, now: Timestamp) -> u64 {
    previous.map_or(1, |previous| previous.number.saturating_add(1)).max(now.as_second().try_into().unwrap_or(0))
}

impl Snapshot {
    /// `file` is what is beside the tree `id`, if anything.
    pub fn decode(folder: &ExportPath, id: &str, file: Option<&[u8]>) -> Self {
        let fields = file.and_then(|bytes| serde_json::from_slice::<Value>(bytes).ok());
        let is_newer = fields.as_ref().and_then(|fields| fields.get("version")).is_some_and(|it| *it != VERSION);
        let whole = fields.and_then(|fields| Self::deserialize(fields).ok());
        let snapshot = whole.filter(|it| it.version == VERSION && *it.id == *id).unwrap_or_else(|| Self {
            id: id.into(),
            claim: folder.name().into(),
            condition: if is_newer { Condition::Unknown } else { Condition::Unrecorded },
            ..Self::default()
        });
        Self { folder: folder.clone(), ..snapshot }
    }

    /// Its place says this, so that no file can bring it into another namespace.
    pub fn namespace(&self) -> &str {
        self.folder.names().nth(1).unwrap_or_default()
    }

    pub fn tree(&self) -> ExportPath {
        self.folder.child(&self.id)
    }

    pub fn file(&self) -> ExportPath {
        self.folder.child(&format!("{}.json", self.id))
    }

    pub fn notes(&self) -> ExportPath {
        self.folder.child(&format!("{}.notes", self.id))
    }

    pub fn owner_list(&self) -> ExportPath {
        self.folder.child(&format!("{}.owners", self.id))
    }

    /// It is of a release that kept no list, and only said so in a warning.
    pub fn has_lost_owners(&self) -> bool {
        self.warnings.iter().any(|warning| warning.starts_with("the owner and group of "))
    }

    /// Whether its tree has other owners than its volume had. Those inside a disk are always kept.
    pub fn lacks_owners(&self) -> bool {
        self.disk.is_none() && (self.has_owner_list || self.has_lost_owners())
    }

    /// Where its tree is made, where its notes are kept meanwhile, and where a first copy waits during a second.
    pub fn staging(&self, identity: &Identity) -> [ExportPath; 3] {
        let prefix = unfinished_prefix(identity);
        ["", "-notes", "-first"].map(|ending| self.folder.child(&format!("{prefix}{}{ending}", self.id)))
    }

    /// A tree that has less has lost files since it was taken.
    pub fn least_contents(&self) -> Contents {
        // An earlier release also counted the entries that it left out.
        let is_exact = self.apparent_bytes.is_some() || (!self.source_changed && self.warnings.is_empty());
        let entries = if is_exact { self.files } else { self.files / 2 };
        Contents { entries, apparent_bytes: self.apparent_bytes.unwrap_or(0) }
    }

    pub fn erase_path(&self) -> ExportPath {
        erase_path(&self.tree(), &self.id)
    }

    pub fn shape(&self) -> Shape {
        Shape::new(self.disk, self.capacity)
    }

    /// In what ways it is not a true picture of its volume.
    pub fn caveats(&self) -> impl Iterator<Item = &str> {
        self.source_changed.then_some(SOURCE_CHANGED).into_iter().chain(self.omissions())
    }

    /// What its copy lacks.
    pub fn omissions(&self) -> impl Iterator<Item = &str> {
        let listed = (self.has_owner_list && self.disk.is_none()).then_some(OWNERS_LISTED);
        listed.into_iter().chain(self.warnings.iter().map(String::as_str))
    }

    pub fn is_ours(&self, identity: &Identity) -> bool {
        self.condition == Condition::Whole
            && identity.is_cluster(&self.cluster)
            && identity.answers_to(&self.provisioner)
    }

    /// Whether it is of the volume that this record is of. Only a unique PV name can show that.
    pub fn is_of(&self, record: &Record, identity: &Identity) -> bool {
        self.is_ours(identity)
            && self.pv == record.pv
            && names::is_unique(&self.pv)
            && record.namespace() == Some(self.namespace())
    }

    /// Whether it is erased with the data of this record. One that is younger is of a later life of the PV.
    /// One that somebody has asked for stays, unless it is what a move has left beside the archive that it has left.
    pub fn goes_with(&self, erased: &Record, identity: &Identity) -> bool {
        let is_left_with = self.is_moved_away && self.is_ours(identity) && erased.left_by() == Some(&self.pv);
        let is_stale_too = self.is_moved_away && erased.is_moved_away && self.content.is_none();
        (self.kept.is_some() || self.is_for_backup || is_stale_too)
            && (self.is_of(erased, identity) || is_left_with)
            && erased.released_at.is_some_and(|released_at| self.taken_at <= released_at)
    }

    /// Rule 8: whether its namespace may have had another UID than `uid`. `record` is that of its volume.
    pub fn may_be_of_earlier_namespace(&self, record: Option<&Record>, cluster: &str, uid: Option<&Uid>) -> bool {
        match &self.namespace_uid {
            _ if *self.cluster != *cluster => false,
            noted if noted.is_empty() => record.is_none_or(|record| record.is_of_earlier_namespace(cluster, uid)),
            noted => Some(noted) != uid,
        }
    }

    /// Whether it is of this record's data too, because a restore has parted that from its volume only since.
    pub fn is_of_parted(&self, record: &Record) -> bool {
        record.namespace() == Some(self.namespace())
            && record.parting().is_some_and(|parting| parting.pv == self.pv && self.taken_at <= parting.at)
    }

    /// An upper bound of the space that deleting it would free. `others` are the snapshots of its volume.
    pub fn own_bytes(&self, others: &[Arc<Self>]) -> u64 {
        let has_earlier = others.iter().any(|other| Some(&other.id) == self.linked_to.as_ref());
        let later = others.iter().filter(|other| other.linked_to.as_ref() == Some(&self.id));
        let shared = later.map(|other| other.linked_bytes).chain(has_earlier.then_some(self.linked_bytes)).max();
        self.bytes.saturating_sub(shared.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{archive, identity, snapshot};

    #[test]
    fn only_a_file_of_this_version_and_id_makes_a_tree_whole() {
        let folder = folder_of("app", "data");
        let condition = |text: Option<&str>| Snapshot::decode(&folder, "a", text.map(str::as_bytes)).condition;
        assert_eq!(condition(Some(r#"{"version": 1, "id": "a"}"#)), Condition::Whole);
        assert_eq!(condition(Some(r#"{"version": 2, "id": 5}"#)), Condition::Unknown);
        for text in [None, Some(""), Some("{}"), Some(r#"{"version": 1, "id": "b"}"#)] {
            assert_eq!(condition(text), Condition::Unrecorded, "{text:?}");
        }
        let newer = Snapshot::decode(&folder, "a", Some(br#"{"version": 1, "id": "a", "more": [1]}"#));
        assert_eq!(serde_json::to_value(&newer).unwrap()["more"][0], 1);
    }

    #[test]
    fn only_our_own_unfinished_trees_are_remainders() {
        let snapshot = snapshot(1, None);
        let other = Identity { cluster: "other".into(), ..identity() };
        let [staging, work, first] = snapshot.staging(&identity());
        for path in [staging, work, first, snapshot.erase_path()] {
            assert_eq!(remainder_of(path.name(), &identity()), Some(&*snapshot.id));
        }
        for path in [snapshot.tree(), snapshot.file(), snapshot.staging(&other)[0].clone()] {
            assert_eq!(remainder_of(path.name(), &identity()), None);
        }
    }

    #[test]
    fn a_snapshot_goes_only_with_the_volume_that_it_was_taken_of() {
        let own = snapshot(1, Some(7));
        let erased = Record { released_at: Some(own.taken_at), ..archive("a") };
        assert!(own.goes_with(&erased, &identity()));
        let others = [
            Snapshot { pv: "pvc-other".into(), ..own.clone() },
            Snapshot { cluster: "other".into(), ..own.clone() },
            Snapshot { provisioner: "other".into(), ..own.clone() },
            Snapshot { folder: folder_of("other", "data"), ..own.clone() },
            Snapshot { condition: Condition::Unknown, ..own.clone() },
            snapshot(1, None),
            snapshot(2, Some(7)),
        ];
        assert!(others.iter().all(|other| !other.goes_with(&erased, &identity())));
        let named = Record { pv: "static".into(), ..erased };
        assert!(!Snapshot { pv: "static".into(), ..own }.goes_with(&named, &identity()));
    }

    #[test]
    fn what_a_snapshot_shares_counts_only_while_the_other_exists() {
        let linked = |number, linked_bytes| {
            Arc::new(Snapshot {
                bytes: 100,
                linked_bytes,
                linked_to: Some(snapshot(number - 1, None).id),
                ..snapshot(number, None)
            })
        };
        let all = [linked(1, 99), linked(2, 90), linked(3, 70)];
        assert_eq!(all.each_ref().map(|it| it.own_bytes(&all)), [10, 10, 30]);
        assert_eq!([all[1].own_bytes(&all[1..]), all[2].own_bytes(&all[2..])], [30, 100]);
    }
}
