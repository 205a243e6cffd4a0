//! The settings that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgAction;
use kube::Client;

use super::parser::{List, Optional, UNSET, defaulted, list, optional, required};
use crate::{
    cluster,
    model::{
        kubernetes::identity::{self, Identity},
        paths::{
            address::{self, Address},
            exports::Exports,
        },
        settings::{
            exports::{self, Former},
            values::{self, DEFAULT_MOUNT_PATH, Expected, clean},
        },
    },
};

pub fn path(text: &str) -> Result<PathBuf, Expected> {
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
    /// The node plugin's name. Classes with this `provisioner` get csi PVs [default: none]
    #[arg(long, env, default_value = UNSET, value_parser = optional(identity::driver_name))]
    pub csi_driver_name: Optional<String>,
    /// Ids of clusters that no longer exist, separated by commas. Their records and PVs become ours
    #[arg(long, env, default_value = UNSET, value_parser = list(identity::cluster_id))]
    pub former_clusters: List<String>,
}

impl NameSettings {
    /// Without the cluster's id, which only the cluster can tell.
    pub fn identity(&self, exports: Exports) -> Result<Identity> {
        let provisioner = required("PROVISIONER_NAME", &self.provisioner_name)?;
        // A class's provisioner says which kind of PV it gets.
        let is_taken = |name: &String| *name == provisioner || self.provisioner_aliases.contains(name);
        ensure!(
            !self.csi_driver_name.as_ref().is_some_and(is_taken),
            "CSI_DRIVER_NAME is also in PROVISIONER_NAME or PROVISIONER_ALIASES. Give the driver a name of its own"
        );
        Ok(Identity {
            provisioner,
            driver: self.csi_driver_name.clone(),
            aliases: self.provisioner_aliases.clone(),
            cluster: "".into(),
            adopted_clusters: self.former_clusters.clone(),
            exports,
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
    /// Where the export is mounted here [in a pod: /persistentvolumes]
    #[arg(long, env, default_value = UNSET, value_parser = optional(path))]
    pub mount_path: Optional<PathBuf>,
    /// Accept a mount path that is not NFS, as on the server itself
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "false", value_parser = defaulted(values::boolean))]
    pub local_export: bool,
    /// Where the server refuses root, act as the owner of each file. It takes the capabilities SETUID and SETGID
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "true", value_parser = defaulted(values::boolean))]
    pub act_as_owner: bool,
}

impl ExportSettings {
    pub fn address(&self) -> Result<Address> {
        let server = required("NFS_SERVER", &self.nfs_server)?;
        Ok(Address::new(server, required("NFS_PATH", &self.nfs_path)?, self.nfs_server_aliases.clone()))
    }

    /// For a command that reads only the export which is mounted here.
    pub fn alone(&self) -> Result<Exports> {
        Ok(Exports::new(self.address()?, self.mount_path(), []))
    }

    pub fn mount_path(&self) -> PathBuf {
        self.mount_path.clone().unwrap_or_else(|| DEFAULT_MOUNT_PATH.into())
    }

    /// Those of the exports that are mounted.
    #[cfg(target_os = "linux")]
    pub fn mounted(&self, exports: &Exports) -> Vec<(crate::model::paths::exports::ExportId, crate::export::Export)> {
        let acting = crate::model::acting::Acting::of_this_process(self.act_as_owner);
        let mounted = || exports.iter().filter_map(|named| Some((named, named.mount_path.clone()?)));
        let open = |(named, path): (&std::sync::Arc<crate::model::paths::exports::NamedExport>, _)| {
            let export = crate::export::Export::new(path, named.address.clone(), self.local_export);
            (named.id, export.one_of(mounted().count()).with_acting(acting))
        };
        mounted().map(open).collect()
    }

    /// The socket of the controller that has these very settings, in the pod of this name.
    #[cfg(target_os = "linux")]
    pub fn socket(&self, names: &NameSettings, pod: Option<&str>) -> Result<String> {
        let identity = names.identity(self.alone()?)?;
        let (provisioner, address) = (&identity.provisioner, &identity.exports.default().address);
        let mount_path = self.mount_path();
        let settings =
            [pod.unwrap_or_default(), provisioner, &address.server, &address.path, &mount_path.to_string_lossy()];
        Ok(crate::controller::commands::socket_name(&settings))
    }
}

#[derive(clap::Args)]
pub struct OtherExports {
    /// Further exports, as a JSON list of objects with name, server, path, and perhaps serverAliases, mountPath, draining and lost
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::text))]
    extra_exports: Optional<String>,
    /// The server of the export that is being left, for `move` [default: NFS_SERVER]
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::server))]
    former_nfs_server: Optional<String>,
    /// The path of the export that is being left [default: NFS_PATH]
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::export_path))]
    former_nfs_path: Optional<String>,
    /// Other names of the former server, separated by commas
    #[arg(long, env, default_value = UNSET, value_parser = list(address::server))]
    former_nfs_server_aliases: List<String>,
    /// Where the former export is mounted here. Leave it unset if its server is dead
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::text))]
    former_mount_path: Optional<String>,
    /// The former export is gone for good, so no claim waits for what was on it
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "false", value_parser = defaulted(values::boolean))]
    former_lost: bool,
}

impl OtherExports {
    pub fn beside(&self, default: Address, mount_path: PathBuf) -> Result<Exports> {
        let former = Former {
            server: self.former_nfs_server.clone(),
            path: self.former_nfs_path.clone(),
            aliases: self.former_nfs_server_aliases.clone(),
            mount_path: self.former_mount_path.clone(),
            is_lost: self.former_lost,
        };
        Ok(exports::read(default, mount_path, former, self.extra_exports.as_deref().unwrap_or_default())?)
    }
}

#[derive(clap::Args)]
pub struct OneExport {
    // A blank one is refused: an unset variable in a script must not widen an erase.
    /// Only this export, by its name or its address
    #[arg(long = "export", id = "export", value_name = "NAME", value_parser = defaulted(export_name))]
    name: Option<String>,
}

pub fn export_name(text: &str) -> Result<String, Expected> {
    Some(clean(text).to_owned()).filter(|name| !name.is_empty()).ok_or("an export's name, such as default")
}

impl OneExport {
    pub fn name(&self) -> Option<String> {
        self.name.clone()
    }
}

#[derive(clap::Args)]
pub struct ClusterSettings {
    /// The kubeconfig file [default: the usual one, or else the pod's own account]
    #[arg(long, env, default_value = UNSET, value_parser = optional(path))]
    pub kubeconfig: Optional<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, default_value = UNSET, value_parser = optional(values::text))]
    pub context: Optional<String>,
}

impl ClusterSettings {
    pub async fn connect(&self) -> Result<Client> {
        cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only this namespace
    #[arg(short, long, default_value = UNSET, value_parser = optional(values::namespace))]
    namespace: Optional<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Scope {
    /// As for kubectl, `-A` wins.
    pub fn namespace(&self) -> Option<String> {
        self.namespace.clone().filter(|_| !self.all_namespaces)
    }
}

/// Where a command finds the export.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub cluster: ClusterSettings,
    #[command(flatten, next_help_heading = "To pick one install, or to read a mounted export")]
    pub names: NameSettings,
    #[command(flatten)]
    pub export: ExportSettings,
    #[arg(long, env, hide = true, default_value = UNSET, value_parser = optional(values::text))]
    pub pod_name: Optional<String>,
}
