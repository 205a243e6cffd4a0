//! An object's UID in 24 bytes, where its text would take 80.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Uid {
    #[default]
    Empty,
    Uuid(Uuid),
    /// Any other text, which is kept as it is.
    Text(Box<str>),
}

impl Uid {
    pub fn is_empty(&self) -> bool {
        *self == Self::Empty
    }

    pub fn is(&self, text: &str) -> bool {
        *self == Self::from(text)
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        match Uuid::try_parse(text) {
            Ok(uuid) if *uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == *text => Self::Uuid(uuid),
            _ if text.is_empty() => Self::Empty,
            _ => Self::Text(text.into()),
        }
    }
}

impl From<String> for Uid {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Uid> for String {
    fn from(uid: Uid) -> Self {
        match uid {
            Uid::Empty => Self::new(),
            Uid::Uuid(uuid) => uuid.to_string(),
            Uid::Text(text) => text.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::CLUSTER;

    #[test]
    fn any_text_comes_back_unchanged() {
        assert!(matches!(Uid::from(CLUSTER), Uid::Uuid(_)));
        for text in [CLUSTER, "", "u", &CLUSTER.to_uppercase(), &CLUSTER.replace('-', "")] {
            assert_eq!(String::from(Uid::from(text)), text);
            assert_eq!(Uid::from(text).is(CLUSTER), text == CLUSTER);
        }
    }
}
