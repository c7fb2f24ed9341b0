//! The points at which the gateway stops until its owner lets it go on.

use tokio::sync::{mpsc, oneshot};

#[derive(Debug, PartialEq, Eq)]
pub enum Edge {
    /// Codex has sent a request, which the provider has not seen yet.
    Request,
    /// A reply is complete, and Codex will run these calls as soon as it sees them.
    ToolCalls(Vec<ToolCall>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolCall {
    /// The text of a patch.
    Patch(String),
    /// Any other call.
    Other {
        /// Its script, or what it types into a running command.
        script: String,
        /// Where it runs; empty for the project's root.
        workdir: String,
    },
}

/// Lets the gateway go past one edge. Dropping it refuses.
pub struct Passage(oneshot::Sender<()>);

impl Passage {
    pub fn allow(self) {
        // Nobody waits for it if Codex has hung up meanwhile.
        self.0.send(()).ok();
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
    /// Waits for the owner's decision.
    pub async fn may_pass(&self, edge: Edge) -> bool {
        let (passage, allowed) = oneshot::channel();
        self.0.send((edge, Passage(passage))).is_ok() && allowed.await.is_ok()
    }
}

pub fn channel() -> (EdgeSender, Edges) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (EdgeSender(sender), Edges(receiver))
}
