//! Why a request to the API server failed.

use std::time::Duration;

use kube::core::Status;
use tokio::sync::Notify;

/// A server that asks for a longer pause is asked again after this one.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Notified when any request is forbidden, which calls for a new review of our access.
pub static FORBIDDEN: Notify = Notify::const_new();

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unreachable(anyhow::Error::from(error).root_cause().to_string());
        };
        let error = Self::Refused(status);
        if error.lacks_access() {
            FORBIDDEN.notify_one();
        }
        error
    }
}

impl ApiError {
    fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            Self::Unreachable(_) => None,
        }
    }

    fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    fn has_cause(&self, reason: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason))
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Forbidden, and not merely because the namespace is being deleted.
    pub fn lacks_access(&self) -> bool {
        self.is_forbidden() && !self.has_cause("NamespaceTerminating")
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object has changed, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The server no longer has the resourceVersion that was asked for, or has not reached it.
    pub fn is_unknown_version(&self) -> bool {
        self.code() == Some(410) || self.has_cause("ResourceVersionTooLarge")
    }

    /// The server is up, and asks us to come back later.
    pub fn is_busy(&self) -> bool {
        matches!(self.code(), Some(429 | 503 | 504))
    }

    /// No API server answered: at most a load balancer did.
    pub fn is_outage(&self) -> bool {
        matches!(self.code(), None | Some(502..=504))
    }

    /// The same request may succeed later.
    pub fn may_pass(&self) -> bool {
        self.lacks_access() || matches!(self.code(), None | Some(401 | 429 | 500..))
    }

    /// The pause that the server asked for, or zero.
    pub fn retry_after(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into())).min(LONGEST_RETRY_AFTER)
    }
}
