//! The log, as text or JSON, on standard error.

use tracing::{Level, Metadata};
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

fn is_logged(metadata: &Metadata, level: Level) -> bool {
    if metadata.target().starts_with(env!("CARGO_CRATE_NAME")) {
        // A span says which object a line is about, so a warning needs it too.
        metadata.is_span() || *metadata.level() <= level
    } else {
        // The libraries log each failure that we report with its fix, and at their lowest level whole objects.
        level == Level::TRACE && *metadata.level() <= Level::DEBUG
    }
}

pub fn start(format: Format, level: Level) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter_fn(move |metadata| is_logged(metadata, level))).init();
}
