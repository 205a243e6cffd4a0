//! What kubelet's request asks for, or why it is refused.

use std::path::{Component, Path, PathBuf};

use super::{
    error::{NodeError, Result},
    messages::VolumeCapability,
    settings::Settings,
};
use crate::model::{
    csi::{
        attributes::{AttributeMap, Attributes, MOUNT_OPTIONS},
        disk::{Disk, VolumeMode},
    },
    paths::{
        address,
        exports::{Exports, Location},
    },
    settings::values,
    snapshots::read_only,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// `server:/path`, on one of our exports.
    pub source: String,
    pub mount_options: Vec<String>,
    pub disk: Option<Disk>,
    pub private_group: Option<u32>,
    /// The pod's `fsGroup`, if the volume is to get it.
    pub group: Option<u32>,
}

/// The volume's id, which every call must have.
pub fn handle(volume_id: &str) -> Result<&str> {
    if volume_id.is_empty() { Err(NodeError::Missing("volume id")) } else { Ok(volume_id) }
}

pub fn capability(given: Option<VolumeCapability>) -> Result<VolumeCapability> {
    given.filter(|given| given.block.is_some() || given.mount.is_some()).ok_or(NodeError::Missing("volume capability"))
}

/// A path at which a volume is said to be. None of ours is outside kubelet's root.
pub fn volume_path(settings: &Settings, text: &str) -> Result<PathBuf> {
    kubelet_path(settings, text).map_err(|error| match error {
        NodeError::OutsideKubelet(path, _) => NodeError::NotMounted(path.into()),
        other => other,
    })
}

pub fn kubelet_path(settings: &Settings, text: &str) -> Result<PathBuf> {
    if text.is_empty() {
        return Err(NodeError::Missing("path"));
    }
    let below = Path::new(text).strip_prefix(&settings.kubelet_dir).ok();
    let is_plain = |below: &&Path| below.components().all(|name| matches!(name, Component::Normal(_)));
    match below.filter(is_plain).filter(|below| below.components().count() > 1) {
        Some(below) => Ok(settings.kubelet_dir.join(below.components().collect::<PathBuf>())),
        None => Err(NodeError::OutsideKubelet(text.into(), settings.kubelet_dir.clone())),
    }
}

impl Wanted {
    pub fn new(exports: &Exports, context: &AttributeMap, capability: &VolumeCapability) -> Result<Self> {
        let mode = if capability.block.is_some() { VolumeMode::Block } else { VolumeMode::Filesystem };
        let mount = capability.mount.clone().unwrap_or_default();
        let Attributes { server, path, disk, private_group } = Attributes::read(context, mode)?;
        if mode == VolumeMode::Block && disk.is_none() {
            return Err(NodeError::Unsupported("a PV with volumeMode: Block needs the attribute volumeType: disk"));
        }
        if disk.is_some() && !["", "ext4"].contains(&&*mount.fs_type) {
            return Err(NodeError::Unsupported("a disk's filesystem is always ext4: remove the PV's fsType"));
        }
        let snapshot = exports.locate_snapshot(&server, &path).filter(|_| disk.is_none());
        let only_reads = snapshot.is_some();
        let Location { export, path: directory } = snapshot.map_or_else(|| exports.locate(&server, &path), Ok)?;
        let export = &exports.get(export).address;
        let group = values::optional("the pod's fsGroup", &mount.volume_mount_group, values::id)?;
        let server = address::server(&server).unwrap_or_else(|_| export.server.clone());
        let of_block = context.get(MOUNT_OPTIONS).filter(|_| mode == VolumeMode::Block);
        let options = mount.mount_flags.iter().chain(of_block).map(|option| option.trim());
        let options: Vec<_> = options.filter(|option| !option.is_empty()).map(String::from).collect();
        Ok(Self {
            source: format!("{server}:{}", export.server_path(&directory)),
            mount_options: if only_reads { read_only::mount_options(&options) } else { options },
            disk,
            private_group,
            // Pods get a volume's own group from kubelet, and the export's root is not one volume's to give away.
            group: group.filter(|_| private_group.is_none() && !directory.is_root() && !only_reads),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::fixtures::{exports_with, map},
        node::messages::MountVolume,
    };

    fn wanted(server: &str, share: &str, sub_dir: &str) -> Result<Wanted> {
        let address = exports_with("old:/data", crate::model::paths::exports::Mode::Draining);
        let context = map(&[("server", server), ("share", share), ("subDir", sub_dir), ("volumeType", "directory")]);
        let mount = Some(MountVolume { volume_mount_group: "5".into(), ..MountVolume::default() });
        Wanted::new(&address, &context, &VolumeCapability { mount, ..VolumeCapability::default() })
    }

    #[test]
    fn only_paths_of_our_two_exports_are_mounted() {
        assert_eq!(wanted("NAS", "/srv/nfs/", "a//b").unwrap().source, "NAS:/srv/nfs/a/b");
        assert_eq!(wanted("old", "/data", "a").unwrap().source, "old:/data/a");
        let others = [
            ("other", "/srv/nfs", "a"),
            ("nas", "/data", "a"),
            ("nas", "/srv/nfs2", "a"),
            ("nas", "/srv/nfs", "../a"),
            ("nas", "/srv/nfs", ".nfs-provisioner-snapshots"),
        ];
        for (server, share, sub_dir) in others {
            assert!(
                matches!(wanted(server, share, sub_dir), Err(NodeError::Unserved(_))),
                "{server}:{share}/{sub_dir}"
            );
        }
    }

    #[test]
    fn the_exports_root_keeps_its_group() {
        assert_eq!(["a", ""].map(|sub_dir| wanted("nas", "/srv/nfs", sub_dir).unwrap().group), [Some(5), None]);
    }
}
