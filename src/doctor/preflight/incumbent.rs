//! An install of nfs-subdir-external-provisioner, with what the cluster holds around it.

use super::{nodes::NodeFacts, release::IgnoredValues};
use crate::{
    doctor::install::{Install, Workload},
    model::kubernetes::objects::{Class, Volume},
};

pub struct Incumbent<'a> {
    pub install: &'a Install,
    pub workload: &'a Workload,
    /// Every NFS provisioner in the cluster.
    pub workloads: &'a [Workload],
    pub classes: &'a [Class],
    /// Every PV, as seen from this install's export.
    pub volumes: &'a [Volume],
    /// Absent if they could not be read.
    pub nodes: Option<&'a [NodeFacts]>,
    /// Absent if Helm does not manage it. The error says why its values could not be read.
    pub values: Option<Result<IgnoredValues, String>>,
}
