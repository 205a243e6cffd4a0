//! What the controller and the node plugin agree on.

pub mod attributes;
pub mod disk;
pub mod error;
pub mod fence;
