//! The settings that several commands share. They arrive as text, so that each is read as people type it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::Client;

use crate::{
    cluster,
    export::Export,
    model::{
        error::InvalidSetting,
        kubernetes::identity::{self, Identity},
        paths::address::{self, Address},
        settings::values::{self, Expected, clean},
    },
};

type Parse<T> = fn(&str) -> Result<T, Expected>;

/// An empty value is unset.
pub fn optional<T>(setting: &str, value: &Option<String>, parse: Parse<T>) -> Result<Option<T>> {
    let Some(value) = value.as_ref().filter(|value| !clean(value).is_empty()) else { return Ok(None) };
    Ok(Some(parse(value).map_err(|expected| InvalidSetting {
        setting: setting.into(),
        value: value.clone(),
        expected,
    })?))
}

pub fn required<T>(setting: &str, value: &Option<String>, parse: Parse<T>) -> Result<T> {
    let flag = setting.to_lowercase().replace('_', "-");
    optional(setting, value, parse)?
        .with_context(|| format!("{setting} is not set. Set that variable, or pass --{flag}"))
}

fn list<T>(setting: &str, value: &Option<String>, parse: Parse<T>) -> Result<Vec<T>> {
    let items = clean(value.as_deref().unwrap_or_default()).split(',');
    items.filter_map(|item| optional(&format!("an item of {setting}"), &Some(item.into()), parse).transpose()).collect()
}

fn path(text: &str) -> Result<PathBuf, Expected> {
    Ok(clean(text).into())
}

#[derive(clap::Args)]
pub struct NameSettings {
    /// The name that StorageClasses give as `provisioner`
    #[arg(long, env)]
    pub provisioner_name: Option<String>,
    /// Older names whose PVs are ours too, separated by commas
    #[arg(long, env)]
    pub provisioner_aliases: Option<String>,
    /// Ids of clusters that no longer exist, separated by commas. Their records and PVs become ours
    #[arg(long, env)]
    pub former_clusters: Option<String>,
}

impl NameSettings {
    /// Without the cluster's id, which only the cluster can tell.
    pub fn identity(&self, address: Address) -> Result<Identity> {
        Ok(Identity {
            provisioner: required("PROVISIONER_NAME", &self.provisioner_name, identity::provisioner_name)?,
            aliases: list("PROVISIONER_ALIASES", &self.provisioner_aliases, identity::provisioner_name)?,
            cluster: "".into(),
            former_clusters: list("FORMER_CLUSTERS", &self.former_clusters, identity::cluster_id)?,
            address,
        })
    }
}

#[derive(clap::Args)]
pub struct ExportSettings {
    /// The NFS server as nodes reach it: a host name, or an IPv4 or IPv6 address
    #[arg(long, env)]
    pub nfs_server: Option<String>,
    /// The export's path on that server
    #[arg(long, env)]
    pub nfs_path: Option<String>,
    /// Other names of the same server, as older PVs spell it, separated by commas
    #[arg(long, env)]
    pub nfs_server_aliases: Option<String>,
    /// Where the export is mounted here [default: /persistentvolumes]
    #[arg(long, env)]
    pub mount_path: Option<String>,
    /// Accept a mount path that is not NFS, as on the server itself [default: false]
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true")]
    pub local_export: Option<String>,
}

impl ExportSettings {
    pub fn address(&self) -> Result<Address> {
        Ok(Address {
            server: required("NFS_SERVER", &self.nfs_server, address::server)?,
            path: required("NFS_PATH", &self.nfs_path, address::export_path)?,
            aliases: list("NFS_SERVER_ALIASES", &self.nfs_server_aliases, address::server)?,
        })
    }

    pub fn export(&self) -> Result<Export> {
        let mount = optional("MOUNT_PATH", &self.mount_path, path)?.unwrap_or_else(|| "/persistentvolumes".into());
        let is_local = optional("LOCAL_EXPORT", &self.local_export, values::boolean)?.unwrap_or(false);
        Ok(Export::new(mount, self.address()?, is_local))
    }
}

#[derive(clap::Args)]
pub struct ClusterSettings {
    /// The kubeconfig file [default: the usual one, or else the pod's own account]
    #[arg(long, env)]
    pub kubeconfig: Option<String>,
}

impl ClusterSettings {
    pub async fn connect(&self) -> Result<Client> {
        cluster::connect(optional("KUBECONFIG", &self.kubeconfig, path)?.as_deref()).await
    }
}
