//! Arguments and wiring.

mod archives;
mod change;
mod delete;
mod dispatch;
mod doctor;
#[cfg(target_os = "linux")]
mod in_pod;
mod installs;
#[cfg(target_os = "linux")]
mod local;
mod move_volumes;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod parser;
mod preflight;
#[cfg(target_os = "linux")]
mod quota_agent;
mod recover;
mod restore;
#[cfg(target_os = "linux")]
mod run;
mod settings;
mod snapshots;
mod source;
mod table;
mod totals;
mod version;
mod volumes;
mod words;

pub use self::dispatch::main;
