//! Fails each VolumeGroupSnapshotContent of our driver, and lets it go when it is deleted. Nothing else would.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DynamicObject, GetParams, GroupVersionKind, ListParams, Patch, PatchParams, WatchEvent,
        WatchParams,
    },
    core::Request,
};
use serde_json::json;
use tokio::time::sleep;

use super::{
    contents::failure,
    error::ApiError,
    list::list_each,
    request::{admitted, timely},
    writes::Writer,
};
use crate::model::{error::Explain, snapshots::content_error::ContentError};

const GROUP: &str = "groupsnapshot.storage.k8s.io";
const FINALIZER: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";
/// Few clusters ever get the CRDs, so the pause between two looks for them doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// In the version that the cluster prefers, since all have the fields that we use. This question needs no RBAC.
async fn discover(client: &Client) -> Result<Api<DynamicObject>, ApiError> {
    let request = Request::new("/apis").get(GROUP, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    let group: APIGroup = timely(client.request(request)).await?;
    let version = group.preferred_version.unwrap_or_default().version;
    let kind = GroupVersionKind::gvk(GROUP, &version, "VolumeGroupSnapshotContent");
    Ok(Api::all_with(client.clone(), &ApiResource::from_gvk(&kind)))
}

impl Writer {
    /// Works until it is dropped.
    pub async fn refuse_group_snapshots(&self, driver: &str) {
        let mut pause = SHORTEST_PAUSE;
        let mut is_told = false;
        loop {
            let followed = self.follow_groups(driver).await;
            match &followed {
                Ok(()) => is_told = false,
                Err(error) if error.is_not_found() || is_told => {}
                Err(error) => {
                    is_told = true;
                    tracing::warn!(cause = %error, "cannot answer the VolumeGroupSnapshotContents");
                }
            }
            pause = if followed.is_ok() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    /// Lists, and then watches until the server ends the watch.
    async fn follow_groups(&self, driver: &str) -> Result<(), ApiError> {
        let api = discover(&self.client).await?;
        let ours = |content: DynamicObject| Some(content).filter(|content| content.data["spec"]["driver"] == driver);
        let refuse = async |content| match self.refuse_group(&api, &content).await {
            // The watch brings the newer state.
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            refused => refused,
        };
        let mut listed = Vec::new();
        let version = list_each(&api, ListParams::default(), |content| listed.extend(ours(content))).await?;
        for content in listed {
            refuse(content).await?;
        }
        let mut events = timely(api.watch(&WatchParams::default(), &version)).await?.boxed();
        while let Some(event) = events.try_next().await? {
            let changed = match event {
                WatchEvent::Added(content) | WatchEvent::Modified(content) => ours(content),
                WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => None,
                WatchEvent::Error(_) => break,
            };
            if let Some(content) = changed {
                refuse(content).await?;
            }
        }
        Ok(())
    }

    /// No data stands behind such a content, so its finalizer protects nothing.
    async fn refuse_group(&self, api: &Api<DynamicObject>, content: &DynamicObject) -> Result<(), ApiError> {
        if self.leading().is_err() {
            return Ok(());
        }
        let name = content.name_any();
        let mut patch = json!({"metadata": {"resourceVersion": content.resource_version()}});
        let message = ContentError::Group.explain().to_string();
        if content.metadata.deletion_timestamp.is_some() {
            let others: Vec<_> = content.finalizers().iter().filter(|name| *name != FINALIZER).collect();
            if others.len() < content.finalizers().len() {
                patch["metadata"]["finalizers"] = json!(others);
                admitted(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
            }
        } else if content.data["status"]["error"]["message"] != message {
            patch["status"] = failure(&message);
            admitted(api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
            tracing::warn!(kind = "VolumeGroupSnapshotContent", name, note = message, "GroupSnapshotCreationFailed");
        }
        Ok(())
    }
}
