//! The status of a claim that is growing.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    convert,
    request::admitted,
    writes::{Writer, cannot},
};
use crate::model::{error::ReconcileError, kubernetes::objects::ClaimRef, settings::values::bytes};

const NODE_CONDITION: &str = "FileSystemResizePending";
const RESIZE_CONDITIONS: [&str; 4] = ["Resizing", NODE_CONDITION, "ControllerResizeError", "NodeResizeError"];

/// Whose turn it is in growing a disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResizeStage {
    Controller,
    Node,
}

fn awaits_node(claim: &PersistentVolumeClaim, size: &str) -> bool {
    let Some(status) = &claim.status else { return false };
    let allocated = status.allocated_resources.as_ref().and_then(|resources| resources.get("storage"));
    status.conditions.iter().flatten().any(|condition| condition.type_ == NODE_CONDITION)
        && allocated.is_none_or(|allocated| bytes(&allocated.0) >= bytes(size))
}

impl Writer {
    async fn read_growing(&self, id: &ClaimRef, size: &str) -> Result<Option<PersistentVolumeClaim>, ReconcileError> {
        Ok(self.read_whole_claim(id).await?.filter(|claim| convert::claim(claim).growth.as_deref() == Some(size)))
    }

    /// `condition` takes the place of the claim's conditions about resizing.
    async fn patch_resizing(
        &self,
        id: &ClaimRef,
        claim: PersistentVolumeClaim,
        mut status: Value,
        condition: Option<&str>,
    ) -> Result<(), ReconcileError> {
        let earlier = claim.status.and_then(|status| status.conditions).unwrap_or_default();
        let kept = earlier.iter().filter(|condition| !RESIZE_CONDITIONS.contains(&&*condition.type_));
        let now = format!("{:.0}", Timestamp::now());
        let new = condition.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": now}));
        status["conditions"] = kept.map(|condition| json!(condition)).chain(new).collect();
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": status}));
        self.leading()?;
        let patched = admitted(self.claims(id).patch_status(&id.name, &PatchParams::default(), &patch)).await;
        patched.map(drop).map_err(cannot("update the claim's status"))
    }

    /// Gives a claim this capacity, if it still asks for it. Returns whether it did.
    pub async fn finish_resize(&self, id: &ClaimRef, size: &str) -> Result<bool, ReconcileError> {
        let Some(claim) = self.read_growing(id, size).await? else { return Ok(false) };
        let status = json!({"capacity": {"storage": size}, "allocatedResourceStatuses": {"storage": null}});
        self.patch_resizing(id, claim, status, None).await.map(|()| true)
    }

    /// Returns false if the claim no longer asks for this size, or is in the node's hands already.
    pub async fn enter_resize_stage(
        &self,
        id: &ClaimRef,
        size: &str,
        stage: ResizeStage,
    ) -> Result<bool, ReconcileError> {
        let claim = self.read_growing(id, size).await?;
        let Some(claim) = claim.filter(|claim| stage == ResizeStage::Controller || !awaits_node(claim, size)) else {
            return Ok(false);
        };
        let (progress, condition) = match stage {
            ResizeStage::Controller => ("ControllerResizeInProgress", "Resizing"),
            ResizeStage::Node => ("NodeResizePending", NODE_CONDITION),
        };
        let status =
            json!({"allocatedResources": {"storage": size}, "allocatedResourceStatuses": {"storage": progress}});
        self.patch_resizing(id, claim, status, Some(condition)).await.map(|()| true)
    }
}
