//! The CSI node plugin. It has no credentials, and no state but the mount table and the block devices, so it may end at
//! any moment.
#![expect(clippy::disallowed_methods, reason = "a node has no leader's fence to pass")]

mod attached;
mod block_device;
mod copy;
mod directory;
mod disk;
mod error;
mod ext4;
mod grpc;
mod heal;
mod idle;
mod image;
mod loops;
mod mapper;
mod messages;
mod mounts;
mod netdev;
mod programs;
mod request;
mod serve;
mod service;
mod settings;
mod single_writer;
mod top_directory;
mod turns;
mod watch;

pub use self::{
    serve::{check_registered, serve},
    settings::Settings,
};
