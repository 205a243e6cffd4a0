//! The leader's requests: its writes, and the reads past the cache that come before a step that cannot be undone.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{ApiError, cache::Cache, election::Tenure, timely, trim};
use crate::model::{
    names::{FINALIZER, PROVISIONER_LABEL},
    objects::{Claim, ClaimRef, Class, Volume},
    obstacle::Obstacle,
    upkeep::Stamp,
};

const RESIZE_CONDITIONS: [&str; 4] =
    ["Resizing", "FileSystemResizePending", "ControllerResizeError", "NodeResizeError"];

pub struct Writer {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub tenure: Tenure,
}

fn cannot(action: &str) -> impl Fn(ApiError) -> Obstacle {
    move |error| match error {
        _ if error.is_conflict() || error.is_not_found() => Obstacle::Outdated,
        _ => Obstacle::Failed(format!("cannot {action}: {error}")),
    }
}

impl Writer {
    fn leading(&self) -> Result<(), Obstacle> {
        if self.tenure.holds() { Ok(()) } else { Err(Obstacle::Outdated) }
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    fn claims(&self, id: &ClaimRef) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &id.namespace)
    }

    async fn read_volume(&self, name: &str) -> Result<Option<PersistentVolume>, Obstacle> {
        timely(self.volumes().get_opt(name)).await.map_err(cannot("read the PV"))
    }

    pub async fn volume_exists(&self, name: &str) -> Result<bool, Obstacle> {
        Ok(self.read_volume(name).await?.is_some())
    }

    /// Fails unless the PV is still as the cache has it. A newer state is left for the watch to bring, which brings
    /// the changes to other PVs before it too.
    pub async fn confirm(&self, volume: &Volume) -> Result<(), Obstacle> {
        let metadata = self.read_volume(&volume.name).await?.unwrap_or_default().metadata;
        if metadata.uid.as_deref() != Some(&volume.uid) {
            self.cache.forget_volume(&volume.name, &volume.uid);
        }
        if metadata.resource_version.as_deref() == Some(&volume.version) { Ok(()) } else { Err(Obstacle::Outdated) }
    }

    pub async fn read_class(&self, name: &str) -> Result<Option<Class>, Obstacle> {
        if name.is_empty() {
            return Ok(None);
        }
        let class = timely(Api::<StorageClass>::all(self.client.clone()).get_opt(name)).await;
        Ok(class.map_err(cannot("read the class"))?.as_ref().map(trim::class))
    }

    async fn read_whole_claim(&self, id: &ClaimRef) -> Result<Option<PersistentVolumeClaim>, Obstacle> {
        let claim = timely(self.claims(id).get_opt(&id.name)).await.map_err(cannot("read the claim"))?;
        Ok(claim.filter(|claim| claim.metadata.uid.as_deref() == Some(&id.uid)))
    }

    /// That very claim, if it exists.
    pub async fn read_claim(&self, id: &ClaimRef) -> Result<Option<Claim>, Obstacle> {
        Ok(self.read_whole_claim(id).await?.as_ref().map(trim::claim))
    }

    pub async fn create(&self, pv: &PersistentVolume) -> Result<(), Obstacle> {
        self.leading()?;
        match timely(self.volumes().create(&PostParams::default(), pv)).await {
            Err(error) if error.is_conflict() => {}
            created => drop(self.cache.put_volume(&created.map_err(cannot("create the PV"))?)),
        }
        Ok(())
    }

    async fn patch(&self, volume: &Volume, patch: Value) -> Result<Arc<Volume>, Obstacle> {
        self.leading()?;
        let patched =
            timely(self.volumes().patch(&volume.name, &PatchParams::default(), &Patch::Strategic(patch))).await;
        if patched.as_ref().is_err_and(ApiError::is_not_found) {
            self.cache.forget_volume(&volume.name, &volume.uid);
        }
        Ok(self.cache.put_volume(&patched.map_err(cannot("update the PV"))?))
    }

    pub async fn stamp(&self, volume: &Volume, stamp: Stamp) -> Result<Arc<Volume>, Obstacle> {
        let mut metadata = json!({"resourceVersion": volume.version});
        for (key, value) in stamp.annotations {
            metadata["annotations"][key] = value.into();
        }
        if let Some(label) = stamp.label {
            metadata["labels"][PROVISIONER_LABEL] = label.into();
        }
        if let Some(wanted) = stamp.finalizer {
            metadata[if wanted { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" }] = json!([FINALIZER]);
        }
        self.patch(volume, json!({"metadata": metadata})).await
    }

    pub async fn resize(&self, volume: &Volume, size: &str) -> Result<(), Obstacle> {
        let patch = json!({"metadata": {"resourceVersion": volume.version}, "spec": {"capacity": {"storage": size}}});
        self.patch(volume, patch).await.map(drop)
    }

    /// Deletes a PV that is still as we saw it, and then takes our finalizer off.
    pub async fn delete(&self, volume: &Volume) -> Result<(), Obstacle> {
        self.leading()?;
        if !volume.terminating {
            let (uid, resource_version) = (Some(volume.uid.to_string()), Some(volume.version.to_string()));
            let parameters = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            match timely(self.volumes().delete(&volume.name, &parameters)).await {
                Err(error) if error.is_not_found() => {}
                deleted => drop(deleted.map_err(cannot("delete the PV"))?),
            }
        }
        if volume.has_finalizer {
            let metadata = json!({"uid": volume.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
            self.patch(volume, json!({"metadata": metadata})).await?;
        }
        self.cache.forget_volume(&volume.name, &volume.uid);
        Ok(())
    }

    /// Gives a claim this capacity, if it still asks for it. Returns whether it did.
    pub async fn finish_resize(&self, id: &ClaimRef, size: &str) -> Result<bool, Obstacle> {
        let claim = self.read_whole_claim(id).await?;
        let Some(claim) = claim.filter(|claim| trim::claim(claim).growth.as_deref() == Some(size)) else {
            return Ok(false);
        };
        let mut conditions = claim.status.and_then(|status| status.conditions).unwrap_or_default();
        conditions.retain(|condition| !RESIZE_CONDITIONS.contains(&&*condition.type_));
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": {"capacity": {"storage": size}, "conditions": conditions, "allocatedResourceStatuses": {"storage": null}},
        }));
        self.leading()?;
        let patched = timely(self.claims(id).patch_status(&id.name, &PatchParams::default(), &patch)).await;
        patched.map(|_| true).map_err(cannot("update the claim's status"))
    }
}
