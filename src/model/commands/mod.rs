//! What a command asks of the controller, and what it is told.

pub mod files;
pub mod needs;
pub mod protocol;
pub mod rows;
