//! Snapshots: what is stored about each, when one is due, and when one may go.

pub mod choice;
pub mod content;
pub mod content_error;
pub mod error;
pub mod every;
pub mod keeping;
pub mod read_only;
pub mod schedule;
pub mod snapshot;
pub mod tiers;
