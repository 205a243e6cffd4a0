//! Prometheus metrics. `docs/monitoring.md` lists them.

use std::{
    collections::HashMap,
    iter,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder, exponential_buckets,
    proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::model::{
    commands::protocol::BackupStatus,
    kubernetes::objects::ClaimRef,
    quota::enforcement::InForce,
    records::record::{Record, Usage},
    settings::values::bytes,
    space::Space,
};

#[derive(Clone, Copy)]
pub enum Operation {
    Provision,
    Reclaim,
    Expand,
    Expire,
    Measure,
    Snapshot,
    Restore,
    Move,
    Adopt,
    Backup,
}

const PREFIX: &str = "nfs_provisioner";
const OPERATIONS: [&str; 10] =
    ["provision", "reclaim", "expand", "expire", "measure", "snapshot", "restore", "move", "adopt", "backup"];
const RESULTS: [&str; 2] = ["success", "failure"];

type Records = Vec<Arc<Record>>;
/// A metric's name, its help, and its value for a volume.
type Family<T> = (&'static str, &'static str, fn(&T) -> f64);

/// What gives the labels of a volume's series.
trait OfVolume {
    fn claim(&self) -> &ClaimRef;
    fn pv(&self) -> &str;
    fn pod(&self) -> Option<&str> {
        None
    }
}

/// A volume that has been measured.
struct Measured {
    record: Arc<Record>,
    claim: Arc<ClaimRef>,
    usage: Usage,
}

impl OfVolume for Measured {
    fn claim(&self) -> &ClaimRef {
        &self.claim
    }

    fn pv(&self) -> &str {
        &self.record.pv
    }
}

impl OfVolume for ScheduleAge {
    fn claim(&self) -> &ClaimRef {
        &self.claim
    }

    fn pv(&self) -> &str {
        &self.pv
    }
}

impl OfVolume for Limited {
    fn claim(&self) -> &ClaimRef {
        &self.claim
    }

    fn pv(&self) -> &str {
        &self.pv
    }
}

impl OfVolume for StrandedPod {
    fn claim(&self) -> &ClaimRef {
        &self.claim
    }

    fn pv(&self) -> &str {
        &self.pv
    }

    fn pod(&self) -> Option<&str> {
        Some(&self.pod)
    }
}

const VOLUMES_PER_PIECE: usize = 256;
const SNAPSHOT_FAMILIES: [Family<ScheduleAge>; 2] = [
    ("volume_snapshot_age_seconds", "Time since the volume's last scheduled snapshot, or since it was made", |it| {
        it.age.as_secs_f64()
    }),
    ("volume_snapshot_interval_seconds", "The snapshotEvery of the volume's class", |it| it.interval.as_secs_f64()),
];
const BACKUP_FAMILIES: [Family<ScheduleAge>; 2] = [
    ("volume_backup_age_seconds", "Time since the volume's last scheduled backup, or since it was made", |it| {
        it.age.as_secs_f64()
    }),
    ("volume_backup_interval_seconds", "The backupEvery of the volume's class", |it| it.interval.as_secs_f64()),
];

const REPOSITORY_FAMILIES: [Family<BackupStatus>; 3] = [
    ("backups", "Backups of this site, when the repository was last read", |it| it.backups as f64),
    ("backup_repository_healthy", "1 while the repository can be read whole, and its upkeep works", |it| {
        it.trouble.is_none().into()
    }),
    ("backup_check_failed", "1 if data that was read back from the repository was damaged", |it| {
        it.damage.is_some().into()
    }),
];

const DISK_FAMILIES: [Family<StrandedPod>; 1] =
    [("volume_disk_stopped", "1 for each pod whose disk has stopped, and which must be deleted", |_| 1.0)];
const ENFORCEMENT_FAMILIES: [Family<Limited>; 1] =
    [("volume_size_enforced", "1 if the volume's limit is in force, 0 if it lacks one", |it| {
        it.in_force.is_some_and(|it| it.root.check().is_ok()).into()
    })];
const LIMIT_FAMILIES: [Family<Limited>; 2] = [
    ("volume_limit_bytes", "Bytes at which writes fail", |it| it.in_force.map_or(0, |it| it.limit.bytes) as f64),
    ("volume_limit_inodes", "Inodes at which new files fail", |it| it.in_force.map_or(0, |it| it.limit.inodes) as f64),
];
const USAGE_FAMILIES: [Family<Measured>; 5] = [
    ("volume_used_bytes", "Bytes that the volume took at its last scan", |it| {
        // An image is rounded up, and the server counts its own bookkeeping too. No pod can write past a disk's size.
        let most = if it.record.spec.disk.is_some() { bytes(&it.record.spec.size) } else { u64::MAX };
        it.usage.bytes.min(most) as f64
    }),
    ("volume_used_inodes", "Inodes that the volume took at its last scan", |it| it.usage.inodes as f64),
    ("volume_requested_bytes", "Bytes that the volume's claim asked for", |it| bytes(&it.record.spec.size) as f64),
    ("volume_usage_partial", "1 if the last scan could not read everything", |it| it.usage.partial.into()),
    ("volume_usage_age_seconds", "Time since the volume's last scan", |it| {
        Timestamp::now().duration_since(it.usage.measured_at).as_secs_f64()
    }),
];

/// Of a volume that has a schedule.
pub struct ScheduleAge {
    pub claim: ClaimRef,
    pub pv: Arc<str>,
    pub age: Duration,
    pub interval: Duration,
}

/// Of a volume that has a limit, or should have one.
#[derive(Clone)]
pub struct Limited {
    pub claim: Arc<ClaimRef>,
    pub pv: Arc<str>,
    pub in_force: Option<InForce>,
    pub seen_at: Timestamp,
}

/// A pod whose disk has stopped.
#[derive(Clone)]
pub struct StrandedPod {
    pub claim: ClaimRef,
    pub pv: Arc<str>,
    pub pod: String,
}

/// What is counted anew on each export for each scrape, so that no series outlives its volume.
#[derive(Default)]
pub struct Census {
    pub export: Arc<str>,
    pub claims_waiting: usize,
    pub reclaims_waiting: usize,
    /// The size and free space of the export, once it has answered.
    pub space: Option<Space>,
    pub export_healthy: bool,
    /// The records of live volumes, and of archives. Only the leader's are current.
    pub records: Option<(Records, Records)>,
    /// The number of snapshots, and the age of each volume's newest. Only the leader has them.
    pub snapshots: Option<(usize, Vec<ScheduleAge>)>,
    /// The age of each volume's newest, once the leader has read the repository.
    pub backups: Vec<ScheduleAge>,
    /// Absent on a standby, and where nothing asks for a limit.
    pub quota_agent_ready: Option<bool>,
    pub limited: Vec<Limited>,
    pub stranded: Vec<StrandedPod>,
}

type TakeCensus = dyn Fn() -> (Vec<Census>, Option<BackupStatus>) + Send + Sync;

pub struct Metrics {
    registry: Registry,
    operations: IntCounterVec,
    durations: HistogramVec,
    pub leader: IntGauge,
    pub census: OnceLock<Box<TakeCensus>>,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(PREFIX)
}

fn sample(labels: &[(&str, &str)], value: f64) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let mut gauge = Gauge::default();
    gauge.set_value(value);
    let mut metric = Metric::from_label(labels.iter().map(pair).collect());
    metric.set_gauge(gauge);
    metric
}

