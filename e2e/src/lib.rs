//! Test environments for the built binary and image.
//!
//! Everything here panics with a message when it cannot do its job, as a test would.

mod api;
mod backup;
mod casefold;
mod clock;
mod cluster;
mod controller;
mod csi_driver_nfs;
mod etcd;
mod export;
mod faults;
mod gate;
mod objects;
mod process;
mod programs;
mod proxy;
mod quotas;
mod rbac;
mod repository;
mod requirements;
mod scratch;
mod slow;
mod test_env;
mod volume_snapshots;
mod wait;
mod watch;
mod wire;

pub use api::{Api, Reply, path_of};
pub use backup::Backup;
pub use clock::Clock;
pub use cluster::{Cluster, EtcdBackup};
pub use controller::{Controller, Launch};
pub use csi_driver_nfs::CsiDriverNfs;
pub use etcd::put_in_etcd;
pub use export::Export;
pub use faults::{Answer, FaultServer, FsWrite};
pub use gate::Gate;
pub use objects::{FINALIZER, merged, parse_yaml, source_of, text};
pub use process::{Outcome, Process, run, run_with_input};
pub use programs::{chart_dir, kube_program, preloadable, provisioner_program, repository, tool};
pub use proxy::{Phase, Proxy, Request, Verdict};
pub use quotas::{SimulatedQuotas, wish_file};
pub use repository::Repository;
pub use requirements::{can_run, has_fuse, has_root, has_user_namespaces};
pub use scratch::{free_port, scratch_dir};
pub use slow::SlowExport;
pub use test_env::{Claim, TestEnv, Volume, WITH_PLUGIN};
pub use volume_snapshots::{VolumeSnapshot, install_snapshot_crds};
pub use wait::{PATIENCE, eventually, stays, until, within};
pub use watch::Watch;
pub use wire::Wire;
