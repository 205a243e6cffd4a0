//! What a check has to say.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{cluster::ApiError, model::error::Explanation};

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
    /// The export that it is about, if its install has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<Arc<str>>,
    /// YAML for `kubectl apply`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// The check and the object of the finding that explains this one.
    #[serde(rename = "effectOf", skip_serializing_if = "Option::is_none")]
    pub effect_of: Option<String>,
    /// It would stay if all else were mended, so it is nothing's effect.
    #[serde(skip)]
    pub stands_alone: bool,
}

pub fn fault(check: &'static str, object: &str, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
    let object = object.to_owned();
    let cause = cause.into();
    let fix = fix.into();
    Finding {
        severity: Severity::Fault,
        check,
        object,
        cause,
        fix,
        export: None,
        manifest: None,
        effect_of: None,
        stands_alone: false,
    }
}

pub fn warning(check: &'static str, object: &str, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
    fault(check, object, cause, fix).softened()
}

/// A fault from one of the controller's errors.
pub fn explained(check: &'static str, object: &str, explanation: Explanation, fix_if_none: &str) -> Finding {
    fault(check, object, explanation.cause, explanation.fix.unwrap_or_else(|| fix_if_none.to_owned()))
}

impl Finding {
    pub fn title(&self) -> String {
        format!("{}: {}", self.check, self.object)
    }

    pub fn on(self, export: Option<Arc<str>>) -> Self {
        Self { export, ..self }
    }

    pub fn softened(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub checks: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<Arc<str>>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub installs: Vec<String>,
    /// What is as it should be, and worth knowing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn skip(&mut self, checks: &'static str, reason: impl Into<String>) {
        self.skipped.push(Skipped { checks: checks.into(), reason: reason.into(), export: None });
    }

    /// Takes in what the checks of one export have said.
    pub fn absorb(&mut self, part: Self, export: Option<Arc<str>>) {
        self.notes.extend(part.notes);
        self.findings.extend(part.findings.into_iter().map(|finding| finding.on(export.clone())));
        self.skipped.extend(part.skipped.into_iter().map(|skipped| Skipped { export: export.clone(), ..skipped }));
    }

    /// Notes the checks as skipped if what they need could not be read.
    pub fn seen<T>(&mut self, checks: &'static str, result: Result<T, ApiError>) -> Option<T> {
        let reason = |error: ApiError| {
            if error.is_forbidden() { "they need an administrator's kubeconfig".into() } else { error.to_string() }
        };
        result.map_err(|error| self.skip(checks, reason(error))).ok()
    }

    pub fn faults(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity == Severity::Fault).count()
    }
}
