//! What taking over from csi-driver-nfs would change, and the steps that do it.

mod classes;
mod exports;
mod facts;
mod gather;
mod losses;
mod plan;
mod steps;
mod successor;
mod volumes;

pub use self::{gather::takeovers, plan::Takeover};
