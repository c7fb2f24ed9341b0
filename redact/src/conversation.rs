//! Redacts the requests of one conversation, and turns placeholders back in the model's tool calls.
//!
//! An item is redacted once, and is the same in every later request, so the provider's cache keeps hitting.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::forms::json_escaped;
use crate::memory::{Memory, Swap, TextHash};
use crate::pasting;
use crate::placeholder::placeholders_in;
use crate::policy::Secret;
use crate::redactor::{Redactor, replace};

/// The fields of an item that the protocol gives meaning to, and that hold nobody's text.
const STRUCTURAL_FIELDS: [&str; 6] = ["type", "role", "name", "id", "call_id", "status"];

/// Runs in place of a command that would mangle a secret.
const REFUSAL: &str = "echo 'Not run: a placeholder in this command stands for a value with characters that would be misread there. \
    Make the edit with apply_patch, or with cat and a quoted here-document.' >&2; exit 1";

pub struct Conversation {
    redactor: Arc<Redactor>,
    memory: Memory,
    /// By the hash of each item that has been sent: what was sent in its place, if anything.
    sent: HashMap<blake3::Hash, Option<String>>,
    /// By placeholder: the values that the subagent has read, and so may write.
    restorable: HashMap<String, String>,
}

/// The rest of a request is Codex's own settings.
#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    instructions: Option<&'a RawValue>,
    #[serde(borrow)]
    input: Vec<&'a RawValue>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The subagent's sandbox has read it.
    ToolOutput,
    Other,
}

