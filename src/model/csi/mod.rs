//! What the controller and the node plugin agree on.

pub mod attributes;
pub mod disk;
pub mod erasure;
pub mod error;
pub mod ext4_layout;
pub mod fence;
pub mod node_files;
