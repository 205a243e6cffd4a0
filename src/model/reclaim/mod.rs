//! What happens to a released volume.

pub mod error;
pub mod fate;
pub mod step;
