//! An install, ours or the older provisioner's, as its variables and its Deployment describe it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Container, Pod, PodSpec, VolumeMount},
};
use kube::ResourceExt;

use crate::{
    cluster::access::{Account, Needs},
    model::{
        acting::Acting,
        error::InvalidSetting,
        kubernetes::{
            identity::{self, Identity},
            objects::{Class, Phase, Volume},
        },
        paths::{
            address::{self, Address, Unserved},
            export_path::components,
            exports::{ExportId, Exports, Location, NamedExport},
        },
        settings::{
            exports::{self, ExportsError, Former},
            location,
            permissions::Permissions,
            values::{self, DEFAULT_MOUNT_PATH, Parse},
        },
    },
};

const NAME: &str = "PROVISIONER_NAME";
const DRIVER: &str = "CSI_DRIVER_NAME";

/// Environment variables by name. One that comes from a ConfigMap or a Secret has no value.
pub type Variables = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug)]
pub struct Install {
    pub identity: Identity,
    pub namespace: String,
    pub local_export: bool,
    pub elects: bool,
    pub acts_as_owner: bool,
    pub defaults: Permissions,
    /// Zero if scans are off.
    pub usage_interval: Duration,
    /// Set if backups are on.
    pub backup_name: Option<String>,
    /// Absent when only the variables are known, as inside the pod.
    pub workload: Option<Workload>,
}

/// A Deployment with a container that has the variables of an NFS provisioner.
#[derive(Clone, Debug)]
pub struct Workload {
    pub deployment: Deployment,
    pub pod: PodSpec,
    pub container: Container,
}

/// A DaemonSet of the node plugin.
pub struct Plugin {
    pub namespace: String,
    pub name: String,
    pub driver: String,
    pub nodes: i32,
    pub ready: i32,
}

impl Plugin {
    pub fn find(set: &DaemonSet) -> Option<Self> {
        let containers = &set.spec.as_ref()?.template.spec.as_ref()?.containers;
        let variable = containers.iter().flat_map(|it| it.env.iter().flatten()).find(|it| it.name == DRIVER)?;
        let status = set.status.clone().unwrap_or_default();
        Some(Self {
            namespace: set.namespace()?,
            name: set.name_any(),
            driver: identity::driver_name(variable.value.as_deref()?).ok()?,
            nodes: status.desired_number_scheduled,
            ready: status.number_ready,
        })
    }
}

/// What a Deployment puts at its mount path.
#[derive(Clone, Debug, PartialEq)]
pub enum Mounted {
    Nfs {
        source: String,
        options: Vec<String>,
        read_only: bool,
    },
    Local(&'static str),
    UnboundClaim(String),
    /// It may be NFS, as a hostPath or a CSI volume may.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("{0} comes from a ConfigMap or a Secret, which is not read")]
    Indirect(&'static str),
    #[error(transparent)]
    InvalidSetting(#[from] InvalidSetting),
    #[error(transparent)]
    Exports(#[from] ExportsError),
}

impl SettingError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Indirect(_) => "Set that variable in your shell too, and run this command again",
            Self::Unset(_) | Self::InvalidSetting(_) | Self::Exports(_) => {
                "Correct that variable in the Deployment, or the chart's value that sets it (docs/settings.md)"
            }
        }
    }
}

struct Reader<'a>(&'a Variables);

impl Reader<'_> {
    fn text(&self, name: &'static str) -> Result<&str, SettingError> {
        self.0.get(name).map_or(Ok(""), |value| value.as_deref().ok_or(SettingError::Indirect(name)))
    }

    fn optional<T>(&self, name: &'static str, parse: Parse<T>) -> Result<Option<T>, SettingError> {
        Ok(values::optional(name, self.text(name)?, parse)?)
    }

    fn required<T>(&self, name: &'static str, parse: Parse<T>) -> Result<T, SettingError> {
        self.optional(name, parse)?.ok_or(SettingError::Unset(name))
    }

    fn list<T>(&self, name: &'static str, parse: Parse<T>) -> Result<Vec<T>, SettingError> {
        Ok(values::list(name, self.text(name)?, parse)?)
    }
}

