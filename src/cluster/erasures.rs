//! Reads what other NFS drivers would erase. The cache cannot tell, since it keeps only PVs that mount one of our exports.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{ResourceExt, api::ListParams};

use super::{
    list::list_converted,
    writes::{Writer, cannot},
};
use crate::model::{csi::erasure::Erasure, error::ReconcileError, kubernetes::identity::Identity};

fn erasure(pv: &PersistentVolume, identity: &Identity) -> Option<Erasure> {
    let spec = pv.spec.as_ref()?;
    let csi = spec.csi.as_ref().filter(|csi| !identity.is_driver(&csi.driver))?;
    let is_armed = spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete");
    Erasure::of(&pv.name_any(), &csi.driver, &csi.volume_handle, is_armed)
}

impl Writer {
    pub async fn erasures(&self, identity: &Identity) -> Result<Vec<Erasure>, ReconcileError> {
        let listed = list_converted(&self.volumes(), ListParams::default(), |pv| erasure(pv, identity)).await;
        listed.map_err(cannot("list the PVs"))
    }
}
