//! Reads the cluster and asks the server. What cannot be read is noted as skipped.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::{Lease, LeaseSpec},
    core::v1::{Event, PersistentVolumeClaim, Pod},
    rbac::v1::{ClusterRoleBinding, Role, RoleBinding},
    storage::v1::StorageClass,
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    checks::pods::is_ready,
    facts::{ClaimFacts, Denial, Facts, InstallFacts, Leadership, Storage},
    finding::{Report, fault},
    install::{Install, Plugin, SettingError, Variables, Workload},
    look::{MountedHere, look},
    replicas::{container_in, status_of},
    user::User,
};
use crate::{
    cluster::{self, ApiError, access, convert, patiently},
    model::{
        commands::protocol::Status,
        kubernetes::{identity::Identity, objects::Volume},
    },
};

const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// What the caller asks for, and knows.
pub struct Inquiry {
    /// A claim, as `namespace/name`.
    pub focus: Option<String>,
    /// Without a focus, only the claims of this namespace are checked.
    pub namespace: Option<String>,
    pub user: Option<User>,
    /// Picks one of several installs.
    pub provisioner: Option<String>,
    /// Accepts a mount path here that is not NFS, whatever the install's own setting is.
    pub local_export: bool,
    /// The controller's variables, as far as they are set here.
    pub variables: Variables,
    /// What a controller with those variables says, if one runs here, with its pod's name.
    pub own_status: Option<(String, Status)>,
}

/// What `keep` makes of the objects of all namespaces that have these `fields`.
pub async fn list<K, T>(
    client: &Client,
    fields: Option<&str>,
    keep: impl FnMut(&K) -> Option<T>,
) -> Result<Vec<T>, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    let parameters = ListParams { field_selector: fields.map(Into::into), ..ListParams::default() };
    cluster::list_converted(&Api::all(client.clone()), parameters, keep).await
}

/// Every NFS provisioner in the cluster.
pub async fn workloads(client: &Client) -> Result<Vec<Workload>, ApiError> {
    list(client, None, Workload::find).await
}

pub async fn volumes(client: &Client, identity: &Identity) -> Result<Vec<Volume>, ApiError> {
    let mut volumes = list(client, None, |pv| Some(convert::volume(pv, identity))).await?;
    volumes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(volumes)
}

pub async fn gather(client: &Client, inquiry: Inquiry, report: &mut Report) -> anyhow::Result<Facts> {
    let Inquiry { focus, namespace, user, provisioner, local_export, variables, own_status } = inquiry;
    let workloads = match workloads(client).await {
        Err(error) if !error.is_forbidden() => return Err(error).context("cannot read the cluster"),
        listed => report.seen("the Deployment", listed),
    };
    let cluster = report.seen("the snapshots and the records", cluster::cluster_id(client).await).unwrap_or_default();
    let mut installs = installs(client, &cluster, workloads.as_deref(), provisioner, &variables, report)?;
    let mut facts =
        Facts { now: Timestamp::now(), focus, user, workloads: workloads.unwrap_or_default(), ..Facts::default() };
    let Some(first) = installs.first() else { return Ok(facts) };
    let is_mounted_here = variables.contains_key("MOUNT_PATH") || first.workload.is_none();
    facts.storage = report.seen("classes, claims and volumes", storage(client, &first.identity).await);
    if let (Some(storage), Some(namespace), None) = (&mut facts.storage, namespace, &facts.focus) {
        storage.claims.retain(|claim| claim.id.namespace == namespace);
    }
    if installs.iter().any(|install| install.identity.driver.is_some()) {
        facts.plugins = report.seen("the node plugin", list(client, None, Plugin::find).await);
    }
    // When one claim is followed, only the install that serves it is examined.
    if let Some(at) = installs.iter().position(|install| facts.serves_focus(install)) {
        installs = vec![installs.swap_remove(at)];
    }
    if is_mounted_here && installs.iter().filter(|install| !facts.is_beside_the_point(install)).count() > 1 {
        bail!(
            "MOUNT_PATH is set, and there are {} installs: give the --provisioner-name of the one that it is for",
            installs.len()
        );
    }

    // The provisioner's own pod may list pods but not events, and has no memory for all pods of a cluster.
    let both = async { Ok::<_, ApiError>((warnings(client).await?, pods(client, &facts.workloads).await?)) };
    let (warnings, pods) = report.seen("pods and their events", both.await).unzip();
    (facts.warnings, facts.pods) = (warnings.unwrap_or_default(), pods);
    for install in installs {
        if facts.is_beside_the_point(&install) {
            report.skip("the installs", "none of them serves this claim. Run doctor without a claim to check them");
            facts.installs.push(InstallFacts::new(install));
            continue;
        }
        let mut examined = examine(client, install, &facts, report).await;
        examined.statuses.extend(own_status.clone());
        let here =
            is_mounted_here.then(|| MountedHere { path: variables.get("MOUNT_PATH").cloned().flatten(), local_export });
        look(client, &mut examined, &facts, here, report).await;
        facts.installs.push(examined);
    }
    Ok(facts)
}

