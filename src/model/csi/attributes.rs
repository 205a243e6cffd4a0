//! The `volumeAttributes` and the `volumeHandle` of our `csi` PVs. `docs/records.md` gives the format.

use std::collections::BTreeMap;

use super::disk::{Disk, VolumeMode};
use crate::model::{
    error::InvalidSetting,
    paths::{
        address::Address,
        export_path::{ExportPath, MAX_PATH_BYTES},
        names::{digest, is_unique, tag},
    },
    settings::{
        lookup::look_up,
        permissions::Permissions,
        values::{self, Parse},
    },
};

pub type AttributeMap = BTreeMap<String, String>;

const VOLUME_TYPE: &str = "volumeType";
/// Kubelet passes on no mount options for a Block volume, so its PV has them here too.
pub const MOUNT_OPTIONS: &str = "mountOptions";
/// The variables of csi-driver-nfs's `subDir`, and the attributes from which it fills them in when it mounts.
const VARIABLES: [(&str, &str); 3] = [
    ("${pvc.metadata.name}", "csi.storage.k8s.io/pvc/name"),
    ("${pvc.metadata.namespace}", "csi.storage.k8s.io/pvc/namespace"),
    ("${pv.metadata.name}", "csi.storage.k8s.io/pv/name"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub server: String,
    /// As the server has it.
    pub path: String,
    pub disk: Option<Disk>,
    /// The volume's own group, from `gidMin` to `gidMax`. No pod's `fsGroup` replaces it.
    pub private_group: Option<u32>,
}

/// Other NFS drivers lack this attribute, so it marks a PV as one for the node plugin, of whichever install.
pub fn has_type(map: &AttributeMap) -> bool {
    look_up(map, VOLUME_TYPE).is_some()
}

/// The attributes that say where a volume is, as csi-driver-nfs has them. They are in users' PVs, so they never change.
pub fn place(address: &Address, path: &ExportPath) -> [(&'static str, String); 3] {
    [("server", address.server.clone()), ("share", address.path.clone()), ("subDir", path.to_string())]
}

fn filled_in(directory: &str, map: &AttributeMap) -> String {
    VARIABLES.iter().fold(directory.to_owned(), |text, (variable, key)| match look_up(map, key) {
        // Longer values fit no path, and could multiply each other's length.
        Some(value) if text.len().max(value.len()) <= MAX_PATH_BYTES => text.replace(variable, value),
        _ => text,
    })
}

/// The server and path of a volume of ours, or of csi-driver-nfs and its like.
pub fn source(map: &AttributeMap) -> Option<(String, String)> {
    let share = look_up(map, "share")?;
    // A directory may be named by spaces or quotes alone, which a setting would read as unset, and so as the root.
    let path = match map.get("subDir").map(String::as_str).or_else(|| look_up(map, "subDir")) {
        None | Some("") => share.to_owned(),
        Some(directory) => format!("{}/{}", share.trim_end_matches('/'), filled_in(directory, map)),
    };
    Some((look_up(map, "server").unwrap_or_default().to_owned(), path))
}

pub fn write(address: &Address, path: &ExportPath, disk: Option<Disk>, private_group: Option<u32>) -> AttributeMap {
    let Disk { thin, owner, .. } = disk.unwrap_or_default();
    let optional = [
        (VOLUME_TYPE, Some(if disk.is_some() { "disk" } else { "directory" }.to_owned())),
        ("thin", thin.then(|| "true".to_owned())),
        ("uid", owner.uid.map(|uid| uid.to_string())),
        ("gid", owner.gid.map(|gid| gid.to_string())),
        ("mode", owner.mode.map(|mode| format!("{mode:04o}"))),
        ("privateGroup", private_group.map(|gid| gid.to_string())),
    ];
    let present = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
    place(address, path).into_iter().chain(present).map(|(key, value)| (key.to_owned(), value)).collect()
}

fn optional<T>(map: &AttributeMap, key: &str, parse: Parse<T>) -> Result<Option<T>, InvalidSetting> {
    values::optional(&format!("the PV's attribute {key}"), look_up(map, key).unwrap_or_default(), parse)
}

fn missing(key: &str, expected: &'static str) -> InvalidSetting {
    InvalidSetting { setting: format!("the PV's attribute {key}"), value: String::new(), expected }
}

impl Attributes {
    pub fn read(map: &AttributeMap, volume_mode: VolumeMode) -> Result<Self, InvalidSetting> {
        let is_disk = optional(map, VOLUME_TYPE, values::is_disk)?.unwrap_or(false);
        let (server, path) = source(map).ok_or_else(|| missing("share", "the export's path"))?;
        let owner = Permissions {
            mode: optional(map, "mode", values::mode)?,
            uid: optional(map, "uid", values::id)?,
            gid: optional(map, "gid", values::id)?,
        };
        let thin = optional(map, "thin", values::boolean)?.unwrap_or(false);
        Ok(Self {
            server,
            path,
            disk: is_disk.then_some(Disk { volume_mode, thin, owner }),
            private_group: optional(map, "privateGroup", values::id)?,
        })
    }
}

/// A node takes two PVs with one handle for one volume, so `incarnation` must differ when the data behind a PV does.
pub fn handle(pv: &str, incarnation: &str) -> String {
    format!("{}#{}", tag(pv), digest(incarnation))
}

/// The PV for which we made this handle. One that was written by hand names none.
pub fn made_for(handle: &str) -> Option<&str> {
    let (pv, incarnation) = handle.split_once('#')?;
    (is_unique(pv) && incarnation.len() == 16 && incarnation.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(pv)
}

/// Whether two handles are equal, or ours for one PV before and after a cut-over.
pub fn is_same_volume(a: &str, b: &str) -> bool {
    a == b || made_for(a).is_some_and(|pv| made_for(b) == Some(pv))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{PV, address, map, path};

    #[test]
    fn attributes_are_read_as_they_were_written() {
        let owner = Permissions { mode: Some(0o2770), uid: Some(999), gid: None };
        let disk = Some(Disk { volume_mode: VolumeMode::Block, thin: true, owner });
        for (disk, private_group) in [(disk, Some(4000)), (None, None)] {
            let read = Attributes::read(&write(&address(), &path("a/b c"), disk, private_group), VolumeMode::Block);
            assert_eq!(
                read,
                Ok(Attributes { server: "nas".into(), path: "/srv/nfs/a/b c".into(), disk, private_group })
            );
        }
    }

    #[test]
    fn a_directory_with_a_blank_name_is_not_the_root() {
        for (name, expected) in [(" ", "/srv/nfs/ "), ("''", "/srv/nfs/''"), ("", "/srv/nfs")] {
            assert_eq!(source(&write(&address(), &path(name), None, None)).unwrap().1, expected);
        }
    }

    #[test]
    fn a_volume_of_an_unknown_type_is_not_taken_for_a_directory() {
        let read = |more| Attributes::read(&map(&[("share", "/srv/nfs"), more]), VolumeMode::Filesystem);
        assert!(read(("volumeType", "dsik")).is_err());
        assert_eq!(read(("subdir", "a")).map(|it| (it.path, it.disk)), Ok(("/srv/nfs/a".into(), None)));
    }

    #[test]
    fn a_variable_is_filled_in_only_from_an_attribute() {
        let directory = ("subdir", "${pvc.metadata.namespace}/${pv.metadata.name}");
        let attributes = map(&[("share", "/"), directory, ("CSI.storage.k8s.io/pvc/namespace", "app")]);
        assert_eq!(source(&attributes).unwrap().1, "/app/${pv.metadata.name}");
    }

    #[test]
    fn a_handle_is_compared_whole_unless_we_made_it() {
        assert!(is_same_volume(&handle(PV, "before"), &handle(PV, "after")));
        assert!(is_same_volume("nas#share#mail", "nas#share#mail"));
        assert!(!is_same_volume("nas#share#mail", "nas#share#photos"));
        assert!(!is_same_volume(&handle(PV, "a"), &format!("{PV}#share#photos")));
        assert!(!is_same_volume(&handle("nas", "a"), &handle("nas", "b")));
    }
}
