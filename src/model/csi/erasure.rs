//! What csi-driver-nfs would erase with a PV. It mounts by the attributes and erases by the handle, and they can differ.

use crate::model::paths::{
    export_path::components,
    exports::{Exports, Location},
};

/// The directory that the handle of another NFS driver's PV names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Erasure {
    pub pv: String,
    /// Its reclaim policy is Delete, so the end of its claim is all that it takes.
    pub is_armed: bool,
    server: String,
    path: String,
}

/// The driver can be installed under any name, and its like have attributes of the same form.
pub fn is_nfs_driver(name: &str) -> bool {
    name.contains("nfs")
}

/// Whether the handle tells the driver to leave the directory alone.
pub fn retains(handle: &str) -> bool {
    handle.split('#').nth(4).is_some_and(|policy| policy.eq_ignore_ascii_case("retain"))
}

impl Erasure {
    /// A handle is `server#share#directory#…`, or in the oldest form `server/share/directory`. Any other erases nothing.
    pub fn of(pv: &str, driver: &str, handle: &str, is_armed: bool) -> Option<Self> {
        let (server, path) = match handle.split('#').collect::<Vec<_>>()[..] {
            _ if !is_nfs_driver(driver) || retains(handle) => return None,
            [server, share, directory, ..] => (server, format!("/{share}/{directory}")),
            _ => handle
                .split_once('/')
                .filter(|(_, rest)| rest.contains('/'))
                .map(|(at, rest)| (at, format!("/{rest}")))?,
        };
        Some(Self { pv: pv.into(), is_armed, server: server.into(), path })
    }

    /// Whether it would take any file of the directory at this location.
    pub fn reaches(&self, exports: &Exports, at: &Location) -> bool {
        let address = &exports.get(at.export).address;
        let mut names = components(&address.path);
        let takes_export = components(&self.path).all(|name| names.next() == Some(name));
        let overlaps = |held: &Location| held.export == at.export && held.path.may_overlap(&at.path);
        (takes_export && address.is_server(&self.server))
            || exports.held_by(&self.server, &self.path).iter().any(overlaps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, path};

    #[test]
    fn a_handle_reaches_what_is_at_above_or_inside_its_directory() {
        let at = Location { path: path("a/b"), ..Location::default() };
        let cases = [
            ("nas#srv/nfs#a/b#pv#", true),
            ("nas#/srv/nfs/#a##archive", true),
            ("another-name#srv/nfs/a#b/c", true),
            ("nas/srv/nfs/a", true),
            ("nas#srv/nfs#", true),
            ("nas#srv##", true),
            ("other#srv##", false),
            ("nas#srv/nfs#a/b#pv#Retain", false),
            ("nas#srv/nfs#a/c##", false),
            ("nas#srv/other##", false),
            ("nas/srv", false),
            ("media", false),
        ];
        for (handle, expected) in cases {
            let erasure = Erasure::of("pv", "nfs.csi.k8s.io", handle, true);
            assert_eq!(erasure.is_some_and(|it| it.reaches(&identity().exports, &at)), expected, "{handle}");
        }
        assert_eq!(Erasure::of("pv", "smb.csi.k8s.io", cases[0].0, true), None);
    }
}
