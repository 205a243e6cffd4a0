//! Arguments and wiring.

mod adopt;
mod archives;
#[cfg(target_os = "linux")]
mod backup_worker;
mod backups;
mod change;
mod cp;
mod delete;
mod destination;
mod dispatch;
mod doctor;
#[cfg(target_os = "linux")]
mod in_pod;
mod installs;
#[cfg(target_os = "linux")]
mod local;
mod ls;
mod move_volumes;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod parser;
mod plan;
mod preflight;
#[cfg(target_os = "linux")]
mod quota_agent;
mod recover;
mod responder;
mod restore;
#[cfg(target_os = "linux")]
mod run;
mod settings;
mod snapshots;
mod table;
mod totals;
mod transfers;
mod version;
mod volumes;
mod words;

pub use self::dispatch::main;
