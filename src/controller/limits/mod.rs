//! `enforceSize`: the controller's half of the limits. The quota agent on the server is the other.

pub mod census;
pub mod limiter;
pub mod reconcile;
pub mod rounds;
