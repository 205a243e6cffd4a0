//! What a file among the records holds, and how a record is written over one.

use serde::Deserialize;
use serde_json::Value;

use super::{
    proof::Proof,
    record::{MAX_RECORD_BYTES, Record, RecordKey, State, VERSION},
};
use crate::model::paths::export_path::ExportPath;

/// A newer release may write larger records than ours, and they must still be seen to hold their paths.
pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every file is a record, and none is kept in this form")]
pub enum RecordFile {
    Record(Record),
    /// Rule 14: a record of a newer version, or with a value that we do not know. It holds these paths.
    Unknown(Vec<ExportPath>),
    /// It counts as no record. Another cluster's still holds its `path`, since that cluster may know better.
    Damaged {
        cause: String,
        path: Option<ExportPath>,
    },
}

impl RecordFile {
    pub fn decode(key: &RecordKey, bytes: &[u8]) -> Self {
        match serde_json::from_slice::<Record>(bytes) {
            Ok(record) if record.version == VERSION => Self::checked(key, record, bytes.len()),
            Ok(_) => Self::not_understood(bytes, "its version is unknown".into()),
            Err(error) => Self::not_understood(bytes, error.to_string()),
        }
    }

    fn checked(key: &RecordKey, record: Record, size: usize) -> Self {
        let damaged = |cause: &str| Self::Damaged { cause: cause.into(), path: Some(record.path.clone()) };
        if size > MAX_RECORD_BYTES {
            return damaged(&format!("it is larger than {MAX_RECORD_BYTES} bytes"));
        }
        if record.key() != *key {
            return damaged("it names another cluster or PV than its file does");
        }
        match record.check() {
            Ok(()) => Self::Record(Record { cluster: key.cluster.clone(), ..record }),
            Err(cause) => damaged(cause),
        }
    }

    fn not_understood(bytes: &[u8], cause: String) -> Self {
        let Ok(fields) = serde_json::from_slice::<Value>(bytes) else { return Self::Damaged { cause, path: None } };
        let path = |name: &str| ExportPath::parse(fields.get(name)?.as_str()?).ok();
        let paths: Vec<_> = ["path", "location"].into_iter().filter_map(path).collect();
        let is_newer = fields.get("version").is_some_and(|version| *version != VERSION);
        if paths.is_empty() && !is_newer { Self::Damaged { cause, path: None } } else { Self::Unknown(paths) }
    }
}

/// The bytes of a record that replaces the file `old`. Fields of that file that we do not know are carried over.
pub fn encode(record: &Record, old: Option<&[u8]>) -> serde_json::Result<Vec<u8>> {
    let old = old.and_then(|bytes| serde_json::from_slice::<Value>(bytes).ok());
    let Some((known, old)) = old.as_ref().and_then(|old| Some((Record::deserialize(old).ok()?, old))) else {
        return serde_json::to_vec(record);
    };
    let mut new = serde_json::to_value(record)?;
    let kept = keep_unknown(old, &serde_json::to_value(known)?, &mut new);
    let bytes = if kept { serde_json::to_vec(&new)? } else { serde_json::to_vec(record)? };
    Ok(bytes)
}

/// Adds to `new` each field that `old` has and `known`, our own reading of it, lacks. Returns whether there was one.
fn keep_unknown(old: &Value, known: &Value, new: &mut Value) -> bool {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return false };
    let mut kept = false;
    for (name, value) in old.iter().filter(|(_, value)| !value.is_null()) {
        match (known.get(name), new.get_mut(name)) {
            (Some(known), Some(inner)) => kept |= keep_unknown(value, known, inner),
            (None, None) => kept |= new.insert(name.clone(), value.clone()).is_none(),
            _ => {}
        }
    }
    kept
}

