//! Project quotas of XFS and ext4, for the quota agent. These calls work only on the server.

mod directory;
mod fitness;
mod tree;
mod watch;

pub use self::{
    directory::{ProjectDir, Quotas},
    watch::{Change, WishWatch},
};
