//! The exports that the driver's classes and volumes are on.

use k8s_openapi::api::{core::v1::PersistentVolume, storage::v1::StorageClass};
use kube::ResourceExt;

use super::facts::{Driver, is_bound};
use crate::model::{
    paths::{
        address::{self, Address},
        export_path::components,
        names::PROVISIONED_BY,
    },
    settings::lookup::look_up,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub address: Address,
    pub mount_options: Vec<String>,
}

fn share(server: &str, path: &str, mount_options: Option<&Vec<String>>) -> Option<Share> {
    let address =
        Address::new(address::server(server).ok()?, address::export_path(&format!("/{path}")).ok()?, Vec::new());
    Some(Share { address, mount_options: mount_options.cloned().unwrap_or_default() })
}

fn of_class(class: &StorageClass) -> Option<Share> {
    let parameters = class.parameters.as_ref()?;
    share(look_up(parameters, "server")?, look_up(parameters, "share")?, class.mount_options.as_ref())
}

/// Absent for a PV that somebody has made of a whole share: nothing shows that the folder above is exported.
fn of_pv(pv: &PersistentVolume) -> Option<Share> {
    let spec = pv.spec.as_ref()?;
    let attributes = spec.csi.as_ref()?.volume_attributes.as_ref()?;
    let mut names: Vec<_> = components(look_up(attributes, "share")?).collect();
    // Up to release 4.0, the share of a PV that the driver has made includes its directory.
    if look_up(attributes, "subDir").is_none() {
        pv.annotations().get(PROVISIONED_BY).and(names.pop())?;
    }
    share(look_up(attributes, "server")?, &names.join("/"), spec.mount_options.as_ref())
}

/// Exports that serve may not be nested, so of such shares the outer one stands for all.
fn outermost(shares: impl Iterator<Item = Share>) -> Vec<Share> {
    let mut kept: Vec<Share> = Vec::new();
    for share in shares {
        if !kept.iter().any(|outer| outer.address.folder_of(&share.address).is_some()) {
            kept.retain(|inner| share.address.folder_of(&inner.address).is_none());
            kept.push(share);
        }
    }
    kept
}

/// Those of classes come first.
pub fn needed(driver: &Driver) -> Vec<Share> {
    let of_classes = driver.classes.iter().filter_map(|class| of_class(class));
    // The server of a PV that no claim has may be long gone, and would keep our pod from starting.
    outermost(of_classes.chain(driver.pvs.iter().filter(|pv| is_bound(pv)).filter_map(|pv| of_pv(pv))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pv_of_each_release_leads_to_its_share() {
        let cases = [
            (true, json!({"server": "nas", "share": "/srv/", "subdir": "a/b"}), Some("nas:/srv")),
            (true, json!({"server": "nas", "share": "/srv/pvc-1"}), Some("nas:/srv")),
            (false, json!({"Server": "nas", "Share": "srv", "subDir": "media"}), Some("nas:/srv")),
            (false, json!({"server": "nas", "share": "/srv/media"}), None),
        ];
        for (is_dynamic, attributes, expected) in cases {
            let annotations = if is_dynamic { json!({PROVISIONED_BY: "nfs.csi.k8s.io"}) } else { json!({}) };
            let csi = json!({"driver": "nfs.csi.k8s.io", "volumeHandle": "x", "volumeAttributes": attributes});
            let pv = serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": {"csi": csi}}));
            assert_eq!(of_pv(&pv.unwrap()).map(|it| it.address.to_string()).as_deref(), expected, "{attributes}");
        }
    }

    #[test]
    fn of_nested_shares_the_outer_one_stays() {
        let shares = [("a", "srv/x"), ("b", "srv/x"), ("A", "srv"), ("a", "srv/y"), ("a", "srv2")];
        let kept = outermost(shares.into_iter().filter_map(|(server, path)| share(server, path, None)));
        assert_eq!(Vec::from_iter(kept.iter().map(|it| it.address.to_string())), ["b:/srv/x", "A:/srv", "a:/srv2"]);
    }
}
