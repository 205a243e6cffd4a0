//! Kubernetes I/O.

pub mod access;
pub mod cache;
mod client;
pub mod convert;
pub mod election;
mod error;
pub mod events;
pub mod incumbent;
pub mod manifests;
mod request;
mod table;
mod watch;
pub mod writes;

pub use self::{
    client::{cluster_id, connect},
    error::{ApiError, FORBIDDEN},
    request::{list_all, list_trimmed, timely},
};