impl Install {
    pub fn read(variables: &Variables, namespace: &str, cluster: &Arc<str>) -> Result<Self, SettingError> {
        let read = Reader(variables);
        let mount_path = read.optional("MOUNT_PATH", values::text)?.unwrap_or_else(|| DEFAULT_MOUNT_PATH.into());
        let provisioner = read.required(NAME, identity::provisioner_name)?;
        let address = Address::new(
            read.required("NFS_SERVER", address::server)?,
            read.required("NFS_PATH", address::export_path)?,
            read.list("NFS_SERVER_ALIASES", address::server)?,
        );
        let former = Former {
            server: read.optional("FORMER_NFS_SERVER", address::server)?,
            path: read.optional("FORMER_NFS_PATH", address::export_path)?,
            aliases: read.list("FORMER_NFS_SERVER_ALIASES", address::server)?,
            mount_path: read.optional("FORMER_MOUNT_PATH", values::text)?,
            is_lost: read.optional("FORMER_LOST", values::boolean)?.unwrap_or(false),
        };
        let exports = exports::read(address, mount_path.into(), former, read.text("EXTRA_EXPORTS")?)?;
        Ok(Self {
            identity: Identity {
                provisioner,
                aliases: read.list("PROVISIONER_ALIASES", identity::provisioner_name)?,
                driver: read.optional(DRIVER, identity::driver_name)?,
                cluster: cluster.clone(),
                adopted_clusters: read.list("FORMER_CLUSTERS", identity::cluster_id)?,
                exports,
            },
            namespace: namespace.to_owned(),
            local_export: read.optional("LOCAL_EXPORT", values::boolean)?.unwrap_or(false),
            elects: read.optional("ENABLE_LEADER_ELECTION", values::boolean)?.unwrap_or(true),
            acts_as_owner: read.optional("ACT_AS_OWNER", values::boolean)?.unwrap_or(true),
            defaults: Permissions {
                mode: read.optional("NFS_DEFAULT_MODE", values::mode)?,
                uid: read.optional("NFS_DEFAULT_UID", values::id)?,
                gid: read.optional("NFS_DEFAULT_GID", values::id)?,
            },
            usage_interval: read.optional("USAGE_INTERVAL", values::duration)?.unwrap_or(Duration::from_hours(6)),
            backup_name: read.optional("BACKUP_NAME", values::site)?,
            workload: None,
        })
    }

    pub fn exports(&self) -> &Exports {
        &self.identity.exports
    }

    pub fn has_several_exports(&self) -> bool {
        self.exports().iter().len() > 1
    }

    pub fn locate(&self, volume: &Volume) -> Result<Location, Unserved> {
        volume.locate(self.exports())
    }

    pub fn export_of(&self, volume: &Volume) -> Option<ExportId> {
        volume.export(self.exports())
    }

    /// Absent unless the class is this install's, and names one of its exports.
    pub fn export_of_class(&self, class: &Class) -> Option<ExportId> {
        Some(location::named_by(class, self.exports()).ok().filter(|_| self.identity.owns_class(class))?.export)
    }

    /// The name that a finding has as its export.
    pub fn tag(&self, export: impl Into<Option<ExportId>>) -> Option<Arc<str>> {
        export.into().filter(|_| self.has_several_exports()).map(|export| self.exports().get(export).name.clone())
    }

    pub fn object(&self) -> String {
        self.workload.as_ref().map_or_else(|| format!("provisioner {}", self.identity.provisioner), Workload::object)
    }

    pub fn needs(&self) -> Needs {
        let Identity { provisioner, aliases, .. } = &self.identity;
        Needs {
            namespace: self.namespace.clone(),
            lease: self.elects.then(|| identity::lock_name(provisioner)),
            locks: identity::incumbent_locks(provisioner, aliases),
        }
    }
}

impl Workload {
    pub fn find(deployment: &Deployment) -> Option<Self> {
        let pod = deployment.spec.as_ref()?.template.spec.clone()?;
        let has = |container: &Container, name| container.env.iter().flatten().any(|variable| variable.name == name);
        let container = pod.containers.iter().find(|container| has(container, NAME))?.clone();
        let workload = Self { deployment: deployment.clone(), pod, container };
        (workload.is_ours() || has(&workload.container, "NFS_SERVER")).then_some(workload)
    }

