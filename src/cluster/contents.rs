//! Reads and writes VolumeSnapshotContents, and reads VolumeSnapshots and their classes. A cluster may lack their CRDs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, Preconditions,
        WatchEvent, WatchParams,
    },
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    content_table::ContentTable,
    error::ApiError,
    list::list_each,
    request::{admitted, timely},
    writes::{Writer, cannot},
};
use crate::model::{
    cut_over::manifest::text,
    error::ReconcileError,
    kubernetes::objects::ClaimRef,
    settings::values::{boolean, bytes, clean, object_name},
    snapshots::{
        content::{FINALIZER, VolumeSnapshot, VolumeSnapshotContent},
        snapshot::Snapshot,
    },
};

const BEING_CREATED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-created";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";
/// The least time between two lists. The CRDs may be installed at any time.
const LIST_PAUSE: Duration = Duration::from_secs(5);

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", kind))
}

fn contents(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &resource("VolumeSnapshotContent"))
}

fn field(object: &DynamicObject, pointer: &str) -> Option<String> {
    Some(clean(text(&object.data, pointer)).to_owned()).filter(|text| !text.is_empty())
}

fn content(object: &DynamicObject) -> VolumeSnapshotContent {
    let owner = |name: &str| text(&object.data, &format!("/spec/volumeSnapshotRef/{name}"));
    let handle = field(object, "/status/snapshotHandle").or_else(|| field(object, "/spec/source/snapshotHandle"));
    VolumeSnapshotContent {
        name: object.name_any().into(),
        uid: object.uid().unwrap_or_default(),
        version: object.resource_version().unwrap_or_default(),
        driver: text(&object.data, "/spec/driver").into(),
        class: field(object, "/spec/volumeSnapshotClassName"),
        owner: ClaimRef { namespace: owner("namespace").into(), name: owner("name").into(), uid: owner("uid").into() },
        volume_handle: field(object, "/spec/source/volumeHandle"),
        handle: handle.map(|id| id.to_ascii_lowercase()),
        is_ready: object.data["status"]["readyToUse"] == true,
        error: object.data["status"]["error"]["message"].as_str().map(String::from),
        erases: object.data["spec"]["deletionPolicy"] == "Delete",
        terminating: object.metadata.deletion_timestamp.is_some(),
        finalizers: object.finalizers().to_vec(),
        is_being_created: object.annotations().contains_key(BEING_CREATED),
        is_being_deleted: object.annotations().contains_key(BEING_DELETED),
        allows_mode_change: object.annotations().get(ALLOW_MODE_CHANGE).is_some_and(|value| boolean(value) == Ok(true)),
    }
}

/// The status of a content that has failed. The snapshot-controller copies it to the user's object.
pub(super) fn failure(message: &str) -> Value {
    json!({"readyToUse": false, "error": {"time": format!("{:.0}", jiff::Timestamp::now()), "message": message}})
}

/// Lists, and then watches until the server ends the watch.
async fn follow_once(
    client: &Client,
    driver: &str,
    table: &ContentTable,
    changed: &impl Fn(Arc<str>),
) -> Result<(), ApiError> {
    let api = contents(client);
    let ours = |object: &DynamicObject| Some(content(object)).filter(|content| content.driver == driver);
    let mut listed = Vec::new();
    let version = list_each(&api, ListParams::default(), |object: DynamicObject| listed.extend(ours(&object))).await?;
    table.replace(listed).into_iter().for_each(changed);
    let mut events = timely(api.watch(&WatchParams::default(), &version)).await?.boxed();
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                ours(&object).and_then(|content| table.put(content)).into_iter().for_each(changed)
            }
            WatchEvent::Deleted(object) => table.remove(&object.name_any()),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(_) => break,
        }
    }
    Ok(())
}

/// Keeps `table` up to date for ever, and tells `changed` the name of each content that may need work.
pub async fn follow_contents(client: &Client, driver: &str, table: &ContentTable, changed: impl Fn(Arc<str>)) {
    table.forget_all();
    let mut is_told = false;
    loop {
        let next_list_at = Instant::now() + LIST_PAUSE;
        match follow_once(client, driver, table, &changed).await {
            Ok(()) => is_told = false,
            Err(error) if error.is_not_found() => drop(table.replace(Vec::new())),
            Err(error) => {
                table.forget_all();
                if !std::mem::replace(&mut is_told, true) {
                    tracing::warn!(cause = %error, "cannot watch the VolumeSnapshotContents");
                }
            }
        }
        sleep_until(next_list_at).await;
    }
}

/// Kubernetes does not check the names by which these objects refer to each other, and they become part of a path.
async fn read(api: Api<DynamicObject>, name: &str) -> Result<Option<DynamicObject>, ApiError> {
    let Ok(name) = object_name(name) else { return Ok(None) };
    match timely(api.get(&name)).await {
        Err(error) if error.is_not_found() => Ok(None),
        found => found.map(Some),
    }
}

