//! Size limits: what the controller asks of the quota agent, what the agent does about it, and what it answers.

pub mod action;
pub mod amount;
pub mod enforcement;
pub mod error;
pub mod root;
pub mod status;
pub mod unfit;
pub mod wish;
