//! One step of `move`: directories are copied, and their PVs are replaced in one cut-over.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use bytesize::ByteSize;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    copy::GroupCopy,
    mover::{Method, Mover},
    plan::Estimate,
};
use crate::{
    controller::{
        cut_over::LastChanges,
        departure,
        mounts::MountedExport,
        task::{Task, check_agreed, step_row},
    },
    model::{
        commands::{
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        cut_over::{
            check::to_evict,
            intent::{Intent, Kind, Swap},
        },
        error::ReconcileError,
        moving::{
            group::{Group, Item},
            receipt::Receipt,
            records::{carried, is_of_unrecorded, of_unrecorded, of_volume},
        },
        paths::{exports::NamedExport, names::digest},
        records::{live::live_record, record::Record},
    },
    store::{handle::Store, mirror},
    telemetry::metrics::Operation,
};

/// The old export gets its marks later if it does not answer now.
const MARKING_DEADLINE: Duration = Duration::from_secs(5);

/// Several groups are in one step only if a pod uses volumes of each.
pub struct MoveGroups<'a> {
    pub mover: Mover<'a>,
    pub groups: Vec<Group>,
}

impl Task for MoveGroups<'_> {
    fn subject(&self) -> String {
        let tops = Vec::from_iter(
            self.groups.iter().map(|group| (&group.top, group.volumes().next().map(|(it, _)| &it.name))),
        );
        digest(&format!("{} {tops:?}", self.mover.from.export.name))
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.facts(), self.subjects(), self.mover.to.unless_hung(self.step()).await))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.facts(), agreed)?;
        self.mover.talk.counted(Operation::Move, self.carry_out()).await
    }
}

