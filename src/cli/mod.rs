//! Arguments and wiring.

mod archives;
mod dispatch;
mod doctor;
mod output;
mod parser;
mod preflight;
mod recover;
mod run;
mod settings;
mod volumes;

pub use self::dispatch::main;
