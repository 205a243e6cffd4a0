//! What the work on all exports shares, for as long as this replica leads.

use std::sync::Arc;

use super::{mounts::Mounts, open_cut_overs::OpenCutOvers, settings::Settings};
use crate::{
    cluster::{events::Events, writes::Writer},
    store::registry::Registry,
    telemetry::metrics::Metrics,
};

#[derive(Clone, Copy)]
pub struct Leadership<'a> {
    pub settings: &'a Settings,
    pub mounts: &'a Mounts,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub cut_overs: &'a OpenCutOvers,
    pub provisioning: &'a Provisioning,
}

/// A claim can pass from the workers of one export to those of another, and a group is given out on only one.
#[derive(Default)]
pub struct Provisioning {
    /// By `namespace/name`.
    pub claims: Registry<Arc<str>>,
    /// Those that have been chosen, and may have no record yet.
    pub gids: Registry<u32>,
}
