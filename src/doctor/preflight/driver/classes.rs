//! The driver's classes, made again for this provisioner under their names, so that no claim's manifest changes.

use k8s_openapi::{api::storage::v1::StorageClass, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;

use super::facts::Driver;
use crate::{
    cluster::convert,
    doctor::{
        checks::classes::of_class,
        finding::{Finding, explained, warning},
    },
    model::{
        error::Explain,
        kubernetes::identity::Identity,
        settings::{lookup::look_up, parameters::Parameters, policy::Policy},
    },
};

/// Kubernetes' sidecars read these, and no driver sees them.
const OF_SIDECARS: &str = "csi.storage.k8s.io/";
/// These would say that the class is still part of what made the driver.
const OF_INSTALLERS: [&str; 3] = ["meta.helm.sh/", "kubectl.kubernetes.io/", "argocd.argoproj.io/"];

fn remade(driver: &Driver, class: &StorageClass, identity: &Identity) -> StorageClass {
    let mut parameters = class.parameters.clone().unwrap_or_default();
    parameters.retain(|key, _| !key.starts_with(OF_SIDECARS));
    // What their controller's flags say, our class must say itself. Where nobody asked for erasing, we archive.
    let policy = driver.policy(look_up(&parameters, "onDelete"));
    if policy != Policy::Delete {
        parameters.retain(|key, _| !key.eq_ignore_ascii_case("onDelete"));
        parameters.insert("onDelete".into(), policy.to_string());
    }
    if let Some(mode) = driver.mount_permissions().filter(|_| look_up(&parameters, "mountPermissions").is_none()) {
        parameters.insert("mountPermissions".into(), mode.into());
    }
    let mut annotations = class.annotations().clone();
    annotations.retain(|key, _| !OF_INSTALLERS.iter().any(|prefix| key.starts_with(prefix)));
    let annotations = Some(annotations).filter(|annotations| !annotations.is_empty());
    StorageClass {
        metadata: ObjectMeta { name: class.metadata.name.clone(), annotations, ..ObjectMeta::default() },
        provisioner: identity.driver.as_ref().unwrap_or(&identity.provisioner).clone(),
        parameters: Some(parameters),
        ..class.clone()
    }
}

/// The new classes, and what is to be said of them. One that we could not serve is left as it is.
pub fn remake(driver: &Driver, identity: &Identity) -> (Vec<StorageClass>, Vec<Finding>) {
    let (mut classes, mut warnings) = (Vec::new(), Vec::new());
    for old in &driver.classes {
        let object = format!("StorageClass {}", old.name_any());
        let new = remade(driver, old, identity);
        let class = convert::class(&new);
        if let Err(cause) = Parameters::served(&class, identity) {
            let mut finding = explained("class-parameter", &object, cause.explain(), "Make the class again by hand");
            finding.cause += ". The steps leave this class as it is, so its new claims stay Pending";
            warnings.push(finding);
            continue;
        }
        warnings.extend(of_class(&class));
        if old.parameters.iter().flatten().any(|(key, _)| key.starts_with(OF_SIDECARS) && key.contains("secret")) {
            let cause = "the class names a Secret, in which csi-driver-nfs finds mount options. The new class has none";
            warnings.push(warning(
                "class-parameter",
                &object,
                cause,
                "Put those options in the new class's mountOptions",
            ));
        }
        classes.push(new);
    }
    (classes, warnings)
}
