//! What replacing nfs-subdir-external-provisioner or csi-driver-nfs would change.

mod commands;
mod driver;
mod incumbent;
mod nodes;
mod outlook;
mod patterns;
mod plan;
mod release;
mod survey;

pub use self::{
    commands::{Image, Target},
    driver::Takeover,
    outlook::Outlook,
    plan::Plan,
    survey::{Survey, survey},
};
