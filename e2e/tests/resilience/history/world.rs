//! A history's cluster, export and replicas, and what the test sees of them after each step.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Instant;

use e2e::{TestEnv, Volume, text};
use fastrand::Rng;
use serde_json::json;

use super::oracle::{Bystander, Kind, Oracle, Origin, Stage};
use super::troubles::Replicas;
use super::witness::{Fate, Witness};
use crate::tenant::NESTED;

pub const GIDS: RangeInclusive<u32> = 4000..=4007;
pub const POLICIES: [(Fate, &str); 4] =
    [(Fate::Kept, "retain"), (Fate::Moved, "archive"), (Fate::Erased, "delete"), (Fate::Erased, "Delete")];
pub const CLAIM_NAMES: [&str; 5] = ["data", "db", "logs", "cache", "web"];
const CHOSEN: &str = "${.PVC.annotations.dir}";

pub struct World<'a> {
    pub env: &'a TestEnv,
    pub replicas: Replicas<'a>,
    pub oracle: Oracle,
    pub namespaces: [String; 2],
    started: Instant,
    journal: Vec<String>,
    files_made: usize,
}

impl<'a> World<'a> {
    pub fn new(env: &'a TestEnv, rng: &mut Rng) -> Self {
        let (replicas, oracle, namespaces) =
            (Replicas::new(env), Oracle::default(), [env.id.clone(), env.namespace("b")]);
        let mut world =
            Self { env, replicas, oracle, namespaces, started: Instant::now(), journal: vec![], files_made: 0 };
        for kind in [Kind::Plain, Kind::Nested, Kind::Chosen, Kind::Shared] {
            world.make_class(kind, rng.choice(&POLICIES[1..]).copied().unwrap());
        }
        if e2e::has_root() {
            world.make_class(Kind::Groups, POLICIES[2]);
        }
        world.make_class(Kind::Expiring, (Fate::Erased, "archive"));
        // No pattern here gives these paths, though each looks like one that a careless reclaim might compute.
        let stray = format!("{}-data-pvc-00000000-0000-0000-0000-000000000000", env.id);
        for path in CLAIM_NAMES.into_iter().chain(["..", ".", "archived-data", &stray, &format!("archived-{stray}")]) {
            world.plant(path, Fate::Kept, None);
        }
        world
    }

    pub fn note(&mut self, what: String) {
        self.journal.push(format!("{:7.2}s {what}", self.started.elapsed().as_secs_f32()));
    }

    pub fn class_name(&self, kind: Kind) -> String {
        format!("{}-{kind:?}", self.env.id).to_lowercase()
    }

    pub fn make_class(&mut self, kind: Kind, (policy, word): (Fate, &str)) {
        let mut parameters = match kind {
            Kind::Plain => json!({"archiveRetention": "1d"}),
            Kind::Nested => json!({"pathPattern": NESTED}),
            Kind::Chosen => json!({"pathPattern": CHOSEN}),
            Kind::Shared => json!({"pathPattern": CHOSEN, "allowSharing": "true"}),
            Kind::Groups => json!({"gidMin": GIDS.start().to_string(), "gidMax": GIDS.end().to_string()}),
            Kind::Expiring => json!({"archiveRetention": "1s"}),
        };
        parameters["onDelete"] = word.into();
        self.env.class_with(json!({"metadata": {"name": self.class_name(kind)}, "parameters": parameters}));
        self.oracle.set_class(kind, Some(policy));
        self.note(format!("make class {kind:?} with {word}"));
    }

    fn witness(&mut self, path: &str) -> Witness {
        self.files_made += 1;
        Witness::place(&self.env.export.path(path), format!("file-{}", self.files_made))
    }

    pub fn plant(&mut self, path: &str, allowed: Fate, pv: Option<String>) {
        fs::create_dir_all(self.env.export.path(path)).unwrap();
        let file = self.witness(path);
        self.oracle.bystanders.push(Bystander { path: path.into(), file, allowed, pv, is_known: false });
    }

    /// Moves into the volumes that have bound, and checks every file.
    pub fn observe(&mut self) {
        self.replicas.revive();
        self.oracle.widen();
        for index in 0..self.oracle.tenancies.len() {
            let tenancy = &mut self.oracle.tenancies[index];
            if tenancy.stage == Stage::Released && tenancy.was_bound && self.env.pv(&tenancy.claim.pv_name()).is_none()
            {
                tenancy.stage = Stage::Closed;
            } else if let Some(volume) = tenancy.is_pending().then(|| self.env.volume_of(&tenancy.claim)).flatten() {
                self.move_in(index, &volume);
            }
        }
        let losses = self.oracle.losses();
        assert!(losses.is_empty(), "data was harmed: {losses:#?}");
    }

    fn move_in(&mut self, index: usize, volume: &Volume) {
        self.note(format!("  #{index} is Bound"));
        assert_eq!(volume.path, self.oracle.tenancies[index].path);
        let mut files = vec![self.witness(&volume.path)];
        symlink(self.env.export.path(".."), files[0].home.with_extension("link")).unwrap();
        files.extend(self.inherited_files(index, volume));
        let gid = self.own_gid(index, volume);
        let is_shared = self.oracle.share(&volume.path);
        let tenancy = &mut self.oracle.tenancies[index];
        (tenancy.was_bound, tenancy.is_shared, tenancy.gid, tenancy.files) = (true, is_shared, gid, files);
    }

    /// Checks that a clone or a restored volume has its data, and gives the files that a restore has brought.
    fn inherited_files(&mut self, index: usize, volume: &Volume) -> Vec<Witness> {
        let is_here = |file: &Witness| self.env.export.read(&volume.file(&file.name)).as_ref() == Some(&file.name);
        let tenancies = &mut self.oracle.tenancies;
        match tenancies[index].origin {
            Origin::Empty => Vec::new(),
            Origin::CloneOf(source) => {
                // The source is named, so a later claim of that name may have been copied instead.
                let path = tenancies[source].claim.api_path();
                let was_replaced = tenancies[source + 1..].iter().any(|later| later.claim.api_path() == path);
                assert!(was_replaced || tenancies[source].files.iter().all(is_here), "clone #{index} is partial");
                Vec::new()
            }
            Origin::RestoreOf(old) => {
                let mut files = std::mem::take(&mut tenancies[old].files);
                assert!(!files.is_empty() && files.iter().all(is_here), "#{index} lacks the data of #{old}");
                files.iter_mut().for_each(|file| file.home = file.location());
                files
            }
        }
    }

    fn own_gid(&self, index: usize, volume: &Volume) -> Option<u32> {
        (self.oracle.tenancies[index].kind == Kind::Groups).then_some(())?;
        let gid = text(&volume.pv["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"]).parse().expect("a gid");
        assert!(GIDS.contains(&gid), "gid {gid} is outside the range");
        assert_eq!(self.env.export.path(&volume.path).metadata().unwrap().gid(), gid);
        let has_data = |files: &[Witness]| files.iter().any(|file| file.fate() != Fate::Erased);
        let rival = self.oracle.tenancies.iter().position(|other| other.gid == Some(gid) && has_data(&other.files));
        assert_eq!(rival, None, "#{index} was given gid {gid}, which another's data still has");
        Some(gid)
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the history of {}\n{}", self.env.id, self.journal.join("\n"));
        }
    }
}
