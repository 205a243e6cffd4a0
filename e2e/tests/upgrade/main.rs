//! Today's binary opens what earlier releases stored. `fixtures/` has a folder for each release.
//!
//! A `scene.rs` makes a fixture with the binary under test, and the `opening.rs` beside it checks that fixture.
//! `WRITE_FIXTURE=RELEASE` makes the ignored tests keep what they have made, in that release's folder.

mod data;
mod features;
mod fixture;
mod volumes;