fn gauge_family(name: &str, help: &str, samples: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("{PREFIX}_{name}"));
    family.set_help(help.into());
    family.set_field_type(MetricType::GAUGE);
    family.set_metric(samples);
    family
}

/// A metric's name, its help, and its value for an export that has one.
type Total = (&'static str, &'static str, fn(&Census) -> Option<f64>);

const TOTALS: [Total; 9] = [
    ("claims_waiting", "Claims without their volume", |it| Some(it.claims_waiting as f64)),
    ("reclaims_waiting", "Released volumes not yet reclaimed", |it| Some(it.reclaims_waiting as f64)),
    ("export_healthy", "1 while the export answers", |it| Some(it.export_healthy.into())),
    ("export_size_bytes", "Size of the export", |it| Some(it.space?.size as f64)),
    ("export_free_bytes", "Free space on the export", |it| Some(it.space?.free as f64)),
    ("archives", "Recorded archives", |it| Some(it.records.as_ref()?.1.len() as f64)),
    ("archives_used_bytes", "Bytes that recorded archives take", |it| {
        Some(it.records.as_ref()?.1.iter().filter_map(|it| it.usage).map(|it| it.bytes as f64).sum())
    }),
    ("snapshots", "Snapshots of this install", |it| Some(it.snapshots.as_ref()?.0 as f64)),
    ("quota_agent_ready", "1 while the quota agent runs and can set limits", |it| it.quota_agent_ready.map(f64::from)),
];

