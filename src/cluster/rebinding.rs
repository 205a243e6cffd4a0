//! The leader's requests in a cut-over. PVs pass as JSON, so that no field is lost that this release does not know.

use kube::{
    ResourceExt,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    error::ApiError,
    request::{admitted, timely},
    writes::{Writer, cannot},
};
use crate::model::{cut_over::manifest, error::ReconcileError, kubernetes::objects::ClaimRef};

/// What has come of creating a PV.
#[derive(PartialEq)]
pub enum Creation {
    Made,
    Exists,
}

impl Writer {
    fn request(&self) -> Request {
        Request::new(self.volumes().resource_url())
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> kube::Result<Value> {
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    pub async fn read_pv(&self, name: &str) -> Result<Option<Value>, ReconcileError> {
        match timely(self.send(self.request().get(name, &GetParams::default()))).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => read.map(Some).map_err(cannot("read the PV")),
        }
    }

    async fn post_pv(&self, manifest: &Value, dry_run: bool) -> Result<Option<Value>, ApiError> {
        let request = self.request().create(&PostParams { dry_run, field_manager: None }, manifest.to_string().into());
        match admitted(self.send(request)).await {
            Err(error) if error.is_conflict() => Ok(None),
            created => created.map(Some),
        }
    }

    /// The API server finds that the name is taken only after validation and admission have let the PV pass.
    pub async fn try_creating(&self, manifest: &Value) -> Result<(), ReconcileError> {
        self.post_pv(manifest, true).await.map(drop).map_err(cannot("create the PV again, as a dry run shows"))
    }

    pub async fn create_pv(&self, manifest: &Value) -> Result<Creation, ReconcileError> {
        self.leading()?;
        let Some(pv) = self.post_pv(manifest, false).await.map_err(cannot("create the PV"))? else {
            return Ok(Creation::Exists);
        };
        Deserialize::deserialize(pv).iter().for_each(|pv| drop(self.cache.put_volume(pv)));
        Ok(Creation::Made)
    }

    /// Starts the deletion of a PV, unless it has changed since this resourceVersion.
    pub async fn delete_pv(&self, name: &str, uid: &str, version: &str) -> Result<(), ReconcileError> {
        self.leading()?;
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: Some(version.into()) };
        let request = self.request().delete(name, &DeleteParams::default().preconditions(preconditions));
        admitted(self.send(request)).await.map(drop).map_err(cannot("delete the PV"))
    }

    /// Ends the deletion of a PV. Until that has started, Kubernetes would put its own finalizer back.
    pub async fn release_pv(&self, name: &str, uid: &str) -> Result<(), ReconcileError> {
        self.leading()?;
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "finalizers": null}}));
        match admitted(self.send(self.request().patch(name, &PatchParams::default(), &patch))).await {
            Err(error) if error.is_not_found() => {}
            patched => drop(patched.map_err(cannot("update the PV"))?),
        }
        self.cache.forget_volume(name, uid);
        Ok(())
    }

    /// Fails unless the PV is still the very `pv`, so that what was seen of it holds when the patch does.
    pub async fn patch_pv(&self, pv: &Value, mut patch: Value) -> Result<(), ReconcileError> {
        self.leading()?;
        patch["metadata"]["resourceVersion"] = pv["metadata"]["resourceVersion"].clone();
        let patched =
            admitted(self.volumes().patch(manifest::name(pv), &PatchParams::default(), &Patch::Strategic(patch))).await;
        self.cache.put_volume(&patched.map_err(cannot("update the PV"))?);
        Ok(())
    }

    /// Returns whether the claim is Bound, or gone. Kubernetes would look at a Lost claim only within 15 seconds, but it
    /// does so at once when the claim's status changes.
    pub async fn wake_if_lost(&self, id: &ClaimRef) -> Result<bool, ReconcileError> {
        let Some(claim) = self.read_whole_claim(id).await? else { return Ok(true) };
        let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
        if phase == Some("Lost") {
            self.leading()?;
            let patch =
                json!({"metadata": {"resourceVersion": claim.resource_version()}, "status": {"phase": "Pending"}});
            let patched =
                admitted(self.claims(id).patch_status(&id.name, &PatchParams::default(), &Patch::Merge(patch))).await;
            patched.map_err(cannot("update the claim's status"))?;
        }
        Ok(phase == Some("Bound"))
    }

    /// Whether a claim that is alive belongs to a pod. `None` if it is gone or going.
    pub async fn is_ephemeral(&self, id: &ClaimRef) -> Result<Option<bool>, ReconcileError> {
        let claim = self.read_whole_claim(id).await?.filter(|claim| claim.metadata.deletion_timestamp.is_none());
        Ok(claim.map(|claim| {
            claim.owner_references().iter().any(|owner| owner.kind == "Pod" && owner.controller == Some(true))
        }))
    }
}
