//! What a repository holds, as one listing of restic's snapshots shows it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;

use super::description::{Backup, CheckNote, DATA_TAG, DESCRIBES_TAG, Description, RestoreNote, tag_value};
use crate::model::{kubernetes::objects::ClaimRef, paths::names::is_unique, snapshots::snapshot::Snapshot};

/// One restic snapshot.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listed {
    pub id: Box<str>,
    /// The ID that it had before `restic copy` or `restic tag`.
    pub original: Option<Box<str>>,
    pub time: Timestamp,
    pub hostname: String,
    pub tags: Vec<String>,
}

/// Files of this site that no description names.
#[derive(Clone, Debug, PartialEq)]
pub struct Undescribed {
    pub stored_as: Box<str>,
    pub cluster: Box<str>,
    pub time: Timestamp,
}

/// A note of this site, with the restic snapshot that has it.
pub type Stored<T> = (Box<str>, T);

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub site: Arc<str>,
    /// Those of every site, by namespace, claim and age.
    backups: Vec<Arc<Backup>>,
    pub restores: Vec<Stored<RestoreNote>>,
    pub checks: Vec<Stored<CheckNote>>,
    pub undescribed: Vec<Undescribed>,
    /// Those of this site whose files are gone. We delete a description first, so this is another program's doing.
    pub without_files: Vec<Arc<Backup>>,
    /// Why some backups may be missing here.
    pub gap: Option<String>,
}

/// Gathers a listing, one restic snapshot at a time.
pub struct Listing<'a> {
    catalog: Catalog,
    /// The backups of the last listing, by the ID of their description. They cannot change, so memory is shared.
    known: HashMap<&'a str, &'a Arc<Backup>>,
    /// The present ID of each restic snapshot that has files, by each ID that it has had.
    data: HashMap<Box<str>, Box<str>>,
    own_data: Vec<(Box<str>, Undescribed)>,
    described: HashSet<Box<str>>,
}

fn order(backup: &Backup) -> (&str, &str, u64, Timestamp) {
    (&backup.namespace, backup.claim(), backup.snapshot.number, backup.snapshot.taken_at)
}

impl<'a> Listing<'a> {
    pub fn after(last: &'a Catalog) -> Self {
        Self {
            catalog: Catalog::new(last.site.clone()),
            known: last.backups.iter().map(|backup| (&*backup.stored_as, backup)).collect(),
            data: HashMap::new(),
            own_data: Vec::new(),
            described: HashSet::new(),
        }
    }

    pub fn add(&mut self, Listed { id, original, time, hostname, tags }: Listed) {
        let is_own = *hostname == *self.catalog.site;
        if tags.iter().any(|tag| tag == DATA_TAG) {
            self.data.insert(id.clone(), id.clone());
            original.into_iter().for_each(|original| _ = self.data.entry(original).or_insert(id.clone()));
            if let (true, Some(of), Some(cluster)) = (is_own, tag_value(&tags, "id"), tag_value(&tags, "cluster")) {
                self.own_data.push((of.into(), Undescribed { stored_as: id, cluster: cluster.into(), time }));
            }
            return;
        }
        let describes = tag_value(&tags, DESCRIBES_TAG);
        self.described.extend(describes.map(Box::from));
        if let Some(known) = self.known.get(&*id) {
            return self.catalog.backups.push(Arc::clone(known));
        }
        match (Description::decode(&tags), describes) {
            (Some(description), _) if is_own || matches!(description, Description::Backup(_)) => {
                self.catalog.push(id, description)
            }
            // Rule 14.
            (None, Some(of)) if is_own => {
                self.catalog.gap = Some(format!("this release cannot read the description of {of}"))
            }
            _ => {}
        }
    }

