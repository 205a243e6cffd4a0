//! What decisions need to know of the cluster.

pub mod claim_metadata;
pub mod identity;
pub mod metadata;
pub mod objects;
pub mod purpose;
pub mod uid_text;
