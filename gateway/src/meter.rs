//! Counts what each request costs, and holds the caps.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use protocol::{Context, ErrorCode, Result, Usage, blocking};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::ledger::Ledger;
use crate::price::Price;
use crate::report::{Charge, Observer, Report};

/// Fewer than prose or code needs, so that an estimate errs on the high side.
const BYTES_PER_TOKEN: u64 = 3;

/// About what an event takes besides its text.
const DELTA_OVERHEAD_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub price: Price,
    pub max_cost_usd: f64,
    pub daily_cost_usd: f64,
}

pub struct Meter {
    budget: Budget,
    ledger: Ledger,
    observer: Observer,
    spending: Mutex<Spending>,
}

#[derive(Default)]
struct Spending {
    total_usd: f64,
    /// Charges that other threads are writing to the ledger.
    ledger_writes: Vec<JoinHandle<Result<()>>>,
}

impl Meter {
    pub fn new(budget: Budget, ledger: Ledger, observer: Observer) -> Arc<Self> {
        Arc::new(Self { budget, ledger, observer, spending: Mutex::default() })
    }

    /// Admits one request, unless a cap has been reached.
    pub async fn admit(self: &Arc<Self>, request_bytes: usize) -> Result<PendingCharge> {
        let spent = self.spending().total_usd;
        let Budget { max_cost_usd, daily_cost_usd, .. } = self.budget;
        if spent >= max_cost_usd {
            return Err(ErrorCode::BudgetExceeded.with(format!(
                "The task has cost ${spent:.4}, which reaches max_cost_usd = {max_cost_usd}. Its changes so far are \
                 kept: review them, then continue or revert."
            )));
        }
        self.await_ledger().await?;
        let ledger = self.ledger.clone();
        blocking(move || ledger.check(daily_cost_usd)).await?;

        let charge = PendingCharge {
            meter: Arc::clone(self),
            began: Timestamp::now(),
            input_tokens: request_bytes as u64 / BYTES_PER_TOKEN,
            streamed_tokens: 0,
            whole_tokens: 0,
            settled: false,
        };
        (self.observer)(Report::Requested { estimate_usd: charge.cost(charge.estimate()) });
        Ok(charge)
    }

    /// Waits until every charge so far is in the ledger.
    pub async fn await_ledger(&self) -> Result<()> {
        let writes = std::mem::take(&mut self.spending().ledger_writes);
        for write in writes {
            write.await.context("record today's spending")??;
        }
        Ok(())
    }

    fn add(&self, cost_usd: f64) {
        let ledger = self.ledger.clone();
        let mut spending = self.spending();
        spending.total_usd += cost_usd;
        spending.ledger_writes.push(tokio::task::spawn_blocking(move || ledger.charge(cost_usd)));
    }

    fn spending(&self) -> MutexGuard<'_, Spending> {
        self.spending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request in flight. Dropped unsettled, as when its stream is cut, it is charged an estimate.
pub struct PendingCharge {
    meter: Arc<Meter>,
    began: Timestamp,
    input_tokens: u64,
    /// Output comes twice: in deltas, and then as whole items. Either may be missing.
    streamed_tokens: u64,
    whole_tokens: u64,
    settled: bool,
}

impl PendingCharge {
    /// A delta is at least one token.
    pub fn count_delta(&mut self, event_bytes: usize) {
        self.streamed_tokens +=
            (event_bytes.saturating_sub(DELTA_OVERHEAD_BYTES) as u64 / BYTES_PER_TOKEN).max(1);
    }

    pub fn count_whole_output(&mut self, bytes: usize) {
        self.whole_tokens += (bytes as u64).div_ceil(BYTES_PER_TOKEN);
    }

    /// For a provider that reports only one of the two.
    pub fn raise_estimate(&mut self, input_tokens: u64, output_tokens: u64) {
        self.input_tokens = self.input_tokens.max(input_tokens);
        self.whole_tokens = self.whole_tokens.max(output_tokens);
    }

    pub fn has_output(&self) -> bool {
        self.estimate().output_tokens > 0
    }

    pub fn estimate(&self) -> Usage {
        Usage {
            input_tokens: self.input_tokens,
            cached_input_tokens: 0,
            output_tokens: self.streamed_tokens.max(self.whole_tokens),
        }
    }

    pub fn settle(&mut self, usage: Usage) {
        let cost_usd = self.cost(usage);
        self.close(Charge::Metered { usage, cost_usd });
    }

    pub fn waive(mut self) {
        self.close(Charge::Waived);
    }

    pub fn settle_by_estimate(&mut self) {
        self.close(Charge::Estimated { cost_usd: self.cost(self.estimate()) });
    }

    fn cost(&self, usage: Usage) -> f64 {
        self.meter.budget.price.cost(usage, self.began, Timestamp::now())
    }

    fn close(&mut self, charge: Charge) {
        if std::mem::replace(&mut self.settled, true) {
            return;
        }
        (self.meter.observer)(Report::Charged(charge));
        if let Charge::Metered { cost_usd, .. } | Charge::Estimated { cost_usd } = charge {
            self.meter.add(cost_usd);
        }
    }
}

impl Drop for PendingCharge {
    fn drop(&mut self) {
        self.settle_by_estimate();
    }
}
