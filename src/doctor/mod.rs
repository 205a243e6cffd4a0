//! The checks, for the controller and the commands alike.

mod mount_options;

pub use mount_options::mount_options_warning;