impl Conversation {
    /// `memory_file` must be copied along with the conversation. This blocks.
    pub fn open(redactor: Arc<Redactor>, memory_file: PathBuf) -> io::Result<Self> {
        let (sent, restorable) = Default::default();
        Ok(Self { redactor, memory: Memory::open(&memory_file)?, sent, restorable })
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// The body to send; `None` if it can go as it is. This blocks.
    pub fn redact_request(&mut self, body: &[u8]) -> io::Result<Option<String>> {
        // A parse error could quote a secret.
        let malformed = || io::Error::other("it is not a Responses request");
        let body = str::from_utf8(body).map_err(|_| malformed())?;
        let request: Request = serde_json::from_str(body).map_err(|_| malformed())?;
        let mut changed: Vec<(Range<usize>, blake3::Hash)> = Vec::new();
        for item in request.instructions.iter().chain(&request.input).map(|item| item.get()) {
            let hash = blake3::hash(item.as_bytes());
            if !self.sent.contains_key(&hash) {
                let redacted = self.redact_item(serde_json::from_str(item).map_err(|_| malformed())?)?;
                self.sent.insert(hash, redacted);
            }
            if self.sent[&hash].is_some() {
                let start = item.as_ptr().addr() - body.as_ptr().addr();
                changed.push((start..start + item.len(), hash));
            }
        }
        changed.sort_by_key(|(range, _)| range.start);
        let replacements =
            changed.iter().filter_map(|(range, hash)| Some((range.clone(), self.sent[hash].as_ref()?)));
        Ok((!changed.is_empty()).then(|| replace(body, replacements)))
    }

    /// Turns the placeholders in a tool call back into the values that the subagent has read. The call goes back to the
    /// provider as the model wrote it. Returns whether it has changed. This blocks.
    pub fn restore_call(&mut self, call: &mut Value) -> io::Result<bool> {
        if let Some(Value::String(arguments)) = call.get_mut("arguments")
            && self.would_mangle_a_secret(arguments)
        {
            // The comment makes each refusal a text of its own, by which the model's words are found again.
            let refusal = format!("{REFUSAL} # {}", &blake3::hash(arguments.as_bytes()).to_hex()[..16]);
            let written = std::mem::replace(arguments, serde_json::json!({ "cmd": refusal }).to_string());
            let swap = Swap { range: 0..arguments.len(), placeholder: written, is_restorable: false };
            self.memory.remember(TextHash::of(arguments), vec![swap])?;
            return Ok(true);
        }
        let mut has_changed = false;
        for (field, is_json) in [("arguments", true), ("input", false)] {
            let Some(Value::String(text)) = call.get_mut(field) else { continue };
            self.redactor.note_written_by_model(text);
            let mut restored = String::new();
            let mut swaps = Vec::new();
            let mut done = 0;
            for range in placeholders_in(text.as_bytes()) {
                let placeholder = &text[range.clone()];
                let Some(value) = self.restorable.get(placeholder) else { continue };
                // From now on it may turn up without the surroundings that gave it away.
                self.redactor.learn(vec![Secret::new(value)]);
                restored.push_str(&text[done..range.start]);
                let start = restored.len();
                restored.push_str(&if is_json { json_escaped(value) } else { value.clone() });
                swaps.push(Swap {
                    range: start..restored.len(),
                    placeholder: placeholder.into(),
                    is_restorable: false,
                });
                done = range.end;
            }
            restored.push_str(&text[done..]);
            has_changed |= !swaps.is_empty();
            self.memory.remember(TextHash::of(&restored), swaps)?;
            *text = restored;
        }
        Ok(has_changed)
    }

    fn would_mangle_a_secret(&self, arguments: &str) -> bool {
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
        let script = arguments["cmd"].as_str().unwrap_or_default();
        placeholders_in(script.as_bytes()).any(|range| {
            let value = self.restorable.get(&script[range.clone()]);
            value.is_some_and(|value| !pasting::survives(&script[..range.start], value))
        })
    }

    fn redact_item(&mut self, mut item: Value) -> io::Result<Option<String>> {
        let kind = item["type"].as_str().unwrap_or_default();
        // These reach Codex untouched, so they hold nothing that the provider did not write.
        if kind == "reasoning" || item["role"] == "assistant" {
            return Ok(None);
        }
        let origin = if kind.ends_with("_output") { Origin::ToolOutput } else { Origin::Other };
        if !self.redact_strings(&mut item, origin)? {
            return Ok(None);
        }
        Ok(Some(serde_json::to_string(&item)?))
    }

    /// Returns whether any has changed.
    fn redact_strings(&mut self, value: &mut Value, origin: Origin) -> io::Result<bool> {
        let children: Vec<&mut Value> = match value {
            Value::String(text) => return self.redact_text(text, origin),
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => {
                let texts = fields.iter_mut().filter(|(name, _)| !STRUCTURAL_FIELDS.contains(&name.as_str()));
                texts.map(|(_, field)| field).collect()
            }
            _ => Vec::new(),
        };
        let mut has_changed = false;
        for child in children {
            has_changed |= self.redact_strings(child, origin)?;
        }
        Ok(has_changed)
    }

    fn redact_text(&mut self, text: &mut String, origin: Origin) -> io::Result<bool> {
        let hash = TextHash::of(text);
        let swaps = match self.memory.recall(&hash) {
            Some(swaps) => swaps.clone(),
            None => self.choose_swaps(text, hash, origin)?,
        };
        if swaps.is_empty() {
            return Ok(false);
        }
        for swap in swaps.iter().filter(|swap| swap.is_restorable) {
            self.restorable.extend(
                text.get(swap.range.clone()).map(|value| (swap.placeholder.clone(), value.to_owned())),
            );
        }
        *text = replace(text, swaps.into_iter().map(|swap| (swap.range, swap.placeholder)));
        Ok(true)
    }

    fn choose_swaps(&mut self, text: &str, hash: TextHash, origin: Origin) -> io::Result<Vec<Swap>> {
        let mut swaps = Vec::new();
        for found in self.redactor.find_and_count(text) {
            // A token that the task's own text brings is there to be used. A credential's value that it quotes is not.
            let is_restorable = origin == Origin::ToolOutput || !found.is_learned;
            let placeholder = self.redactor.key.placeholder_of(&text[found.range.clone()]);
            swaps.push(Swap { range: found.range, placeholder, is_restorable });
        }
        if !swaps.is_empty() {
            self.memory.remember(hash, swaps.clone())?;
        }
        Ok(swaps)
    }
}
