//! What keeps a claim Pending or a PV Released.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// It ends by itself.
    #[error("{0}")]
    Waiting(String),
    /// Somebody must change something.
    #[error("{0}")]
    Refused(String),
    /// A call failed, and is tried again with backoff.
    #[error("{0}")]
    Failed(String),
    /// The object changed after we read it, so the work starts over.
    #[error("the object has changed")]
    Outdated,
}

pub fn refuse<T>(message: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle::Refused(message.into()))
}

pub fn wait<T>(message: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle::Waiting(message.into()))
}

/// A setting whose value cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} is {}, but must be {expected}", super::text::quoted(.value))]
pub struct Unreadable {
    pub setting: String,
    pub value: String,
    pub expected: &'static str,
}

impl From<Unreadable> for Obstacle {
    fn from(unreadable: Unreadable) -> Self {
        Self::Refused(unreadable.to_string())
    }
}
