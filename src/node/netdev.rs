//! Marks the mounts of disks `_netdev`, so that systemd unmounts them before the network goes.
//!
//! The kernel does not keep that option. It is in libmount's own table, which the node shares with the plugin.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
};

use crate::export::MountEntry;

const TABLE: &str = "/run/mount/utab";

fn escaped(field: &str) -> String {
    field.replace('\\', "\\134").replace(' ', "\\040").replace('\t', "\\011").replace('\n', "\\012")
}

/// `table` with these mounts in the place of the lines that have `tag`.
fn updated(table: &[u8], tag: &str, mounts: &[MountEntry]) -> Vec<u8> {
    let options = format!(" OPTS=_netdev,x-{tag}\n");
    let line = |MountEntry { source, point, root, .. }: &MountEntry| {
        format!("SRC={} TARGET={} ROOT={root}{options}", escaped(source), escaped(&point.to_string_lossy()))
    };
    let others = table.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.ends_with(options.as_bytes()));
    mounts.iter().flat_map(|mount| line(mount).into_bytes()).chain(others.flatten().copied()).collect()
}

fn read() -> io::Result<Vec<u8>> {
    fs::read(TABLE).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })
}

/// `tag` tells this install's lines from all others.
pub fn mark(tag: &str, mounts: &[MountEntry]) -> io::Result<()> {
    let table = read()?;
    let sorted =
        |table: &[u8]| std::collections::BTreeSet::from_iter(table.split(|byte| *byte == b'\n').map(Vec::from));
    if sorted(&updated(&table, tag, mounts)) == sorted(&table) {
        return Ok(());
    }
    let lock = File::create(format!("{TABLE}.lock"))?;
    lock.lock()?;
    let draft = format!("{TABLE}.{tag}");
    fs::write(&draft, updated(&read()?, tag, mounts))?;
    fs::rename(draft, TABLE)?;
    // Systemd reads the table again when this file is closed, or with an older libmount the lock.
    File::create(format!("{TABLE}.event")).map(drop)
}