/// The Deployments that the caller means, or else the install that the variables describe.
fn installs(
    client: &Client,
    cluster: &Arc<str>,
    workloads: Option<&[Workload]>,
    name: Option<String>,
    given: &Variables,
    report: &mut Report,
) -> anyhow::Result<Vec<Install>> {
    let value = |name: &str| given.get(name).cloned().flatten();
    let is_meant = |workload: &&Workload| workload.is_ours() && (name.is_none() || workload.provisioner() == name);
    let meant: Vec<_> = workloads.into_iter().flatten().filter(is_meant).collect();
    if meant.is_empty() && (workloads.is_none() || given.contains_key("NFS_SERVER")) {
        let namespace = value("POD_NAMESPACE").unwrap_or_else(|| client.default_namespace().into());
        let hint = "no Deployment could be read. Use an administrator's kubeconfig, or give the install's settings";
        return Ok(vec![Install::read(given, &namespace, cluster).context(hint)?]);
    }
    if meant.is_empty() {
        let named = name
            .map(|name| format!(" with the storageClass.provisionerName (PROVISIONER_NAME) {name}"))
            .unwrap_or_default();
        let fix = "Install the chart. To replace nfs-subdir-external-provisioner, run `nfs-provisioner preflight`";
        report.add(fault(
            "not-installed",
            "the cluster",
            format!("the cluster has no Deployment of nfs-provisioner{named}"),
            fix,
        ));
    }
    let mut installs = Vec::new();
    for workload in meant {
        for name in workload.overrules(given) {
            report.skip(
                "a setting given here",
                format!("{} has its own {name}, which is used instead", workload.object()),
            );
        }
        match workload.install(given, cluster) {
            Ok(install) => installs.push(install),
            Err(error @ SettingError::Indirect(_)) => {
                report.skip("an install", format!("in {}, {error}. {}", workload.object(), error.fix()));
            }
            Err(error) => report.add(fault("setting", &workload.object(), error.to_string(), error.fix())),
        }
    }
    Ok(installs)
}

async fn storage(client: &Client, identity: &Identity) -> Result<Storage, ApiError> {
    // Claims first: a volume is made before its claim names it, and a class before its claims.
    let claims = list(client, None, |claim| Some(claim_facts(claim))).await?;
    let classes: Vec<StorageClass> = cluster::list_all(&Api::all(client.clone())).await?;
    let is_default = |class: &&StorageClass| {
        DEFAULT_CLASS.iter().any(|key| class.annotations().get(*key).is_some_and(|value| value == "true"))
    };
    Ok(Storage {
        default_classes: classes.iter().filter(is_default).map(ResourceExt::name_any).collect(),
        classes: classes.iter().map(convert::class).collect(),
        claims,
        volumes: volumes(client, identity).await?,
    })
}

fn claim_facts(claim: &PersistentVolumeClaim) -> ClaimFacts {
    let converted = convert::claim(claim);
    ClaimFacts {
        id: converted.id,
        created_at: claim.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        terminating: converted.terminating,
        names_class: claim.spec.as_ref().is_some_and(|spec| spec.storage_class_name.is_some()),
        volume: converted.volume.map(Into::into),
        request: convert::request(claim),
        is_lost: converted.lost,
        is_growing: converted.growth.is_some(),
        snapshots: converted.snapshots,
    }
}

/// The living pods that use a claim or are a provisioner's.
async fn pods(client: &Client, workloads: &[Workload]) -> Result<Vec<Pod>, ApiError> {
    let matters = |pod: &Pod| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
            || workloads.iter().any(|workload| workload.owns(pod))
    };
    let living = Some("status.phase!=Succeeded,status.phase!=Failed");
    let keep = |pod: &Pod| (pod.metadata.deletion_timestamp.is_none() && matters(pod)).then(|| pod.clone());
    list(client, living, keep).await
}

