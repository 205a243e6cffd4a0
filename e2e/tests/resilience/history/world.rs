//! A history's clusters, export and replicas, and what the test sees of them after each step.

use std::collections::BTreeSet;
use std::fs;
use std::mem::take;
use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Instant;

use e2e::{Clock, TestEnv, Volume, text};
use fastrand::Rng;
use serde_json::json;

use super::oracle::{Bystander, Kind, Oracle, Origin, Stage, Tenancy};
use super::paths::{overlap, stored};
use super::plan::{Mishap, Plan};
use super::troubles::Replicas;
use super::witness::{Fate, Witness};
use crate::tenant::NESTED;

pub const GIDS: RangeInclusive<u32> = 4000..=4007;
pub const POLICIES: [(Fate, &str); 4] =
    [(Fate::Kept, "retain"), (Fate::Moved, "archive"), (Fate::Erased, "delete"), (Fate::Erased, "Delete")];
pub const CLAIM_NAMES: [&str; 5] = ["data", "db", "logs", "cache", "web"];
const CHOSEN: &str = "${.PVC.annotations.dir}";

pub struct World<'a> {
    /// One for each cluster. They have the same names and the same export.
    pub envs: &'a [TestEnv],
    pub all_replicas: Vec<Replicas<'a>>,
    /// The index of the cluster whose users are acting.
    pub active: usize,
    pub clock: Clock,
    pub oracle: Oracle,
    pub namespaces: [String; 2],
    pub ignores_case: bool,
    /// All that restores of the export have brought back, which may be half-done work.
    pub restored_paths: BTreeSet<String>,
    started: Instant,
    journal: Vec<String>,
    files_made: usize,
}

impl<'a> World<'a> {
    pub fn new(envs: &'a [TestEnv], plan: &Plan, rng: &mut Rng) -> Self {
        let env = &envs[0];
        let clock = Clock::right();
        let mut world = Self {
            envs,
            all_replicas: envs.iter().map(|env| Replicas::new(env, &clock)).collect(),
            active: 0,
            clock,
            oracle: Oracle::default(),
            namespaces: [env.id.clone(), format!("{}-b", env.id)],
            ignores_case: plan.has(Mishap::TwoSpellings),
            restored_paths: BTreeSet::new(),
            started: Instant::now(),
            journal: Vec::new(),
            files_made: 0,
        };
        for cluster in (0..envs.len()).rev() {
            world.active = cluster;
            world.env().namespace("b");
            for kind in [Kind::Plain, Kind::Nested, Kind::Chosen, Kind::Shared] {
                world.make_class(kind, rng.choice(&POLICIES[1..]).copied().unwrap());
            }
            if e2e::has_root() {
                world.make_class(Kind::Groups, POLICIES[2]);
            }
            world.make_class(Kind::Expiring, (Fate::Erased, "archive"));
        }
        // No pattern here gives these paths, though each looks like one that a careless reclaim might compute.
        let stray = format!("{}-data-pvc-00000000-0000-0000-0000-000000000000", env.id);
        for path in CLAIM_NAMES.into_iter().chain(["..", ".", "archived-data", &stray, &format!("archived-{stray}")]) {
            world.plant(path, Fate::Kept, None);
        }
        world
    }

