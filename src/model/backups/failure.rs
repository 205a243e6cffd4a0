//! Says why restic has failed, and what to do about that.

use super::call::Complaint;
use crate::model::{
    error::{Explain, Explanation, Retry},
    text::abridged,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NoRepository,
    WrongPassword,
    Locked,
    /// Some file of the volume is closed to restic.
    UnreadableFile,
    Denied,
    Full,
    Damaged,
    Unreachable,
    Killed,
    /// We no longer lead, or nobody waits for the result.
    Cancelled,
    Other,
}

/// What restic and the back ends say, in lower case. The first that fits counts.
const SIGNS: [(Trouble, &[&str]); 6] = [
    (Trouble::NoRepository, &["bucket does not exist"]),
    (Trouble::UnreadableFile, &["permission denied"]),
    (Trouble::Full, &["quota", "no space left", "minimum free", "insufficient storage", "cap exceeded"]),
    (Trouble::Denied, &["denied", "(401)", "(403)", "forbidden", "unauthorized", "signature", "access key"]),
    (
        Trouble::Unreachable,
        &["dial tcp", "connection re", "timeout", "x509", "tls:", "no such host", ": eof", "broken pipe"],
    ),
    (
        Trouble::Damaged,
        &[
            "ciphertext verification",
            "invalid data",
            "contains errors",
            "damaged",
            "does not exist",
            "not found in",
            "too short",
        ],
    ),
];

const MOST_KEPT: usize = 8;
const MAX_QUOTED_BYTES: usize = 450;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{explanation}")]
pub struct ResticError {
    pub trouble: Trouble,
    pub explanation: Explanation,
}

/// What restic has said during one run.
#[derive(Debug, Default)]
pub struct Complaints {
    /// The first that is not `harmless`.
    pub error: Option<String>,
    /// Those that the caller expects: the first of each call that has failed.
    pub harmless: Vec<String>,
    pub fatal: Option<String>,
    /// The last, unless the back end has recovered.
    pub retry: Option<String>,
    /// The first few.
    pub remarks: Vec<String>,
}

impl Complaints {
    pub fn add(&mut self, kind: Complaint, text: String, is_harmless: fn(&str) -> bool) {
        match kind {
            Complaint::Error if is_harmless(&text) => {
                let is_new = self.harmless.iter().all(|known| known.split(' ').next() != text.split(' ').next());
                self.harmless.extend((is_new && self.harmless.len() < MOST_KEPT).then_some(text));
            }
            Complaint::Error => _ = self.error.get_or_insert(text),
            Complaint::Fatal => self.fatal = Some(text),
            Complaint::Retry => self.retry = Some(text),
            Complaint::Recovered => self.retry = None,
            Complaint::Remark => {
                self.remarks.extend((self.remarks.len() < MOST_KEPT && !text.is_empty()).then_some(text))
            }
        }
    }

    /// A backup that has left something out ends with 3, and a restore by counting its errors.
    pub fn judge(&self, doing: &str, code: Option<i32>) -> Result<(), ResticError> {
        let has_counted = self.fatal.as_ref().is_some_and(|fatal| fatal.starts_with("Fatal: There were "));
        let trouble = match code {
            Some(0) => return Ok(()),
            Some(code) if (code == 3 || has_counted) && self.error.is_none() && !self.harmless.is_empty() => {
                return Ok(());
            }
            Some(3) => Some(Trouble::UnreadableFile),
            Some(10) => Some(Trouble::NoRepository),
            Some(11) => Some(Trouble::Locked),
            Some(12) => Some(Trouble::WrongPassword),
            Some(_) => None,
            None => Some(Trouble::Killed),
        };
        Err(self.failure(doing, trouble))
    }

