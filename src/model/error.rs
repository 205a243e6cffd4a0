//! Errors that people read. Each has a cause, a fix and a retry class.

use serde::{Deserialize, Serialize};
use std::fmt;

use super::text::quoted;

/// When failed work is worth another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Nothing is wrong: other work must finish first.
    Wait,
    /// The failure may pass, so the work is repeated with backoff.
    Backoff,
    /// Somebody must change something first.
    AfterChange,
    /// What the work rested on is out of date.
    Reread,
}

pub trait Explain: fmt::Display {
    fn cause(&self) -> String {
        self.to_string()
    }

    fn fix(&self) -> Option<String>;

    fn retry(&self) -> Retry;

    fn explain(&self) -> Explanation {
        Explanation { cause: self.cause(), fix: self.fix() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub cause: String,
    pub fix: Option<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.as_ref().map_or(Ok(()), |fix| write!(f, ". {fix}"))
    }
}

/// Why a reconciler did not finish. The error of each operation converts to it, by its retry class.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReconcileError {
    #[error("{0}")]
    Waiting(Explanation),
    #[error("{0}")]
    Refused(Explanation),
    #[error("{0}")]
    Failed(Explanation),
    /// Something changed after we read it, so the work starts over. Nobody needs to be told.
    #[error("the object has changed")]
    Outdated,
}

impl ReconcileError {
    pub fn explanation(&self) -> Option<&Explanation> {
        match self {
            Self::Waiting(explanation) | Self::Refused(explanation) | Self::Failed(explanation) => Some(explanation),
            Self::Outdated => None,
        }
    }
}

impl<E: Explain> From<E> for ReconcileError {
    fn from(error: E) -> Self {
        match error.retry() {
            Retry::Wait => Self::Waiting(error.explain()),
            Retry::Backoff => Self::Failed(error.explain()),
            Retry::AfterChange => Self::Refused(error.explain()),
            Retry::Reread => Self::Outdated,
        }
    }
}

/// A setting whose value cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} is {}, but must be {expected}", quoted(.value))]
pub struct InvalidSetting {
    pub setting: String,
    pub value: String,
    pub expected: &'static str,
}
