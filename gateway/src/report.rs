//! What the gateway tells its owner.

use std::sync::Arc;

use protocol::{Error, Usage};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub enum Report {
    /// A request is on its way; the estimate is what it costs if no charge follows.
    Requested {
        estimate_usd: f64,
    },
    Charged(Charge),
    /// How many distinct secrets have been kept from the provider so far.
    Withheld {
        secrets: usize,
    },
    /// A reply is complete. If it calls no tool, it ends the turn.
    Replied {
        reasoning: String,
        /// Its last one.
        message: String,
        has_calls: bool,
    },
    /// Queued or retrying, in words.
    Waiting(String),
    /// A stream broke after its first event. Codex retries it, and this is the cause if it gives up.
    Broken(String),
    /// The provider found the request itself bad, so the conversation cannot be resumed.
    ConversationRejected,
    /// The conversation does not fit the model's window, in the provider's words. Codex's turn is about to fail.
    Overflowed(String),
    /// The task must end.
    Fatal(Error),
}

/// Takes each report. It is called on the async thread, so it must not block.
pub type Observer = Arc<dyn Fn(Report) + Send + Sync>;

/// What one request cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Charge {
    Metered {
        usage: Usage,
        cost_usd: f64,
    },
    /// It reported no usage.
    Estimated {
        cost_usd: f64,
    },
    /// The provider refused it, or was never reached.
    Waived,
}
