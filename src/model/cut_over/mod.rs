//! A cut-over changes what is behind a bound claim, by making its PV again. `restore`, `move` and `adopt` end in one.

pub mod check;
pub mod error;
pub mod intent;
pub mod manifest;
pub mod reversal;
pub mod step;
