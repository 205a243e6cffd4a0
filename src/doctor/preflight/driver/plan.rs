//! Puts the parts of a takeover together.

use k8s_openapi::api::storage::v1::StorageClass;
use serde::Serialize;
use serde_json::Value;

use super::{
    classes::remake,
    facts::Driver,
    losses,
    steps::{CLASSES_FILE, Step, VALUES_FILE, steps},
    successor::Successor,
    volumes::{self, ERASES_SHARE},
};
use crate::{
    cluster::convert,
    doctor::{
        finding::Finding,
        preflight::{
            commands::Target,
            nodes::{self, NodeFacts, old_kernels},
            outlook::Outlook,
        },
    },
    model::kubernetes::objects::Volume,
};

#[derive(Default, Serialize)]
pub struct Takeover {
    pub driver: String,
    /// Those of the install that takes over.
    pub exports: Vec<String>,
    pub volumes: Vec<Outlook>,
    /// With any of these, the steps would not work.
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// For the chart. Absent if an install serves those exports already.
    pub values: Option<Value>,
    pub classes: Vec<StorageClass>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

impl Takeover {
    /// The steps read the values and the classes from these.
    pub const FILES: [&str; 2] = [VALUES_FILE, CLASSES_FILE];
}

/// `volumes` are all PVs, as the successor sees them.
pub fn plan(
    driver: &Driver,
    successor: Option<&Successor>,
    volumes: &[Volume],
    nodes: Option<&[NodeFacts]>,
    target: &Target,
) -> Takeover {
    let Some(successor @ Successor { identity, release }) = successor else {
        return Takeover {
            driver: driver.name.into(),
            warnings: volumes::erasing_the_share(driver)
                .chain(losses::warnings(driver))
                .chain(volumes::left_behind(driver))
                .collect(),
            notes: vec![
                "It has no class, and no bound volume in a folder of a share, so there is nothing to take over".into(),
            ],
            ..Takeover::default()
        };
    };
    let (classes, mut warnings) = remake(driver, identity);
    let sorted = volumes::sort(driver, identity, volumes, &Vec::from_iter(classes.iter().map(convert::class)));
    warnings
        .extend(sorted.warnings.into_iter().chain(volumes::erasing_the_share(driver)).chain(losses::warnings(driver)));
    warnings.sort_by_key(|warning| (warning.check != ERASES_SHARE, warning.check));
    let (mut faults, mut notes) = (Vec::new(), Vec::new());
    if release.is_some() {
        let selector = driver.controllers.first().and_then(|controller| controller.pod.node_selector.as_ref());
        faults.extend(nodes.and_then(|nodes| old_kernels(&driver.object(), selector, nodes)));
        faults.extend(identity.exports.iter().filter_map(|export| losses::service_name(export)));
        notes.extend(target.placeholder_note().into_iter().chain(nodes.is_none().then(|| nodes::UNREAD.into())));
    }
    notes.extend(losses::notes(driver, identity));
    Takeover {
        driver: driver.name.into(),
        exports: identity.exports.iter().map(|export| export.address.to_string()).collect(),
        volumes: sorted.outlooks,
        faults,
        warnings: warnings.into_iter().map(Finding::softened).collect(),
        values: release.as_ref().map(|release| release.values.clone()),
        steps: steps(driver, successor, !classes.is_empty(), &sorted.claims, target),
        classes,
        notes,
    }
}
