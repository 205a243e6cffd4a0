//! Asks an NFS server, and no other host, which versions it serves and what it exports. No call changes anything.

mod call;
mod server;
mod version;

pub use self::{
    server::Server,
    version::{Version, Versions},
};