    /// That of the cluster whose users are acting.
    pub fn env(&self) -> &'a TestEnv {
        &self.envs[self.active]
    }

    /// Those of the cluster whose users are acting.
    pub fn replicas(&mut self) -> &mut Replicas<'a> {
        &mut self.all_replicas[self.active]
    }

    pub fn restart_all(&mut self) {
        for replicas in &mut self.all_replicas {
            replicas.stop();
            replicas.carry_on();
        }
        self.note("restart every replica".into());
    }

    pub fn make_room(&mut self) {
        if take(&mut self.oracle.is_export_full) {
            self.replicas().make_room();
            self.note("the export has room again".into());
        }
    }

    pub fn note(&mut self, what: String) {
        self.journal.push(format!("{:7.2}s {what}", self.started.elapsed().as_secs_f32()));
    }

    pub fn class_name(&self, kind: Kind) -> String {
        format!("{}-{kind:?}", self.env().id).to_lowercase()
    }

    pub fn make_class(&mut self, kind: Kind, (policy, word): (Fate, &str)) {
        let mut parameters = match kind {
            Kind::Plain | Kind::Expiring => json!({}),
            Kind::Nested => json!({"pathPattern": NESTED}),
            Kind::Chosen => json!({"pathPattern": CHOSEN}),
            Kind::Shared => json!({"pathPattern": CHOSEN, "allowSharing": "true"}),
            Kind::Groups => json!({"gidMin": GIDS.start().to_string(), "gidMax": GIDS.end().to_string()}),
        };
        // No history lasts a day, so only a wrong clock can make the longer retention seem to be over.
        parameters["archiveRetention"] = if kind == Kind::Expiring { "1s" } else { "1d" }.into();
        parameters["onDelete"] = word.into();
        self.env().class_with(json!({"metadata": {"name": self.class_name(kind)}, "parameters": parameters}));
        self.oracle.set_class(self.active, kind, Some(policy));
        self.note(format!("make class {kind:?} with {word}"));
    }

    fn witness(&mut self, path: &str) -> Witness {
        self.files_made += 1;
        Witness::place(&stored(&self.env().export, path), format!("file-{}", self.files_made))
    }

    pub fn plant(&mut self, path: &str, allowed: Fate, pv: Option<String>) {
        fs::create_dir_all(self.env().export.path(path)).unwrap();
        let file = self.witness(path);
        self.oracle.bystanders.push(Bystander::new(path.into(), file, allowed, pv));
    }

    /// Moves into the volumes that have bound, and checks every file.
    pub fn observe(&mut self) {
        self.all_replicas.iter_mut().for_each(Replicas::revive);
        self.oracle.widen();
        for index in 0..self.oracle.tenancies.len() {
            let tenancy = &mut self.oracle.tenancies[index];
            let env = &self.envs[tenancy.cluster];
            if tenancy.stage == Stage::Released && tenancy.was_bound && env.pv(&tenancy.claim.pv_name()).is_none() {
                tenancy.stage = Stage::Closed;
            } else if let Some(volume) = tenancy.is_pending().then(|| env.volume_of(&tenancy.claim)).flatten() {
                self.move_in(index, &volume);
            }
        }
        let losses = self.oracle.losses();
        assert!(losses.is_empty(), "data was harmed: {losses:#?}");
    }

    fn move_in(&mut self, index: usize, volume: &Volume) {
        self.note(format!("  #{index} is Bound"));
        assert_eq!(volume.path, self.oracle.tenancies[index].path);
        self.leave_files_to_restorer(index);
        let mut files = self.own_files(index, volume);
        if files.is_empty() {
            files.push(self.witness(&volume.path));
            symlink(self.env().export.path(".."), files[0].home.with_extension("link")).unwrap();
            files.extend(self.inherited_files(index, volume));
        }
        files.iter_mut().for_each(|file| file.home = file.location());
        let gid = self.own_gid(index, volume);
        let is_shared = self.oracle.share(self.oracle.tenancies[index].cluster, &volume.path);
        let tenancy = &mut self.oracle.tenancies[index];
        tenancy.was_bound = true;
        tenancy.is_shared = is_shared;
        tenancy.is_displaced = false;
        tenancy.allowed = Fate::Kept;
        tenancy.gid = gid;
        tenancy.files = files;
    }

    /// A claim that is Pending again races for its archive with one that names it, and may be seen Bound first though it lost.
    fn leave_files_to_restorer(&mut self, old: usize) {
        let export = &self.env().export;
        let tenancies = &mut self.oracle.tenancies;
        let has_the_files = |restorer: &Tenancy| {
            let directory = stored(export, &restorer.path);
            let is_there = |file: &Witness| file.fate() == Fate::Moved && file.location().parent() == Some(&directory);
            restorer.origin == Origin::RestoreOf(old)
                && restorer.is_pending()
                && tenancies[old].files.iter().all(is_there)
        };
        if let Some(restorer) = tenancies.iter().position(has_the_files) {
            let files = take(&mut tenancies[old].files);
            tenancies[restorer].files.extend(files);
            tenancies[restorer].allowed = tenancies[restorer].allowed.max(tenancies[old].allowed);
        }
    }

    /// A claim that a restore of etcd has made Pending again must get its own data back, even from its archive.
    fn own_files(&mut self, index: usize, volume: &Volume) -> Vec<Witness> {
        let tenancy = &self.oracle.tenancies[index];
        let is_neighbour =
            |other: &Tenancy| other.claim.uid != tenancy.claim.uid && overlap(&other.path, &tenancy.path);
        let may_be_taken = self.oracle.tenancies.iter().any(is_neighbour)
            || self.oracle.bystanders.iter().any(|bystander| overlap(&bystander.path, &tenancy.path));
        assert!(!tenancy.is_archived() || may_be_taken, "#{index} was bound without the data in its own archive");

        let directory = stored(&self.env().export, &volume.path);
        let tenancy = &mut self.oracle.tenancies[index];
        let is_here = |file: &Witness| file.fate() != Fate::Erased && file.location().parent() == Some(&directory);
        let (here, elsewhere): (Vec<_>, Vec<_>) = take(&mut tenancy.files).into_iter().partition(is_here);
        let strays =
            elsewhere.into_iter().map(|file| Bystander::new(tenancy.path.clone(), file, tenancy.allowed, None));
        self.oracle.bystanders.extend(strays);
        here
    }

    /// Checks that a clone or a restored volume has its data, and gives the files that a restore has brought.
    fn inherited_files(&mut self, index: usize, volume: &Volume) -> Vec<Witness> {
        let export = &self.env().export;
        let is_here = |file: &Witness| export.read(&volume.file(&file.name)).as_ref() == Some(&file.name);
        let tenancies = &mut self.oracle.tenancies;
        match tenancies[index].origin {
            Origin::Empty => Vec::new(),
            Origin::CloneOf(source) => {
                // The source is named, so a later claim of that name may have been copied instead.
                let was_replaced = tenancies[source + 1..].iter().any(|later| later.is_namesake(&tenancies[source]));
                let source = &tenancies[source];
                let is_whole = source.files.iter().all(is_here);
                assert!(is_whole || was_replaced || source.is_displaced, "clone #{index} is partial");
                Vec::new()
            }
            Origin::RestoreOf(old) => {
                let files = take(&mut tenancies[old].files);
                let is_whole = files.iter().all(is_here) && (!files.is_empty() || tenancies[old].was_rolled_back);
                assert!(is_whole, "#{index} lacks the data of #{old}");
                files
            }
        }
    }

    fn own_gid(&self, index: usize, volume: &Volume) -> Option<u32> {
        (self.oracle.tenancies[index].kind == Kind::Groups).then_some(())?;
        let gid = text(&volume.pv["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"]).parse().expect("a gid");
        assert!(GIDS.contains(&gid), "gid {gid} is outside the range");
        assert_eq!(self.env().export.path(&volume.path).metadata().unwrap().gid(), gid);
        let has_data = |files: &[Witness]| files.iter().any(|file| file.fate() != Fate::Erased);
        let rival = self.oracle.tenancies.iter().position(|other| other.gid == Some(gid) && has_data(&other.files));
        assert_eq!(rival, None, "#{index} was given gid {gid}, which another's data still has");
        Some(gid)
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the history of {}\n{}", self.env().id, self.journal.join("\n"));
        }
    }
}
