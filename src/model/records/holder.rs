//! A holder is another volume whose data may be at, above or inside a path: a PV of any origin, or a record of any
//! cluster.

use std::{collections::HashSet, sync::Arc};

use super::record::{Record, RecordKey, State};
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Phase, ReclaimPolicy, Volume},
    },
    paths::{
        export_path::{ExportPath, Relation},
        exports::ExportId,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// A PV, made or being made, here or in another cluster.
    Live,
    /// A PV of ours whose claim is gone or going.
    AwaitsReclaim,
    Retained,
    Archive,
    Erasing,
    /// Rule 14: a record that we cannot understand.
    Unknown,
    /// It prevents no reclaim, but a directory at or above it has no proof.
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub hold: Hold,
    pub pv: Arc<str>,
    pub path: ExportPath,
    pub namespace: Option<String>,
    /// Set if it belongs to another cluster.
    pub cluster: Option<String>,
    pub gid: Option<u32>,
    pub is_disk: bool,
    /// A PV whose claim is gone or going, and whose directory something other than us will then erase.
    pub is_doomed: bool,
    /// It is the stale copy that a move has left behind.
    pub is_moved_away: bool,
}

impl Holder {
    /// `claim_is_alive`: the claim with the PV's UID exists, and is not terminating.
    pub fn of_volume(volume: &Volume, identity: &Identity, export: ExportId, claim_is_alive: bool) -> Option<Self> {
        let awaits = identity.owns_volume(volume)
            && volume.is_reclaimable()
            && (volume.is_due() || !claim_is_alive)
            && volume.locate_on(&identity.exports, export).is_ok();
        let is_erased_by_others = match volume.spec.reclaim_policy {
            ReclaimPolicy::Delete => !identity.owns_volume(volume),
            ReclaimPolicy::Recycle => true,
            ReclaimPolicy::Retain => false,
        };
        let is_ending = volume.phase == Phase::Released || (volume.has_claim() && !claim_is_alive);
        Some(Self {
            is_doomed: is_erased_by_others && is_ending,
            is_moved_away: false,
            hold: if awaits { Hold::AwaitsReclaim } else { Hold::Live },
            pv: volume.name.clone(),
            path: volume.held_on(export).cloned().filter(|path| !path.is_root())?,
            namespace: volume.namespace().map(str::to_owned),
            cluster: identity.other_cluster(volume).map(str::to_owned),
            gid: volume.spec.gid,
            is_disk: volume.spec.disk.is_some(),
        })
    }

    /// The caller has seen that the record's directory exists.
    pub fn of_record(record: &Record, identity: &Identity) -> Self {
        Self {
            hold: match record.state {
                State::Creating | State::Live => Hold::Live,
                State::Retained => Hold::Retained,
                State::Archived => Hold::Archive,
                State::Erasing => Hold::Erasing,
                State::Left | State::Leftover => Hold::Left,
            },
            pv: record.pv.clone(),
            path: record.directory(),
            namespace: record.namespace().map(str::to_owned),
            cluster: (!identity.is_cluster(&record.cluster)).then(|| record.cluster.to_string()),
            gid: record.spec.gid,
            is_disk: record.spec.disk.is_some(),
            is_doomed: false,
            is_moved_away: record.is_moved_away,
        }
    }

    pub fn of_unknown(key: &RecordKey, path: ExportPath, identity: &Identity) -> Self {
        let cluster = (!identity.is_cluster(&key.cluster)).then(|| key.cluster.to_string());
        Self {
            hold: Hold::Unknown,
            pv: key.tag.clone(),
            path,
            namespace: None,
            cluster,
            gid: None,
            is_disk: false,
            is_doomed: false,
            is_moved_away: false,
        }
    }

    pub fn is_at_or_inside(&self, path: &ExportPath) -> bool {
        path.contains(&self.path)
    }

    pub fn is_above(&self, path: &ExportPath) -> bool {
        path.relation(&self.path) == Some(Relation::Above)
    }

    pub fn describe(&self) -> String {
        let what = match self.hold {
            Hold::Live | Hold::AwaitsReclaim => "PV",
            Hold::Unknown => "a record that this release cannot read, of PV",
            Hold::Retained => "the retained data of PV",
            Hold::Archive => "the archive of PV",
            Hold::Erasing | Hold::Left => "what is left of PV",
        };
        let cluster = self.cluster.as_ref().map(|id| format!(" of cluster {id}")).unwrap_or_default();
        format!("{what} {}{cluster}", self.pv)
    }
}

/// Whether another volume is at the path or inside it.
pub fn is_shared(path: &ExportPath, holders: &[Holder]) -> bool {
    holders.iter().any(|holder| holder.is_at_or_inside(path))
}

/// The holders that records add to `volumes`. A PV of this cluster stands for its own record, and so does `except`.
pub fn of_records<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    volumes: &[Holder],
    identity: &Identity,
    except: &str,
) -> Vec<Holder> {
    let with_pv: HashSet<_> = volumes.iter().map(|volume| (&volume.pv, &volume.path)).collect();
    let is_listed = |holder: &Holder| *holder.pv == *except || with_pv.contains(&(&holder.pv, &holder.path));
    let holders = records.into_iter().map(|record| Holder::of_record(record, identity));
    holders.filter(|holder| !holder.path.is_root() && (holder.cluster.is_some() || !is_listed(holder))).collect()
}
