//! The file by which the controller asks for a directory's limit. `docs/records.md` describes the format.
//!
//! It is apart from the volume's record, so that the agent reads no records. Removing it lifts no limit.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::paths::{
    export_path::ExportPath,
    names::{QUOTA_FOLDER, copy_path, digest},
};

const VERSION: u32 = 1;
pub const MAX_WISH_BYTES: u64 = 8 << 10;
pub const WISHES: &str = "wishes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestedLimit {
    Bytes(u64),
    Lifted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitRequest {
    version: u32,
    pub pv: Arc<str>,
    pub path: ExportPath,
    /// It is about the copy that a restore has made for that path.
    pub is_copy: bool,
    /// Another directory that comes to the path needs another wish.
    pub inode: u64,
    pub limit: RequestedLimit,
}

/// A digest, kept as a number because the agent holds two for each volume. Files have it as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

/// Stands for all that a wish says, so that no answer to an earlier wish is taken for one to this.
pub type WishKey = Digest;

impl Digest {
    pub fn of_file_name(name: &str) -> Option<Self> {
        Self::try_from(name.strip_suffix(".json")?.to_owned()).ok().filter(|digest| digest.file_name() == name)
    }

    pub fn file_name(self) -> String {
        format!("{self}.json")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

pub fn top_folder() -> ExportPath {
    ExportPath::default().child(QUOTA_FOLDER)
}

pub fn wish_folder() -> ExportPath {
    top_folder().child(WISHES)
}

/// A directory has at most one wish, whichever cluster or PV asks.
pub fn file_name(directory: &ExportPath) -> String {
    format!("{}.json", digest(&directory.to_string()))
}

pub fn key_of(bytes: &[u8]) -> WishKey {
    Digest::try_from(digest(&String::from_utf8_lossy(bytes))).unwrap_or(Digest(0))
}

/// What to ask for, if anything. `enforces` is the class's `enforceSize`. Only its value `false` lifts a limit, since
/// a class or its annotation can go missing by accident.
pub fn wished_limit(enforces: Option<bool>, size: u64, has_limit: bool) -> Option<RequestedLimit> {
    match (enforces, has_limit) {
        (Some(true), _) | (None, true) => Some(RequestedLimit::Bytes(size)),
        (Some(false), true) => Some(RequestedLimit::Lifted),
        (_, false) => None,
    }
}

impl LimitRequest {
    pub fn new(pv: Arc<str>, path: ExportPath, is_copy: bool, inode: u64, limit: RequestedLimit) -> Self {
        Self { version: VERSION, pv, path, is_copy, inode, limit }
    }

    pub fn directory(&self) -> ExportPath {
        if self.is_copy { copy_path(&self.path, &self.pv) } else { self.path.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn key(&self) -> WishKey {
        key_of(&self.encode())
    }

    /// Anyone who can write to the export's root can forge a wish, so it must be one that we could have written.
    pub fn decode(name: &str, bytes: &[u8]) -> Option<Self> {
        let is_sound = |wish: &Self| {
            wish.version == VERSION
                && !wish.path.is_root()
                && !wish.pv.contains(['/', '\0'])
                && file_name(&wish.directory()) == name
        };
        serde_json::from_slice(bytes).ok().filter(is_sound)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_class_that_says_false_lifts_a_limit() {
        let bytes = Some(RequestedLimit::Bytes(5));
        for (enforces, has_limit, wished) in [
            (Some(true), false, bytes),
            (Some(true), true, bytes),
            (None, false, None),
            (None, true, bytes),
            (Some(false), false, None),
            (Some(false), true, Some(RequestedLimit::Lifted)),
        ] {
            assert_eq!(wished_limit(enforces, 5, has_limit), wished, "{enforces:?} {has_limit}");
        }
    }

    #[test]
    fn a_forged_wish_is_not_read() {
        let wish =
            LimitRequest::new("pv".into(), ExportPath::parse("a/b").unwrap(), false, 7, RequestedLimit::Bytes(1));
        assert_eq!(LimitRequest::decode(&file_name(&wish.path), &wish.encode()), Some(wish.clone()));
        assert_eq!(LimitRequest::decode("other.json", &wish.encode()), None);
        for (field, value) in [
            ("path", json!("../a")),
            ("path", json!("/")),
            ("path", json!(".nfs-provisioner-snapshots/a")),
            ("pv", json!("x/../../y")),
            ("version", json!(2)),
            ("limit", Value::Null),
            ("limit", json!({"bytes": -1})),
        ] {
            let mut forged = serde_json::to_value(&wish).unwrap();
            forged[field] = value;
            let name = format!("{}.json", digest(forged["path"].as_str().unwrap().trim_matches('/')));
            assert_eq!(LimitRequest::decode(&name, forged.to_string().as_bytes()), None, "{forged}");
        }
    }
}
