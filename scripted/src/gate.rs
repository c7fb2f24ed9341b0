//! Holding a reply back until the caller is ready for it.

use tokio::sync::watch;

/// Starts closed and, once opened, stays open. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn opened(&self) {
        // Waiting fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(|open| *open).await;
    }
}
