//! What mount options ask of a server, and whether it can give that.

use crate::{
    model::csi::error::DiskError,
    model::text::quoted,
    nfs_rpc::{Server, Version, Versions},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MountOptions(Vec<String>);

fn version(text: &str) -> Option<Version> {
    let (major, minor) = match text.split_once('.') {
        Some((major, minor)) => (major.parse().ok()?, Some(minor.parse().ok()?)),
        None => (text.parse().ok()?, None),
    };
    matches!((major, minor), (2..=4, None) | (4, Some(0..=2))).then_some(Version { major, minor })
}

impl MountOptions {
    /// Sorts and splits the options, since kubelet ignores their order and their division into items.
    pub fn new(items: &[String]) -> Self {
        let options = items.iter().flat_map(|item| item.split(',')).map(str::trim).filter(|option| !option.is_empty());
        let mut options: Vec<_> = options.map(str::to_owned).collect();
        options.sort();
        options.dedup();
        Self(options)
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    /// Absent if the options choose a transport that we cannot ask over.
    pub fn server<'a>(&self, host: &'a str) -> Option<Server<'a>> {
        let is_other = |transport: &str| transport.starts_with("udp") || transport.starts_with("rdma");
        let port = |name| self.value(name)?.parse().ok().filter(|port| *port != 0);
        let over_tcp = !self.0.iter().map(String::as_str).chain(self.value("proto")).any(is_other);
        over_tcp.then(|| Server::new(host, port("port"), port("mountport")))
    }

    /// Each option that names a version, with that version if there is such a one.
    fn named_versions(&self) -> impl Iterator<Item = (&str, Option<Version>)> {
        let minor = self.value("minorversion").and_then(|minor| minor.parse().ok());
        self.0.iter().filter_map(move |option| {
            let short = || option.strip_prefix('v').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
            let text = option.strip_prefix("nfsvers=").or_else(|| option.strip_prefix("vers=")).or_else(short)?;
            let exact = |named| if named == Version::major(4) { Version { major: 4, minor } } else { named };
            Some((option.as_str(), version(text).map(exact)))
        })
    }

    /// Why no mount with these options can work on a server with these versions, and the fix.
    pub fn conflict(&self, host: &str, versions: &Versions) -> Option<(String, String)> {
        if self.named_versions().any(|(_, version)| version.is_some_and(|version| !versions.refuses(version))) {
            return None;
        }
        let (option, version) = self.named_versions().next()?;
        let option = quoted(option);
        let served = versions.served();
        let Some(version) = version else {
            return Some((
                format!("the mount option {option} names no NFS version"),
                "Use nfsvers=3, 4.0, 4.1 or 4.2".into(),
            ));
        };
        let cause = format!("the mount option {option} cannot work: {host} does not serve NFS version {version}");
        let fix = served.last().map_or_else(
            || "Turn NFS on at the server".into(),
            |newest| {
                let all = served.iter().map(Version::to_string).collect::<Vec<_>>().join(", ");
                format!(
                    "It serves {all}: use nfsvers={newest} in mountOptions, or turn version {version} on at the server"
                )
            },
        );
        Some((cause, fix))
    }
}

/// Rule 19. A server that does not answer is not refused here, and each node checks its own mount.
pub async fn check_server_can_fence(host: &str, options: &[String]) -> Result<(), DiskError> {
    let Some(server) = MountOptions::new(options).server(host) else { return Ok(()) };
    match server.versions().await {
        Ok(versions) if versions.refuses(Version::major(4)) => {
            Err(DiskError::CannotFence(format!("{host} does not serve NFS version 4")))
        }
        _ => Ok(()),
    }
}

/// Says why, if no pod could mount from `host` with these options. A server that does not answer gives no warning.
pub async fn mount_options_warning(host: &str, options: &[String]) -> Option<String> {
    let options = MountOptions::new(options);
    let versions = match options.server(host) {
        Some(server) if options.named_versions().any(|(_, version)| version.is_some()) => {
            server.versions().await.ok()?
        }
        _ => Versions::default(),
    };
    options.conflict(host, &versions).map(|(cause, fix)| format!("{cause}. {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(text: &str) -> MountOptions {
        MountOptions::new(&[text.into()])
    }

    fn conflict(text: &str) -> Option<(String, String)> {
        let known = [("3", false), ("4", true), ("4.1", true), ("4.2", false)];
        options(text).conflict("nas", &Versions(known.map(|(name, served)| (version(name).unwrap(), served)).into()))
    }

    #[test]
    fn every_spelling_of_an_unserved_version_is_found() {
        for text in ["nfsvers=3", "hard, vers=3", "v3", "v4.2", "vers=4,minorversion=2"] {
            assert!(conflict(text).unwrap().1.contains("nfsvers=4.1"), "{text}");
        }
        for text in ["vers=4.3", "nfsvers=v4", "vers="] {
            assert!(conflict(text).unwrap().0.contains("names no NFS version"), "{text}");
        }
    }

    #[test]
    fn what_may_work_is_no_conflict() {
        for text in ["", "hard", "vers=4", "vers=4.0", "nfsvers=4.1", "mountvers=3", "vers=3,vers=4.1"] {
            assert_eq!(conflict(text), None, "{text}");
        }
    }

    #[test]
    fn only_tcp_is_asked_and_on_the_named_port() {
        assert_eq!(options("mountport=1,port=12049").server("nas").unwrap().port(), 12049);
        assert_eq!(options("port=0").server("nas").unwrap().port(), 2049);
        assert!(options("proto=rdma").server("nas").is_none() && options("udp").server("nas").is_none());
    }
}
