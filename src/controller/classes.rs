//! Warns on a class of what will go wrong, before any claim or pod tries.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    queue::{ReconcileResult, Requeue},
    view::ClusterView,
};
use crate::{
    cluster::events::Events,
    doctor::mount_options_warning,
    model::{
        error::Explain,
        settings::parameters::{Parameters, unknown_names},
    },
    store::records::Records,
};

const ANSWER_LASTS: Duration = Duration::from_secs(60);
const LOOK_AGAIN: Duration = Duration::from_secs(600);

type Answers = HashMap<Vec<String>, (Instant, Option<String>)>;

/// Asks the server about mount options, once for many claims.
#[derive(Clone)]
pub struct MountChecks {
    host: Arc<str>,
    answers: Arc<Mutex<Answers>>,
}

impl MountChecks {
    pub fn new(host: &str) -> Self {
        Self { host: host.into(), answers: Arc::default() }
    }

    pub async fn warning(&self, options: &[String]) -> Option<String> {
        let mut answers = self.answers.lock().await;
        answers.retain(|_, (at, _)| at.elapsed() < ANSWER_LASTS);
        if let Some((_, answer)) = answers.get(options) {
            return answer.clone();
        }
        let answer = mount_options_warning(&self.host, options).await;
        answers.insert(options.to_vec(), (Instant::now(), answer.clone()));
        answer
    }
}

pub struct ClassReconciler<'a> {
    pub view: &'a ClusterView,
    pub records: &'a Records,
    pub events: &'a Events,
    pub mount_checks: &'a MountChecks,
}

impl ClassReconciler<'_> {
    pub async fn reconcile(&self, name: &str) -> ReconcileResult {
        let Some(class) = self.view.own_class(name) else { return Ok(Requeue::Never) };
        let mut warnings = unknown_names(&class);
        warnings.extend(
            Parameters::parse(&class).err().map(|cause| format!("new claims will stay Pending: {}", cause.explain())),
        );
        warnings.extend(self.mount_checks.warning(&class.mount_options).await);
        warnings.extend(self.records.limit_warning());
        for warning in &warnings {
            self.events.warn(&*class, "ClassWarning", warning).await;
        }
        Ok(Requeue::After(LOOK_AGAIN))
    }
}
