//! What `move` brings from one export to another, what it does with what it finds there, and what it leaves behind.

pub mod bystanders;
pub mod departure;
pub mod destination;
pub mod error;
pub mod group;
pub mod receipt;
pub mod records;
