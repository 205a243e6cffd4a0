//! The leader's requests: its writes, and the reads past the cache that come before a step that cannot be undone.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core,
};
use serde_json::{Value, json};

use super::{
    abridge,
    cache::Cache,
    convert,
    election::LeaseGuard,
    error::ApiError,
    namespaces::{NamespaceUid, Namespaces},
    request::{admitted, timely},
    shared_read::SharedReads,
};
use crate::model::{
    error::{Explain, ReconcileError, Retry},
    kubernetes::{
        metadata::MetadataPatch,
        objects::{Claim, ClaimRef, Class, Request, Volume},
    },
    paths::names::{BETA_MOUNT_OPTIONS, FINALIZER, PROVISIONER_LABEL},
};

pub struct Writer {
    pub(super) client: Client,
    pub(super) cache: Arc<Cache>,
    lease_guard: LeaseGuard,
    class_reads: SharedReads<Result<Option<Class>, ReconcileError>>,
    namespaces: Namespaces,
}

/// A request of the leader's that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {error}")]
struct RequestError {
    action: &'static str,
    error: ApiError,
}

impl Explain for RequestError {
    fn fix(&self) -> Option<String> {
        None
    }

    fn retry(&self) -> Retry {
        if self.error.is_conflict() || self.error.is_not_found() { Retry::Reread } else { Retry::Backoff }
    }
}

pub(super) fn cannot(action: &'static str) -> impl Fn(ApiError) -> ReconcileError {
    move |error| RequestError { action, error }.into()
}

impl Writer {
    pub fn new(client: Client, cache: Arc<Cache>, lease_guard: LeaseGuard) -> Self {
        Self { client, cache, lease_guard, class_reads: SharedReads::default(), namespaces: Namespaces::default() }
    }

    pub(super) fn leading(&self) -> Result<(), ReconcileError> {
        if self.lease_guard.holds() { Ok(()) } else { Err(ReconcileError::Outdated) }
    }

