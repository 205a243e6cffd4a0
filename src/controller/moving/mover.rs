//! The way that one step of a move takes, and the PVs that it makes.

use std::{collections::HashMap, time::Instant};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    controller::{
        cut_over::{CutOver, CutOverRequest},
        limits::limiter::Limiter,
        mounts::MountedExport,
        task::Conversation,
        view::ClusterView,
    },
    export::Export,
    model::{
        commands::{
            protocol::{MoveOrder, MoveTarget},
            rows::Transfer,
        },
        cut_over::manifest::{of_kind, relocated},
        error::ReconcileError,
        kubernetes::objects::{Class, Volume},
        moving::{bystanders::Bystanders, group::Group},
        paths::exports::{ExportId, Location},
        space::Space,
    },
};

/// How the data comes to be on the new export.
#[derive(Clone, Copy)]
pub enum Method<'a> {
    Copy(&'a MountedExport),
    /// It is there already, perhaps under another address.
    InPlace,
    /// The administrator has put it there.
    NoCopy,
}

/// What each export had free when the plan began, and what the steps so far leave of that.
pub type Room = Mutex<HashMap<ExportId, Option<(u64, Space)>>>;

/// As they were at that time.
pub type ListedBystanders = tokio::sync::Mutex<Option<(Instant, Bystanders)>>;

#[derive(Clone)]
pub struct Mover<'a> {
    pub talk: Conversation<'a>,
    pub order: &'a MoveOrder,
    /// The export that is left, which need not be mounted.
    pub from: ClusterView,
    pub to: &'a MountedExport,
    pub method: Method<'a>,
    pub room: &'a Room,
    pub bystanders: &'a ListedBystanders,
}

/// The provisioner of the kind of PV that the class gives, if the volume is of the other kind and can change.
pub fn other_kind<'c>(view: &ClusterView, volume: &Volume, class: &'c Class) -> Option<&'c str> {
    let needs_driver =
        volume.spec.disk.is_some() || volume.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
    let is_csi = view.identity.is_driver(&class.provisioner);
    (is_csi != volume.spec.driver.is_some() && (is_csi || !needs_driver)).then_some(&class.provisioner)
}

impl<'a> Mover<'a> {
    pub fn cut_over(&self) -> CutOver<'a> {
        CutOver::on(self.talk.leadership, self.to)
    }

    pub fn limiter(&self) -> Limiter<'a> {
        Limiter { view: &self.to.view, store: self.to.store(), events: self.talk.leadership.events }
    }

    pub fn is_between_exports(&self) -> bool {
        self.from.export.id != self.to.id()
    }

    /// The export that is left, if it is another directory and is mounted. It may hang.
    pub fn source(&self) -> Option<&'a MountedExport> {
        self.talk.leadership.mounts.get(self.from.export.id).ok().filter(|source| !source.shares_store_with(self.to))
    }

    pub fn new_kind(&self, volume: &Volume) -> Option<String> {
        let class = self.from.own_class(&volume.spec.class).filter(|_| self.order.to == MoveTarget::Class)?;
        other_kind(&self.from, volume, &class).map(String::from)
    }

    /// Those that its class has now, since the old server's may not fit the new one. A volume that is sent away from
    /// its class's export takes those of a class of the export that it goes to.
    pub fn new_mount_options(&self, volume: &Volume) -> Option<Vec<String>> {
        let view = &self.to.view;
        let own = view.own_class(&volume.spec.class)?;
        let is_sent_away = matches!(self.order.to, MoveTarget::Export(_));
        Some(if is_sent_away { view.mount_options_for(&own) } else { own.mount_options.clone() })
    }

    pub fn remake(&self, volume: &Volume, old: &Value) -> Value {
        let view = &self.to.view;
        let at = Location { export: view.export.id, path: self.from.locate(volume).unwrap_or_default() };
        let new = relocated(old, view.address(), &at.path, self.new_mount_options(volume).as_deref());
        match self.new_kind(volume) {
            Some(provisioner) => of_kind(new, &provisioner, &view.identity, &at, volume.spec.gid),
            None => new,
        }
    }

    pub fn request_for<'r>(
        &'r self,
        groups: &[Group],
        remake: &'r dyn Fn(&Volume, &Value) -> Value,
    ) -> CutOverRequest<'r> {
        CutOverRequest {
            volumes: groups.iter().flat_map(Group::volumes).map(|(volume, _)| volume.clone()).collect(),
            remake,
            downtime: self.order.downtime,
            is_server_dead: matches!(self.method, Method::NoCopy) && self.source().is_none_or(|it| it.check().is_err()),
            replies: self.talk.replies,
        }
    }

    /// Fails if the new export has no room for this, after the steps before it.
    pub async fn transfer(&self, kind: &str, size_bytes: u64, needed_bytes: u64) -> Result<Transfer, ReconcileError> {
        let status = self.to.unless_hung(self.to.store().mount.run(Export::inspect)).await?;
        let mut room = self.room.lock();
        let now = Space::reported(status.size, status.free).map(|space| (space.free, space));
        let left = room.entry(self.to.id()).or_insert(now);
        if let Some((_, space)) = left {
            *space = space.after(needed_bytes)?;
        }
        let (from, to) = ((&*self.from.export).into(), (&**self.to.named()).into());
        Ok(Transfer { kind: kind.into(), from, to, size_bytes, needed_bytes, free_bytes: left.map(|(free, _)| free) })
    }
}
