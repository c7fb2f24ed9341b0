//! The signal that a task must stop early. The first cause given is the one reported.

use task::Ending;
use tokio::sync::watch;

#[derive(Default)]
pub struct Stop(watch::Sender<Option<Ending>>);

impl Stop {
    pub fn request(&self, cause: Ending) {
        if self.cause().is_none() {
            self.0.send_replace(Some(cause));
        }
    }

    pub fn cause(&self) -> Option<Ending> {
        self.0.borrow().clone()
    }

    pub async fn requested(&self) -> Ending {
        let mut changes = self.0.subscribe();
        let cause = changes.wait_for(Option::is_some).await;
        cause.ok().and_then(|cause| cause.clone()).unwrap_or(Ending::Interrupted)
    }
}
