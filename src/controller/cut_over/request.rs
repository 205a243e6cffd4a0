//! What a command asks of a cut-over, and the checks that come before anything changes.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{events::Events, writes::Writer},
    controller::{
        leadership::Leadership, mounts::MountedExport, open_cut_overs::OpenCutOvers, replies::Replies,
        view::ClusterView,
    },
    model::{
        commands::protocol::Downtime,
        cut_over::{
            check::{User, check_users},
            error::CutOverError,
            intent::Rebinding,
            manifest::{self, text},
        },
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Volume},
    },
    store::handle::Store,
};

const CHECK_PAUSE: Duration = Duration::from_secs(1);

/// What one command asks of a cut-over.
pub struct CutOverRequest<'a> {
    pub volumes: Vec<Arc<Volume>>,
    /// Makes a volume's new PV from its old one.
    pub remake: &'a dyn Fn(&Volume, &Value) -> Value,
    pub downtime: Downtime,
    pub is_server_dead: bool,
    pub replies: &'a Replies,
}

/// On the export that is to have the data, which also has the intent.
#[derive(Clone, Copy)]
pub struct CutOver<'a> {
    pub(super) view: &'a ClusterView,
    pub(super) store: &'a Store,
    pub(super) api: &'a Writer,
    pub(super) events: &'a Events,
    pub(super) open: &'a OpenCutOvers,
}

impl CutOverRequest<'_> {
    pub(super) fn living_claims(&self) -> Vec<ClaimRef> {
        self.volumes
            .iter()
            .filter(|volume| volume.has_claim())
            .filter_map(|volume| volume.bound_claim().cloned())
            .collect()
    }
}

impl<'a> CutOver<'a> {
    pub fn on(leadership: Leadership<'a>, export: &'a MountedExport) -> Self {
        let Leadership { api, events, cut_overs, .. } = leadership;
        Self { view: &export.view, store: export.store(), api, events, open: cut_overs }
    }

    pub(super) async fn check_claim(&self, claim: &ClaimRef) -> Result<(), ReconcileError> {
        match self.api.is_ephemeral(claim).await? {
            None => Err(CutOverError::ClaimGone(claim.key()).into()),
            Some(true) => Err(CutOverError::Ephemeral(claim.key()).into()),
            Some(false) => Ok(()),
        }
    }

    /// Step 1, from facts that are read afresh. It changes nothing.
    pub async fn check(&self, request: &CutOverRequest<'_>) -> Result<(Vec<Rebinding>, Vec<User>), ReconcileError> {
        let mut volumes = Vec::new();
        for volume in &request.volumes {
            let is_same =
                |pv: &Value| *text(pv, "/metadata/uid") == *volume.uid && pv["metadata"]["deletionTimestamp"].is_null();
            let pv = self.api.read_pv(&volume.name).await?.filter(is_same);
            let pv = pv.ok_or_else(|| CutOverError::VolumeChanged(volume.name.clone()))?;
            let old = manifest::reusable(&pv)?;
            let new = manifest::with_fresh_handle((request.remake)(volume, &old));
            self.api.try_creating(&old).await?;
            if new != old {
                self.api.try_creating(&new).await?;
            }
            let rebinding =
                Rebinding { uid: volume.uid.clone(), version: text(&pv, "/metadata/resourceVersion").into(), old, new };
            if let Some(claim) = rebinding.claim().filter(|_| volume.has_claim()) {
                self.check_claim(&claim).await?;
            }
            volumes.push(rebinding);
        }
        let (users, budgets) = self.api.users_of(&request.living_claims(), request.downtime.may_restart).await?;
        check_users(&users, &budgets, request.downtime.may_restart)?;
        Ok((volumes, users))
    }

    /// The check before the PVs go. What only needs time is waited for, such as the pod that the last cut-over evicted.
    pub async fn await_check(
        &self,
        request: &CutOverRequest<'_>,
        also: impl Fn() -> Result<(), ReconcileError>,
    ) -> Result<Vec<Rebinding>, ReconcileError> {
        let give_up_at = Instant::now() + request.downtime.timeout;
        loop {
            match self.check(request).await.and_then(|(volumes, _)| also().map(|()| volumes)) {
                Err(ReconcileError::Waiting(cause)) if Instant::now() < give_up_at => {
                    request.replies.report(format!("Waiting: {}", cause.cause))
                }
                checked => return checked,
            }
            self.check_wanted(request)?;
            sleep(CHECK_PAUSE).await;
        }
    }

    pub(super) fn check_wanted(&self, request: &CutOverRequest<'_>) -> Result<(), CutOverError> {
        match (self.open.is_stopping(), request.replies.is_unheard()) {
            (true, _) => Err(CutOverError::Stopping),
            (_, true) => Err(CutOverError::Abandoned),
            _ => Ok(()),
        }
    }
}
