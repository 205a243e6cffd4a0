//! Compares paths as an export that ignores case does. Only histories on such an export spell a path in two ways.

use std::fs;
use std::path::{Path, PathBuf};

use e2e::Export;

const COMPOSED: &str = "\u{e9}";
const DECOMPOSED: &str = "e\u{301}";

/// Enough for the few letters that histories use, and so independent of the controller's own folding.
fn folded(path: &str) -> String {
    path.to_lowercase().replace(DECOMPOSED, COMPOSED)
}

pub fn contains(outer: &str, inner: &str) -> bool {
    Path::new(&folded(inner)).starts_with(folded(outer))
}

pub fn overlap(one: &str, other: &str) -> bool {
    contains(one, other) || contains(other, one)
}

/// The path itself, and then its other spellings.
pub fn spellings(path: &str) -> Vec<String> {
    let decomposed = path.replace(COMPOSED, DECOMPOSED);
    let mut spellings = vec![path.into(), decomposed, path.to_uppercase()];
    spellings.dedup();
    spellings
}

/// Where the server keeps a directory that exists. A witness there is seen under one spelling only.
pub fn stored(export: &Export, path: &str) -> PathBuf {
    if path == ".." {
        return export.path(path);
    }
    path.split('/').fold(export.storage().to_owned(), |parent, name| {
        let mut entries = fs::read_dir(&parent).into_iter().flatten().flatten();
        let found = entries.find(|entry| folded(&entry.file_name().to_string_lossy()) == folded(name));
        found.map_or(parent.join(name), |entry| entry.path())
    })
}
