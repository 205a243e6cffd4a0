//! What users and administrators do. A step that finds nothing to act on gives `None`, and another is drawn.

use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::merged;
use fastrand::Rng;
use serde_json::{Value, json};

use super::oracle::{Kind, Origin, Stage, Tenancy, contains, overlap};
use super::witness::Fate;
use super::world::{CLAIM_NAMES, POLICIES, World};
use crate::tenant::{annotated, clone_of, restore_from};

const ON_DELETE: &str = "nfs-provisioner/onDelete";

impl World<'_> {
    pub fn take_step(&mut self, rng: &mut Rng) {
        let done = loop {
            let done = match rng.u32(..100) {
                0..22 => self.make_claim(Origin::Empty, rng),
                22..28 => self.make_clone(rng),
                28..36 => self.make_restore(rng),
                36..60 => self.delete_claim(rng),
                60..64 => self.expand(rng),
                64..69 => self.flip_class(rng),
                69..72 => self.delete_or_make_class(rng),
                72..76 => self.flip_promise(rng),
                76..80 => self.flip_reclaim_policy(rng),
                80..83 => self.delete_pv(rng),
                83..85 => self.make_static_pv(rng),
                85..88 => self.delete_static_pv(rng),
                88..90 => self.plant_a_file(rng),
                _ => self.replicas.make_trouble(rng),
            };
            if let Some(done) = done {
                break done;
            }
        };
        self.note(done);
        // Some steps follow at once, some meet the controller at work, and some find it done.
        sleep(Duration::from_millis(rng.choice([0, 0, 10, 30, 100, 300]).unwrap()));
    }

    fn pick(&self, rng: &mut Rng, suits: impl Fn(&Tenancy) -> bool) -> Option<usize> {
        let tenancies = &self.oracle.tenancies;
        rng.choice((0..tenancies.len()).filter(|index| suits(&tenancies[*index])).collect::<Vec<_>>())
    }

    /// Paths that are equal, nested, or alike only as text; the last two lie on those of the nested class.
    fn some_path(&self, rng: &mut Rng) -> String {
        let nested = format!("{}/data", self.namespaces[0]);
        rng.choice(["a", "a/b", "a/b/c", "a/bb", "e", "e/f", "g", &self.namespaces[1], &nested]).unwrap().into()
    }

    fn some_class(&self, rng: &mut Rng, suits: impl Fn(Kind) -> bool) -> Option<Kind> {
        rng.choice(self.oracle.classes.keys().copied().filter(|kind| suits(*kind)).collect::<Vec<_>>())
    }

    fn make_claim(&mut self, origin: Origin, rng: &mut Rng) -> Option<String> {
        let (parent, patch, what) = match origin {
            Origin::Empty => (None, json!({}), String::new()),
            Origin::CloneOf(index) => {
                let source = &self.oracle.tenancies[index];
                (Some(source), clone_of(&source.claim.name), format!(", a clone of #{index}"))
            }
            Origin::RestoreOf(index) => {
                let old = &self.oracle.tenancies[index];
                (Some(old), restore_from(&old.claim.pv_name()), format!(", restoring #{index}"))
            }
        };
        let any_namespace = rng.choice(&self.namespaces)?;
        let namespace = parent.map_or(any_namespace, |parent| &parent.claim.namespace).clone();
        // Data that has a group of its own stays in the class that gives them.
        let keeps_group = |kind| parent.is_none_or(|parent| (parent.kind == Kind::Groups) == (kind == Kind::Groups));
        let (kind, name) = (self.some_class(rng, keeps_group)?, rng.choice(CLAIM_NAMES)?);
        let mut claimed = self.oracle.tenancies.iter().filter(|other| other.stage == Stage::Claimed);
        if claimed.any(|other| other.claim.namespace == namespace && other.claim.name == name) {
            return None;
        }

        let (chosen, mebibytes) = (self.some_path(rng), parent.map_or(1, |parent| parent.mebibytes));
        let own = json!({
            "metadata": {"namespace": namespace, "annotations": {"dir": chosen}},
            "spec": {"storageClassName": self.class_name(kind)},
        });
        let claim = self.env.claim_with(name, merged(merged(own, &patch), &request(mebibytes)));
        let path = match kind {
            Kind::Nested => format!("{namespace}/{name}"),
            Kind::Chosen | Kind::Shared => chosen,
            _ => claim.default_directory(),
        };
        let index = self.oracle.tenancies.len();
        let done = format!("claim #{index} {namespace}/{name} ({}), {kind:?}, at {path}{what}", claim.pv_name());
        // Most users wait a moment for their volume.
        let deadline = Instant::now() + Duration::from_millis(if rng.u8(..4) == 0 { 0 } else { 700 });
        while Instant::now() < deadline && self.env.volume_of(&claim).is_none() {
            sleep(Duration::from_millis(50));
        }
        self.oracle.tenancies.push(Tenancy { mebibytes, ..Tenancy::new(claim, kind, path, origin) });
        Some(done)
    }

    fn make_clone(&mut self, rng: &mut Rng) -> Option<String> {
        self.make_claim(Origin::CloneOf(self.pick(rng, Tenancy::is_live)?), rng)
    }

    fn make_restore(&mut self, rng: &mut Rng) -> Option<String> {
        let may_be_archived = |old: &Tenancy| {
            let has_data = old.files.first().is_some_and(|file| file.fate() != Fate::Erased);
            has_data && old.allowed > Fate::Kept && old.kind != Kind::Expiring
        };
        self.make_claim(Origin::RestoreOf(self.pick(rng, may_be_archived)?), rng)
    }

    fn delete_claim(&mut self, rng: &mut Rng) -> Option<String> {
        let index = self.pick(rng, |tenancy| tenancy.stage == Stage::Claimed)?;
        let tenancy = &mut self.oracle.tenancies[index];
        self.env.delete_claim(&tenancy.claim);
        tenancy.stage = Stage::Released;
        Some(format!("delete claim #{index}"))
    }

    fn expand(&mut self, rng: &mut Rng) -> Option<String> {
        let index =
            self.pick(rng, |tenancy| tenancy.is_live() && self.oracle.classes[&tenancy.kind].policy.is_some())?;
        let tenancy = &mut self.oracle.tenancies[index];
        let reply = self.env.api.request("PATCH", &tenancy.claim.api_path(), Some(&request(tenancy.mebibytes + 1)));
        // Admission refuses while its own cache lacks a class that was just made again.
        (reply.status != 403).then(|| reply.ok())?;
        tenancy.mebibytes += 1;
        Some(format!("expand #{index} to {}Mi", tenancy.mebibytes))
    }

    fn class_path(&self, kind: Kind) -> String {
        format!("/apis/storage.k8s.io/v1/storageclasses/{}", self.class_name(kind))
    }

    fn flip_class(&mut self, rng: &mut Rng) -> Option<String> {
        let kind =
            self.some_class(rng, |kind| kind != Kind::Expiring && self.oracle.classes[&kind].policy.is_some())?;
        let (policy, word) = rng.choice(POLICIES)?;
        self.env.api.patch(&self.class_path(kind), &annotated(ON_DELETE, word));
        self.oracle.set_class(kind, Some(policy));
        Some(format!("set class {kind:?} to {word}"))
    }

    fn delete_or_make_class(&mut self, rng: &mut Rng) -> Option<String> {
        if let Some(kind) = self.some_class(rng, |kind| self.oracle.classes[&kind].policy.is_none()) {
            self.make_class(kind, rng.choice(POLICIES)?);
            return Some(format!("class {kind:?} is back"));
        }
        let kind = self.some_class(rng, |kind| kind != Kind::Expiring)?;
        self.env.api.delete(&self.class_path(kind));
        self.oracle.set_class(kind, None);
        Some(format!("delete class {kind:?}"))
    }

    /// Changes a PV that is live, or that is Released and waits for an administrator.
    fn edit_pv(&mut self, rng: &mut Rng, edit: impl FnOnce(&mut Tenancy) -> Option<Value>) -> Option<String> {
        let is_kept = |tenancy: &Tenancy| tenancy.is_live() || (tenancy.stage == Stage::Released && tenancy.is_pinned);
        let index = self.pick(rng, |tenancy| is_kept(tenancy) && tenancy.kind != Kind::Expiring)?;
        let tenancy = &mut self.oracle.tenancies[index];
        let patch = edit(tenancy);
        let method = if patch.is_some() { "PATCH" } else { "DELETE" };
        let path = format!("/api/v1/persistentvolumes/{}", tenancy.claim.pv_name());
        let reply = self.env.api.request(method, &path, patch.as_ref());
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
        let path = self.some_path(rng);
        // Nothing can protect a PV that is made on a directory while that is being moved.
        let may_move =
            |other: &Tenancy| other.stage == Stage::Released || (other.is_pending() && other.origin != Origin::Empty);
        if self.oracle.tenancies.iter().any(|other| may_move(other) && overlap(&other.path, &path)) {
            return None;
        }
        let name = format!("{}-static-{}", self.env.id, self.oracle.bystanders.len());
        self.env.pv_with(&name, &path, json!({}));
        self.plant(&path, Fate::Kept, Some(name.clone()));
        Some(format!("make {name} at {path}"))
    }

    fn delete_static_pv(&mut self, rng: &mut Rng) -> Option<String> {
        let statics: Vec<_> = self.oracle.bystanders.iter_mut().filter(|bystander| bystander.pv.is_some()).collect();
        let bystander = rng.choice(statics)?;
        let name = bystander.pv.take()?;
        self.env.api.delete(&format!("/api/v1/persistentvolumes/{name}"));
        // A PV that came and went unseen leaves only a file in another's volume.
        bystander.allowed = if bystander.is_known { Fate::Moved } else { Fate::Erased };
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
