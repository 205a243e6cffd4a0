//! Suggests what a mistyped name was meant to be.

pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.min_by_key(|other| strsim::damerau_levenshtein(name, other))
}
