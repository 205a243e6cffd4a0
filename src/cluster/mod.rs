//! Kubernetes I/O.

mod abridge;
pub mod access;
pub mod cache;
mod client;
mod content_groups;
mod content_table;
pub mod contents;
pub mod convert;
mod decode;
pub mod election;
mod erasures;
mod error;
pub mod events;
pub mod exec;
mod freshness;
mod handover;
pub mod incumbent;
mod list;
pub mod manifests;
mod namespaces;
pub mod pods;
mod proxy;
pub mod rebinding;
mod request;
pub mod resizing;
mod shared_read;
mod table;
mod watch;
pub mod writes;

pub use self::{
    client::{cluster_id, connect},
    error::{ApiError, FORBIDDEN},
    list::{list_all, list_converted},
    request::patiently,
};
