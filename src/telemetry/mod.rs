//! Metrics, health and logging.

pub mod health;
pub mod http;
pub mod log;
pub mod metrics;
