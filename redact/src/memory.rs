//! Where the placeholders went in each text of a conversation. It holds no secret, and is kept beside the conversation, so
//! that a follow-up sends the same bytes even if a secret has since left its file.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub range: Range<usize>,
    pub placeholder: String,
    /// Whether the placeholder may be turned back into the text of the range.
    pub is_restorable: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TextHash(String);

impl TextHash {
    pub fn of(text: &str) -> Self {
        Self(blake3::hash(text.as_bytes()).to_hex()[..32].to_owned())
    }
}

pub struct Memory {
    file: File,
    swaps: HashMap<TextHash, Vec<Swap>>,
}

impl Memory {
    /// The file has a hash and its swaps on each line, as JSON.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut lines = Vec::new();
        file.read_to_end(&mut lines)?;
        // A line that a crash has torn is left out, and its text is redacted afresh.
        let swaps =
            lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok(Self { file, swaps })
    }

    pub fn recall(&self, hash: &TextHash) -> Option<&Vec<Swap>> {
        self.swaps.get(hash)
    }

    pub fn remember(&mut self, hash: TextHash, swaps: Vec<Swap>) -> io::Result<()> {
        let line = format!("\n{}", serde_json::json!([hash, swaps]));
        self.file.write_all(line.as_bytes())?;
        self.swaps.insert(hash, swaps);
        Ok(())
    }
}
