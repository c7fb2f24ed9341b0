//! Waits for this task's turn to act in a project where other tasks run too.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use guard::Territory;
use protocol::{Activity, Context, Result, blocking};
use task::journal::{Entry, Journal};
use task::turns::{FOR_GOOD, Held, Seat};
use tokio::time::Instant;

use crate::stop::Stop;

/// How often a check looks whether the others' work is whole.
const POLL: Duration = Duration::from_millis(20);

/// After this, a waiting check keeps further tasks from beginning their work.
const CHECKS_PATIENCE: Duration = Duration::from_secs(30);

/// A command that was busy at one look is taken to be so until after the next.
const BUSY_MARGIN: Duration = Duration::from_millis(200);

/// Each wait also ends when the task is told to stop.
pub struct TurnTaking {
    /// `None` for a task that writes nothing, and so waits for nobody.
    seat: Option<Arc<Seat>>,
    journal: Arc<Journal>,
    stop: Arc<Stop>,
    turn: RefCell<Option<Held>>,
    /// How many checkpoints had found work when it was last whole.
    work_when_whole: Cell<u64>,
    known_siblings: RefCell<Vec<Territory>>,
}

impl TurnTaking {
    pub fn new(seat: Option<Arc<Seat>>, journal: Arc<Journal>, stop: Arc<Stop>) -> Self {
        Self {
            seat,
            journal,
            stop,
            turn: RefCell::default(),
            work_when_whole: Cell::default(),
            known_siblings: RefCell::default(),
        }
    }

    pub async fn begin(&self) -> Result<()> {
        self.wait_to_act(!self.is_half_made()).await
    }

    pub async fn end(&self) -> Result<()> {
        self.note_writing(Duration::ZERO).await?;
        self.turn.take();
        Ok(())
    }

    /// A command that was left running has been busy, outside our turn.
    pub async fn note_busy(&self) -> Result<()> {
        if self.turn.borrow().is_some() { Ok(()) } else { self.note_writing(BUSY_MARGIN).await }
    }

    async fn note_writing(&self, time: Duration) -> Result<()> {
        let is_half_made = self.is_half_made();
        self.with_seat(move |seat| seat.set_half_made(is_half_made).and(seat.set_writing(time)))
            .await
            .map(drop)
    }

    /// The subagent has finished, unless its check fails.
    pub fn note_work_is_whole(&self) {
        self.work_when_whole.set(self.journal.state().checkpoints_with_work);
    }

    /// Waits for a turn in which no other task's work is half made. Ours counts as whole meanwhile, or two could wait for each other.
    pub async fn begin_for_check(&self) -> Result<()> {
        self.with_seat(|seat| seat.set_half_made(false)).await?;
        let (began, mut closed_gate) = (Instant::now(), None);
        loop {
            self.wait_to_act(false).await?;
            if !self.is_others_work_half_made().await? || self.stop.cause().is_some() {
                return Ok(());
            }
            self.turn.take();
            let waiting = "the check waits for another task to finish its work";
            self.journal.append(Entry::Activity(Activity::Phase(waiting.into())));
            while self.is_others_work_half_made().await? && self.stop.cause().is_none() {
                tokio::time::sleep(POLL).await;
                if closed_gate.is_none() && began.elapsed() > CHECKS_PATIENCE {
                    closed_gate = self.with_seat(Seat::close_gate).await?;
                }
            }
        }
    }

    pub async fn is_others_work_half_made(&self) -> Result<bool> {
        Ok(self.with_seat(|seat| Ok(seat.is_any_work_half_made())).await? == Some(true))
    }

    /// The territories of the other tasks, but for those that an earlier call gave.
    pub async fn new_siblings(&self) -> Result<Vec<Territory>> {
        let mut siblings = self.with_seat(|seat| Ok(seat.siblings())).await?.unwrap_or_default();
        let mut known = self.known_siblings.borrow_mut();
        siblings.retain(|sibling| !known.contains(sibling));
        known.extend_from_slice(&siblings);
        Ok(siblings)
    }

    /// Tells the others what the journal says that the task has to itself.
    pub async fn announce(&self) -> Result<()> {
        let territory = self.journal.state().territory.clone().unwrap_or_default();
        self.with_seat(move |seat| seat.announce(&territory)).await.map(drop)
    }

    pub async fn leave(&self) -> Result<()> {
        self.with_seat(|seat| {
            seat.leave();
            Ok(())
        })
        .await
        .map(drop)
    }

    async fn wait_to_act(&self, is_new: bool) -> Result<()> {
        if self.turn.borrow().is_none() {
            let wait = self.with_seat(move |seat| {
                let turn = seat.wait_to_act(is_new)?;
                seat.set_writing(FOR_GOOD).map(|()| turn)
            });
            tokio::select! {
                turn = wait => drop(self.turn.replace(turn?)),
                _ = self.stop.requested() => {}
            }
        }
        Ok(())
    }

    fn is_half_made(&self) -> bool {
        self.journal.state().checkpoints_with_work > self.work_when_whole.get()
    }

    async fn with_seat<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Seat) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(seat) = self.seat.clone() else { return Ok(None) };
        blocking(move || work(&seat).map(Some).context("take turns with the project's other tasks")).await
    }
}

/// Time spent on `wait` moves the deadline back. Cancel safe.
pub async fn with_clock_stopped<T>(deadline: &Cell<Instant>, wait: impl Future<Output = T>) -> T {
    deadline.set(deadline.get() + FOR_GOOD);
    let _stopped = StoppedClock { deadline, since: Instant::now() };
    wait.await
}

/// Dropping it starts the clock again.
struct StoppedClock<'a> {
    deadline: &'a Cell<Instant>,
    since: Instant,
}

impl Drop for StoppedClock<'_> {
    fn drop(&mut self) {
        self.deadline.set(self.deadline.get() - FOR_GOOD + self.since.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wait_that_is_given_up_starts_the_clock_again() {
        let deadline = Cell::new(Instant::now());
        assert!(with_clock_stopped(&deadline, std::future::pending::<()>()).now_or_never().is_none());
        assert!(deadline.get() <= Instant::now());
    }
}