    pub fn failure(&self, doing: &str, trouble: Option<Trouble>) -> ResticError {
        let said =
            [self.error.as_ref(), self.fatal.as_ref(), self.retry.as_ref(), self.remarks.first()].into_iter().flatten();
        let sign = |text: &String| {
            let text = text.to_lowercase();
            SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| text.contains(sign))).map(|(trouble, _)| *trouble)
        };
        let telling = said.clone().find(|text| trouble.is_none() && sign(text).is_some()).or(said.clone().next());
        let words = telling.map(|text| Vec::from_iter(text.trim_start_matches("Fatal:").split_whitespace()).join(" "));
        let words = words.unwrap_or("restic has ended without a word".into()).replace("/proc/self/cwd/", "");
        let words = words.split(" Is there a repository at").next().unwrap_or_default().trim_end_matches('.');
        ResticError::new(
            trouble.or_else(|| sign(telling?)).unwrap_or(Trouble::Other),
            format!("cannot {doing}: {}", abridged(words, MAX_QUOTED_BYTES)),
        )
    }
}

impl ResticError {
    pub fn new(trouble: Trouble, cause: String) -> Self {
        let fix = match trouble {
            Trouble::NoRepository => {
                "If there should be backups, correct backup.repository. To make a new repository, run `nfs-provisioner backups init`"
            }
            Trouble::WrongPassword => "Correct RESTIC_PASSWORD in the Secret that backup.secret names",
            Trouble::Locked => {
                "Another restic is at work, or was killed. Its lock is removed once that has been stale for 30 minutes"
            }
            Trouble::UnreadableFile => {
                "Where the server squashes root, restic reads a volume as one user with one group. Let one user read all \
                 its files and keep actAsOwner on, or export with no_root_squash"
            }
            Trouble::Denied => {
                "Check the back end's keys in the Secret that backup.secret names, and that they may read and write there"
            }
            Trouble::Full => "Make room where the repository or the export is full, or raise that quota",
            Trouble::Damaged => {
                "The repository is damaged. Run `restic check --read-data` on it and do as that says, and then run \
                 `nfs-provisioner backups verify`. Another backup may be whole meanwhile"
            }
            Trouble::Unreachable => {
                "Check backup.repository, and that the provisioner's pod can reach and trust that server"
            }
            Trouble::Killed => "If the worker's container has run out of memory, raise its limit in backup.resources",
            Trouble::Cancelled | Trouble::Other => "",
        };
        Self { trouble, explanation: Explanation { cause, fix: (!fix.is_empty()).then(|| fix.into()) } }
    }
}

impl Explain for ResticError {
    fn cause(&self) -> String {
        self.explanation.cause.clone()
    }

    fn fix(&self) -> Option<String> {
        self.explanation.fix.clone()
    }

    fn retry(&self) -> Retry {
        if self.trouble == Trouble::Cancelled { Retry::Reread } else { Retry::Backoff }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(code: i32, lines: &[&str]) -> Result<(), Trouble> {
        let mut complaints = Complaints::default();
        for (kind, text) in lines.iter().map(|line| Complaint::read(line)) {
            complaints.add(kind, text, |text| text.starts_with("lchown "));
        }
        complaints.judge("restore", Some(code)).map_err(|error| error.trouble)
    }

    #[test]
    fn a_run_with_errors_counts_only_if_it_has_ended_and_all_of_them_were_expected() {
        let owner = r#"{"message_type":"error","error":{"message":"lchown f: operation not permitted"}}"#;
        let pack = r#"{"message_type":"error","error":{"message":"decrypting blob: ciphertext verification failed"}}"#;
        let counted = r#"{"message_type":"exit_error","code":1,"message":"Fatal: There were 2 errors\n"}"#;
        let cut = r#"{"message_type":"exit_error","code":1,"message":"Fatal: dial tcp: connection refused"}"#;
        assert_eq!(judged(1, &[owner, counted]), Ok(()));
        assert_eq!(judged(1, &[owner, pack, counted]), Err(Trouble::Damaged));
        assert_eq!(judged(1, &[owner, cut]), Err(Trouble::Unreachable));
        assert_eq!(judged(1, &[counted]), Err(Trouble::Other));
        assert_eq!(judged(3, &[]), Err(Trouble::UnreadableFile));
    }
}
