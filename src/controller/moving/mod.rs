//! Serves what is still on the former export, and brings it to the new one.

mod checks;
pub mod former;
pub mod plan;
pub mod run;
pub mod status;
pub mod waiting;
