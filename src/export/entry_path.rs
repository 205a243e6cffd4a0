//! The path of an entry that a walk has reached.

use std::{
    ffi::{OsStr, OsString},
    iter,
    path::PathBuf,
    sync::Arc,
};

/// A path from the export's root, whose names may be any bytes. It shares its parent's names, so each open directory
/// of a deep walk costs one name and not a whole path.
#[derive(Clone, Default)]
pub struct EntryPath(Option<Arc<(EntryPath, OsString)>>);

impl EntryPath {
    pub fn join(&self, name: &OsStr) -> Self {
        Self(Some(Arc::new((self.clone(), name.to_owned()))))
    }

    /// Empty for the export's root.
    pub fn name(&self) -> &OsStr {
        self.0.as_deref().map_or(OsStr::new(""), |(_, name)| name)
    }

    pub fn to_path_buf(&self) -> PathBuf {
        let upwards = iter::successors(self.0.as_deref(), |(parent, _)| parent.0.as_deref());
        let names: Vec<_> = upwards.map(|(_, name)| name).filter(|name| !name.is_empty() && *name != ".").collect();
        names.into_iter().rev().collect()
    }
}
