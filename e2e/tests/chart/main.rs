//! The chart and the manifests rendered from it, with real Helm, kubectl, Prometheus and a control plane.

mod alerts;
mod classes;
mod dashboard;
mod install;
mod manifests;
mod refusals;
mod release;
mod rendered;
mod rendering;
mod takeover;
mod typed;
mod upgrades;
