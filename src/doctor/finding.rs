//! What a check has to say.

use serde::Serialize;

/// Ordered from the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fault,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// A name that scripts may rely on. `docs/troubleshooting.md` lists them.
    pub check: &'static str,
    /// Its kind and name.
    pub object: String,
    pub cause: String,
    pub fix: String,
    /// YAML for `kubectl apply`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

pub fn fault(check: &'static str, object: &str, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
    let (object, cause, fix) = (object.to_owned(), cause.into(), fix.into());
    Finding { severity: Severity::Fault, check, object, cause, fix, manifest: None }
}

pub fn warning(check: &'static str, object: &str, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
    fault(check, object, cause, fix).softened()
}

/// A fault from one of the controller's messages, whose first sentence is the cause and whose rest is the fix.
pub fn told(check: &'static str, object: &str, message: &str, fix_if_none: &str) -> Finding {
    let mut quoted = false;
    let mut sentence_ends = message.char_indices().filter(|(at, c)| {
        quoted ^= *c == '"' && !message[..*at].ends_with('\\');
        !quoted && message[*at..].starts_with(". ")
    });
    match sentence_ends.next() {
        Some((at, _)) => fault(check, object, &message[..at], &message[at + 2..]),
        None => fault(check, object, message, fix_if_none),
    }
}

impl Finding {
    pub fn softened(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Skipped {
    pub checks: &'static str,
    pub reason: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub installs: Vec<String>,
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn skip(&mut self, checks: &'static str, reason: impl Into<String>) {
        self.skipped.push(Skipped { checks, reason: reason.into() });
    }

    pub fn faults(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity == Severity::Fault).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_divided_outside_its_quotes() {
        let finding = told("c", "o", r#"path "a\". b" is bad. Change it. Soon"#, "unused");
        assert_eq!((&*finding.cause, &*finding.fix), (r#"path "a\". b" is bad"#, "Change it. Soon"));
        assert_eq!(told("c", "o", "é is bad", "Mend it").fix, "Mend it");
    }
}