    /// Rule 26: a backup exists only if both its files and its description do.
    pub fn finish(mut self, gap: Option<String>) -> Catalog {
        let mut catalog = self.catalog;
        catalog.backups.retain_mut(|backup| match backup.data.as_ref().map(|data| (data, self.data.get(data))) {
            Some((_, None)) => {
                catalog.without_files.extend((backup.site == catalog.site).then(|| backup.clone()));
                false
            }
            Some((then, Some(now))) if then != now => {
                Arc::make_mut(backup).data = Some(now.clone());
                true
            }
            _ => true,
        });
        catalog.backups.sort_by(|a, b| (order(a), a.id()).cmp(&(order(b), b.id())));
        catalog.backups.dedup_by(|a, b| a.id() == b.id());
        self.own_data.retain(|(id, _)| !self.described.contains(id));
        catalog.undescribed = self.own_data.into_iter().map(|(_, data)| data).collect();
        Catalog { gap: gap.or(catalog.gap), ..catalog }
    }
}

impl Catalog {
    pub fn new(site: Arc<str>) -> Self {
        Self { site, ..Self::default() }
    }

    fn push(&mut self, stored_as: Box<str>, description: Description) {
        match description {
            Description::Backup(backup) => self.backups.push(Arc::new(Backup { stored_as, ..*backup })),
            Description::Restore(note) => self.restores.push((stored_as, note)),
            Description::Check(note) => self.checks.push((stored_as, note)),
        }
    }

    /// With a description that we have just written.
    pub fn with(mut self, stored_as: Box<str>, description: Description) -> Self {
        self.push(stored_as, description);
        self.backups.sort_by(|a, b| order(a).cmp(&order(b)));
        self
    }

    pub fn all(&self) -> &[Arc<Backup>] {
        &self.backups
    }

    /// Those of this site.
    pub fn own(&self) -> impl Iterator<Item = &Arc<Backup>> {
        self.backups.iter().filter(|backup| backup.site == self.site)
    }

    /// The backup with this ID, of any site, and of one namespace or of any.
    pub fn find(&self, namespace: Option<&str>, id: &str) -> Option<&Arc<Backup>> {
        self.backups.iter().find(|it| it.id() == id && namespace.is_none_or(|namespace| it.namespace == namespace))
    }

    /// Those of this site and claim name, from the oldest.
    pub fn of_name(&self, namespace: &str, claim: &str) -> Vec<&Arc<Backup>> {
        let start = self.backups.partition_point(|it| (&*it.namespace, it.claim()) < (namespace, claim));
        let named = self.backups[start..].iter().take_while(|it| it.namespace == namespace && it.claim() == claim);
        named.filter(|backup| backup.site == self.site).collect()
    }

    /// `noted` is the lineage that the volume's record gives. A record can be lost, so its backups count first.
    pub fn lineage(&self, claim: &ClaimRef, pv: &Arc<str>, noted: Option<&Arc<str>>) -> Arc<str> {
        let named = self.of_name(&claim.namespace, &claim.name);
        let of = |pv: &Arc<str>| named.iter().rfind(|backup| backup.snapshot.pv == *pv).map(|backup| &backup.lineage);
        // A name that somebody has chosen can come back on an empty directory, but not with the same claim.
        let own = if is_unique(pv) { pv.clone() } else { format!("{pv}/{}", &*claim.uid).into() };
        of(&own).or_else(|| of(noted?)).or(noted).unwrap_or(&own).clone()
    }

    /// Those of a volume's lineage, from the oldest.
    pub fn of_volume(&self, claim: &ClaimRef, pv: &Arc<str>, noted: Option<&Arc<str>>) -> Vec<Arc<Backup>> {
        let lineage = self.lineage(claim, pv, noted);
        self.of_name(&claim.namespace, &claim.name).into_iter().filter(|it| it.lineage == lineage).cloned().collect()
    }

    /// When the claim of this backup was last given other data, if that was after the backup.
    pub fn restore_after(&self, backup: &Backup) -> Option<Timestamp> {
        let own = self.restores.iter().filter(|(_, it)| it.namespace == backup.namespace && it.claim == backup.claim());
        own.map(|(_, note)| note.at).max().filter(|at| *at > backup.snapshot.taken_at)
    }

    /// The newest backup of this site and claim name, if its files are gone.
    pub fn lost_newest(&self, namespace: &str, claim: &str) -> Option<&Arc<Backup>> {
        let lost = self.without_files.iter().filter(|it| it.namespace == namespace && it.claim() == claim);
        let whole = self.of_name(namespace, claim).pop().map(|it| order(it));
        lost.max_by_key(|it| order(it)).filter(|it| Some(order(it)) > whole)
    }

