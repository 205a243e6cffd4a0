//! Why a request to the API server failed.

use kube::core::Status;
use tokio::sync::Notify;

/// Rings when any request is forbidden, which calls for a new review of our access.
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
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        if status.code == 403 && !causes.any(|cause| cause.reason == "NamespaceTerminating") {
            FORBIDDEN.notify_one();
        }
        Self::Refused(status)
    }
}

impl ApiError {
    pub(super) fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    pub fn is_forbidden(&self) -> bool {
        self.has_code(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.has_code(404)
    }

    /// The object has changed, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.has_code(409)
    }
}
