//! The exports that an install serves, and on which of them a PV lies.

use std::{fmt, path::PathBuf, sync::Arc};

use smallvec::SmallVec;

use super::{
    address::{Address, Unserved},
    export_path::ExportPath,
};
use crate::model::{
    error::{Explain, Retry},
    text::quoted,
};

/// An export's place in the settings. It is never stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExportId(pub usize);

impl ExportId {
    pub const DEFAULT: Self = Self(0);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Serving,
    /// It gets no new volume, and nothing on it is erased.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedExport {
    pub id: ExportId,
    pub name: Arc<str>,
    pub address: Address,
    pub mode: Mode,
    pub mount_path: Option<PathBuf>,
    /// It is gone for good, so nothing waits for what was on it. It is draining, and not mounted.
    pub is_lost: bool,
    /// Where the chart's values describe it, such as `extraExports[0]`.
    pub chart_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub export: ExportId,
    pub path: ExportPath,
}

/// Nearly every PV holds one directory, which then needs no allocation.
pub type Holds = SmallVec<[Location; 1]>;

/// The export `default` comes first, and is serving and mounted.
#[derive(Clone, Debug)]
pub struct Exports(Arc<[Arc<NamedExport>]>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this install has no export named {}, but only {}", quoted(.name), .known.join(", "))]
pub struct UnknownExport {
    name: String,
    known: Vec<String>,
}

impl Explain for UnknownExport {
    fn fix(&self) -> Option<String> {
        Some("Correct the name, or add that export to the chart's extraExports (EXTRA_EXPORTS)".into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// Rule 24: an export that cannot be read means "wait", and never "absent".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    pub export: Arc<NamedExport>,
    /// Absent if it is not mounted.
    pub trouble: Option<String>,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.trouble {
            Some(trouble) => write!(f, "the {} export cannot be used: {trouble}", self.export.name),
            None => write!(f, "{} is not mounted", self.export),
        }
    }
}

impl Explain for Unavailable {
    fn fix(&self) -> Option<String> {
        let key = &self.export.chart_key;
        let if_dead = format!(
            "set {key}.lost to true, restore its backup on another export, and run `nfs-provisioner move --no-copy`"
        );
        Some(match &self.trouble {
            _ if self.export.id == ExportId::DEFAULT => "`nfs-provisioner doctor` says more".into(),
            _ if self.export.is_lost => {
                "Restore its backup on another export, and run `nfs-provisioner move --no-copy`".into()
            }
            Some(_) => format!(
                "If this lasts, `nfs-provisioner doctor` says more. Only if its server is gone for good, {if_dead}"
            ),
            None => format!("Set {key}.mounted to true. If its server is gone for good, {if_dead}"),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

impl NamedExport {
    pub fn is_draining(&self) -> bool {
        self.mode == Mode::Draining
    }

    /// As `server:/path`.
    pub fn place(&self, path: &ExportPath) -> String {
        format!("{}:{}", self.address.server, self.address.server_path(path))
    }

    pub fn check_mounted(&self) -> Result<(), Unserved> {
        self.mount_path.as_ref().map(drop).ok_or_else(|| Unserved::Unmounted(self.to_string()))
    }

    pub fn check_serving(&self) -> Result<(), Unserved> {
        if self.is_draining() { Err(Unserved::Draining(self.to_string())) } else { self.check_mounted() }
    }
}

impl fmt::Display for NamedExport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} export {}", self.name, self.address)
    }
}

impl Exports {
    pub fn new(default: Address, mount_path: PathBuf, others: impl IntoIterator<Item = NamedExport>) -> Self {
        let default = NamedExport {
            id: ExportId::DEFAULT,
            name: "default".into(),
            address: default,
            mode: Mode::Serving,
            mount_path: Some(mount_path),
            is_lost: false,
            chart_key: "nfs".into(),
        };
        let numbered = [default].into_iter().chain(others).enumerate();
        Self(numbered.map(|(index, export)| Arc::new(NamedExport { id: ExportId(index), ..export })).collect())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Arc<NamedExport>> {
        self.0.iter()
    }

    pub fn get(&self, id: ExportId) -> &Arc<NamedExport> {
        &self.0[id.0]
    }

    pub fn default(&self) -> &Arc<NamedExport> {
        self.get(ExportId::DEFAULT)
    }

    /// Lists show an export's address too, so that names it as well.
    pub fn named(&self, name: &str) -> Result<&Arc<NamedExport>, UnknownExport> {
        let known = || self.iter().map(|export| export.name.to_string()).collect();
        let found = self.iter().find(|it| it.name.eq_ignore_ascii_case(name) || it.address.to_string() == name);
        found.ok_or_else(|| UnknownExport { name: name.into(), known: known() })
    }

    /// The one directory that we may act on for this server and path. Of nested exports, the inner one has it.
    pub fn locate(&self, server: &str, path: &str) -> Result<Location, Unserved> {
        let tried = self.iter().map(|it| Ok(Location { export: it.id, path: it.address.locate(server, path)? }));
        let distance = |tried: &Result<Location, Unserved>| match tried {
            Ok(location) => (0, location.path.names().count()),
            Err(Unserved::Refused { .. } | Unserved::Snapshot(_)) => (1, 0),
            Err(Unserved::Path { .. }) => (2, 0),
            Err(_) => (3, 0),
        };
        tried.min_by_key(distance).unwrap_or(Err(Unserved::NotNfs))
    }

    /// The snapshot's tree that a PV with this server and path names. Nothing acts on such a PV's directory.
    pub fn locate_snapshot(&self, server: &str, path: &str) -> Option<Location> {
        self.iter().find_map(|export| match export.address.locate(server, path) {
            Err(Unserved::Snapshot(path)) => Some(Location { export: export.id, path }),
            _ => None,
        })
    }

    /// Rule 4: every directory that a PV with this server and path may be using.
    ///
    /// A server has names that nobody has told us of. And a draining export may be another under an old address, so a
    /// path is held on both.
    pub fn held_by(&self, server: &str, path: &str) -> Holds {
        let by_path = |export: &NamedExport| Some(Location { export: export.id, path: export.address.held_by(path)? });
        let located = self.locate(server, path).ok();
        let is_known = located.is_some();
        let Some(home) = located.or_else(|| self.iter().find_map(|export| by_path(export))) else {
            return Holds::new();
        };
        let held = |export: &Arc<NamedExport>| {
            let may_be_one = export.is_draining() || self.get(home.export).is_draining();
            let real = by_path(export).filter(|_| !is_known || export.address.is_server(server));
            real.or_else(|| may_be_one.then(|| Location { export: export.id, path: home.path.clone() }))
        };
        self.iter().filter_map(held).collect()
    }

    /// The other exports that lie in this one, with their folders.
    pub fn inside(&self, outer: ExportId) -> impl Iterator<Item = (&NamedExport, ExportPath)> {
        let others = self.iter().filter(move |inner| inner.id != outer);
        others.filter_map(move |inner| Some((&**inner, self.get(outer).address.folder_of(&inner.address)?)))
    }

    /// Another export that a directory at this path would lie in, or contain.
    pub fn overlapping(&self, export: ExportId, path: &ExportPath) -> Option<&NamedExport> {
        self.inside(export).find(|(_, folder)| !path.is_root() && folder.may_overlap(path)).map(|(inner, _)| inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{exports_with, path};

    #[test]
    fn a_pv_lies_on_the_innermost_export_and_holds_its_path_wherever_it_may_be() {
        use Mode::{Draining, Serving};
        // The second export, a PV, and where it lies and holds. The first export is nas:/srv/nfs.
        let cases: [(_, _, _, &[_]); 7] = [
            (("other:/srv/nfs", Serving), "other:/srv/nfs/a", Some(1), &[(1, "a")]),
            (("other:/srv/nfs", Serving), "nas:/srv/nfs/a", Some(0), &[(0, "a")]),
            (("other:/srv/nfs", Serving), "unknown:/srv/nfs/a", None, &[(0, "a"), (1, "a")]),
            (("other:/old", Draining), "other:/old/a", Some(1), &[(0, "a"), (1, "a")]),
            (("other:/old", Draining), "unknown:/old/a", None, &[(0, "a"), (1, "a")]),
            (("nas:/srv/nfs/old", Draining), "nas:/srv/nfs/old/a", Some(1), &[(0, "old/a"), (1, "a")]),
            (("nas:/srv", Draining), "nas:/srv/nfs/a", Some(0), &[(0, "a"), (1, "nfs/a")]),
        ];
        for ((second, mode), pv, lies_on, holds) in cases {
            let exports = exports_with(second, mode);
            let (server, at) = pv.split_once(':').unwrap();
            assert_eq!(exports.locate(server, at).ok().map(|it| it.export.0), lies_on, "{pv}");
            let expected = holds.iter().map(|(id, at)| Location { export: ExportId(*id), path: path(at) });
            assert_eq!(exports.held_by(server, at).into_vec(), Vec::from_iter(expected), "{pv} beside {second}");
        }
    }

    #[test]
    fn no_directory_lies_in_or_around_another_export() {
        let exports = exports_with("nas:/srv/nfs/a/old", Mode::Draining);
        let overlaps = |at| exports.overlapping(ExportId::DEFAULT, &path(at)).is_some();
        assert_eq!(["a", "a/OLD", "a/old/b", "a/older", ""].map(overlaps), [true, true, true, false, false]);
    }
}
