//! Snapshots: what is stored about each, when one is due, and when one may go.

pub mod content;
pub mod content_error;
pub mod error;
pub mod keeping;
pub mod schedule;
pub mod snapshot;
