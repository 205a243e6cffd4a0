//! Arguments and wiring.

mod archives;
mod delete;
mod dispatch;
mod doctor;
#[cfg(target_os = "linux")]
mod in_pod;
mod installs;
#[cfg(target_os = "linux")]
mod local;
mod output;
mod parser;
mod preflight;
mod recover;
#[cfg(target_os = "linux")]
mod run;
mod settings;
mod source;
mod table;
mod totals;
mod version;
mod volumes;
mod words;

pub use self::dispatch::main;
