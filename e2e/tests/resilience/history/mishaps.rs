//! How each mishap begins and ends. Most set up the case in which they are most dangerous, since chance seldom would.

use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::{Backup, EtcdBackup, until};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::oracle::{Kind, Origin, Stage, Tenancy};
use super::paths::spellings;
use super::plan::{ClockError, Leader, Mishap};
use super::rollback::{EtcdState, ExportState};
use super::steps::{Wish, plain_paths};
use super::world::World;
use crate::tenant::record;

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Long enough for a controller that is well to provision or reclaim a volume.
const A_WHILE: Duration = Duration::from_millis(1500);

/// What is left to do of a mishap that has begun.
pub enum Ending {
    /// The index is that of a volume in the backup, whose data the restore will put at another's path.
    RestoreExport(Leader, Backup, ExportState, usize),
    RestoreEtcd(Leader, EtcdBackup, EtcdState),
    MakeRoom,
    SetClockRight,
    /// The claim of the tenancy with this index.
    DeleteClaim(usize),
    ReturnToFirstCluster,
    Nothing,
}

impl World<'_> {
    /// Gives `None` if the mishap finds nothing to befall yet.
    pub fn begin_mishap(&mut self, mishap: Mishap, rng: &mut Rng) -> Option<Ending> {
        let ending = match mishap {
            Mishap::ExportRollback(leader) => self.back_export_up(leader, rng),
            Mishap::EtcdRollback(leader) => self.back_etcd_up(leader, rng),
            Mishap::FullExport => self.fill_export(rng),
            Mishap::WrongClock(error) => self.set_clock_wrong(error, rng),
            Mishap::SourceDeletedMidCopy => self.delete_source_mid_copy(rng),
            Mishap::TwoSpellings => self.claim_two_spellings(rng),
            Mishap::SecondCluster => self.turn_to_second_cluster(rng),
        };
        self.observe();
        ending
    }

    pub fn end_mishap(&mut self, ending: Ending, rng: &mut Rng) {
        match ending {
            Ending::RestoreExport(leader, backup, state, first) => {
                let successor = self.take_path_of(first, rng);
                self.restore_export(leader, &backup, &state);
                if let Some(successor) = successor {
                    self.await_record(successor);
                    self.release_if_claimed(successor);
                }
            }
            Ending::RestoreEtcd(leader, backup, state) => self.restore_etcd(leader, &backup, &state),
            Ending::MakeRoom => {
                // A restart loses the records that wait for room.
                self.restart_all();
                self.make_room();
            }
            Ending::SetClockRight => {
                self.set_clock(SignedDuration::ZERO);
                self.look_at_archives();
            }
            Ending::DeleteClaim(index) => self.release_if_claimed(index),
            Ending::ReturnToFirstCluster => self.turn_to(0),
            Ending::Nothing => {}
        }
        self.observe();
    }

    fn release_if_claimed(&mut self, index: usize) {
        let tenancy = &self.oracle.tenancies[index];
        if tenancy.stage == Stage::Claimed && tenancy.cluster == self.active {
            self.release(index);
        }
    }

    /// A claim on a path that nothing has used, in a class that erases. Its volume will have proof.
    fn wish_with_proof(&mut self, kind: Kind, rng: &mut Rng) -> Option<Wish> {
        let wish = self.some_wish(Origin::Empty, rng)?;
        self.make_class_erase(kind);
        Some(Wish { kind, dir: format!("unused-{}", self.oracle.tenancies.len()), ..wish })
    }

    /// Nothing can keep such a claim Pending but a full export.
    fn volume_with_proof(&mut self, kind: Kind, rng: &mut Rng) -> Option<usize> {
        (!self.oracle.is_export_full).then_some(())?;
        let wish = self.wish_with_proof(kind, rng)?;
        let index = self.claim(wish, Duration::ZERO);
        self.await_volume(index);
        Some(index)
    }

    fn await_volume(&mut self, index: usize) {
        until(&format!("#{index} to be Bound"), || {
            self.observe();
            self.oracle.tenancies[index].was_bound
        });
    }

    /// A record that is written again from memory could claim a proof that the restore has made false.
    fn await_record(&mut self, index: usize) {
        until(&format!("the record of #{index} to be written again"), || {
            self.observe();
            let tenancy = &self.oracle.tenancies[index];
            let needs_record = tenancy.is_live() && self.env().export.has(&tenancy.path);
            !needs_record || !record(self.env(), &tenancy.claim.pv_name()).is_null() || self.oracle.is_export_full
        });
    }

    /// With the replicas paused or stopped, waits until the oracle knows of every volume that they have made.
    fn catch_up(&mut self) {
        // A request that has been sent still arrives.
        sleep(Duration::from_millis(300));
        until("every claim that has a PV to be Bound", || {
            self.observe();
            !self.oracle.tenancies.iter().any(|it| it.is_pending() && self.env().pv(&it.claim.pv_name()).is_some())
        });
    }

    /// A running leader first comes to rest, since no controller can guard a call that is under way against a restore.
    fn prepare_to_restore(&mut self, leader: Leader) {
        match leader {
            Leader::Running => self.come_to_rest(),
            Leader::Stopped => {
                self.replicas().stop();
                self.catch_up();
            }
        }
    }

    fn back_export_up(&mut self, leader: Leader, rng: &mut Rng) -> Option<Ending> {
        let first = self.volume_with_proof(Kind::Chosen, rng)?;
        if rng.bool() {
            self.promise_archive(first);
        }
        self.replicas().pause();
        self.catch_up();
        let backup = self.env().export.backup();
        let state = self.oracle.export_state();
        self.note("back the export up".into());
        self.replicas().carry_on();
        Some(Ending::RestoreExport(leader, backup, state, first))
    }

    fn take_path_of(&mut self, first: usize, rng: &mut Rng) -> Option<usize> {
        self.make_class_erase(Kind::Chosen);
        self.release_if_claimed(first);
        let first = &self.oracle.tenancies[first];
        let wish = Wish {
            kind: Kind::Chosen,
            namespace: first.claim.namespace.clone(),
            name: self.free_name(&first.claim.namespace, rng)?,
            dir: first.path.clone(),
            origin: Origin::Empty,
        };
        Some(self.claim(wish, A_WHILE))
    }

    fn restore_export(&mut self, leader: Leader, backup: &Backup, state: &ExportState) {
        self.prepare_to_restore(leader);
        // The pause is far shorter than the Lease, and lets the oracle find the files before anything moves them.
        self.replicas().pause();
        backup.restore();
        self.oracle.roll_export_back(state);
        self.restored_paths.extend(self.env().export.tree().into_keys());
        self.note(format!("restore the export, with the leader {leader:?}"));
        self.replicas().carry_on();
    }

    fn back_etcd_up(&mut self, leader: Leader, rng: &mut Rng) -> Option<Ending> {
        self.pick(rng, Tenancy::is_live)?;
        let wish = self.wish_with_proof(Kind::Plain, rng)?;
        self.replicas().pause();
        // These claims are Pending in the backup, and meet their own data or archive after the restore.
        let archived = self.claim(wish, Duration::ZERO);
        self.make_clone(rng);
        self.make_restore(rng);
        self.catch_up();
        let ending = Ending::RestoreEtcd(leader, self.env().cluster.backup(), self.oracle.etcd_state());
        self.note("back etcd up".into());
        self.replicas().carry_on();
        self.come_to_rest();
        self.promise_archive(archived);
        self.release(archived);
        Some(ending)
    }

    fn restore_etcd(&mut self, leader: Leader, backup: &EtcdBackup, state: &EtcdState) {
        self.prepare_to_restore(leader);
        self.oracle.roll_etcd_back(state);
        self.env().cluster.restore(backup);
        self.note(format!("restore etcd, with the leader {leader:?}"));
        self.replicas().carry_on();
    }

    fn fill_export(&mut self, rng: &mut Rng) -> Option<Ending> {
        let index = self.pick(rng, Tenancy::is_live)?;
        self.replicas().fill_export();
        self.oracle.is_export_full = true;
        self.note("the export is full".into());
        // Someone tries to free space.
        self.release(index);
        self.linger();
        Some(Ending::MakeRoom)
    }

    /// Makes an archive whose retention seems to be over, either by the wrong clock or once that is right again.
    fn set_clock_wrong(&mut self, error: ClockError, rng: &mut Rng) -> Option<Ending> {
        let index = self.volume_with_proof(Kind::Plain, rng)?;
        self.promise_archive(index);
        match error {
            ClockError::In1970 => self.set_clock(Timestamp::UNIX_EPOCH.duration_since(Timestamp::now())),
            ClockError::YearsBehind => self.set_clock(YEAR * -3),
            ClockError::YearAhead => {}
        }
        self.release(index);
        self.linger();
        if error == ClockError::YearAhead {
            self.set_clock(YEAR);
            self.look_at_archives();
        }
        Some(Ending::SetClockRight)
    }

    fn set_clock(&mut self, offset: SignedDuration) {
        self.clock.set_off_by(offset);
        self.note(format!("set the clock off by {} days", offset.as_hours() / 24));
    }

    /// A new leader looks at every archive at once. An old one would take half a minute.
    fn look_at_archives(&mut self) {
        self.restart_all();
        self.linger();
    }

    /// Rule 15: the source stays while the copy is held up, and the clone then gets all of it.
    fn delete_source_mid_copy(&mut self, rng: &mut Rng) -> Option<Ending> {
        (self.replicas().is_well() && !self.oracle.is_export_full).then_some(())?;
        let source = self.pick(rng, |it| it.is_live() && it.has_data_at_home() && !it.is_pinned)?;
        let wish = self.some_wish(Origin::CloneOf(source), rng).filter(|wish| !wish.kind.has_pattern())?;
        self.policy(wish.kind)?;
        let name = self.oracle.tenancies[source].files[0].name.clone();
        let copy = self.replicas().hold_copy_of(&name);
        let clone = self.claim(wish, Duration::ZERO);
        if !copy.is_reached_within(4 * A_WHILE) {
            copy.gate.open();
            return None;
        }
        self.note(format!("  the copy for #{clone} is held up"));
        self.release(source);
        if rng.bool() {
            self.restart_all();
        }
        let deadline = Instant::now() + A_WHILE;
        until("the source to have been left alone", || {
            self.observe();
            assert!(self.oracle.tenancies[source].is_at_home(), "#{source} was reclaimed while #{clone} copied it");
            Instant::now() > deadline
        });
        copy.gate.open();
        self.await_volume(clone);
        Some(Ending::Nothing)
    }

    fn claim_two_spellings(&mut self, rng: &mut Rng) -> Option<Ending> {
        self.policy(Kind::Chosen)?;
        let spellings = spellings(&rng.choice(plain_paths(&self.namespaces))?);
        let namespace = rng.choice(&self.namespaces)?.clone();
        let mut indexes = Vec::new();
        for dir in &spellings[..2] {
            let name = self.free_name(&namespace, rng)?;
            let wish = Wish {
                kind: Kind::Chosen,
                namespace: namespace.clone(),
                name,
                dir: dir.clone(),
                origin: Origin::Empty,
            };
            let index = self.claim(wish, 2 * A_WHILE);
            self.observe();
            if !self.oracle.tenancies[index].is_live() {
                self.release(index);
                return None;
            }
            indexes.push(index);
        }
        rng.choice(indexes).map(Ending::DeleteClaim)
    }

    fn turn_to_second_cluster(&mut self, rng: &mut Rng) -> Option<Ending> {
        let neighbour = self.pick(rng, |it| it.is_live() && it.kind.has_pattern())?;
        let dir = self.oracle.tenancies[neighbour].path.clone();
        let namespace = rng.choice(&self.namespaces)?.clone();
        self.turn_to(1);
        // One claim must wait for the first cluster's volume, and the other shares its directory.
        for kind in [Kind::Chosen, Kind::Shared] {
            if let Some(name) = self.free_name(&namespace, rng) {
                let wish = Wish { kind, namespace: namespace.clone(), name, dir: dir.clone(), origin: Origin::Empty };
                self.claim(wish, A_WHILE);
                self.observe();
            }
        }
        Some(Ending::ReturnToFirstCluster)
    }

    /// Clusters share no lock, so one comes to rest before the other's users act.
    fn turn_to(&mut self, cluster: usize) {
        self.come_to_rest();
        self.active = cluster;
        self.note(format!("turn to cluster {cluster}"));
    }
}
