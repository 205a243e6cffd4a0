//! The export as nodes mount it, and how a PV's server and path relate to it.

use serde::{Deserialize, Serialize};
use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use super::{
    export_path::{ExportPath, PathError, components, folded},
    names::is_snapshot_tree,
};
use crate::model::{
    error::{Explain, Retry},
    settings::values::{Expected, clean},
    text::quoted,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// As PVs spell it: IPv6 has brackets.
    pub server: String,
    /// Absolute, with no trailing slash unless it is `/`.
    pub path: String,
    pub aliases: Vec<String>,
}

/// Why a PV is not one that this install can serve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unserved {
    #[error("it is not an in-tree nfs volume, nor one of the node plugin")]
    NotNfs,
    #[error("it names the server {}, and this install serves {ours}", quoted(.theirs))]
    Server { theirs: String, ours: String },
    #[error("its path {} is outside this install's export {ours}", quoted(.theirs))]
    Path { theirs: String, ours: String },
    #[error("it is still on {0}, which is draining")]
    Draining(String),
    #[error("it is on {0}, which is not mounted")]
    Unmounted(String),
    #[error("it is on {0}")]
    OtherExport(String),
    #[error("its path {} is refused because {cause}", quoted(.theirs))]
    Refused { theirs: String, cause: PathError },
    #[error("it only reads the snapshot {}", .0.name())]
    Snapshot(ExportPath),
}

impl Explain for Unserved {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::NotNfs | Self::OtherExport(_) => return None,
            Self::Server { .. } => {
                "If both names are one server, add the name in the PV to the chart's value nfs.serverAliases \
                 (NFS_SERVER_ALIASES). Otherwise its pods go on using the other server. To serve that too, add it to \
                 extraExports (EXTRA_EXPORTS). To leave it, name it in nfs.former (FORMER_NFS_SERVER), and run \
                 `nfs-provisioner move`"
            }
            Self::Path { .. } => {
                "Only an install whose nfs.path (NFS_PATH), or one of whose extraExports, contains that path can serve the \
                 PV. To bring it here, name its export in nfs.former (FORMER_NFS_PATH), and run `nfs-provisioner move`"
            }
            Self::Draining(_) => "An administrator can bring it to another export with `nfs-provisioner move`",
            Self::Unmounted(_) => {
                "An administrator can mount that export again, or restore its backup on another and run `nfs-provisioner \
                 move --no-copy`"
            }
            Self::Snapshot(_) => {
                "It follows that snapshot when the snapshot's own volume is moved. For a volume that can change, make a \
                 claim that is not ReadOnlyMany, with that ID in its annotation nfs-provisioner/restore-from"
            }
            Self::Refused { .. } => "Move or remove the data on the server yourself, then delete the PV",
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

pub fn server(text: &str) -> Result<String, Expected> {
    let text = clean(text).trim_end_matches('/');
    if let Ok(ip) = unbracketed(text).parse::<Ipv6Addr>() {
        return Ok(format!("[{ip}]"));
    }
    let host_character = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if (1..=253).contains(&text.len()) && text.chars().all(host_character) && !text.starts_with(['-', '.']) {
        Ok(text.to_owned())
    } else {
        Err("a host name or an IP address alone: the path goes in NFS_PATH, and a port in mountOptions")
    }
}

pub fn export_path(text: &str) -> Result<String, Expected> {
    let text = clean(text);
    if !text.starts_with('/') || text.contains(char::is_control) || components(text).any(|name| name == "..") {
        return Err("an absolute path without \"..\", such as /srv/nfs: the server goes in NFS_SERVER");
    }
    Ok(format!("/{}", components(text).collect::<Vec<_>>().join("/")))
}

fn unbracketed(server: &str) -> &str {
    server.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(server)
}

fn same_server(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|server| unbracketed(server.trim()).trim_end_matches('.'));
    a.eq_ignore_ascii_case(b) || a.parse::<IpAddr>().is_ok_and(|ip| b.parse() == Ok(ip))
}

impl Address {
    pub fn new(server: String, path: String, aliases: Vec<String>) -> Self {
        Self { server, path, aliases }
    }

    /// The folder of this export that `inner` is, as far as their names show.
    pub fn folder_of(&self, inner: &Self) -> Option<ExportPath> {
        inner.aliases.iter().chain([&inner.server]).find_map(|name| self.locate(name, &inner.path).ok())
    }

