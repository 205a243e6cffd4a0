//! Directories that are equal or nested move together, as one tree.

use std::sync::Arc;

use super::error::MoveError;
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{ClaimRef, Volume},
    },
    paths::export_path::{ExportPath, is_reserved},
    records::{
        holder::Holder,
        record::{Record, State},
    },
};

/// The folders that appliances put in a share, apart from those that `strays_and_files` never lists.
const SERVERS_OWN: [&str; 6] = [".zfs", "@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"];

/// Something that has a directory on the export that is being left.
#[derive(Clone, Debug)]
pub enum Item {
    Volume(Arc<Volume>, ExportPath),
    /// Data without a PV in this cluster.
    Recorded(Arc<Record>),
    Unrecorded(ExportPath),
}

impl Item {
    pub fn directory(&self) -> ExportPath {
        match self {
            Self::Volume(_, path) | Self::Unrecorded(path) => path.clone(),
            Self::Recorded(record) => record.directory(),
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Volume(volume, _) => volume.namespace(),
            Self::Recorded(record) => record.namespace(),
            Self::Unrecorded(_) => None,
        }
    }

    pub fn class(&self) -> &str {
        match self {
            Self::Volume(volume, _) => &volume.spec.class,
            Self::Recorded(record) => &record.spec.class,
            Self::Unrecorded(_) => "",
        }
    }

    /// The new server has its own, which a move must not take for a copy, and only root can make one.
    pub fn is_servers_own(&self) -> bool {
        matches!(self, Self::Unrecorded(path) if SERVERS_OWN.contains(&path.name()))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Volume(..) => "volume",
            _ if is_reserved(self.directory().name().as_bytes()) => "leftover",
            Self::Recorded(record) if record.state == State::Archived => "archive",
            Self::Recorded(_) => "retained",
            Self::Unrecorded(_) => "unrecorded",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    /// The outermost directory.
    pub top: ExportPath,
    pub items: Vec<Item>,
}

/// The export's root holds nothing, as everywhere, so what is there stands apart.
pub fn groups(mut items: Vec<Item>) -> Vec<Group> {
    // By names, so that "a-b" does not come between "a" and "a/b".
    items.sort_by_cached_key(|item| Vec::from_iter(item.directory().names().map(str::to_owned)));
    let mut groups: Vec<Group> = Vec::new();
    for item in items {
        let directory = item.directory();
        match groups.last_mut() {
            Some(group) if !group.top.is_root() && group.top.contains(&directory) => group.items.push(item),
            _ => groups.push(Group { top: directory, items: vec![item] }),
        }
    }
    groups
}

/// Joins the parts that have a user in common, so that no pod is evicted twice. The order is kept.
pub fn by_shared_users<T, U: PartialEq>(parts: impl IntoIterator<Item = (T, Vec<U>)>) -> Vec<Vec<T>> {
    let mut joined: Vec<(Vec<T>, Vec<U>)> = Vec::new();
    for (part, mut users) in parts {
        let shares = |(_, theirs): &(Vec<T>, Vec<U>)| theirs.iter().any(|user| users.contains(user));
        let place = joined.iter().position(shares).unwrap_or(joined.len());
        let (earlier, theirs): (Vec<_>, Vec<_>) = joined.extract_if(place.., |it| shares(it)).unzip();
        users.extend(theirs.into_iter().flatten());
        joined.insert(place, (earlier.into_iter().flatten().chain([part]).collect(), users));
    }
    joined.into_iter().map(|(parts, _)| parts).collect()
}

impl Group {
    pub fn first_claim(&self) -> Option<&ClaimRef> {
        let of_volumes = self.volumes().filter_map(|(volume, _)| volume.claim.as_deref());
        of_volumes.chain(self.records().filter_map(|record| record.claim.as_deref())).next()
    }

    /// The claims that it is about, or else its directory.
    pub fn subjects(&self) -> Vec<String> {
        match self.first_claim() {
            _ if self.has_volume() => self.volumes().map(|(volume, _)| volume.subject()).collect(),
            Some(claim) => vec![claim.key().to_string()],
            None => vec![format!("{}/", self.top)],
        }
    }

    pub fn has_volume(&self) -> bool {
        self.volumes().next().is_some()
    }