fn totals(exports: &[Census]) -> Vec<MetricFamily> {
    let family = |(name, help, value): Total| {
        let samples: Vec<_> =
            exports.iter().filter_map(|it| Some(sample(&[("export", &it.export)], value(it)?))).collect();
        (!samples.is_empty()).then(|| gauge_family(name, help, samples))
    };
    TOTALS.into_iter().filter_map(family).collect()
}

/// Each volume with the name of its export.
type Placed<T> = Vec<(Arc<str>, T)>;

/// One piece of a family. Only its first piece has the lines that describe it.
fn volume_series<T: OfVolume>((name, help, value): Family<T>, volumes: &Placed<T>, start: usize) -> Result<String> {
    let samples = volumes.iter().skip(start).take(VOLUMES_PER_PIECE).map(|(export, volume)| {
        let claim = volume.claim();
        let labels = [
            ("export", &**export),
            ("namespace", &*claim.namespace),
            ("persistentvolume", volume.pv()),
            ("persistentvolumeclaim", &claim.name),
        ];
        sample(&Vec::from_iter(labels.into_iter().chain(volume.pod().map(|pod| ("pod", pod)))), value(volume))
    });
    let text = TextEncoder.encode_to_string(&[gauge_family(name, help, samples.collect())])?;
    Ok(text.split_inclusive('\n').filter(|line| start == 0 || !line.starts_with('#')).collect())
}

