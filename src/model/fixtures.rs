//! Objects for unit tests: claim `app/data` on `nas:/srv/nfs`.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};

use super::{
    backups::{
        catalog::Catalog,
        description::{Backup, Description},
    },
    kubernetes::{
        identity::Identity,
        objects::{ClaimRef, Class, Phase, ReclaimPolicy, Request, Volume, VolumeSpec},
    },
    paths::{
        address::Address,
        export_path::ExportPath,
        exports::{ExportId, Exports, Mode, NamedExport},
        names,
    },
    provision::{error::PlanError, plan::ProvisionPlan},
    records::{
        holder::{Hold, Holder},
        proof::Proof,
        record::{Record, State, VERSION},
    },
    snapshots::{
        snapshot::{Snapshot, folder_of},
        tiers::Tiers,
    },
};

pub const PV: &str = "pvc-11111111-2222-3333-4444-555555555555";
pub const CLUSTER: &str = "aaaaaaaa-2222-3333-4444-555555555555";
const PROVISIONER: &str = "example.com/nfs";

/// A fixed seed, unless `PROPTEST_RNG_SEED` gives another.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}

pub fn path(text: &str) -> ExportPath {
    ExportPath::parse(text).unwrap()
}

pub fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn address() -> Address {
    Address::new("nas".into(), "/srv/nfs".into(), vec![])
}

/// With a further export named `second`, at this `server:/path`.
pub fn exports_with(second: &str, mode: Mode) -> Exports {
    let (server, path) = second.split_once(':').unwrap();
    let second = NamedExport {
        id: ExportId(1),
        name: "second".into(),
        address: Address::new(server.into(), path.into(), vec![]),
        mode,
        mount_path: Some("/second".into()),
        is_lost: false,
        chart_key: "extraExports[0]".into(),
    };
    Exports::new(address(), "/mnt".into(), [second])
}

pub fn identity() -> Identity {
    Identity {
        provisioner: PROVISIONER.into(),
        aliases: vec![],
        driver: Some("nfs.example.com".into()),
        cluster: CLUSTER.into(),
        adopted_clusters: vec![],
        exports: Exports::new(address(), "/mnt".into(), []),
    }
}

pub fn claim_ref() -> ClaimRef {
    ClaimRef { namespace: "app".into(), name: "data".into(), uid: PV[4..].into() }
}

pub fn request(annotations: &[(&str, &str)]) -> Request {
    Request { class: "nfs".into(), annotations: map(annotations), ..Request::default() }
}

pub fn class(parameters: &[(&str, &str)]) -> Class {
    Class { name: "nfs".into(), provisioner: PROVISIONER.into(), parameters: map(parameters), ..Class::default() }
}

pub fn try_plan(pattern: &str, request: &Request) -> Result<ProvisionPlan, PlanError> {
    ProvisionPlan::new(&claim_ref(), request, &class(&[("pathPattern", pattern)]), &identity()).map(Option::unwrap)
}

pub fn plan(pattern: &str) -> ProvisionPlan {
    try_plan(pattern, &request(&[])).unwrap()
}

pub fn volume(at: &str, on_delete: Option<&str>) -> Volume {
    let spec = VolumeSpec {
        reclaim_policy: ReclaimPolicy::Delete,
        on_delete: on_delete.map(Into::into),
        ..VolumeSpec::default()
    };
    Volume {
        name: PV.into(),
        provisioner: Some(PROVISIONER.into()),
        cluster: Some(CLUSTER.into()),
        proof: Some(Proof::Sole),
        phase: Phase::Released,
        has_finalizer: true,
        label: Some(identity().label().into()),
        claim: Some(Arc::new(claim_ref())),
        spec: Arc::new(spec),
        nfs: Some(("nas".into(), format!("/srv/nfs/{at}").into())),
        holds: identity().exports.held_by("nas", &format!("/srv/nfs/{at}")),
        ..Volume::default()
    }
}

pub fn record(at: &str) -> Record {
    Record {
        version: VERSION,
        provisioner: PROVISIONER.into(),
        cluster: CLUSTER.into(),
        pv: PV.into(),
        claim: Some(Arc::new(claim_ref())),
        path: path(at),
        proof: Proof::Sole,
        ..Record::default()
    }
}

pub fn archive(of: &str) -> Record {
    let location = names::archive_paths(&path(of), PV).next();
    Record { state: State::Archived, location, released_at: Some(Timestamp::UNIX_EPOCH), ..record(of) }
}

/// Snapshot `number` was taken after that many hours.
pub fn snapshot(number: u64, kept: Option<u16>) -> Snapshot {
    Snapshot {
        version: 1,
        id: format!("{number:012x}").into(),
        provisioner: PROVISIONER.into(),
        cluster: CLUSTER.into(),
        pv: PV.into(),
        number,
        claim: "data".into(),
        kept: kept.map(Tiers::last),
        taken_at: Timestamp::UNIX_EPOCH + std::time::Duration::from_hours(number),
        folder: folder_of("app", "data"),
        ..Snapshot::default()
    }
}

/// Of the site `home`, and sent from snapshot `number`.
pub fn backup(number: u64, lineage: &str) -> Backup {
    Backup {
        site: "home".into(),
        namespace: "app".into(),
        lineage: lineage.into(),
        snapshot: snapshot(number, Some(7)).into(),
        data: Some(format!("data-{number}").into()),
        ..Backup::default()
    }
}

pub fn catalog(backups: impl IntoIterator<Item = Backup>) -> Catalog {
    let add = |catalog: Catalog, backup: Backup| catalog.with(backup.id().into(), Description::Backup(backup.into()));
    backups.into_iter().fold(Catalog::new("home".into()), add)
}

pub fn holder(hold: Hold, at: &str) -> Holder {
    Holder {
        hold,
        pv: "other".into(),
        path: path(at),
        namespace: Some("app".into()),
        cluster: None,
        gid: None,
        is_disk: false,
        is_doomed: false,
        is_moved_away: false,
    }
}
