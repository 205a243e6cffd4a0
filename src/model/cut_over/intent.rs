//! The file by which any leader can finish or undo a cut-over. It is a `List` of the old PVs, for `kubectl apply`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::manifest::{self, text};
use crate::model::{
    kubernetes::{identity::Identity, objects::ClaimRef},
    paths::{
        export_path::ExportPath,
        names::{CUT_OVER_FOLDER, copy_path, move_paths, tag},
    },
    records::record::Record,
};

const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Restore,
    Move,
    Adopt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Only the copy has begun.
    Preparing,
    /// The PVs may be gone, and the renames may have been made. All of that can be undone.
    Closed,
    /// A new PV may exist, and pods may have written through it. From here it only goes forward.
    Committed,
}

/// One PV, before and after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rebinding {
    pub uid: Arc<str>,
    /// The resourceVersion at which it was checked.
    #[serde(skip)]
    pub version: Box<str>,
    /// The file has it among its `items`.
    #[serde(skip)]
    pub old: Value,
    pub new: Value,
}

impl Rebinding {
    pub fn name(&self) -> Arc<str> {
        manifest::name(&self.new).into()
    }

    pub fn claim(&self) -> Option<ClaimRef> {
        let field = |name: &str| text(&self.new, &format!("/spec/claimRef/{name}"));
        let claim =
            ClaimRef { namespace: field("namespace").into(), name: field("name").into(), uid: field("uid").into() };
        (!claim.uid.is_empty()).then_some(claim)
    }
}

/// The renames that bring the new data to its path. Inodes tell each directory from any other that may come there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    pub path: ExportPath,
    pub incoming: u64,
    /// What is at the path now.
    pub outgoing: Option<u64>,
    /// A restore has this record for the outgoing directory.
    pub archive: Option<Record>,
}

impl Swap {
    /// The record of the outgoing directory, if there is one.
    pub fn kept(&self) -> Option<&Record> {
        self.archive.as_ref().filter(|_| self.outgoing.is_some())
    }

    pub fn staging(&self) -> ExportPath {
        match &self.archive {
            Some(archive) => copy_path(&self.path, &archive.pv),
            None => move_paths(&self.path)[0].clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub version: u32,
    pub provisioner: String,
    pub kind: Kind,
    /// Such as "the restore from ID", for events.
    pub purpose: String,
    pub stage: Stage,
    pub volumes: Vec<Rebinding>,
    /// There are none if the data is at its path already.
    pub swaps: Vec<Swap>,
    /// The records to write after the commit. They are for the export that has this file, as the swaps are.
    pub records: Vec<Record>,
}

pub fn folder(identity: &Identity) -> ExportPath {
    ExportPath::default().child(CUT_OVER_FOLDER).child(&identity.cluster)
}

/// Version 1 has at most one swap, and no kind: only a restore's swap has an archive.
fn upgraded(mut fields: Value) -> Value {
    if fields["version"] == 1 {
        let swap = fields["swap"].take();
        fields["kind"] = json!(if swap["archive"].is_null() { Kind::Move } else { Kind::Restore });
        fields["swaps"] = [swap].into_iter().filter(|swap| !swap.is_null()).collect();
        fields["version"] = VERSION.into();
    }
    fields
}

impl Intent {
    pub fn new(identity: &Identity, kind: Kind, purpose: String, volumes: Vec<Rebinding>) -> Self {
        let provisioner = identity.provisioner.clone();
        let stage = Stage::Preparing;
        Self { version: VERSION, provisioner, kind, purpose, stage, volumes, swaps: Vec::new(), records: Vec::new() }
    }

    pub fn claims(&self) -> impl Iterator<Item = ClaimRef> {
        self.volumes.iter().filter_map(Rebinding::claim)
    }

    pub fn file(&self, identity: &Identity) -> ExportPath {
        let first = self.volumes.first().map(Rebinding::name).unwrap_or_default();
        folder(identity).child(&format!("{}.json", tag(&first)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let items: Vec<_> = self.volumes.iter().map(|volume| &volume.old).collect();
        format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": items, "cutOver": self})).into_bytes()
    }

    /// `None` if it is another install's. The error says why it cannot be acted on.
    pub fn decode(file: &ExportPath, bytes: &[u8], identity: &Identity) -> Result<Option<Self>, String> {
        let list: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        let mut intent = Self::deserialize(upgraded(list["cutOver"].clone())).map_err(|error| error.to_string())?;
        if !identity.answers_to(&intent.provisioner) {
            return Ok(None);
        }
        for (index, volume) in intent.volumes.iter_mut().enumerate() {
            volume.old = list["items"][index].clone();
        }
        let is_sound = |volume: &Rebinding| {
            *volume.name() == *manifest::name(&volume.old)
                && !volume.name().contains('/')
                && manifest::is_ours(&volume.new, identity)
                && (manifest::is_ours(&volume.old, identity)
                    || intent.kind == Kind::Adopt && manifest::is_disarmed(&volume.old, identity))
        };
        let mut records = intent.records.iter().chain(intent.swaps.iter().filter_map(|swap| swap.archive.as_ref()));
        if intent.version != VERSION {
            Err("it is of a newer release".into())
        } else if !intent.volumes.iter().all(is_sound) {
            Err("it names a PV that is on none of this install's exports".into())
        } else if intent.file(identity) != *file || !records.all(|it| it.check().is_ok() && identity.owns_record(it)) {
            Err("it is not as the provisioner writes them".into())
        } else {
            Ok(Some(intent))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{archive, identity, path},
        paths::names::PROVISIONED_BY,
    };

    #[test]
    fn an_intent_is_read_back_whole_unless_it_is_forged() {
        let pv = json!({
            "metadata": {"name": "a", "annotations": {PROVISIONED_BY: identity().provisioner}},
            "spec": {"nfs": {"server": "nas", "path": "/srv/nfs/a"}},
        });
        let volume = Rebinding { uid: "1".into(), version: "".into(), old: pv.clone(), new: pv };
        let swap = Swap { path: path("a"), incoming: 1, outgoing: Some(2), archive: Some(archive("a")) };
        let intent =
            Intent { swaps: vec![swap], ..Intent::new(&identity(), Kind::Restore, "a test".into(), vec![volume]) };
        let text = String::from_utf8(intent.encode()).unwrap();
        let read = |text: &str| Intent::decode(&intent.file(&identity()), text.as_bytes(), &identity());
        assert_eq!(read(&text), Ok(Some(intent.clone())));
        let mut first: Value = serde_json::from_str(&text).unwrap();
        let fields = first["cutOver"].as_object_mut().unwrap();
        let swap = fields.remove("swaps").unwrap()[0].take();
        fields.extend([("version".into(), 1.into()), ("swap".into(), swap)]);
        fields.remove("kind");
        assert_eq!(read(&first.to_string()), Ok(Some(intent.clone())), "version 1");
        assert_eq!(read(&text.replace(&identity().provisioner, "other")), Ok(None));
        for (sound, forged) in
            [("/srv/nfs/a", "/"), ("archived-a", "b"), ("\"version\": 2", "\"version\": 3"), ("items", "x")]
        {
            assert!(read(&text.replace(sound, forged)).is_err(), "{forged}");
        }
    }
}
