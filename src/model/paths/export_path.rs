//! The one type that every path from a pattern, a PV or a record is parsed into.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::model::text::escaped;

/// Names that start with this are the provisioner's own.
pub const RESERVED: &str = ".nfs-provisioner";
/// Where storage servers show a directory's snapshots.
pub const SNAPSHOTS: &str = ".snapshot";
pub const MAX_NAME_BYTES: usize = 255;
/// The longest path that the NFS mount protocol carries.
pub const MAX_PATH_BYTES: usize = 1024;
const MAX_TYPED_BYTES: usize = 4096;

/// A path below the export's root: plain names joined by `/`. The root is the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ExportPath(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("it contains \"..\"")]
    Parent,
    #[error("names that start with {RESERVED} are reserved")]
    Reserved,
    #[error("it contains a control character")]
    Control,
    #[error("a name in it is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error("it is longer than {MAX_PATH_BYTES} bytes")]
    LongPath,
    #[error("it is longer than {MAX_TYPED_BYTES} bytes")]
    LongTyped,
}

/// Where another path lies, seen from this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    At,
    Above,
    Inside,
}

/// The names in a path, without empty and `.` components.
pub fn components(text: &str) -> impl Iterator<Item = &str> {
    text.split('/').filter(|name| !name.is_empty() && *name != ".")
}

/// Rule 16: a name as the most tolerant server would compare it, without letter case and in one Unicode form.
pub fn folded(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    let letters = name.nfkd().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    // Some characters decompose to a slash, which must not divide the name.
    letters.nfkd().map(|letter| if letter == '/' { '\u{ff0f}' } else { letter }).collect()
}

pub fn is_reserved(name: &[u8]) -> bool {
    // Some servers ignore letter case.
    name.get(..RESERVED.len()).is_some_and(|start| start.eq_ignore_ascii_case(RESERVED.as_bytes()))
}

/// No name has this character, so it can mark a byte that is not UTF-8. The byte follows as the character of its value.
const RAW_BYTE: char = '\0';

/// The bytes that a name of an `ExportPath` has on the export.
pub fn name_bytes(name: &str) -> Vec<u8> {
    let mut parts = name.split(RAW_BYTE);
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let mut characters = part.chars();
        bytes.extend(characters.next().and_then(|raw| u8::try_from(raw).ok()));
        bytes.extend(characters.as_str().bytes());
    }
    bytes
}

impl ExportPath {
    pub fn parse(text: &str) -> Result<Self, PathError> {
        let path = Self::parse_allowing_reserved(text)?;
        let has_reserved = path.names().any(|name| is_reserved(folded(name).as_bytes()));
        if has_reserved { Err(PathError::Reserved) } else { Ok(path) }
    }

    /// For a path that is only protected, such as that of a PV by which somebody rescues a leftover.
    pub fn parse_allowing_reserved(text: &str) -> Result<Self, PathError> {
        if text.len() > MAX_PATH_BYTES {
            return Err(PathError::LongPath);
        }
        let checked = components(text).map(|name| match name {
            ".." => Err(PathError::Parent),
            _ if name.contains('\0') => Err(PathError::Control),
            _ if name.len() > MAX_NAME_BYTES => Err(PathError::LongName),
            _ => Ok(name),
        });
        Ok(Self(checked.collect::<Result<Vec<_>, _>>()?.join("/").into()))
    }

    #[cfg(test)]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        components(&self.0)
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or(&*self.0, |(_, name)| name)
    }

    pub fn parent(&self) -> Self {
        self.0.rsplit_once('/').map_or_else(Self::default, |(parent, _)| Self(parent.into()))
    }

    /// `name` must be a single name that we made or read from a directory. It may be a reserved one.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.is_root() { name.into() } else { format!("{}/{name}", self.0).into() })
    }

    pub fn join(&self, below: &Self) -> Self {
        below.names().fold(self.clone(), |path, name| path.child(name))
    }

    /// For a name from a listing, which may be in any encoding.
    pub fn listed_child(&self, name: &[u8]) -> Self {
        let mut text = String::new();
        for chunk in name.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().flat_map(|byte| [RAW_BYTE, char::from(*byte)]));
        }
        self.child(&text)
    }

    /// A path inside a volume, as somebody has typed it. Its names may be in any encoding.
    pub fn of_typed(bytes: &[u8]) -> Result<Self, PathError> {
        let mut names = bytes.split(|byte| *byte == b'/').filter(|name| !matches!(*name, [] | b"."));
        names.try_fold(Self::default(), |path, name| match name {
            b".." => Err(PathError::Parent),
            _ if bytes.len() > MAX_TYPED_BYTES => Err(PathError::LongTyped),
            _ if name.contains(&0) => Err(PathError::Control),
            _ if name.len() > MAX_NAME_BYTES => Err(PathError::LongName),
            _ => Ok(path.listed_child(name)),
        })
    }

    /// Whether a record or a PV can name it.
    pub fn is_recordable(&self) -> bool {
        Self::parse(&self.0).is_ok()
    }

    pub fn sibling(&self, name: &str) -> Self {
        self.parent().child(name)
    }

    /// The directories above this one, nearest first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.parent()), |path| Some(path.parent())).take_while(|path| !path.is_root())
    }

    /// Whether `other` is at or inside this path.
    pub fn contains(&self, other: &Self) -> bool {
        self.is_root() || other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn relation(&self, other: &Self) -> Option<Relation> {
        match (self.contains(other), other.contains(self)) {
            (true, true) => Some(Relation::At),
            (true, false) => Some(Relation::Inside),
            (false, true) => Some(Relation::Above),
            (false, false) => None,
        }
    }

    /// Equal for all spellings that some server takes for one path. It is for comparing, and is never opened.
    pub fn folded(&self) -> Self {
        if self.0.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            return self.clone();
        }
        Self(self.names().map(folded).collect::<Vec<_>>().join("/").into())
    }

    /// Whether `other` is at, above or inside this path on some server.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.folded().relation(&other.folded()).is_some()
    }

    /// The first directories on the way to this path and to `other` that are spelled differently, if any are.
    pub fn first_difference(&self, other: &Self) -> Option<(Self, Self)> {
        let mut parent = Self::default();
        for (ours, theirs) in self.names().zip(other.names()) {
            if ours != theirs {
                return Some((parent.child(ours), parent.child(theirs)));
            }
            parent = parent.child(ours);
        }
        None
    }

    /// This path in the spelling of `model`, as far as both go.
    pub fn spelled_like(&self, model: &Self) -> Self {
        let mut spellings = model.names();
        self.names().fold(Self::default(), |path, name| path.child(spellings.next().unwrap_or(name)))
    }

    /// The first path, in sort order, that can lie inside this one.
    pub(super) fn first_inside(&self) -> Self {
        self.child("")
    }
}

