//! What the controller is started with.

use std::time::Duration;

use kube::Client;

use crate::{
    export::Export,
    model::{kubernetes::identity::Identity, settings::permissions::Permissions},
};

pub struct Settings {
    /// Without the cluster's id.
    pub identity: Identity,
    pub export: Export,
    /// Absent unless a former export is mounted.
    pub former_export: Option<Export>,
    pub client: Client,
    pub namespace: String,
    pub replica: String,
    /// The name of the socket for commands.
    pub socket: String,
    /// Absent without leader election.
    pub lease_duration: Option<Duration>,
    pub usage_interval: Option<Duration>,
    pub defaults: Permissions,
}
