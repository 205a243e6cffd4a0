//! The chart and the manifests rendered from it, with real Helm, kubectl, Prometheus and a control plane.

mod agreement;
mod alerts;
mod backups;
mod classes;
mod dashboard;
mod exports;
mod former;
mod gitops;
mod install;
mod keys;
mod manifests;
mod node_plugin;
mod owner;
mod plugin_calls;
mod quota_agent;
mod refusals;
mod release;
mod rendered;
mod rendering;
mod shapes;
mod takeover;
mod typed;
mod upgrades;
