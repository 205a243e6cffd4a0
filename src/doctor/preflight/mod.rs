//! What replacing nfs-subdir-external-provisioner would change.

mod commands;
mod incumbent;
mod outlook;
mod plan;
mod survey;

pub use self::{
    commands::{Image, Target},
    outlook::Outlook,
    plan::Plan,
    survey::{Survey, survey},
};