/// Rule 13: the record to write when the export does not have what we remember, if any. It has no proof, because the
/// directory may have gone back in time with the file. `is_unsaved`: we remember a change that is not written yet.
pub fn after_divergence(remembered: &Record, is_unsaved: bool, stored: Option<&Record>) -> Option<Record> {
    let record = match stored {
        // An administrator edits or removes an archive's record on purpose, to keep the archive.
        Some(stored) => Some(stored).filter(|stored| !stored.has_left_its_path()),
        None => Some(remembered).filter(|record| is_unsaved || matches!(record.state, State::Creating | State::Live)),
    }?;
    Some(Record { proof: record.proof.max(remembered.proof).max(Proof::None), ..record.clone() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::{CLUSTER, PV, archive, path, record};

    fn edited(record: &Record, patch: Value) -> Vec<u8> {
        let mut fields = serde_json::to_value(record).unwrap();
        fields.as_object_mut().unwrap().extend(patch.as_object().unwrap().clone());
        fields.to_string().into_bytes()
    }

    fn read(record: &Record, patch: Value) -> RecordFile {
        RecordFile::decode(&record.key(), &edited(record, patch))
    }

    #[test]
    fn format_version_1_stays_readable() {
        let stored = format!(
            r#"{{"version":1,"provisioner":"example.com/nfs","cluster":"{CLUSTER}","pv":"{PV}","pvUid":"u",
            "claim":{{"namespace":"app","name":"data","uid":"c"}},"class":"nfs","size":"1Gi","accessModes":["ReadWriteMany"],
            "mountOptions":[],"reclaimPolicy":"Delete","onDelete":"archive","gid":4000,"path":"app/data","state":"archived",
            "proof":"sole","createdAt":"2026-01-01T00:00:00Z","releasedAt":"2026-02-01T00:00:00Z",
            "location":"app/archived-data-{PV}","retentionSeconds":60,"usage":{{"bytes":7,"inodes":2}},"later":true}}"#
        );
        let RecordFile::Record(stored) = RecordFile::decode(&record("x").key(), stored.as_bytes()) else { panic!() };
        assert_eq!(stored.directory().to_string(), format!("app/archived-data-{PV}"));
        assert_eq!(
            (stored.spec.gid, stored.proof, stored.retention_seconds.map(u64::from)),
            (Some(4000), Proof::Sole, Some(60))
        );
        assert_eq!(read(&stored, json!({})), RecordFile::Record(stored));
    }

    #[test]
    fn a_record_cannot_call_any_directory_its_archive() {
        let is_damaged = |patch| matches!(read(&archive("app/data"), patch), RecordFile::Damaged { .. });
        assert!(!is_damaged(json!({})));
        assert!(is_damaged(json!({"location": "photos"})));
        assert!(is_damaged(json!({"state": "erasing", "path": ""})));
        assert!(is_damaged(json!({"pv": "other"})));
        assert!(is_damaged(json!({"path": "../outside", "location": null})));
    }

    #[test]
    fn what_we_cannot_understand_holds_its_paths() {
        let cases = [
            (json!({"version": 99}), vec!["a"]),
            (json!({"version": "2.0", "location": "b"}), vec!["a", "b"]),
            (json!({"version": 2, "path": ["a"]}), vec![]),
            (json!({"version": 2, "padding": "x".repeat(MAX_RECORD_BYTES)}), vec!["a"]),
            (json!({"state": "moving"}), vec!["a"]),
            (json!({"proof": "notarised"}), vec!["a"]),
            (json!({"state": "creating", "filling": "syncing"}), vec!["a"]),
            (json!({"releasedAt": "yesterday"}), vec!["a"]),
        ];
        for (patch, paths) in cases {
            assert_eq!(read(&record("a"), patch), RecordFile::Unknown(paths.into_iter().map(path).collect()));
        }
    }

    #[test]
    fn unknown_fields_survive_a_rewrite_and_known_ones_do_not() {
        let claim = json!({"namespace": "app", "name": "data", "uid": "old", "labels": {"a": "b"}});
        let old = edited(&archive("a"), json!({"quota": 7, "claim": claim, "retentionSeconds": 5}));
        let new: Value = serde_json::from_slice(&encode(&record("a"), Some(&old)).unwrap()).unwrap();
        assert_eq!([&new["quota"], &new["claim"]["labels"]["a"]], [&json!(7), &json!("b")]);
        assert_eq!(Record::deserialize(&new).unwrap(), record("a"));
    }

    #[test]
    fn a_record_that_is_written_again_has_no_proof() {
        let with = |state, proof| Record { state, proof, ..archive("a") };
        let live = with(State::Live, Proof::Sole);
        let archived = with(State::Archived, Proof::Sole);
        let cases = [
            // remembered, unsaved, stored, written again
            (&live, false, None, Some((State::Live, Proof::None))),
            (&with(State::Live, Proof::Shared), false, Some(&live), Some((State::Live, Proof::Shared))),
            (&archived, false, Some(&live), Some((State::Live, Proof::None))),
            (&archived, true, None, Some((State::Archived, Proof::None))),
            (&archived, false, None, None),
            (&live, false, Some(&archived), None),
        ];
        for (remembered, is_unsaved, stored, expected) in cases {
            let written = after_divergence(remembered, is_unsaved, stored);
            assert_eq!(written.map(|record| (record.state, record.proof)), expected);
        }
    }
}
