//! What the backup worker makes of the repository's URL and of the Secret. No error here repeats either.

use std::collections::BTreeMap;

use crate::model::{error::Explanation, settings::values::clean};

/// The others need rclone, ssh with an account for each volume's owner, or a disk that outlives the pod.
const BACK_ENDS: [&str; 6] = ["s3", "rest", "b2", "azure", "gs", "swift"];
/// A shorter text is no secret, and would be found all over restic's messages.
const SHORTEST_SECRET: usize = 4;

/// restic's variables.
pub struct Credentials(pub BTreeMap<String, String>);

fn refusal(cause: impl Into<String>, fix: &str) -> Explanation {
    Explanation { cause: cause.into(), fix: Some(fix.into()) }
}

pub fn repository_url(text: &str) -> Result<String, Explanation> {
    let fix = "Write it as s3:https://HOST/BUCKET, rest:https://HOST/PATH, or with b2:, azure:, gs: or swift:";
    let (kind, rest) = clean(text).split_once(':').unwrap_or_default();
    match &*kind.to_ascii_lowercase() {
        kind if BACK_ENDS.contains(&kind) && !rest.is_empty() => Ok(format!("{kind}:{rest}")),
        kind @ ("sftp" | "rclone") => Err(refusal(
            format!(
                "backup.repository (BACKUP_REPOSITORY) is of the kind {kind}, which cannot work in the worker's container"
            ),
            "Run `rclone serve restic` or restic's rest-server in front of it, and use a rest: URL",
        )),
        _ => Err(refusal("backup.repository (BACKUP_REPOSITORY) does not start with the kind of its back end", fix)),
    }
}

impl Credentials {
    /// `keys` are those of the Secret. One that cannot be a variable, such as `ca.crt`, is only a file.
    pub fn new(url: &str, keys: impl IntoIterator<Item = (String, String)>) -> Result<Self, Explanation> {
        let variable =
            |(key, value): (String, String)| (key.to_ascii_uppercase().replace('-', "_"), value.trim().to_owned());
        let is_variable = |(name, _): &(String, String)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let mut variables: BTreeMap<_, _> = keys.into_iter().map(variable).filter(is_variable).collect();
        if variables.get("RESTIC_PASSWORD").is_none_or(String::is_empty) {
            let fix =
                "Make it in the provisioner's namespace, with that key and those of the back end. No restart is needed";
            return Err(refusal("the Secret that backup.secret names is missing, or has no key RESTIC_PASSWORD", fix));
        }
        // A Secret that was written for another tool may name a repository too.
        variables.remove("RESTIC_REPOSITORY_FILE");
        variables.insert("RESTIC_REPOSITORY".into(), repository_url(url)?);
        Ok(Self(variables))
    }

    pub fn redact(&self, text: String) -> String {
        let mut secrets = Vec::new();
        for (name, value) in &self.0 {
            let login = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
            secrets.extend(login.map(|(login, _)| login.split_once(':').map_or(login, |(_, password)| password)));
            secrets.extend(
                ["PASSWORD", "SECRET", "KEY", "TOKEN", "SAS"]
                    .iter()
                    .any(|word| name.contains(word))
                    .then_some(&**value),
            );
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(text, |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::map;

    #[test]
    fn only_a_back_end_that_can_work_is_taken() {
        assert_eq!(repository_url(" 'S3:https://host/bucket'\n"), Ok("s3:https://host/bucket".into()));
        for wrong in [
            "",
            "s3:",
            "host/bucket",
            "https://u:hidden@host/bucket",
            "/backups",
            "local:/backups",
            "sftp:u@host:/",
            "rclone:x:y",
        ] {
            assert!(!repository_url(wrong).unwrap_err().to_string().contains("hidden"), "{wrong}");
        }
    }

    #[test]
    fn keys_work_as_people_write_them_and_reach_no_message() {
        let keys = [
            ("restic-password", "hunter2\n"),
            ("AWS_ACCESS_KEY_ID", "AKIA"),
            ("AWS_DEFAULT_REGION", "north"),
            ("ca.crt", "x"),
            ("RESTIC_REPOSITORY", "other"),
        ];
        let credentials = Credentials::new("rest:http://me:p@ss@host/", map(&keys)).unwrap();
        assert_eq!(Vec::from_iter(credentials.0.values()), ["AKIA", "north", "hunter2", "rest:http://me:p@ss@host/"]);
        assert_eq!(credentials.redact("AKIA hunter2 me:p@ss@host north".into()), "*** *** me:***@host north");
        assert!(Credentials::new("rest:http://host/", map(&[("RESTIC_PASSWORD", "\n")])).is_err());
    }
}
