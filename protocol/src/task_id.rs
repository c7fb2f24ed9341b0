//! The id of a task.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskId(Uuid);

impl TaskId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The prefix that the CLI prints.
    pub fn short(self) -> String {
        format!("{:08x}", self.0.as_fields().0)
    }

    /// Whether `reference` is this id, or a prefix or suffix of it.
    pub fn is_named_by(self, reference: &str) -> bool {
        let id = self.to_string();
        let reference = reference.trim().to_ascii_lowercase();
        !reference.is_empty() && (id.starts_with(&reference) || id.ends_with(&reference))
    }
}

impl Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for TaskId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
