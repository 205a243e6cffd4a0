//! A FUSE filesystem that shows a folder as a server would that ignores letter case and Unicode form, but keeps both.

mod filesystem;
mod nodes;

use std::io;
use std::path::PathBuf;

use clap::Parser;
use fuser::{Config, MountOption, Session, SessionACL};
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;

#[derive(Parser)]
struct Arguments {
    /// The folder that holds the files
    storage: PathBuf,
    mount_point: PathBuf,
}

fn main() -> io::Result<()> {
    let arguments = Arguments::parse();
    // The kernel has applied the caller's own.
    umask(Mode::empty());
    let mut config = Config::default();
    config.mount_options = vec![MountOption::DefaultPermissions];
    config.acl = if geteuid().is_root() { SessionACL::All } else { SessionACL::Owner };
    let filesystem = filesystem::Casefold::new(arguments.storage);
    let session = Session::new(filesystem, &arguments.mount_point, &config)
        .inspect_err(|_| eprintln!("Mounting needs /dev/fuse, and either root or fusermount3 (package fuse3)."))?;
    println!("{} is mounted", arguments.mount_point.display());
    session.run()
}
