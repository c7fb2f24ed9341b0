//! The one place where requests are reshaped and redacted, and placeholders in tool calls turned back.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use bytes::Bytes;
use protocol::text::write_durably;
use protocol::{Context, Result, blocking};
use redact::{Conversation, Redactor};

use crate::edge::{ToolCall, ToolResult};
use crate::model::PatchTool;
use crate::report::{Observer, Report};
use crate::request::{self, Corrections};
use crate::shell_call::Shells;
use crate::{hold, patch_call, patch_function};

pub struct Rewriter(Arc<Mutex<State>>);

struct State {
    conversation: Conversation,
    corrections: Corrections,
    corrections_file: PathBuf,
    patch_tool: PatchTool,
    shells: Shells,
}

impl Rewriter {
    /// `dir` holds the conversation. What must be the same in each request is kept there, so that a follow-up inherits it. This blocks.
    pub fn open(
        redactor: Arc<Redactor>,
        dir: &Path,
        patch_tool: PatchTool,
        shells: Shells,
    ) -> io::Result<Self> {
        let conversation = Conversation::open(redactor, dir.join("redactions"))?;
        let corrections_file = dir.join("corrections.json");
        let corrections = match fs::read(&corrections_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Corrections::new(),
            read => serde_json::from_slice(&read?)?,
        };
        Ok(Self(Arc::new(Mutex::new(State {
            conversation,
            corrections,
            corrections_file,
            patch_tool,
            shells,
        }))))
    }

    /// A request that cannot be redacted is not sent.
    pub(crate) async fn prepare(
        &self,
        body: Bytes,
        corrected: Vec<ToolResult>,
        observer: &Observer,
    ) -> Result<Bytes> {
        let prepare = move |state: &mut State| {
            if !corrected.is_empty() {
                state.corrections.extend(corrected.into_iter().map(|result| (result.call_id, result.output)));
                write_durably(&state.corrections_file, &serde_json::to_vec(&state.corrections)?)?;
            }
            let body = request::reshape(&body, &state.corrections)?.map_or(body, Bytes::from);
            let body = state.conversation.redact_request(&body)?.map_or(body, Bytes::from);
            // Last, since corrections and redactions know a patch by the form that Codex keeps.
            let body = match state.patch_tool {
                PatchTool::Custom => body,
                PatchTool::Function => patch_function::translate(&body)?.into(),
            };
            Ok((body, state.conversation.redactor().withheld()))
        };
        let (body, withheld) = self.with("redact a request", prepare).await?;
        observer(Report::Withheld { secrets: withheld });
        Ok(body)
    }

    /// The calls among a reply's held events, and the stream that makes Codex run them.
    pub(crate) async fn restore(&self, held: Vec<String>) -> Result<(Vec<ToolCall>, Bytes)> {
        self.with("pass on a tool call", |state| {
            hold::release(held, state.shells, |call| {
                let was_wrapped = patch_call::normalize(call);
                Ok(state.conversation.restore_call(call)? || was_wrapped)
            })
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut State) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = Arc::clone(&self.0);
        blocking(move || work(&mut state.lock().unwrap_or_else(PoisonError::into_inner)).context(action))
            .await
    }
}
