//! Paths on the export, and the names that we give to directories.

pub mod address;
pub mod export_path;
pub mod exports;
pub mod found;
pub mod index;
pub mod names;
