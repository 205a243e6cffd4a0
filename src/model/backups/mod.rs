//! Backups: what the repository holds, which one a claim gets, and what restic is asked and answers.

pub mod call;
pub mod catalog;
pub mod description;
pub mod error;
pub mod failure;
pub mod node;
pub mod reader;
pub mod secret;
pub mod start;
pub mod upkeep;
