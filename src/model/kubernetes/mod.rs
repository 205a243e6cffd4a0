//! What decisions need to know of the cluster.

pub mod identity;
pub mod metadata;
pub mod objects;