impl MoveGroups<'_> {
    pub fn subjects(&self) -> Vec<String> {
        self.groups.iter().flat_map(Group::subjects).collect()
    }

    /// They change if the step comes to be about other PVs, or another export.
    fn facts(&self) -> String {
        let uids = Vec::from_iter(self.groups.iter().flat_map(Group::volumes).map(|(volume, _)| &volume.uid));
        digest(&format!("{} {} {uids:?}", self.subject(), self.mover.to.named()))
    }

    fn places(&self, on: &NamedExport) -> String {
        Vec::from_iter(self.groups.iter().map(|group| on.place(&group.top))).join(" and ")
    }

    async fn check(&self) -> Result<(), ReconcileError> {
        for group in &self.groups {
            self.mover.check_group(group)?;
            self.mover.check_bystanders(group).await?;
            self.mover.check_fence(group).await?;
            self.mover.check_mount_options(group).await?;
        }
        Ok(())
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let Self { mover, groups } = self;
        self.check().await?;
        let (_, users) =
            mover.cut_over().check(&mover.request_for(groups, &|volume, old| mover.remake(volume, old))).await?;
        let mut estimate = Estimate::default();
        for group in groups {
            mover.plan_group(group, &mut estimate).await?;
        }
        let Estimate { mut notes, size_bytes, needed_bytes } = estimate;
        notes.dedup();
        let top = groups.iter().flat_map(|group| &group.items).min_by_key(|item| !matches!(item, Item::Volume(..)));
        let to = self.places(mover.to.named());
        let (action, copy) = match mover.method {
            Method::InPlace => (format!("bind it to {to}, which is the same directory, so nothing is copied"), None),
            Method::NoCopy if mover.order.from_backups => (
                format!("restore {} from backups to {to}", ByteSize(size_bytes)),
                Some(mover.transfer(top.map_or("", Item::kind), size_bytes, size_bytes).await?),
            ),
            Method::NoCopy => (format!("bind it to what is at {to}"), None),
            Method::Copy(_) => (
                format!("copy {} from {} to {to}", ByteSize(size_bytes), self.places(&mover.from.export)),
                Some(mover.transfer(top.map_or("", Item::kind), size_bytes, needed_bytes).await?),
            ),
        };
        let id = if let Some(Item::Recorded(record)) = top { Some(record.id()) } else { None };
        let pods = to_evict(&users).map(|user| user.pod.clone()).collect();
        Ok(Step { id, action: Some(action), notes, pods, copy, ..Step::default() })
    }

    /// Returns what to tell the administrator.
    async fn carry_out(&self) -> Result<String, ReconcileError> {
        let Self { mover, groups } = self;
        let names = groups.iter().flat_map(Group::volumes).map(|(volume, _)| volume.name.clone());
        let tops = groups.iter().map(|group| format!("{}/", group.top).into());
        let _reserved = mover.talk.leadership.cut_overs.reserve(names.chain(tops.collect::<BTreeSet<_>>()))?;
        self.check().await?;
        let mut said = format!("moved to {}", self.places(mover.to.named()));
        let check_again = || async {
            for group in groups {
                match mover.method {
                    Method::NoCopy => drop(mover.check_copies(group).await?),
                    _ => mover.check_present(group).await?,
                }
            }
            Ok::<_, ReconcileError>(())
        };
        let arrivals = &mover.to.store().arrivals;
        let volumes = groups.iter().flat_map(Group::volumes);
        let uncompared = volumes.map(|(it, _)| Receipt::of_uncompared(&it.name, &mover.from.export.address)).collect();
        if let Method::Copy(source) = mover.method {
            for archive in Box::pin(self.copy(source)).await? {
                said += &format!(". What was there before, and differed, is the archive {}", archive.id());
            }
            // They are of an attempt that was undone. One that stays only keeps the old directory in the lists.
            drop(arrivals.bury(uncompared).await);
        } else {
            for group in groups.iter().filter(|_| mover.order.from_backups && matches!(mover.method, Method::NoCopy)) {
                let archive = Box::pin(mover.restore_from_backups(group)).await?;
                said.extend(archive.map(|archive| format!(". What was there before is the archive {}", archive.id())));
            }
            check_again().await?;
            let mut records = Vec::new();
            if matches!(mover.method, Method::NoCopy) {
                arrivals.note(uncompared).await;
                records = self.records(mover.to.store(), false);
            }
            self.rebind(Vec::new(), records, LastChanges { pass: Box::pin(check_again()), ..LastChanges::default() })
                .await?;
        }
        if let Some(source) = mover.source().filter(|source| source.check_read().is_ok()) {
            for archive in timeout(MARKING_DEADLINE, self.leave(source)).await.unwrap_or_default() {
                said += &match (&groups[..], archive.claim_name()) {
                    ([_, _, ..], Some(claim)) => {
                        format!(". The old directory of {claim} is the archive {}", archive.id())
                    }
                    _ => format!(". Its old directory is the archive {}", archive.id()),
                };
            }
        }
        Ok(said)
    }

    /// The records for the new export. `known` has those that the data comes with.
    fn records(&self, known: &Store, is_checked: bool) -> Vec<Record> {
        let identity = &self.mover.from.identity;
        let of_volumes = self.groups.iter().flat_map(Group::volumes).map(|(volume, path)| {
            of_volume(volume, path, known.records.of_volume(&volume.name).as_deref(), is_checked, identity)
        });
        // What an erase has left comes along as a directory, and nothing goes on with that erase.
        let is_carried =
            |it: &&Arc<Record>| identity.owns_record(it) && it.directory().is_recordable() && !is_of_unrecorded(it);
        let others = self.groups.iter().flat_map(Group::records).filter(is_carried);
        of_volumes.chain(others.map(|record| carried(record, Timestamp::now()))).collect()
    }

    async fn rebind(
        &self,
        swaps: Vec<Swap>,
        records: Vec<Record>,
        last: LastChanges<'_>,
    ) -> Result<(), ReconcileError> {
        let Self { mover, groups } = self;
        let remake = |volume: &_, old: &_| mover.remake(volume, old);
        let request = mover.request_for(groups, &remake);
        let check_groups = || groups.iter().try_for_each(|group| mover.check_group(group));
        let volumes = mover.cut_over().await_check(&request, check_groups).await?;
        for group in groups {
            mover.check_bystanders(group).await?;
        }
        let purpose = format!("the move to {}", mover.to.view.address());
        let intent = Intent { swaps, records, ..Intent::new(&mover.from.identity, Kind::Move, purpose, volumes) };
        mover.cut_over().switch(intent, &request, last).await
    }

    /// Returns the archives of what was in the way.
    async fn copy(&self, source: &MountedExport) -> Result<Vec<Record>, ReconcileError> {
        let Self { mover, groups } = self;
        let store = mover.to.store();
        let mut copies = Vec::new();
        for group in groups {
            copies.push(GroupCopy::prepare(mover, source, group).await?);
        }
        let records = self.records(source.store(), true);
        let mut archives = Vec::new();
        if let [copy] = &copies[..]
            && !copy.group.has_volume()
        {
            if copy.has_changed {
                copy.last_pass().await?;
            }
            for record in &records {
                archives.extend(mover.make_way_for(source, copy.group, record).await?);
            }
            copy.check_vacant().await?;
            mirror::rename_into_place(store, &copy.group.top, copy.swap().incoming, &records).await?;
            let receipts = records.iter().map(|record| Receipt::of_volume(&record.pv));
            store
                .arrivals
                .note(receipts.chain(records.is_empty().then(|| Receipt::of_directory(&copy.group.top))).collect())
                .await;
        } else {
            let pass = async {
                for copy in &copies {
                    copy.last_pass().await?;
                }
                Ok(())
            };
            let check = async {
                for copy in &copies {
                    copy.check_vacant().await?;
                }
                Ok(())
            };
            let swaps = copies.iter().map(GroupCopy::swap).collect();
            self.rebind(swaps, records, LastChanges { pass: Box::pin(pass), check: Box::pin(check) }).await?;
        }
        for copy in &copies {
            archives.extend(copy.set_aside().await);
        }
        Ok(archives)
    }

    /// Returns the archives that the old directories have become. The old export's workers finish what fails here.
    async fn leave(&self, source: &MountedExport) -> Vec<Record> {
        let (identity, records) = (&self.mover.from.identity, &source.store().records);
        let mut archives = Vec::new();
        for group in &self.groups {
            let mut marked = Vec::new();
            let mut volumes = Vec::new();
            for item in &group.items {
                match item {
                    Item::Volume(volume, path) => match records.of_volume(&volume.name) {
                        Some(record) => volumes.extend((!record.has_left_its_path()).then_some(record)),
                        None => marked.push(live_record(volume, path, None, identity)),
                    },
                    Item::Recorded(record) if identity.owns_record(record) && !record.is_moved_away => {
                        marked.push(Record::clone(record))
                    }
                    Item::Unrecorded(path) if path.is_recordable() => marked.push(of_unrecorded(path, identity)),
                    Item::Recorded(_) | Item::Unrecorded(_) => {}
                }
            }
            drop(departure::mark(source, &group.top, marked).await);
            // A directory can become an archive only after those inside it have been marked.
            volumes.sort_by_key(|record| Reverse(record.path.names().count()));
            for record in volumes {
                archives
                    .extend(departure::leave(self.mover.talk.leadership.mounts, source, &record).await.ok().flatten());
            }
        }
        archives
    }
}
