//! The one place where requests are redacted, and placeholders in tool calls turned back.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use protocol::{Context, Result, blocking};
use redact::Conversation;

use crate::edge::ToolCall;
use crate::hold;
use crate::report::{Observer, Report};

pub struct Redaction(Arc<Mutex<Conversation>>);

impl Redaction {
    pub fn new(conversation: Conversation) -> Self {
        Self(Arc::new(Mutex::new(conversation)))
    }

    /// A request that cannot be redacted is not sent.
    pub async fn redact(&self, body: Bytes, observer: &Observer) -> Result<Bytes> {
        let (body, withheld) = self
            .with(move |conversation| {
                let redacted = conversation.redact_request(&body).context("redact a request")?;
                Ok((redacted.map_or(body, Bytes::from), conversation.redactor().withheld()))
            })
            .await?;
        observer(Report::Withheld { secrets: withheld });
        Ok(body)
    }

    /// The calls among a reply's held events, and the stream that makes Codex run them.
    pub async fn restore(&self, held: Vec<String>) -> Result<(Vec<ToolCall>, Bytes)> {
        self.with(|conversation| {
            hold::release(held, |call| conversation.restore_call(call)).context("pass on a tool call")
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Conversation) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let conversation = Arc::clone(&self.0);
        blocking(move || work(&mut conversation.lock().unwrap_or_else(PoisonError::into_inner))).await
    }
}
