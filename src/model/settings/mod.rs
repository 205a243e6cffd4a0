//! Parameters, annotations and values, as people type them.

pub mod exports;
pub mod ignored;
pub mod location;
pub mod lookup;
pub mod parameters;
pub mod pattern;
pub mod permissions;
pub mod policy;
pub mod values;
