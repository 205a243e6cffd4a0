//! An object's UID as text, held in place. With an allocation of its own it would take 64 bytes and not 40.

use std::{fmt, ops::Deref};

use serde::{Deserialize, Serialize};

/// The length of every UID that Kubernetes gives.
const USUAL: usize = 36;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct UidText(Held);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Held {
    Usual([u8; USUAL]),
    Other(Box<str>),
}

impl Deref for UidText {
    type Target = str;

    fn deref(&self) -> &str {
        match &self.0 {
            Held::Usual(bytes) => str::from_utf8(bytes).unwrap_or_default(),
            Held::Other(text) => text,
        }
    }
}

impl From<&str> for UidText {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().try_into().map_or_else(|_| Held::Other(text.into()), Held::Usual))
    }
}

impl From<String> for UidText {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<UidText> for String {
    fn from(uid: UidText) -> Self {
        uid.to_string()
    }
}

impl Default for UidText {
    fn default() -> Self {
        "".into()
    }
}

impl fmt::Debug for UidText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::CLUSTER;

    #[test]
    fn any_text_comes_back_unchanged() {
        assert!(matches!(UidText::from(CLUSTER).0, Held::Usual(_)));
        for text in [CLUSTER, "", "u", &"\u{e9}".repeat(USUAL / 2), &CLUSTER.repeat(2)] {
            assert_eq!(&*UidText::from(text), text);
        }
    }
}
