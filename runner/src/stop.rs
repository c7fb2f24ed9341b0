//! The signal that a task must stop early. The first cause given is the one reported.

use tokio::sync::watch;

use crate::journal::Ending;

#[derive(Default)]
pub struct Stop(watch::Sender<Option<Ending>>);

impl Stop {
    pub fn request(&self, cause: Ending) {
        self.0.send_modify(|first| *first = first.take().or(Some(cause)));
    }

    pub fn cause(&self) -> Option<Ending> {
        self.0.borrow().clone()
    }

    pub async fn requested(&self) -> Ending {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
        self.cause().unwrap_or(Ending::Interrupted)
    }
}
