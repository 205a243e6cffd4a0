//! The quota agent. It runs as root on the NFS server, and its input is writable from the network.
//!
//! So it is confined to its path, uses only project ids from its own range, changes nothing but ids, limits and
//! its status, and never removes a file.

mod agent;
mod grant;
mod ids;

pub use self::agent::run;
