//! What a long job has done so far.

use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub struct Progress {
    pub files: AtomicU64,
    pub bytes: AtomicU64,
}
