//! Which work each change in the cluster calls for.

use super::term::Term;
use crate::{
    cluster::cache::Changed,
    model::{
        kubernetes::objects::{Claim, Class, Phase, Volume},
        paths::names::volume_name,
        records::{proof::Proof, record::State},
    },
};

impl Term {
    pub(super) async fn follow_changes(&self) {
        let mut changes = self.cache.listen();
        self.cache.claims(|_| true).iter().for_each(|claim| self.on_claim(claim));
        self.cache
            .volumes(|volume| self.identity.owns_volume(volume))
            .iter()
            .for_each(|it| self.volumes.add(it.name.clone()));
        self.cache.classes().iter().for_each(|class| self.classes.add(class.name.clone()));
        while let Some(changed) = changes.recv().await {
            match changed {
                Changed::Claim(claim) => self.on_claim(&claim),
                Changed::Volume(volume) => self.on_volume(&volume),
                Changed::Class(class) => self.on_class(&class),
            }
        }
    }

    fn on_claim(&self, claim: &Claim) {
        let is_ours = claim.request.as_ref().is_some_and(|request| self.identity.answers_to(&request.provisioner));
        if is_ours || claim.growth.is_some() {
            self.claims.add(claim.id.key());
        }
        let key = self.key_of(&volume_name(&claim.id.uid).into());
        if is_ours && self.ledger.get(&key).is_some_and(|record| record.state == State::Creating) {
            self.records.add(key);
        }
    }

    fn on_volume(&self, volume: &Volume) {
        let is_gone = self.cache.volume(&volume.name).is_none();
        if self.identity.owns_volume(volume) {
            self.events.hold_back_successes();
            if is_gone {
                self.records.add(self.key_of(&volume.name));
            } else {
                self.volumes.add(volume.name.clone());
            }
            let claim = volume.bound_claim().and_then(|claim| self.cache.living_claim(claim));
            claim.filter(|claim| is_gone || claim.growth.is_some()).inspect(|claim| self.claims.add(claim.id.key()));
        }
        if is_gone || volume.phase == Phase::Released {
            self.wake_claims();
        }
        // Whatever contains it is shared from now on.
        let Some(path) = volume.holds.as_ref().filter(|_| !is_gone) else { return };
        for other in self.cache.volumes_near(path) {
            let contains = other.holds.as_ref().is_some_and(|theirs| theirs.contains(path));
            if contains && other.name != volume.name && other.proof != Some(Proof::Shared) {
                self.volumes.add(other.name.clone());
            }
        }
        for record in self.ledger.near(path) {
            if record.pv != volume.name && record.proof != Proof::Shared && record.directory().contains(path) {
                self.records.add(record.key());
            }
        }
    }

    fn on_class(&self, class: &Class) {
        self.classes.add(class.name.clone());
        let claims = self.cache.claims(|claim| claim.request.as_ref().is_some_and(|it| it.class == class.name));
        claims.iter().for_each(|claim| self.on_claim(claim));
        let depends = |it: &Volume| *it.spec.class == class.name && (it.is_due() || it.spec.on_delete.is_none());
        self.cache.volumes(depends).iter().for_each(|volume| self.volumes.add(volume.name.clone()));
        let expiring = self.ledger.select(|it| *it.spec.class == class.name && it.retention_seconds.is_some());
        expiring.iter().for_each(|record| self.records.add(record.key()));
    }
}
