//! Rule 2: checks all the time that the mount is the export, and that it answers.

use std::{pin::pin, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{
    export::{Export, Threads},
    model::{paths::exports::NamedExport, space::Space},
    telemetry::health::{Area, Health},
};

const PAUSE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);

/// Reports in `health` for ever. `on_space` gets the export's size and free space after each probe.
pub async fn probe(export: &Export, named: &NamedExport, health: &Health, on_space: impl Fn(Option<Space>)) {
    let address = &named.address;
    let threads = Threads::new(1);
    let mut known_source = None;
    let mut has_warned_of_caching = false;
    loop {
        let export = export.clone();
        let mut probe = pin!(threads.run(move || export.inspect()));
        let status = match timeout(DEADLINE, &mut probe).await {
            Ok(status) => status,
            Err(_) => {
                let cause = format!("the export {address} does not answer. Work resumes when the server is back");
                health.report(Area::Export(named.id), Some(cause));
                probe.await
            }
        };
        health.report(Area::Export(named.id), status.as_ref().err().map(ToString::to_string));
        on_space(status.as_ref().ok().map(|status| Space { size: status.size, free: status.free }));
        if let Some(status) =
            status.as_ref().ok().filter(|status| !status.caching_options.is_empty() && !has_warned_of_caching)
        {
            let advice = "other clusters' records are seen late. Remove them from the provisioner's own mount";
            tracing::warn!(options = status.caching_options.join(","), advice, "the mount caches for too long");
            has_warned_of_caching = true;
        }
        let source = status.ok().and_then(|status| status.source).filter(|source| !address.is_source(source));
        if source.is_some() && source != known_source {
            let advice = "volumes will be made on the one and mounted from the other, unless both are one export";
            tracing::warn!(mounted = source, settings = %address, advice, "the mount differs from the settings");
            known_source = source;
        }
        sleep(PAUSE).await;
    }
}
