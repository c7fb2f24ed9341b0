//! What the user says about a model, under `[models."NAME"]` in `config.toml`.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// The base prompt and the tools alone take about half of this.
const MIN_CONTEXT_WINDOW: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// In tokens.
    #[serde(deserialize_with = "context_window")]
    pub context_window: u32,
    pub patch_tool: PatchTool,
}

/// The defaults are those of DeepSeek's own API.
impl Default for ModelSettings {
    fn default() -> Self {
        Self { context_window: 1_048_576, patch_tool: PatchTool::Custom }
    }
}

/// The kind of tool as which the provider is offered `apply_patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PatchTool {
    /// Its input is plain text. This is the only kind that Codex knows.
    Custom,
    /// Its input is a string in JSON arguments.
    Function,
}

fn context_window<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let tokens = u32::deserialize(from)?;
    if tokens < MIN_CONTEXT_WINDOW {
        return Err(D::Error::custom(format!("must be a number of tokens, {MIN_CONTEXT_WINDOW} or more")));
    }
    Ok(tokens)
}
