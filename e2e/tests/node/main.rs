//! The image on a real kubelet with kernel NFS. These tests run only inside `e2e/nodelab/run.sh`: `make test-node`.

mod commands;
mod copying;
mod data;
mod doctor;
mod faults;
mod installing;
mod lab;
mod limits;
mod moving;
mod owners;
mod quota_agent;
mod recipes;
mod takeover;
mod timing;
