//! Who this install is, and so which classes, PVs and records are its own.

use std::{collections::BTreeSet, sync::Arc};

use super::objects::{Class, Volume};
use crate::model::{
    paths::exports::Exports,
    records::record::Record,
    settings::values::{Expected, clean, object_name},
    text::cut,
};

#[derive(Clone, Debug)]
pub struct Identity {
    pub provisioner: String,
    pub aliases: Vec<String>,
    /// The node plugin's name. A class that has it as its provisioner gets `csi` PVs.
    pub driver: Option<String>,
    /// The UID of `kube-system`.
    pub cluster: Arc<str>,
    /// Clusters that no longer exist, whose records and PVs are ours.
    pub adopted_clusters: Vec<String>,
    pub exports: Exports,
}

impl Identity {
    pub fn answers_to(&self, provisioner: &str) -> bool {
        self.provisioner == provisioner
            || self.is_driver(provisioner)
            || self.aliases.iter().any(|alias| alias == provisioner)
    }

    pub fn is_driver(&self, name: &str) -> bool {
        self.driver.as_deref() == Some(name)
    }

    pub fn is_cluster(&self, cluster: &str) -> bool {
        *self.cluster == *cluster || self.adopted_clusters.iter().any(|former| former == cluster)
    }

    pub fn owns_volume(&self, volume: &Volume) -> bool {
        volume.provisioner.as_deref().is_some_and(|name| self.answers_to(name))
    }

    pub fn owns_class(&self, class: &Class) -> bool {
        self.answers_to(&class.provisioner)
    }

    pub fn owns_record(&self, record: &Record) -> bool {
        self.is_cluster(&record.cluster) && self.answers_to(&record.provisioner)
    }

    /// The driver of a PV that this install has made, if its node plugin is now off or has another name.
    pub fn missing_driver<'a>(&self, volume: &'a Volume) -> Option<&'a str> {
        let driver = volume.spec.driver.as_deref().filter(|driver| !self.is_driver(driver))?;
        (volume.label.as_deref() == Some(&self.label())).then_some(driver)
    }

    /// The other cluster that a PV names, if it does.
    pub fn other_cluster<'a>(&self, volume: &'a Volume) -> Option<&'a str> {
        volume.cluster.as_deref().filter(|cluster| !self.is_cluster(cluster))
    }

    /// The value of the label on our PVs.
    pub fn label(&self) -> String {
        label(&self.provisioner)
    }
}

/// The name of our Lease, and of the Endpoints object that the incumbent locks. The chart derives the same.
pub fn lock_name(provisioner: &str) -> String {
    let dashed = provisioner.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let parts: Vec<_> = dashed.split('.').map(|part| part.trim_matches('-')).filter(|part| !part.is_empty()).collect();
    cut(&parts.join("."), 253).trim_end_matches(['-', '.']).to_owned()
}

/// The locks that an incumbent may hold under any of our names.
pub fn incumbent_locks(provisioner: &str, aliases: &[String]) -> BTreeSet<String> {
    aliases.iter().map(String::as_str).chain([provisioner]).map(lock_name).collect()
}

pub fn label(provisioner: &str) -> String {
    cut(&lock_name(provisioner), 63).trim_end_matches(['-', '.']).to_owned()
}

pub fn provisioner_name(text: &str) -> Result<String, Expected> {
    let text = clean(text);
    let is_word = |part: &str, limit: usize| {
        part.len() <= limit
            && part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.ends_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let valid =
        text.split_once('/').map_or(is_word(text, 63), |(domain, name)| is_word(domain, 253) && is_word(name, 63));
    valid.then(|| text.to_owned()).ok_or("a name that a StorageClass accepts, such as example.com/nfs")
}

pub fn driver_name(text: &str) -> Result<String, Expected> {
    let name = object_name(text).ok().filter(|name| name.len() <= 63);
    name.ok_or("a name of at most 63 letters, digits, dashes and dots, such as nfs.example.com")
}

pub fn cluster_id(text: &str) -> Result<String, Expected> {
    let id =
        uuid::Uuid::try_parse(clean(text)).map_err(|_| "a cluster's id, as `nfs-provisioner recover` prints it")?;
    Ok(id.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lock_names_are_valid_object_names() {
        assert_eq!(lock_name("k8s-sigs.io/nfs-subdir"), "k8s-sigs.io-nfs-subdir");
        assert_eq!(lock_name("Example.com/a_.B"), "example.com-a.b");
        assert_eq!(label(&format!("{}/nfs", "a".repeat(62))), "a".repeat(62));
    }
}
