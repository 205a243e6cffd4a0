//! What users and administrators do. A step that finds nothing to act on gives `None`, and another is drawn.

use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::merged;
use fastrand::Rng;
use serde_json::{Value, json};

use super::oracle::{Kind, Origin, Stage, Tenancy};
use super::paths::{contains, overlap, spellings};
use super::witness::Fate;
use super::world::{CLAIM_NAMES, POLICIES, World};
use crate::tenant::{annotated, clone_of, restore_from};

const ON_DELETE: &str = "nfs-provisioner/onDelete";
/// How long most users wait for their volume before they do something else.
const MOMENT: Duration = Duration::from_millis(700);

/// A claim to be made.
pub struct Wish {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// Its path, if its class lets it choose.
    pub dir: String,
    pub origin: Origin,
}

/// Paths that are equal, nested, or alike only as text. The last two lie on those of the nested class.
pub fn plain_paths(namespaces: &[String; 2]) -> [String; 9] {
    let nested = format!("{}/data", namespaces[0]);
    ["a", "a/b", "a/b/c", "a/bb", "\u{e9}", "\u{e9}/f", "g", &namespaces[1], &nested].map(String::from)
}

impl World<'_> {
    pub fn take_step(&mut self, rng: &mut Rng) {
        loop {
            let done = match rng.u32(..100) {
                0..22 => self.make_claim(Origin::Empty, rng),
                22..28 => self.make_clone(rng),
                28..36 => self.make_restore(rng),
                36..56 => self.pick(rng, |tenancy| tenancy.stage == Stage::Claimed).map(|index| self.release(index)),
                56..60 => self.pick(rng, Tenancy::is_live).map(|index| self.replace(index)),
                other => self.administer(other, rng).map(|done| self.note(done)),
            };
            if done.is_some() {
                break;
            }
        }
        // Some steps follow at once, some meet the controller at work, and some find it done.
        sleep(Duration::from_millis(rng.choice([0, 0, 10, 30, 100, 300]).unwrap()));
    }

    /// Gives a line for the journal.
    fn administer(&mut self, draw: u32, rng: &mut Rng) -> Option<String> {
        let may_trap = !self.oracle.is_export_full;
        match draw {
            ..64 => self.expand(rng),
            64..69 => self.flip_class(rng),
            69..72 => self.delete_or_make_class(rng),
            72..76 => self.flip_promise(rng),
            76..80 => self.flip_reclaim_policy(rng),
            80..83 => self.delete_pv(rng),
            83..85 => self.make_static_pv(rng),
            85..88 => self.delete_static_pv(rng),
            88..90 => self.plant_a_file(rng),
            _ => self.replicas().make_trouble(may_trap, rng),
        }
    }

    /// The index of a suitable tenancy of the active cluster.
    pub fn pick(&self, rng: &mut Rng, suits: impl Fn(&Tenancy) -> bool) -> Option<usize> {
        let tenancies = self.oracle.tenancies.iter().enumerate();
        let suitable = tenancies.filter(|(_, tenancy)| tenancy.cluster == self.active && suits(tenancy));
        rng.choice(suitable.map(|(index, _)| index).collect::<Vec<_>>())
    }

    pub fn policy(&self, kind: Kind) -> Option<Fate> {
        self.oracle.classes[&(self.active, kind)].policy
    }

    fn some_path(&self, rng: &mut Rng) -> String {
        let path = rng.choice(plain_paths(&self.namespaces)).unwrap();
        if self.ignores_case { rng.choice(spellings(&path)).unwrap() } else { path }
    }

    fn some_class(&self, rng: &mut Rng, suits: impl Fn(Kind) -> bool) -> Option<Kind> {
        let classes = self.oracle.classes.keys().filter(|(cluster, kind)| *cluster == self.active && suits(*kind));
        rng.choice(classes.map(|(_, kind)| *kind).collect::<Vec<_>>())
    }

    fn is_free(&self, namespace: &str, name: &str) -> bool {
        let mut claimed =
            self.oracle.tenancies.iter().filter(|it| it.cluster == self.active && it.stage == Stage::Claimed);
        !claimed.any(|other| other.claim.namespace == namespace && other.claim.name == name)
    }

    pub fn free_name(&self, namespace: &str, rng: &mut Rng) -> Option<String> {
        let free = CLAIM_NAMES.into_iter().filter(|name| self.is_free(namespace, name));
        rng.choice(free.collect::<Vec<_>>()).map(String::from)
    }

    fn parent(&self, origin: Origin) -> Option<&Tenancy> {
        match origin {
            Origin::Empty => None,
            Origin::CloneOf(index) | Origin::RestoreOf(index) => Some(&self.oracle.tenancies[index]),
        }
    }

    pub fn some_wish(&self, origin: Origin, rng: &mut Rng) -> Option<Wish> {
        let parent = self.parent(origin);
        let any_namespace = rng.choice(&self.namespaces)?;
        let namespace = parent.map_or(any_namespace, |parent| &parent.claim.namespace).clone();
        // Data that has a group of its own stays in the class that gives them.
        let keeps_group = |kind| parent.is_none_or(|parent| (parent.kind == Kind::Groups) == (kind == Kind::Groups));
        let kind = self.some_class(rng, keeps_group)?;
        let name = self.free_name(&namespace, rng)?;
        Some(Wish { kind, namespace, name, dir: self.some_path(rng), origin })
    }

    /// Makes the claim, waits at most `patience` for its volume, and gives the index of its tenancy.
    pub fn claim(&mut self, wish: Wish, patience: Duration) -> usize {
        let Wish { kind, namespace, name, dir, origin } = wish;
        let tenancies = &self.oracle.tenancies;
        let (patch, what) = match origin {
            Origin::Empty => (json!({}), String::new()),
            Origin::CloneOf(source) => (clone_of(&tenancies[source].claim.name), format!(", a clone of #{source}")),
            Origin::RestoreOf(old) => (restore_from(&tenancies[old].claim.pv_name()), format!(", restoring #{old}")),
        };
        let mebibytes = self.parent(origin).map_or(1, |parent| parent.mebibytes);
        let own = json!({
            "metadata": {"namespace": namespace, "annotations": {"dir": dir}},
            "spec": {"storageClassName": self.class_name(kind)},
        });
        let claim = self.env().claim_with(&name, merged(merged(own, &patch), &request(mebibytes)));
        let path = match kind {
            Kind::Nested => format!("{namespace}/{name}"),
            Kind::Chosen | Kind::Shared => dir,
            _ => claim.default_directory(),
        };
        let index = tenancies.len();
        self.note(format!("claim #{index} {namespace}/{name} ({}), {kind:?}, at {path:?}{what}", claim.pv_name()));
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline && self.env().volume_of(&claim).is_none() {
            sleep(Duration::from_millis(50));
        }
        self.oracle.tenancies.push(Tenancy { mebibytes, ..Tenancy::new(self.active, claim, kind, path, origin) });
        index
    }

    fn make_claim(&mut self, origin: Origin, rng: &mut Rng) -> Option<()> {
        let wish = self.some_wish(origin, rng)?;
        self.claim(wish, if rng.u8(..4) == 0 { Duration::ZERO } else { MOMENT });
        Some(())
    }

    pub fn make_clone(&mut self, rng: &mut Rng) -> Option<()> {
        self.make_claim(Origin::CloneOf(self.pick(rng, Tenancy::is_live)?), rng)
    }

    pub fn make_restore(&mut self, rng: &mut Rng) -> Option<()> {
        let may_be_archived = |old: &Tenancy| {
            let has_data = old.files.first().is_some_and(|file| file.fate() != Fate::Erased);
            has_data && old.allowed > Fate::Kept && old.kind != Kind::Expiring
        };
        self.make_claim(Origin::RestoreOf(self.pick(rng, may_be_archived)?), rng)
    }

    /// Deletes a tenancy's claim.
    pub fn release(&mut self, index: usize) {
        self.env().delete_claim(&self.oracle.tenancies[index].claim);
        self.oracle.tenancies[index].stage = Stage::Released;
        self.oracle.widen();
        self.note(format!("delete claim #{index}"));
    }

    /// Deletes a claim and makes it again, as reinstalling an application does.
    fn replace(&mut self, index: usize) {
        let old = &self.oracle.tenancies[index];
        let wish = Wish {
            kind: old.kind,
            namespace: old.claim.namespace.clone(),
            name: old.claim.name.clone(),
            dir: old.path.clone(),
            origin: Origin::Empty,
        };
        self.release(index);
        self.claim(wish, MOMENT);
    }

    fn expand(&mut self, rng: &mut Rng) -> Option<String> {
        let index = self.pick(rng, |tenancy| tenancy.is_live() && self.policy(tenancy.kind).is_some())?;
        let env = self.env();
        let tenancy = &mut self.oracle.tenancies[index];
        let reply = env.api.request("PATCH", &tenancy.claim.api_path(), Some(&request(tenancy.mebibytes + 1)));
        // Admission refuses while its own cache lacks a class that was just made again.
        (reply.status != 403).then(|| reply.ok())?;
        tenancy.mebibytes += 1;
        Some(format!("expand #{index} to {}Mi", tenancy.mebibytes))
    }

    fn class_path(&self, kind: Kind) -> String {
        format!("/apis/storage.k8s.io/v1/storageclasses/{}", self.class_name(kind))
    }

    fn flip_class(&mut self, rng: &mut Rng) -> Option<String> {
        let kind = self.some_class(rng, |kind| kind != Kind::Expiring && self.policy(kind).is_some())?;
        let (policy, word) = rng.choice(POLICIES)?;
        self.env().api.patch(&self.class_path(kind), &annotated(ON_DELETE, word));
        self.oracle.set_class(self.active, kind, Some(policy));
        Some(format!("set class {kind:?} to {word}"))
    }

    pub fn make_class_erase(&mut self, kind: Kind) {
        if self.policy(kind).is_none() {
            return self.make_class(kind, (Fate::Erased, "delete"));
        }
        self.env().api.patch(&self.class_path(kind), &annotated(ON_DELETE, "delete"));
        self.oracle.set_class(self.active, kind, Some(Fate::Erased));
        self.note(format!("set class {kind:?} to delete"));
    }

    fn delete_or_make_class(&mut self, rng: &mut Rng) -> Option<String> {
        if let Some(kind) = self.some_class(rng, |kind| self.policy(kind).is_none()) {
            self.make_class(kind, rng.choice(POLICIES)?);
            return Some(format!("class {kind:?} is back"));
        }
        let kind = self.some_class(rng, |kind| kind != Kind::Expiring)?;
        self.env().api.delete(&self.class_path(kind));
        self.oracle.set_class(self.active, kind, None);
        Some(format!("delete class {kind:?}"))
    }

    /// Changes a PV that is live, or that is Released and waits for an administrator.
    fn edit_pv(&mut self, rng: &mut Rng, edit: impl FnOnce(&mut Tenancy) -> Option<Value>) -> Option<String> {
        let is_kept = |tenancy: &Tenancy| tenancy.is_live() || (tenancy.stage == Stage::Released && tenancy.is_pinned);
        let index = self.pick(rng, |tenancy| is_kept(tenancy) && tenancy.kind != Kind::Expiring)?;
        let env = self.env();
        let tenancy = &mut self.oracle.tenancies[index];
        let patch = edit(tenancy);
        let method = if patch.is_some() { "PATCH" } else { "DELETE" };
        let path = format!("/api/v1/persistentvolumes/{}", tenancy.claim.pv_name());
        let reply = env.api.request(method, &path, patch.as_ref());
        if tenancy.is_live() || reply.status != 404 {
            reply.ok();
        }
        Some(format!("{method} the PV of #{index} {}", patch.unwrap_or_default()))
    }

    fn flip_promise(&mut self, rng: &mut Rng) -> Option<String> {
        let (policy, word) = rng.choice(POLICIES)?;
        self.edit_pv(rng, |tenancy| {
            tenancy.promise = policy;
            Some(annotated(ON_DELETE, word))
        })
    }

    pub fn promise_archive(&mut self, index: usize) {
        let pv = self.oracle.tenancies[index].claim.pv_name();
        self.env().api.patch(&format!("/api/v1/persistentvolumes/{pv}"), &annotated(ON_DELETE, "archive"));
        self.oracle.tenancies[index].promise = Fate::Moved;
        self.note(format!("set the PV of #{index} to archive"));
    }

    fn flip_reclaim_policy(&mut self, rng: &mut Rng) -> Option<String> {
        self.edit_pv(rng, |tenancy| {
            tenancy.is_pinned = !tenancy.is_pinned;
            let policy = if tenancy.is_pinned { "Retain" } else { "Delete" };
            Some(json!({"spec": {"persistentVolumeReclaimPolicy": policy}}))
        })
    }

    fn delete_pv(&mut self, rng: &mut Rng) -> Option<String> {
        self.edit_pv(rng, |_| None)
    }

    fn make_static_pv(&mut self, rng: &mut Rng) -> Option<String> {
        // A static PV has no record, so another cluster cannot know of it.
        (self.envs.len() == 1).then_some(())?;
        let path = self.some_path(rng);
        // Nothing can protect a PV that is made on a directory while that is being moved.
        let may_move = |other: &Tenancy| {
            other.stage == Stage::Released
                || (other.is_pending() && (other.origin != Origin::Empty || other.was_rolled_back))
        };
        if self.oracle.tenancies.iter().any(|other| may_move(other) && overlap(&other.path, &path)) {
            return None;
        }
        let name = format!("{}-static-{}", self.env().id, self.oracle.bystanders.len());
        self.env().pv_with(&name, &path, json!({}));
        self.plant(&path, Fate::Kept, Some(name.clone()));
        Some(format!("make {name} at {path}"))
    }

    fn delete_static_pv(&mut self, rng: &mut Rng) -> Option<String> {
        let statics: Vec<_> = self.oracle.bystanders.iter_mut().filter(|bystander| bystander.pv.is_some()).collect();
        let name = rng.choice(statics)?.lose_pv()?;
        self.env().api.delete(&format!("/api/v1/persistentvolumes/{name}"));
        Some(format!("delete {name}"))
    }

    /// A later claim may get the directory, and so have it archived, but never erased.
    fn plant_a_file(&mut self, rng: &mut Rng) -> Option<String> {
        let path = self.some_path(rng);
        if self.oracle.tenancies.iter().any(|other| other.stage != Stage::Closed && contains(&other.path, &path)) {
            return None;
        }
        self.plant(&path, Fate::Moved, None);
        Some(format!("plant a file in {path}"))
    }
}

fn request(mebibytes: u32) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": format!("{mebibytes}Mi")}}}})
}
