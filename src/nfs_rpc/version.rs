//! Versions of NFS, and which of them a server serves.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub major: u32,
    /// Absent if any will do.
    pub minor: Option<u32>,
}

impl Version {
    pub const fn major(major: u32) -> Self {
        Self { major, minor: None }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.major)?;
        self.minor.map_or(Ok(()), |minor| write!(f, ".{minor}"))
    }
}

/// Whether each version is served. One that is absent got no clear answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Version, bool)>", into = "Vec<(Version, bool)>")]
pub struct Versions(pub BTreeMap<Version, bool>);

impl From<Vec<(Version, bool)>> for Versions {
    fn from(answers: Vec<(Version, bool)>) -> Self {
        Self(answers.into_iter().collect())
    }
}

impl From<Versions> for Vec<(Version, bool)> {
    fn from(versions: Versions) -> Self {
        versions.0.into_iter().collect()
    }
}

impl Versions {
    pub fn refuses(&self, version: Version) -> bool {
        [version, Version::major(version.major)].iter().any(|known| self.0.get(known) == Some(&false))
    }

    /// From the oldest, each as exactly as it is known.
    pub fn served(&self) -> Vec<Version> {
        let served = || self.0.iter().filter(|(_, served)| **served).map(|(version, _)| *version);
        let has_minor = |major| served().any(|other| other.major == major && other.minor.is_some());
        served().filter(|version| version.minor.is_some() || !has_minor(version.major)).collect()
    }
}
