//! The settings that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgAction;
use kube::Client;

use super::parser::{List, Optional, UNSET, defaulted, list, optional, required};
use crate::{
    cluster,
    export::Export,
    model::{
        kubernetes::identity::{self, Identity},
        paths::address::{self, Address},
        settings::values::{self, DEFAULT_MOUNT_PATH, Expected, clean},
    },
};

fn path(text: &str) -> Result<PathBuf, Expected> {
    Ok(clean(text).into())
}

#[derive(clap::Args)]
pub struct NameSettings {
    /// The name that StorageClasses give as `provisioner`
    #[arg(long, env, default_value = UNSET, value_parser = optional(identity::provisioner_name))]
    pub provisioner_name: Optional<String>,
    /// Older names whose PVs are ours too, separated by commas
    #[arg(long, env, default_value = UNSET, value_parser = list(identity::provisioner_name))]
    pub provisioner_aliases: List<String>,
    /// Ids of clusters that no longer exist, separated by commas. Their records and PVs become ours
    #[arg(long, env, default_value = UNSET, value_parser = list(identity::cluster_id))]
    pub former_clusters: List<String>,
}

impl NameSettings {
    /// Without the cluster's id, which only the cluster can tell.
    pub fn identity(&self, address: Address) -> Result<Identity> {
        Ok(Identity {
            provisioner: required("PROVISIONER_NAME", &self.provisioner_name)?,
            aliases: self.provisioner_aliases.clone(),
            cluster: "".into(),
            former_clusters: self.former_clusters.clone(),
            address,
        })
    }
}

#[derive(clap::Args)]
pub struct ExportSettings {
    /// The NFS server as nodes reach it: a host name, or an IPv4 or IPv6 address
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::server))]
    pub nfs_server: Optional<String>,
    /// The export's path on that server
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::export_path))]
    pub nfs_path: Optional<String>,
    /// Other names of the same server, as older PVs spell it, separated by commas
    #[arg(long, env, default_value = UNSET, value_parser = list(address::server))]
    pub nfs_server_aliases: List<String>,
    /// Where the export is mounted here
    #[arg(long, env, default_value = DEFAULT_MOUNT_PATH, value_parser = defaulted(path))]
    pub mount_path: PathBuf,
    /// Accept a mount path that is not NFS, as on the server itself
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "false", value_parser = defaulted(values::boolean))]
    pub local_export: bool,
}

impl ExportSettings {
    pub fn address(&self) -> Result<Address> {
        Ok(Address {
            server: required("NFS_SERVER", &self.nfs_server)?,
            path: required("NFS_PATH", &self.nfs_path)?,
            aliases: self.nfs_server_aliases.clone(),
        })
    }

    pub fn export(&self) -> Result<Export> {
        Ok(Export::new(self.mount_path.clone(), self.address()?, self.local_export))
    }
}

#[derive(clap::Args)]
pub struct ClusterSettings {
    /// The kubeconfig file [default: the usual one, or else the pod's own account]
    #[arg(long, env, default_value = UNSET, value_parser = optional(path))]
    pub kubeconfig: Optional<PathBuf>,
}

impl ClusterSettings {
    pub async fn connect(&self) -> Result<Client> {
        cluster::connect(self.kubeconfig.as_deref()).await
    }
}
