//! The log, as text or JSON, on standard error.

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub fn start(as_json: bool, level: Level) {
    // The libraries log each failure that we report with its fix, and at their lowest levels whole objects.
    let others = (level == Level::TRACE).then_some(Level::DEBUG);
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(others);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