    /// The server as a resolver wants it.
    pub fn host(&self) -> &str {
        unbracketed(&self.server)
    }

    pub fn is_server(&self, server: &str) -> bool {
        same_server(&self.server, server) || self.aliases.iter().any(|alias| same_server(alias, server))
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        if path.is_root() { self.path.clone() } else { format!("{}/{path}", self.path.trim_end_matches('/')) }
    }

    fn below<'a>(&self, mut names: impl Iterator<Item = &'a str>, is_same: fn(&str, &str) -> bool) -> Option<String> {
        let inside = components(&self.path).all(|name| names.next().is_some_and(|theirs| is_same(name, theirs)));
        inside.then(|| names.collect::<Vec<_>>().join("/"))
    }

    /// The directory of a PV that we may act on.
    pub fn locate(&self, server: &str, path: &str) -> Result<ExportPath, Unserved> {
        if !self.is_server(server) {
            return Err(Unserved::Server { theirs: server.to_owned(), ours: self.server.clone() });
        }
        let rest = self.below(components(path), str::eq);
        let rest = rest.ok_or_else(|| Unserved::Path { theirs: path.to_owned(), ours: self.path.clone() })?;
        ExportPath::parse(&rest).map_err(|cause| match ExportPath::parse_allowing_reserved(&rest) {
            Ok(tree) if is_snapshot_tree(&tree) => Unserved::Snapshot(tree),
            _ => Unserved::Refused { theirs: path.to_owned(), cause },
        })
    }

    /// The directory that any PV with this path may be using. The server is ignored: its names cannot all be known.
    pub fn held_by(&self, path: &str) -> Option<ExportPath> {
        let mut resolved = Vec::new();
        for name in components(path) {
            if name == ".." {
                resolved.pop();
            } else {
                resolved.push(name);
            }
        }
        let rest = self.below(resolved.into_iter(), |ours, theirs| folded(ours) == folded(theirs))?;
        ExportPath::parse_allowing_reserved(&rest).ok()
    }

    /// Whether a mount's source, `server:/path`, is this export.
    pub fn is_source(&self, source: &str) -> bool {
        self.server_in(source).is_some_and(|server| self.is_server(server))
    }

    /// The server that a mount's source names, if its path is this export's.
    pub fn server_in<'a>(&self, source: &'a str) -> Option<&'a str> {
        let (server, path) = source.split_once(":/")?;
        self.locate(&self.server, path).ok()?.is_root().then_some(server)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.server, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{address, path};

    #[test]
    fn settings_are_normalised() {
        assert_eq!(server(" FD00:0::1\r").as_deref(), Ok("[fd00::1]"));
        assert_eq!(export_path("/srv//nfs/ ").as_deref(), Ok("/srv/nfs"));
        assert!(server("nas:/srv").is_err() && server("nas:2049").is_err() && export_path("srv").is_err());
    }

    #[test]
    fn only_our_server_and_export_are_served() {
        assert_eq!(address().locate("NAS.", "/srv//nfs/a/"), Ok(path("a")));
        assert!(matches!(address().locate("other", "/srv/nfs/a"), Err(Unserved::Server { .. })));
        assert!(matches!(address().locate("nas", "/srv/nfs2/a"), Err(Unserved::Path { .. })));
        assert!(matches!(address().locate("nas", "/srv/nfs/a/../b"), Err(Unserved::Refused { .. })));
    }

    #[test]
    fn a_source_is_ours_by_both_its_server_and_its_path() {
        let judged = |source| (address().server_in(source), address().is_source(source));
        assert_eq!(judged("NAS:/srv/nfs/"), (Some("NAS"), true));
        assert_eq!(judged("other:/srv/nfs"), (Some("other"), false));
        assert_eq!(judged("nas:/srv/nfs/a"), (None, false));
        assert_eq!(judged("/dev/sda1"), (None, false));
    }

    #[test]
    fn a_holder_is_found_however_its_path_is_spelt() {
        assert_eq!(address().held_by("/srv/x/../nfs/a/../b/"), Some(path("b")));
        assert_eq!(address().held_by("/SRV/Nfs/A"), Some(path("A")));
        assert_eq!(address().held_by("/srv"), None);
    }
}
