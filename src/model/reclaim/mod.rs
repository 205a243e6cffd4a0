//! What happens to a released volume, and to data that an administrator deletes.

pub mod deletion;
pub mod error;
pub mod fate;
pub mod step;
