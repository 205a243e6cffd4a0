//! Warns on a class of what will go wrong, before any claim or pod tries.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    leadership::Leadership,
    mounts::MountedExport,
    queue::{ReconcileResult, Requeue},
    view::ClusterView,
};
use crate::{
    cluster::events::Events,
    doctor::mount_options_warning,
    model::{
        error::Explain,
        kubernetes::objects::volumes_elsewhere,
        settings::parameters::{Parameters, class_warnings},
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

struct ClassReconciler<'a> {
    pub view: &'a ClusterView,
    pub records: &'a Records,
    pub events: &'a Events,
    pub mount_checks: &'a MountChecks,
}

impl ClassReconciler<'_> {
    /// As after an upgrade that has changed the server.
    fn volumes_elsewhere(&self, class: &str) -> Option<String> {
        let identity = &self.view.identity;
        let volumes = self.view.cache.volumes(|it| *it.spec.class == *class && identity.owns_volume(it));
        volumes_elsewhere(volumes.iter().map(|volume| &**volume), &identity.exports).map(|it| it.to_string())
    }

    pub async fn reconcile(&self, name: &str) -> ReconcileResult {
        let Some(class) = self.view.cache.class(name).filter(|class| self.view.serves_class(class)) else {
            return Ok(Requeue::Never);
        };
        let mut warnings = class_warnings(&class);
        warnings.extend(
            Parameters::served(&class, &self.view.identity)
                .err()
                .map(|cause| format!("new claims will stay Pending: {}", cause.explain())),
        );
        warnings.extend(self.mount_checks.warning(&class.mount_options).await);
        warnings.extend(self.records.limit_warning());
        warnings.extend(self.volumes_elsewhere(name));
        for warning in &warnings {
            self.events.warn(&*class, "ClassWarning", warning).await;
        }
        Ok(Requeue::After(LOOK_AGAIN))
    }
}

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport, mount_checks: &MountChecks) {
    let classes = ClassReconciler {
        view: &export.view,
        records: &export.store().records,
        events: leadership.events,
        mount_checks,
    };
    export.queues.classes.work("class", 2, async |name| classes.reconcile(name).await).await;
}
