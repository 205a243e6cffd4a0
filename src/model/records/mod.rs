//! What is stored on the export about each volume, and what follows from it.

pub mod age;
pub mod archive;
pub mod blocking;
pub mod file;
pub mod holder;
pub mod lifecycle;
pub mod live;
pub mod pin;
pub mod proof;
pub mod record;
pub mod recovery;
pub mod uid;
pub mod undo;