    pub fn has_disk(&self) -> bool {
        self.volumes().any(|(volume, _)| volume.spec.disk.is_some())
    }

    /// Whether it has nothing but a disk, whose files belong to whomever the server takes the nodes for.
    pub fn is_only_a_disk(&self) -> bool {
        self.items.iter().all(|item| match item {
            Item::Volume(volume, _) => volume.spec.disk.is_some(),
            Item::Recorded(record) => record.spec.disk.is_some(),
            Item::Unrecorded(_) => false,
        })
    }

    pub fn volumes(&self) -> impl Iterator<Item = (&Arc<Volume>, &ExportPath)> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Volume(volume, path) = item { Some((volume, path)) } else { None })
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.items.iter().filter_map(|item| if let Item::Recorded(record) = item { Some(record) } else { None })
    }

    /// Fails unless all that is in use in it is ours, and was asked for.
    pub fn check(&self, identity: &Identity, is_asked_for: impl Fn(&Volume) -> bool) -> Result<(), MoveError> {
        for (volume, _) in self.volumes() {
            if !identity.owns_volume(volume) || identity.other_cluster(volume).is_some() {
                return Err(MoveError::Foreign(format!("the PV {}", volume.name)));
            }
            if !is_asked_for(volume) {
                let claim = volume.claim.as_ref().map(|claim| format!("the claim {}", claim.key()));
                return Err(MoveError::Together(claim.unwrap_or_else(|| format!("the PV {}", volume.name))));
            }
        }
        let is_in_use = |record: &Record| matches!(record.state, State::Creating | State::Live);
        let mut foreign = self.records().filter(|record| !identity.owns_record(record));
        let blocking = foreign.find(|record| is_in_use(record) || record.directory() == self.top);
        blocking.map_or(Ok(()), |record| Err(MoveError::Foreign(Holder::of_record(record, identity).describe())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        csi::disk::{Disk, VolumeMode},
        fixtures::{archive, identity, path, record, volume},
    };

    fn at(text: &str) -> Item {
        Item::Volume(Arc::new(volume(text, None)), path(text))
    }

    #[test]
    fn equal_and_nested_directories_make_one_group() {
        let items = vec![at("a/b"), at("a-b"), at(""), Item::Unrecorded(path("a")), at("A"), at("a-b"), at("ab")];
        let found: Vec<_> = groups(items).iter().map(|group| format!("{}:{}", group.top, group.items.len())).collect();
        assert_eq!(found, [":1", "A:1", "a:2", "a-b:2", "ab:1"]);
    }

    #[test]
    fn a_directory_with_a_disk_inside_is_more_than_a_disk() {
        let mut old = archive("a/b");
        Arc::make_mut(&mut old.spec).disk =
            Some(Disk { volume_mode: VolumeMode::Block, thin: false, owner: Default::default() });
        let disk = Item::Recorded(Arc::new(old));
        assert!(groups(vec![disk.clone()])[0].is_only_a_disk());
        assert!(!groups(vec![at("a"), disk])[0].is_only_a_disk());
    }

    #[test]
    fn a_group_moves_only_if_all_who_use_it_come_along() {
        let check = |other: Item, is_asked| groups(vec![at("a"), other]).remove(0).check(&identity(), |_| is_asked);
        let of_other_cluster = |record| Item::Recorded(Arc::new(Record { cluster: "other".into(), ..record }));
        let static_volume = Arc::new(Volume { provisioner: None, ..volume("a/b", None) });
        assert_eq!(check(at("a/b"), true), Ok(()));
        assert_eq!(check(of_other_cluster(archive("a/b")), true), Ok(()));
        assert!(matches!(check(at("a/b"), false), Err(MoveError::Together(_))));
        assert!(matches!(check(Item::Volume(static_volume, path("a/b")), true), Err(MoveError::Foreign(_))));
        assert!(matches!(check(of_other_cluster(record("a/b")), true), Err(MoveError::Foreign(_))));
    }

    #[test]
    fn the_claims_of_one_pod_move_in_one_cut_over() {
        let parts = [("a", vec![1]), ("b", vec![]), ("c", vec![2]), ("d", vec![3]), ("e", vec![2, 1]), ("f", vec![])];
        assert_eq!(by_shared_users(parts), [vec!["a", "c", "e"], vec!["b"], vec!["d"], vec!["f"]]);
    }
}
