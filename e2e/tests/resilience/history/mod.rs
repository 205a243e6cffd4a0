//! Random histories. Users, administrators and faults act at random, and after every step an oracle checks each file.
//!
//! `HISTORY_SEED=N` runs one history again. A seed fixes every draw but not the controller's timing, so a failure
//! also prints the steps that were taken.

mod cut_overs;
mod mishaps;
mod moves;
mod oracle;
mod paths;
mod plan;
mod rest;
mod rollback;
mod runs;
mod stand_ins;
mod steps;
mod troubles;
mod witness;
mod world;
