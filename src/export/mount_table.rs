//! What the kernel's mount table says about a mount.

use std::{
    io,
    path::{Path, PathBuf},
};

use procfs_core::process::MountInfo;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mounted {
    /// `server:/path`.
    pub source: Option<String>,
    pub options: Vec<String>,
    pub caching_options: Vec<String>,
    /// The type, such as `xfs`.
    pub filesystem: Option<String>,
    pub device: Option<String>,
}

/// Whether an option makes the client trust its cache longer than it does by default. The chart has the same list.
fn prolongs_caching(name: &str, value: Option<&str>) -> bool {
    let exceeds =
        |default: u64| value.and_then(|value| value.parse().ok()).is_some_and(|seconds: u64| seconds > default);
    match name {
        "nocto" | "fsc" | "softreval" => true,
        "acregmin" => exceeds(3),
        "acdirmin" => exceeds(30),
        "acregmax" | "acdirmax" => exceeds(60),
        _ => false,
    }
}

/// `procfs_core` leaves the kernel's octal escapes in place.
fn unescaped(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

fn options_of(mount: &MountInfo) -> Vec<String> {
    let options = mount.super_options.iter();
    options
        .map(|(name, value)| value.as_ref().map_or_else(|| name.clone(), |value| format!("{name}={value}")))
        .collect()
}

/// One line of the table.
pub struct MountEntry {
    pub point: PathBuf,
    /// `major:minor`. Mounts that have the same share one superblock.
    pub device: String,
    /// What is mounted, as a path in its filesystem.
    pub root: String,
    /// `server:/path`, for NFS.
    pub source: String,
    pub filesystem: String,
    /// Those of the filesystem.
    pub options: Vec<String>,
    /// Those of this mount, such as `ro` and `noexec`.
    pub flags: Vec<String>,
}

/// Every mount, from the oldest. No mount is touched, so this never waits for a server.
pub fn mounts() -> io::Result<Vec<MountEntry>> {
    let entry = |line: &str| {
        let mount = MountInfo::from_line(line).ok()?;
        Some(MountEntry {
            point: unescaped(mount.mount_point.to_str()?).into(),
            options: options_of(&mount),
            flags: mount.mount_options.into_keys().collect(),
            device: mount.majmin,
            root: mount.root,
            source: unescaped(&mount.mount_source.unwrap_or_default()),
            filesystem: mount.fs_type,
        })
    };
    Ok(table()?.lines().filter_map(entry).collect())
}

fn table() -> io::Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo")?).into_owned())
}

impl Mounted {
    /// Describes the mount that holds `path`. It is empty if the table cannot be read.
    pub fn at(path: &Path) -> Self {
        let find = || Self::find(&path.canonicalize().ok()?, &table().ok()?);
        find().unwrap_or_default()
    }

    fn find(path: &Path, table: &str) -> Option<Self> {
        let holders = table.lines().filter_map(|line| {
            let mount = MountInfo::from_line(line).ok()?;
            Some((path.strip_prefix(unescaped(mount.mount_point.to_str()?)).ok()?, mount))
        });
        // Of two mounts at one place, the later one is on top.
        let (below, mount) = holders.rev().min_by_key(|(below, _)| below.components().count())?;
        let with_below = |source: String| {
            if below.as_os_str().is_empty() { source } else { Path::new(&source).join(below).display().to_string() }
        };
        let options = options_of(&mount);
        let prolongs = |option: &&String| match option.split_once('=') {
            Some((name, value)) => prolongs_caching(name, Some(value)),
            None => prolongs_caching(option, None),
        };
        let mut caching_options: Vec<_> = options.iter().filter(prolongs).cloned().collect();
        caching_options.sort();
        let device = mount.mount_source.as_deref().map(unescaped);
        Some(Self {
            source: device.clone().map(with_below),
            options,
            caching_options,
            filesystem: Some(mount.fs_type),
            device,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_is_that_of_the_nearest_mount() {
        let table = "1 0 8:1 / / rw - ext4 /dev/sda rw\n\
                     2 1 0:9 / /mnt/my\\040nas rw - nfs old:/a rw\n\
                     3 2 0:9 / /mnt/my\\040nas rw shared:1 - nfs4 nas:/srv rw";
        let source = |path| Mounted::find(Path::new(path), table).unwrap().source.unwrap();
        assert_eq!(source("/mnt/my nas"), "nas:/srv");
        assert_eq!(source("/mnt/my nas/k8s"), "nas:/srv/k8s");
    }

    #[test]
    fn only_options_that_cache_longer_than_the_default_are_named() {
        let named = |options: &str| {
            let table = format!("3 2 0:9 / /mnt rw - nfs4 nas:/srv rw,vers=4.2,hard,{options},addr=192.0.2.1");
            Mounted::find(Path::new("/mnt"), &table).unwrap().caching_options.join(",")
        };
        assert_eq!(named("acregmin=0,acregmax=60,acdirmin=30,acdirmax=1,noac,lookupcache=pos"), "");
        assert_eq!(named("nocto,fsc,softreval"), "fsc,nocto,softreval");
        assert_eq!(named("acregmin=30,acregmax=30,acdirmin=30,acdirmax=30"), "acregmin=30");
        assert_eq!(named("acregmax=61,acdirmin=31,acdirmax=600"), "acdirmax=600,acdirmin=31,acregmax=61");
    }
}
