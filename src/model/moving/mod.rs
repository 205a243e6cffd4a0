//! What `move` brings from the former export, and what it does with what it finds on the new one.

pub mod destination;
pub mod error;
pub mod group;
pub mod records;
