//! The backup worker. It runs restic for the controller, in a container that alone has the repository's Secret, and
//! decides nothing.
#![expect(clippy::disallowed_methods, reason = "it writes only its own socket")]

mod launch;
mod relay;
mod serve;

pub use self::{launch::Settings, serve::serve};
