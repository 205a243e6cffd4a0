//! What the controller and the backup worker say to each other: one `Call`, and `Answer`s until `Ended` or `Refused`.
//! Each is one line of JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{acting::Owner, error::Explanation, paths::address::Address};

/// What restic says if the back end has refused to list the snapshots.
pub const UNLISTED: &str = "could not load snapshots";

/// Something on an export, which the worker has mounted at the same path as the controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub mount_path: PathBuf,
    pub address: Address,
    pub accepts_local: bool,
    /// As text, since it is mostly reserved.
    pub path: String,
    /// The worker opens nothing else that has come to the path.
    pub inode: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// A path among them may be in any encoding.
    pub arguments: Vec<Vec<u8>>,
    /// Where restic starts.
    pub directory: Option<Place>,
    /// restic's input. Without one it reads an empty line, since it stores no empty input.
    pub input: Option<Place>,
    pub user: Option<Owner>,
    /// A tenant can change `directory`, so the kernel must keep restic inside it.
    pub is_confined: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Some of restic's output, in base64.
    Output(String),
    Complaint(Complaint, String),
    /// With restic's exit code. It has none if a signal has ended it.
    Ended(Option<i32>),
    /// restic was not started.
    Refused(Explanation),
}

/// A kind of line that restic writes beside its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Complaint {
    /// One entry or pack has failed, and restic goes on.
    Error,
    /// Why it ends.
    Fatal,
    /// A request to the back end has failed, and is sent again.
    Retry,
    Recovered,
    Remark,
}

impl Complaint {
    pub fn read(line: &str) -> (Self, String) {
        let fields: Value = serde_json::from_str(line).unwrap_or_default();
        let text = fields["error"]["message"].as_str().or(fields["message"].as_str()).unwrap_or(line).trim();
        // Without the pause, which differs each time.
        if let Some((_, cause)) = text.split_once(" returned error, retrying after ").filter(|_| fields.is_null()) {
            return (Self::Retry, cause.split_once(": ").map_or(cause, |(_, cause)| cause).into());
        }
        let kind = match fields["message_type"].as_str() {
            Some("exit_error") => Self::Fatal,
            Some(_) => Self::Error,
            None if text.contains("operation successful after") => Self::Recovered,
            None if text.starts_with("Fatal:") => Self::Fatal,
            // restic passes over these with success.
            None if text.starts_with("Ignoring") || text.starts_with(UNLISTED) => Self::Error,
            None => Self::Remark,
        };
        (kind, text.into())
    }
}
