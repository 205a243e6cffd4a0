//! How a claim gets its directory.

pub mod dependencies;
pub mod error;
pub mod placement;
pub mod plan;
pub mod step;
pub mod warnings;