impl Writer {
    pub async fn read_content(&self, name: &str) -> Result<Option<VolumeSnapshotContent>, ReconcileError> {
        let found = read(contents(&self.client), name).await.map_err(cannot("read the VolumeSnapshotContent"))?;
        Ok(found.as_ref().map(content))
    }

    /// The parameters of a VolumeSnapshotClass.
    pub async fn read_snapshot_class(&self, name: &str) -> Result<Option<BTreeMap<String, String>>, ReconcileError> {
        let api = Api::all_with(self.client.clone(), &resource("VolumeSnapshotClass"));
        let found = read(api, name).await.map_err(cannot("read the VolumeSnapshotClass"))?;
        Ok(found.map(|mut class| serde_json::from_value(class.data["parameters"].take()).unwrap_or_default()))
    }

    /// The VolumeSnapshot that a content is bound to.
    pub async fn read_owner(&self, content: &VolumeSnapshotContent) -> Result<Option<VolumeSnapshot>, ReconcileError> {
        let Ok(namespace) = object_name(&content.owner.namespace) else { return Ok(None) };
        let found = self.read_volume_snapshot(&namespace, &content.owner.name).await?;
        Ok(found.filter(|snapshot| snapshot.id == content.owner))
    }

    pub async fn read_volume_snapshot(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<VolumeSnapshot>, ReconcileError> {
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource("VolumeSnapshot"));
        let Some(object) = read(api, name).await.map_err(cannot("read the VolumeSnapshot"))? else { return Ok(None) };
        let uid = object.uid().unwrap_or_default();
        let size = &object.data["status"]["restoreSize"];
        Ok(Some(VolumeSnapshot {
            terminating: object.metadata.deletion_timestamp.is_some(),
            claim: field(&object, "/spec/source/persistentVolumeClaimName"),
            // One that is deleted at once may never get a status, although the snapshot-controller has made its content.
            content: field(&object, "/status/boundVolumeSnapshotContentName").unwrap_or(format!("snapcontent-{uid}")),
            id: ClaimRef { namespace: namespace.into(), name: name.into(), uid: uid.into() },
            restore_size: size.as_u64().or(size.as_str().map(bytes)).unwrap_or(0),
        }))
    }

    async fn patch_content(&self, content: &VolumeSnapshotContent, mut metadata: Value) -> Result<(), ReconcileError> {
        self.leading()?;
        metadata["uid"] = json!(content.uid);
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = admitted(contents(&self.client).patch(&content.name, &PatchParams::default(), &patch)).await;
        patched.map(drop).map_err(cannot("update the VolumeSnapshotContent"))
    }

    async fn patch_content_status(&self, content: &VolumeSnapshotContent, status: Value) -> Result<(), ReconcileError> {
        self.leading()?;
        // A copy takes long, and another content may have taken the name meanwhile.
        let now = self.read_content(&content.name).await?.filter(|now| now.uid == content.uid);
        let version = now.ok_or(ReconcileError::Outdated)?.version;
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
        let patched =
            admitted(contents(&self.client).patch_status(&content.name, &PatchParams::default(), &patch)).await;
        patched.map(drop).map_err(cannot("update the VolumeSnapshotContent's status"))
    }

    /// While a content has this mark, the snapshot-controller waits for us before it lets the content go.
    pub async fn mark_being_created(
        &self,
        content: &VolumeSnapshotContent,
        is_marked: bool,
    ) -> Result<(), ReconcileError> {
        self.patch_content(content, json!({"annotations": {BEING_CREATED: is_marked.then_some("yes")}})).await
    }

    pub async fn publish_snapshot(
        &self,
        content: &VolumeSnapshotContent,
        snapshot: &Snapshot,
    ) -> Result<(), ReconcileError> {
        let status = json!({
            "snapshotHandle": snapshot.id,
            "creationTime": i64::try_from(snapshot.taken_at.as_nanosecond()).unwrap_or(0),
            "restoreSize": i64::try_from(snapshot.capacity).unwrap_or(i64::MAX),
            "readyToUse": true,
            "error": null,
        });
        self.patch_content_status(content, status).await
    }

    pub async fn publish_snapshot_error(
        &self,
        content: &VolumeSnapshotContent,
        message: &str,
    ) -> Result<(), ReconcileError> {
        self.patch_content_status(content, failure(message)).await
    }

    pub async fn delete_content(&self, content: &VolumeSnapshotContent) -> Result<(), ReconcileError> {
        self.leading()?;
        let unchanged =
            Preconditions { uid: Some(content.uid.clone()), resource_version: Some(content.version.clone()) };
        let parameters = DeleteParams::default().preconditions(unchanged);
        let deleted = admitted(contents(&self.client).delete(&content.name, &parameters)).await;
        deleted.map(drop).map_err(cannot("delete the VolumeSnapshotContent"))
    }

    pub async fn release_content(&self, content: &VolumeSnapshotContent) -> Result<(), ReconcileError> {
        let others: Vec<_> = content.finalizers.iter().filter(|name| *name != FINALIZER).collect();
        self.patch_content(content, json!({"resourceVersion": content.version, "finalizers": others})).await
    }
}
