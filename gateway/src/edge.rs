//! The points at which the gateway stops until its owner lets it go on.

use tokio::sync::{mpsc, oneshot};

#[derive(Debug, PartialEq, Eq)]
pub enum Edge {
    /// Codex has sent a request, which the provider has not seen yet.
    Request {
        /// The results of the calls that have just run.
        results: Vec<ToolResult>,
        /// It asks for a summary of the conversation. Ending the turn now would make Codex drop the work so far.
        is_compaction: bool,
    },
    /// A reply is complete, and Codex will run these calls as soon as it sees them.
    ToolCalls(Vec<ToolCall>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ToolCall {
    Patch {
        id: String,
        text: String,
    },
    /// Any other call.
    Other {
        tool: Tool,
        /// Its script, or what it types into a running command. Empty if it only waits for one.
        script: String,
        /// Where it runs; empty for the project's root.
        workdir: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Command,
    /// Types into a running command, or waits for it.
    Input,
    /// With the name that the model gave.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    pub call_id: String,
    pub output: String,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// The model is shown these in place of those calls' results, in every request from now on.
    pub corrected: Vec<ToolResult>,
    /// The request is answered with an empty reply, at no cost. Codex ends its turn, and can be resumed with a message.
    pub ends_turn: bool,
}

/// Lets the gateway go past one edge. Dropping it refuses.
pub struct Passage(oneshot::Sender<Decision>);

impl Passage {
    pub fn allow(self) {
        self.decide(Decision::default());
    }

    pub fn decide(self, decision: Decision) {
        // Nobody waits for it if Codex has hung up meanwhile.
        self.0.send(decision).ok();
    }
}

/// The owner's end.
pub struct Edges(mpsc::UnboundedReceiver<(Edge, Passage)>);

impl Edges {
    /// The next edge at which Codex is still waiting; `None` once the gateway has closed. Cancel safe.
    pub async fn next(&mut self) -> Option<(Edge, Passage)> {
        loop {
            let (edge, passage) = self.0.recv().await?;
            if !passage.0.is_closed() {
                return Some((edge, passage));
            }
        }
    }
}

/// The gateway's end.
pub struct EdgeSender(mpsc::UnboundedSender<(Edge, Passage)>);

impl EdgeSender {
    /// The receiver gets the owner's decision, or fails if the owner refuses.
    pub fn ask(&self, edge: Edge) -> oneshot::Receiver<Decision> {
        let (passage, decision) = oneshot::channel();
        // With the owner gone the passage is dropped, which refuses.
        self.0.send((edge, Passage(passage))).ok();
        decision
    }
}

pub fn channel() -> (EdgeSender, Edges) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (EdgeSender(sender), Edges(receiver))
}