async fn warnings(client: &Client) -> Result<BTreeMap<(String, String), Vec<String>>, ApiError> {
    let keep = |event: &Event| {
        let time = event.last_timestamp.as_ref().map(|time| time.0).or(event.event_time.as_ref().map(|time| time.0));
        Some((time, (event.involved_object.uid.clone()?, event.reason.clone()?), event.message.clone()?))
    };
    let mut events = list(client, Some("type=Warning"), keep).await?;
    events.sort();
    let mut warnings = BTreeMap::<_, Vec<_>>::new();
    for (_, key, message) in events {
        warnings.entry(key).or_default().push(message);
    }
    Ok(warnings)
}

async fn examine(client: &Client, install: Install, facts: &Facts, report: &mut Report) -> InstallFacts {
    let mut examined = InstallFacts::new(install);
    let install = &examined.install;
    if let (Some(workload), Some(storage)) = (&install.workload, &facts.storage) {
        for site in examined.sites.iter_mut().filter(|site| site.named.mount_path.is_some()) {
            site.mounted = Some(workload.mounted(&site.named, &storage.volumes).0);
        }
    }
    if let Some(workload) = &install.workload {
        // A pod is ready while one export works, so only the pod can tell of the others, and of its backups.
        let pods = facts
            .pods_of(workload)
            .filter(|pod| !is_ready(pod) || install.has_several_exports() || install.backup_name.is_some());
        for container in pods.filter_map(|pod| container_in(workload, pod)) {
            match status_of(client, &container).await {
                Ok(status) => drop(examined.statuses.insert(container.pod, status)),
                Err(cause) if install.has_several_exports() => report.skip("whether each export is in use", cause),
                Err(_) => {}
            }
        }
    }
    let (denial, lease) = futures::join!(denial(client, install), leadership(client, install));
    examined.denial = report.seen("the provisioner's access", denial).flatten();
    examined.lease = report.seen("the Lease", lease).flatten();
    examined
}

async fn denial(client: &Client, install: &Install) -> Result<Option<Denial>, ApiError> {
    let account = install.workload.as_ref().map(Workload::account);
    let Some(missing) = access::review(client, &install.needs(), account.as_ref()).await? else { return Ok(None) };
    let Some(account) = account else {
        return Ok(Some(Denial {
            missing,
            account: access::own_account(client).await,
            bindings: Vec::new(),
            roles: Vec::new(),
        }));
    };
    let keep = |binding: RoleBinding| {
        let mut subjects = binding.subjects.iter().flatten();
        subjects.any(|subject| subject.kind == "ServiceAccount" && subject.name == account.name).then_some(binding)
    };
    let widened = |binding: &ClusterRoleBinding| {
        let ClusterRoleBinding { metadata, role_ref, subjects } = binding.clone();
        keep(RoleBinding { metadata, role_ref, subjects })
    };
    // These only refine the finding, so it stands without them.
    let local = list(client, None, |binding: &RoleBinding| keep(binding.clone())).await;
    let wide = list(client, None, widened).await;
    let roles = list(client, None, |role: &Role| Some((role.namespace()?, role.name_any()))).await;
    let bindings = [local, wide].into_iter().flatten().flatten().collect();
    Ok(Some(Denial { missing, account: Some(account), bindings, roles: roles.unwrap_or_default() }))
}

/// Our clock may differ from the holder's, so a Lease that looks old has lapsed only if it then stays unchanged.
async fn leadership(client: &Client, install: &Install) -> Result<Option<Leadership>, ApiError> {
    let Some(name) = install.needs().lease else { return Ok(None) };
    let api = Api::<Lease>::namespaced(client.clone(), &install.namespace);
    let read = async || {
        Ok::<LeaseSpec, ApiError>(
            patiently(|| api.get_opt(&name)).await?.and_then(|lease| lease.spec).unwrap_or_default(),
        )
    };
    let first = read().await?;
    let Some(holder) = first.holder_identity.clone().filter(|holder| !holder.is_empty()) else {
        return Ok(Some(Leadership::Vacant));
    };
    let seconds = first.lease_duration_seconds.unwrap_or_default();
    let age = first.renew_time.as_ref().map(|time| Timestamp::now().duration_since(time.0).as_secs());
    if age.is_some_and(|age| age <= seconds.into()) {
        return Ok(Some(Leadership::Held));
    }
    for _ in 0..(seconds / 2).clamp(2, 30) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if read().await? != first {
            return Ok(Some(Leadership::Held));
        }
    }
    Ok(Some(Leadership::Lapsed { holder }))
}