    pub(super) fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    pub(super) fn claims(&self, id: &ClaimRef) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &id.namespace)
    }

    async fn read_volume(&self, name: &str) -> Result<Option<ObjectMeta>, ReconcileError> {
        let found = timely(self.volumes().get_metadata_opt(name)).await.map_err(cannot("read the PV"))?;
        Ok(found.map(|pv| pv.metadata))
    }

    pub async fn volume_exists(&self, name: &str) -> Result<bool, ReconcileError> {
        Ok(self.read_volume(name).await?.is_some())
    }

    /// Fails unless the PV is still as the cache has it. A newer state is not put in the cache: when the watch
    /// delivers it, all earlier changes to other PVs have been delivered too.
    pub async fn confirm(&self, volume: &Volume) -> Result<(), ReconcileError> {
        let metadata = self.read_volume(&volume.name).await?.unwrap_or_default();
        if metadata.uid.as_deref() != Some(&volume.uid) {
            self.cache.forget_volume(&volume.name, &volume.uid);
        }
        if metadata.resource_version.as_deref() == Some(&volume.version) {
            Ok(())
        } else {
            Err(ReconcileError::Outdated)
        }
    }

    /// The class as it was at some moment after this call.
    pub async fn read_class(&self, name: &str) -> Result<Option<Class>, ReconcileError> {
        if name.is_empty() {
            return Ok(None);
        }
        let read = async {
            let class = timely(Api::<StorageClass>::all(self.client.clone()).get_opt(name)).await;
            Ok(class.map_err(cannot("read the class"))?.as_ref().map(convert::class))
        };
        self.class_reads.read(name, read).await
    }

    pub async fn namespace_uid(&self, claim: &ClaimRef) -> NamespaceUid {
        let read = async {
            match timely(Api::<Namespace>::all(self.client.clone()).get_metadata_opt(&claim.namespace)).await {
                Ok(found) => Ok(Some(found.and_then(|it| it.metadata.uid).unwrap_or_default().into())),
                Err(error) if error.is_forbidden() => Ok(None),
                Err(error) => Err(cannot("read the claim's namespace")(error)),
            }
        };
        self.namespaces.uid(claim, &self.cache, read).await
    }

    /// True also if we may not read namespaces.
    pub async fn may_have_namespace(&self, name: &str) -> Result<bool, ReconcileError> {
        match timely(Api::<Namespace>::all(self.client.clone()).get_metadata_opt(name)).await {
            Err(error) if error.is_forbidden() => Ok(true),
            found => Ok(found.map_err(cannot("read the namespace"))?.is_some()),
        }
    }

    pub(super) async fn read_whole_claim(
        &self,
        id: &ClaimRef,
    ) -> Result<Option<PersistentVolumeClaim>, ReconcileError> {
        let claim = timely(self.claims(id).get_opt(&id.name)).await.map_err(cannot("read the claim"))?;
        Ok(claim.filter(|claim| claim.metadata.uid.as_deref() == Some(&id.uid)))
    }

    /// The claim with this name and UID, if it exists.
    pub async fn read_claim(&self, id: &ClaimRef) -> Result<Option<Claim>, ReconcileError> {
        Ok(self.read_whole_claim(id).await?.as_ref().map(convert::claim))
    }

    /// A request with every label and annotation that the class's `pathPattern` uses, which the cache may lack.
    pub async fn complete_request<'a>(
        &self,
        id: &ClaimRef,
        request: &'a Request,
        class: &Class,
    ) -> Result<Cow<'a, Request>, ReconcileError> {
        if !abridge::lacks_values_for(request, class) {
            return Ok(Cow::Borrowed(request));
        }
        let claim = self.read_whole_claim(id).await?.ok_or(ReconcileError::Outdated)?;
        Ok(Cow::Owned(abridge::completed(request, &convert::request(&claim), class)))
    }

    pub async fn create(&self, pv: &PersistentVolume) -> Result<(), ReconcileError> {
        self.leading()?;
        match admitted(self.volumes().create(&PostParams::default(), pv)).await {
            Err(error) if error.is_conflict() => {}
            created => drop(self.cache.put_volume(&created.map_err(cannot("create the PV"))?)),
        }
        Ok(())
    }

    async fn patch(&self, volume: &Volume, patch: Value) -> Result<Arc<Volume>, ReconcileError> {
        self.leading()?;
        let patched =
            admitted(self.volumes().patch(&volume.name, &PatchParams::default(), &Patch::Strategic(patch))).await;
        if patched.as_ref().is_err_and(ApiError::is_not_found) {
            self.cache.forget_volume(&volume.name, &volume.uid);
        }
        Ok(self.cache.put_volume(&patched.map_err(cannot("update the PV"))?))
    }

    pub async fn patch_metadata(&self, volume: &Volume, patch: MetadataPatch) -> Result<Arc<Volume>, ReconcileError> {
        let mut metadata = json!({"resourceVersion": volume.version});
        for (key, value) in patch.annotations {
            metadata["annotations"][key] = value.into();
        }
        if let Some(label) = patch.label {
            metadata["labels"][PROVISIONER_LABEL] = label.into();
        }
        if let Some(wanted) = patch.finalizer {
            metadata[if wanted { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" }] = json!([FINALIZER]);
        }
        self.patch(volume, json!({"metadata": metadata})).await
    }

    pub async fn set_mount_options(&self, volume: &Volume, options: &[String]) -> Result<(), ReconcileError> {
        let metadata = json!({"resourceVersion": volume.version, "annotations": {BETA_MOUNT_OPTIONS: null}});
        self.patch(volume, json!({"metadata": metadata, "spec": {"mountOptions": options}})).await.map(drop)
    }

    pub async fn resize(&self, volume: &Volume, size: &str) -> Result<(), ReconcileError> {
        let patch = json!({"metadata": {"resourceVersion": volume.version}, "spec": {"capacity": {"storage": size}}});
        self.patch(volume, patch).await.map(drop)
    }

    /// Takes our finalizer off a PV whose data has been dealt with, and deletes it if it is still as we saw it.
    ///
    /// The finalizer goes first, because after the deletion Kubernetes removes its own, and the two writes would
    /// collide. If we stop in between, the PV is still Released, and is reclaimed again.
    pub async fn delete(&self, volume: &Volume) -> Result<(), ReconcileError> {
        let version =
            if volume.has_finalizer { self.remove_finalizer(volume).await? } else { Some(volume.version.to_string()) };
        if !volume.terminating && version.is_some() {
            self.leading()?;
            let preconditions = Preconditions { uid: Some(volume.uid.to_string()), resource_version: version };
            let parameters = DeleteParams::default().preconditions(preconditions);
            let request = core::Request::new(self.volumes().resource_url()).delete(&volume.name, &parameters);
            // As text, since nothing in the reply is worth decoding.
            let deletion = async { self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
            match admitted(deletion).await {
                Err(error) if error.is_not_found() => {}
                deleted => drop(deleted.map_err(cannot("delete the PV"))?),
            }
        }
        self.cache.forget_volume(&volume.name, &volume.uid);
        Ok(())
    }

    /// Returns the PV's new resourceVersion, or `None` if it is gone.
    async fn remove_finalizer(&self, volume: &Volume) -> Result<Option<String>, ReconcileError> {
        self.leading()?;
        let mut metadata = json!({"uid": volume.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
        // An administrator's late change can still save a PV, unless it is being deleted already.
        if !volume.terminating {
            metadata["resourceVersion"] = json!(volume.version);
        }
        let patch = Patch::Strategic(json!({"metadata": metadata}));
        match admitted(self.volumes().patch_metadata(&volume.name, &PatchParams::default(), &patch)).await {
            Err(error) if error.is_not_found() => Ok(None),
            patched => Ok(patched.map_err(cannot("update the PV"))?.metadata.resource_version),
        }
    }
}
