//! The built binary against a real control plane, with the chart's RBAC and a local folder as the export.

mod access;
mod archives;
mod clones;
mod confinement;
mod copying;
mod demo;
mod election;
mod erasing;
mod expansion;
mod how_to;
mod inherited;
mod owners;
mod patterns;
mod provisioning;
mod reclaiming;
mod records;
mod recovery;
mod requests;
mod settings;
mod sharing;
mod steps;
mod telemetry;
mod undelete;
mod usage;
mod volumes;
