//! What replacing nfs-subdir-external-provisioner would change.

mod commands;
mod incumbent;
mod nodes;
mod outlook;
mod patterns;
mod plan;
mod release;
mod survey;

pub use self::{
    commands::{Image, Target},
    outlook::Outlook,
    plan::Plan,
    survey::{Survey, survey},
};
