//! The image on a real kubelet with kernel NFS. These tests run only inside `e2e/nodelab/run.sh`: `make test-node`.

mod backups;
mod commands;
mod copying;
mod data;
mod disks;
mod doctor;
mod exports;
mod faults;
mod fencing;
mod installing;
mod journey;
mod lab;
mod limits;
mod moving;
mod owners;
mod plugin;
mod plugin_faults;
mod quota_agent;
mod recipes;
mod snapshot_speed;
mod snapshots;
mod speed;
mod squashing;
mod takeover;
mod timing;
