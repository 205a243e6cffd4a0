//! The plugin's settings, and its places under kubelet's root.

use std::path::PathBuf;

use crate::model::paths::{exports::Exports, names::digest};

pub struct Settings {
    pub driver: String,
    pub node: String,
    pub kubelet_dir: PathBuf,
    pub exports: Exports,
    pub act_as_owner: bool,
}

impl Settings {
    /// A socket's path has at most 107 bytes, which a driver's whole name might not leave.
    pub fn short_name(&self) -> String {
        format!("nfs-{}", digest(&self.driver))
    }

    pub fn own_folder(&self) -> PathBuf {
        self.kubelet_dir.join("plugins").join(self.short_name())
    }

    /// Where the directories of attached disks are mounted.
    pub fn disks_folder(&self) -> PathBuf {
        self.own_folder().join("disks")
    }

    pub fn csi_socket(&self) -> PathBuf {
        self.own_folder().join("csi.sock")
    }

    /// It accepts connections only while kubelet has the plugin registered.
    pub fn ready_socket(&self) -> PathBuf {
        self.own_folder().join("ready.sock")
    }

    /// Kubelet sends this path, percent-encoded, as the `:authority`. That is valid only before an `@`.
    pub fn registration_socket(&self) -> PathBuf {
        self.kubelet_dir.join("plugins_registry").join(format!("{}@reg.sock", self.short_name()))
    }
}