fn pieces<T: OfVolume, const N: usize>(
    families: [Family<T>; N],
    volumes: Placed<T>,
) -> impl Iterator<Item = Result<String>> {
    let starts = (0..volumes.len()).step_by(VOLUMES_PER_PIECE);
    let pieces = families.into_iter().flat_map(move |family| starts.clone().map(move |start| (family, start)));
    pieces.map(move |(family, start)| volume_series(family, &volumes, start))
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let operations =
            IntCounterVec::new(opts("operations_total", "Operations by result"), &["operation", "result"])?;
        let durations = HistogramOpts::from(opts("operation_duration_seconds", "How long operations took"));
        let durations = HistogramVec::new(durations.buckets(exponential_buckets(0.005, 3.0, 12)?), &["operation"])?;
        // A series that starts at 1 hides its first increase from `rate`.
        for operation in OPERATIONS {
            durations.with_label_values(&[operation]);
            RESULTS.iter().for_each(|result| drop(operations.with_label_values(&[operation, result])));
        }
        let leader = IntGauge::with_opts(opts("leader", "1 on the replica that works"))?;
        let registry = Registry::new();
        registry.register(Box::new(operations.clone()))?;
        registry.register(Box::new(durations.clone()))?;
        registry.register(Box::new(leader.clone()))?;
        Ok(Self { registry, operations, durations, leader, census: OnceLock::new() })
    }

    pub fn count(&self, operation: Operation, succeeded: bool, took: Duration) {
        let operation = OPERATIONS[operation as usize];
        self.operations.with_label_values(&[operation, RESULTS[usize::from(!succeeded)]]).inc();
        self.durations.with_label_values(&[operation]).observe(took.as_secs_f64());
    }

    /// The text in pieces, each made when it is asked for, so that a scrape of many volumes takes little memory.
    pub fn render(&self) -> impl Iterator<Item = Result<String>> + use<> {
        let (exports, repository) = self.census.get().map(|take| take()).unwrap_or_default();
        let of_repository = |status| {
            REPOSITORY_FAMILIES.map(|(name, help, value)| gauge_family(name, help, vec![sample(&[], value(status))]))
        };
        let repository = repository.iter().flat_map(of_repository).collect();
        let totals = TextEncoder.encode_to_string(&[self.registry.gather(), totals(&exports), repository].concat());
        let (mut volumes, mut ages, mut backups, mut limited) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut stranded = Vec::new();
        for census in exports {
            let export = || iter::repeat(census.export.clone());
            let counted = |it: &Limited| Some((it.pv.clone(), Usage::counted(it.in_force?.used?, it.seen_at)));
            let counted: HashMap<_, _> = census.limited.iter().filter_map(counted).collect();
            let measured = |record: Arc<Record>| {
                let usage = counted.get(&record.pv).copied().or(record.usage)?;
                Some(Measured { claim: record.claim.clone()?, usage, record })
            };
            volumes.extend(export().zip(census.records.into_iter().flat_map(|(live, _)| live).filter_map(measured)));
            ages.extend(export().zip(census.snapshots.into_iter().flat_map(|(_, ages)| ages)));
            backups.extend(export().zip(census.backups));
            limited.extend(export().zip(census.limited));
            stranded.extend(export().zip(census.stranded));
        }
        // A former cluster's record of the same PV would repeat a series.
        volumes.sort_unstable_by(|(_, one), (_, other)| one.pv().cmp(other.pv()));
        volumes.dedup_by(|(_, one), (_, other)| one.pv() == other.pv());
        let in_force = limited.iter().filter(|(_, volume)| volume.in_force.is_some()).cloned().collect();
        let limits = pieces(ENFORCEMENT_FAMILIES, limited).chain(pieces(LIMIT_FAMILIES, in_force));
        let ages = pieces(SNAPSHOT_FAMILIES, ages).chain(pieces(BACKUP_FAMILIES, backups));
        iter::once(totals)
            .chain(pieces(USAGE_FAMILIES, volumes))
            .chain(ages)
            .chain(limits)
            .chain(pieces(DISK_FAMILIES, stranded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::record;

    #[test]
    fn a_family_in_several_pieces_is_described_once_and_has_each_volume_once() {
        let count = 2 * VOLUMES_PER_PIECE + 1;
        let volume = |number| {
            let pv = format!("pv-{number}").into();
            let claim = Some(Arc::default());
            Arc::new(Record { pv, claim, usage: Some(Usage::default()), ..record("a") })
        };
        let metrics = Metrics::new().unwrap();
        let volumes = (0..count).chain(0..count).map(volume).collect::<Records>();
        let census = move || (vec![Census { records: Some((volumes.clone(), Vec::new())), ..Census::default() }], None);
        assert!(metrics.census.set(Box::new(census)).is_ok());

        let text = metrics.render().collect::<Result<String>>().unwrap();
        for (name, ..) in USAGE_FAMILIES {
            let lines: Vec<_> = text.lines().filter(|line| line.contains(name)).collect();
            assert!(lines[0].starts_with("# HELP") && lines[1].starts_with("# TYPE"), "{name}");
            assert_eq!(lines.len(), 2 + count, "{name}");
        }
    }
}
