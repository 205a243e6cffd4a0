//! What the controller is started with.

use std::time::Duration;

use kube::Client;

use crate::{
    export::Export,
    model::{kubernetes::identity::Identity, paths::exports::ExportId, settings::permissions::Permissions},
    store::repository::BackupSettings,
};

pub struct Settings {
    /// Without the cluster's id.
    pub identity: Identity,
    /// Those that are mounted.
    pub exports: Vec<(ExportId, Export)>,
    pub client: Client,
    pub namespace: String,
    pub replica: String,
    /// The name of the socket for commands.
    pub socket: String,
    /// Absent without leader election.
    pub lease_duration: Option<Duration>,
    pub usage_interval: Option<Duration>,
    pub defaults: Permissions,
    pub backups: Option<BackupSettings>,
}