    pub fn is_ours(&self) -> bool {
        self.deployment.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "nfs-provisioner")
    }

    pub fn name(&self) -> String {
        self.deployment.name_any()
    }

    pub fn namespace(&self) -> String {
        self.deployment.namespace().unwrap_or_default()
    }

    pub fn object(&self) -> String {
        format!("Deployment {}/{}", self.namespace(), self.name())
    }

    /// A kubectl command on the Deployment.
    pub fn kubectl(&self, verb: &str) -> String {
        format!("kubectl {verb} --namespace {} deployment/{}", self.namespace(), self.name())
    }

    /// The Helm release that it belongs to.
    pub fn release(&self) -> Option<&String> {
        self.deployment.annotations().get("meta.helm.sh/release-name")
    }

    pub fn replicas(&self) -> i32 {
        self.deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
    }

    pub fn selector(&self) -> BTreeMap<String, String> {
        self.deployment.spec.as_ref().and_then(|spec| spec.selector.match_labels.clone()).unwrap_or_default()
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        let prefix = format!("{}-", self.name());
        pod.metadata.namespace == self.deployment.metadata.namespace
            && pod.owner_references().iter().any(|owner| owner.name.starts_with(&prefix))
            && self.selector().iter().all(|(key, value)| pod.labels().get(key) == Some(value))
    }

    /// The user that it runs as. By default that is root, in our image and in the older one.
    pub fn uid(&self) -> i64 {
        let own = self.container.security_context.as_ref().and_then(|context| context.run_as_user);
        own.or_else(|| self.pod.security_context.as_ref()?.run_as_user).unwrap_or(0)
    }

    /// As far as the Deployment shows it. A runtime gives both capabilities unless they are dropped.
    pub fn acting(&self, is_wanted: bool) -> Acting {
        let context = self.container.security_context.clone().unwrap_or_default();
        let changes = context.capabilities.unwrap_or_default();
        let lists = |names: &Option<Vec<String>>, wanted: &str| {
            names.iter().flatten().any(|name| name.to_ascii_uppercase().trim_start_matches("CAP_") == wanted)
        };
        let has = |name| {
            !lists(&changes.drop, name)
                && (lists(&changes.add, name) || lists(&changes.add, "ALL") || !lists(&changes.drop, "ALL"))
        };
        Acting::new(is_wanted, self.uid() == 0, context.privileged == Some(true) || has("SETUID") && has("SETGID"))
    }

    pub fn account(&self) -> Account {
        let name = self.pod.service_account_name.clone().unwrap_or_else(|| "default".into());
        Account { namespace: self.namespace(), name }
    }

    fn variables(&self) -> Variables {
        let variables = self.container.env.iter().flatten().map(|variable| {
            let literal = || variable.value.as_deref().unwrap_or_default().replace("$$", "$");
            (variable.name.clone(), variable.value_from.is_none().then(literal))
        });
        variables.collect()
    }

    pub fn provisioner(&self) -> Option<String> {
        identity::provisioner_name(&self.variables().remove(NAME)??).ok()
    }

    /// A name that comes from a ConfigMap or a Secret may be any.
    pub fn may_answer_to(&self, name: &str) -> bool {
        let variables = self.variables();
        let mut lists = [NAME, DRIVER, "PROVISIONER_ALIASES"].into_iter().filter_map(|key| variables.get(key));
        lists.any(|list| list.as_ref().is_none_or(|list| list.split(',').any(|item| values::clean(item) == name)))
    }

    /// The settings in `given` that have no effect, since the Deployment says otherwise.
    pub fn overrules<'a>(&self, given: &'a Variables) -> impl Iterator<Item = &'a String> {
        const ABOUT_THE_CALLER: [&str; 4] = [NAME, "MOUNT_PATH", "LOCAL_EXPORT", "POD_NAME"];
        let own = self.variables();
        let differs =
            move |name: &&String| own.get(*name).is_none_or(|value| value.is_some() && *value != given[*name]);
        given.keys().filter(|name| !ABOUT_THE_CALLER.contains(&name.as_str())).filter(differs)
    }

    /// `given` stands in for the variables that are not literal.
    pub fn install(&self, given: &Variables, cluster: &Arc<str>) -> Result<Install, SettingError> {
        let mut variables = self.variables();
        for (name, value) in variables.iter_mut().filter(|(_, value)| value.is_none()) {
            *value = given.get(name).cloned().flatten();
        }
        Ok(Install { workload: Some(self.clone()), ..Install::read(&variables, &self.namespace(), cluster)? })
    }

    /// The container's mount that holds an export's mount path, and the folders from there to that path.
    pub fn mount_of<'a>(&'a self, export: &'a NamedExport) -> Option<(&'a VolumeMount, Vec<&'a str>)> {
        let mount_path = export.mount_path.as_ref()?.to_str()?;
        let covering = self.container.volume_mounts.iter().flatten().filter_map(|mount| {
            let mut rest = components(mount_path);
            components(&mount.mount_path).all(|name| rest.next() == Some(name)).then(|| (mount, rest.collect()))
        });
        covering.min_by_key(|(_, rest): &(_, Vec<_>)| rest.len())
    }

    /// The volume at an export's mount path, and the PV behind it if there is one.
    pub fn mounted<'a>(&self, export: &NamedExport, volumes: &'a [Volume]) -> (Mounted, Option<&'a Volume>) {
        let Some((mount, rest)) = self.mount_of(export) else {
            return (Mounted::Local("the container's own disk"), None);
        };
        let nfs = |server: &str, path: &str, options: &[String], read_only: Option<bool>| {
            let names = components(path).chain(components(mount.sub_path.as_deref().unwrap_or_default()));
            let source = format!("{server}:/{}", names.chain(rest.iter().copied()).collect::<Vec<_>>().join("/"));
            Mounted::Nfs {
                source,
                options: options.to_vec(),
                read_only: [mount.read_only, read_only].contains(&Some(true)),
            }
        };
        let Some(volume) = self.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name) else {
            return (Mounted::Unknown, None);
        };
        if let Some(inline) = &volume.nfs {
            return (nfs(&inline.server, &inline.path, &[], inline.read_only), None);
        }
        let Some(claim) = &volume.persistent_volume_claim else {
            return (if volume.empty_dir.is_some() { Mounted::Local("an emptyDir") } else { Mounted::Unknown }, None);
        };
        let key = format!("{}/{}", self.namespace(), claim.claim_name);
        let is_behind = |pv: &&Volume| pv.phase == Phase::Bound && pv.claim.as_ref().is_some_and(|id| *id.key() == key);
        let Some(pv) = volumes.iter().find(is_behind) else {
            return (Mounted::UnboundClaim(claim.claim_name.clone()), None);
        };
        let source = pv.nfs.as_ref().map(|(server, path)| nfs(server, path, &pv.spec.mount_options, claim.read_only));
        (source.unwrap_or(Mounted::Unknown), Some(pv))
    }
}
