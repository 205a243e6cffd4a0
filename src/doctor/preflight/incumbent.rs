//! An install of nfs-subdir-external-provisioner, with what the cluster holds around it.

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
}