impl TryFrom<String> for ExportPath {
    type Error = PathError;

    fn try_from(text: String) -> Result<Self, PathError> {
        Self::parse(&text)
    }
}

impl fmt::Display for ExportPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(RAW_BYTE) {
            return f.write_str(&self.0);
        }
        f.write_str(&escaped(&name_bytes(&self.0)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{path, seeded};

    #[test]
    fn spellings_of_one_path_are_equal() {
        for text in ["a/b", "/a//b/", "./a/./b"] {
            assert_eq!(path(text).as_str(), "a/b");
        }
    }

    #[test]
    fn escapes_and_reserved_names_are_refused() {
        assert_eq!(ExportPath::parse("a/../b"), Err(PathError::Parent));
        assert_eq!(ExportPath::parse("a/.NFS-provisioner-erase-x"), Err(PathError::Reserved));
        assert_eq!(ExportPath::parse(&"x".repeat(256)), Err(PathError::LongName));
        assert_eq!(ExportPath::parse(&"x/".repeat(600)), Err(PathError::LongPath));
    }

    #[test]
    fn a_common_prefix_is_no_relation() {
        assert_eq!(path("app").relation(&path("app-2")), None);
        assert_eq!(path("app").relation(&path("app/db")), Some(Relation::Inside));
        assert_eq!(path("app/db").relation(&path("app")), Some(Relation::Above));
    }

    #[test]
    fn spellings_that_a_server_may_take_for_one_overlap() {
        let alike = [
            ("Media", "mEDIA/x"),
            ("caf\u{e9}", "CAFE\u{301}"),
            ("Stra\u{df}e", "STRASSE"),
            ("\u{3c2}", "\u{3a3}"),
            ("\u{ff41}", "A"),
        ];
        for (one, other) in alike {
            assert!(path(one).may_overlap(&path(other)) && path(other).may_overlap(&path(one)), "{one} {other}");
        }
        for (one, other) in [("cafe", "caf\u{e9}"), ("a", "a\u{ff0f}b"), ("Media", "media2")] {
            assert!(!path(one).may_overlap(&path(other)), "{one} {other}");
        }
        assert_eq!(ExportPath::parse(".nf\u{17f}-provisioner"), Err(PathError::Reserved));
    }

    #[test]
    fn a_path_takes_anothers_spelling_as_far_as_both_go() {
        assert_eq!(path("a/B/C").spelled_like(&path("a/b")), path("a/b/C"));
        assert_eq!(path("A").spelled_like(&path("a/b")), path("a"));
        assert_eq!(path("a/B/C").first_difference(&path("a/b/c")), Some((path("a/B"), path("a/b"))));
        assert_eq!(path("a/B").first_difference(&path("a")), None);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_parsed_path_is_confined_and_stable(text in r"(\.\.|\.|/|a|é| |\.nfs-provisioner|\x00){0,12}") {
            if let Ok(parsed) = ExportPath::parse(&text) {
                prop_assert!(!parsed.as_str().starts_with('/'));
                prop_assert!(parsed.as_str().split('/').all(|name| name != ".." && !name.starts_with(RESERVED)));
                prop_assert_eq!(ExportPath::parse(parsed.as_str()), Ok(parsed));
            }
        }
    }

    #[test]
    fn a_listed_name_keeps_its_bytes_and_shows_those_that_are_not_text() {
        for (bytes, shown) in
            [(&b"caf\xe9 \xc3\xa9"[..], r"caf\xe9 é"), (b"\xff\xfe", r"\xff\xfe"), (b"plain", "plain")]
        {
            let path = ExportPath::default().child("a").listed_child(bytes);
            assert_eq!((name_bytes(path.name()), path.to_string()), (bytes.to_vec(), format!("a/{shown}")));
            assert_eq!(path.is_recordable(), bytes.is_ascii());
        }
    }
}
