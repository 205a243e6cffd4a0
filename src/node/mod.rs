//! The CSI node plugin. It has no credentials, and no state but the mount table and the loop devices, so it may end at
//! any moment.
#![expect(clippy::disallowed_methods, reason = "a node has no leader's fence to pass")]

mod directory;
mod disk;
mod error;
mod ext4;
mod grpc;
mod image;
mod loops;
mod messages;
mod mounts;
mod programs;
mod request;
mod serve;
mod service;
mod settings;
mod single_writer;
mod top_directory;
mod turns;

pub use self::{
    serve::{check_registered, serve},
    settings::Settings,
};
