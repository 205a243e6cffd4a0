//! `pathPattern`: text with variables, rendered once, so that a value is never read as a variable.

use super::values::clean;
use crate::model::{
    kubernetes::objects::{ClaimRef, Request},
    text::quoted,
};

/// What people write after `.PVC.` in the belief that it is known. Any other word is taken for a slip, and refused,
/// since an empty name would put many claims in one directory. The chart has the same list.
const BLANK_FIELDS: [&str; 12] = [
    "uid",
    "id",
    "uuid",
    "metadata",
    "spec",
    "status",
    "storageclass",
    "storageclassname",
    "volume",
    "volumename",
    "pvname",
    "creationtimestamp",
];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Namespace,
    ClaimName,
    VolumeName,
    Label(String),
    Annotation(String),
    /// A field of the claim that the incumbent takes for empty text.
    Blank(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    parts: Vec<Part>,
    /// As the incumbent reads it: a variable that it does not know stays in the name.
    incumbents: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("the variable {} is unknown", quoted(.0))]
    Unknown(String),
    #[error("{} looks like a broken variable", quoted(.0))]
    Broken(String),
}

impl PatternError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Unknown(_) => {
                "Use ${.PVC.namespace}, ${.PVC.name}, ${.PVC.labels.KEY}, ${.PVC.annotations.KEY} or ${.PV.name}"
            }
            Self::Broken(_) => "Write each variable in the form ${.PVC.name}",
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rendered {
    pub text: String,
    /// The labels and annotations that the claim lacks.
    pub missing: Vec<String>,
    pub every_variable_empty: bool,
}

fn is_blank_field(field: &str) -> bool {
    field.split('.').next().is_some_and(|word| BLANK_FIELDS.contains(&&*word.to_ascii_lowercase()))
}

fn variable(name: &str) -> Result<Part, PatternError> {
    let lower = name.to_ascii_lowercase();
    let key = |prefix: &str| name.get(prefix.len()..).filter(|key| lower.starts_with(prefix) && !key.is_empty());
    match lower.as_str() {
        ".pvc.namespace" | "pvc.metadata.namespace" => Ok(Part::Namespace),
        ".pvc.name" | "pvc.metadata.name" => Ok(Part::ClaimName),
        ".pv.name" | "pv.metadata.name" => Ok(Part::VolumeName),
        _ if key(".pvc.").is_some_and(is_blank_field) => Ok(Part::Blank(format!("${{{name}}}"))),
        _ => (key(".pvc.labels.").map(|key| Part::Label(key.to_owned())))
            .or_else(|| key(".pvc.annotations.").map(|key| Part::Annotation(key.to_owned())))
            .ok_or_else(|| PatternError::Unknown(format!("${{{name}}}"))),
    }
}

fn literal(text: &str) -> Result<Part, PatternError> {
    // Taken as text, a mistyped variable would put every claim in one directory.
    let broken = text.contains(['{', '}', '$', '<', '>']) || text.contains(".PVC.") || text.contains(".PV.");
    if broken { Err(PatternError::Broken(text.to_owned())) } else { Ok(Part::Text(text.to_owned())) }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let mut pattern = Self { parts: Vec::new(), incumbents: Vec::new() };
        let mut rest = clean(text);
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or_else(|| PatternError::Broken(rest.to_owned()))?;
            let before = literal(before)?;
            let ours = variable(name.trim())?;
            let theirs = if name.starts_with(".PVC.") { ours.clone() } else { Part::Text(format!("${{{name}}}")) };
            pattern.parts.extend([before.clone(), ours]);
            pattern.incumbents.extend([before, theirs]);
            rest = after;
        }
        pattern.parts.push(literal(rest)?);
        pattern.incumbents.push(literal(rest)?);
        Ok(pattern)
    }

    /// For a pattern under a name that the incumbent never read.
    pub fn unknown_to_incumbent(self) -> Self {
        Self { incumbents: self.parts.clone(), ..self }
    }

    pub fn has_variable(&self) -> bool {
        self.parts.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    /// Whether a claim that is made again gets the same path.
    pub fn gives_stable_names(&self) -> bool {
        !self.parts.contains(&Part::VolumeName)
    }

    /// The variables that are always empty text.
    pub fn blanks(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Blank(variable) = part { Some(&**variable) } else { None })
    }

    /// The incumbent's reading, if that differs.
    pub fn as_incumbent(&self) -> Option<Self> {
        (self.parts != self.incumbents)
            .then(|| Self { parts: self.incumbents.clone(), incumbents: self.incumbents.clone() })
    }

    pub fn render(&self, claim: &ClaimRef, request: &Request, pv: &str) -> Rendered {
        let mut rendered = Rendered { every_variable_empty: self.has_variable(), ..Rendered::default() };
        for part in &self.parts {
            let mut look_up = |kind: &str, key: &str, value: Option<&String>| {
                let value = value.map_or("", |value| value.trim()).to_owned();
                rendered.missing.extend(value.is_empty().then(|| format!("{kind} {}", quoted(key))));
                value
            };
            let value = match part {
                Part::Text(text) => text.clone(),
                Part::Blank(_) => String::new(),
                Part::Namespace => claim.namespace.to_string(),
                Part::ClaimName => claim.name.to_string(),
                Part::VolumeName => pv.to_owned(),
                Part::Label(key) => look_up("label", key, request.labels.get(key)),
                Part::Annotation(key) => look_up("annotation", key, request.annotations.get(key)),
            };
            rendered.every_variable_empty &= value.is_empty() || matches!(part, Part::Text(_));
            rendered.text.push_str(&value);
        }
        rendered
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{claim_ref, request, seeded};

    #[test]
    fn both_spellings_of_variables_render() {
        let pattern = Pattern::parse(" ${ .pvc.Namespace }/${pvc.metadata.name}-${.PV.name}\r\n").unwrap();
        assert_eq!(pattern.render(&claim_ref(), &request(&[]), "pv").text, "app/data-pv");
    }

    #[test]
    fn mistyped_variables_are_refused() {
        for text in
            ["<claim>", "${.PVC.nam}", "${.PVC.name", "{.PVC.name}", "$(.PVC.name)", "{{ name }}", "${.PVC.labels.}"]
        {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_value_is_never_expanded(value in r"(\$\{\.PVC\.name\}|\$|\{|\}|é|x){1,6}") {
            let pattern = Pattern::parse("a/${.PVC.annotations.nfs.io/Path}").unwrap();
            let rendered = pattern.render(&claim_ref(), &request(&[("nfs.io/Path", &value)]), "pv");
            prop_assert_eq!(rendered.text, format!("a/{value}"));
        }

        #[test]
        fn an_accepted_pattern_leaves_no_variable_behind(text in r"(\$\{|\}|\.PVC\.name|\.PVC\.labels\.|é|/){0,7}") {
            if let Ok(pattern) = Pattern::parse(&text) {
                prop_assert!(!pattern.render(&claim_ref(), &request(&[]), "pv").text.contains('$'));
            }
        }
    }
}