    pub fn last_check(&self) -> Option<&CheckNote> {
        self.checks.iter().map(|(_, note)| note).max_by_key(|note| (note.number, note.at))
    }
}

/// For the rules that backups share with snapshots.
pub fn snapshots_in(backups: &[Arc<Backup>]) -> Vec<Arc<Snapshot>> {
    backups.iter().map(|backup| backup.snapshot.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        backups::description::data_tags,
        fixtures::{PV, backup, catalog, claim_ref},
        paths::names::fresh_volume_name,
    };

    fn listed(backup: &Backup) -> [Listed; 2] {
        let entry =
            |id: String, tags| Listed { id: id.into(), hostname: backup.site.to_string(), tags, ..Listed::default() };
        let data = entry(backup.data.as_deref().unwrap().into(), data_tags(&backup.snapshot));
        [data, entry(format!("of-{}", backup.id()), Description::Backup(backup.clone().into()).tags())]
    }

    fn read(entries: impl IntoIterator<Item = Listed>) -> Catalog {
        let last = catalog([]);
        let mut listing = Listing::after(&last);
        entries.into_iter().for_each(|entry| listing.add(entry));
        listing.finish(None)
    }

    #[test]
    fn only_files_with_their_description_are_a_backup_and_only_ours_are_left_over() {
        let [_, dangling] = listed(&backup(2, PV));
        let [ours, _] = listed(&backup(3, PV));
        let [theirs, _] = listed(&Backup { site: "cabin".into(), ..backup(4, PV) });
        let by_hand = Listed { id: "by-hand".into(), hostname: "home".into(), ..Listed::default() };
        let catalog = read(listed(&backup(1, PV)).into_iter().chain([dangling, ours.clone(), theirs, by_hand]));
        assert_eq!(Vec::from_iter(catalog.all().iter().map(|it| it.snapshot.number)), [1]);
        assert_eq!(Vec::from_iter(catalog.undescribed.iter().map(|it| &it.stored_as)), [&ours.id]);
        assert_eq!(Vec::from_iter(catalog.without_files.iter().map(|it| it.snapshot.number)), [2]);
        assert_eq!(catalog.gap, None);
    }

    #[test]
    fn a_description_of_a_newer_release_keeps_its_files_and_is_a_gap() {
        let [data, mut newer] = listed(&backup(1, PV));
        newer.tags[1] = "nfs-provisioner-v2=e30".into();
        let catalog = read([data, newer]);
        assert!(catalog.all().is_empty() && catalog.undescribed.is_empty() && catalog.gap.is_some());
    }

    #[test]
    fn a_backup_that_restic_has_copied_finds_its_files_under_their_new_id() {
        let [data, description] = listed(&backup(1, PV));
        let catalog = read([Listed { id: "new".into(), original: Some(data.id.clone()), ..data }, description]);
        assert_eq!(catalog.all()[0].data.as_deref(), Some("new"));
    }

    #[test]
    fn a_volume_has_the_lineage_of_its_backups_or_of_the_data_that_it_started_with() {
        let catalog = catalog([backup(1, "first")]);
        let lineage =
            |pv: &str, noted: Option<&str>| catalog.lineage(&claim_ref(), &pv.into(), noted.map(Arc::from).as_ref());
        let next = &*fresh_volume_name();
        let cases = [(PV, None), (PV, Some("wrong")), (next, Some(PV)), (next, Some("first")), (next, None)];
        assert_eq!(cases.map(|(pv, noted)| lineage(pv, noted).to_string()), ["first", "first", "first", "first", next]);
    }

    #[test]
    fn a_chosen_pv_name_continues_no_lineage_under_another_claim() {
        let (pv, first) = ("media".into(), backup(1, PV));
        let lineage = catalog([]).lineage(&claim_ref(), &pv, None);
        let snapshot = Snapshot { pv: pv.clone(), ..Snapshot::clone(&first.snapshot) }.into();
        let catalog = catalog([Backup { lineage, snapshot, ..first }]);
        let claims = [claim_ref(), ClaimRef { uid: "another".into(), ..claim_ref() }];
        assert_eq!(claims.map(|claim| catalog.of_volume(&claim, &pv, None).len()), [1, 0]);
    }
}
