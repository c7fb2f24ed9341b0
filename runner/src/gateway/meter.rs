//! Counts what each request costs, and holds the caps.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use protocol::{ErrorCode, Result, Usage};
use serde::{Deserialize, Serialize};

use super::{Ledger, Observer, Price, Report};

/// Fewer than prose or code needs, so that an estimate errs on the high side.
const BYTES_PER_TOKEN: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub price: Price,
    pub max_cost_usd: f64,
    pub daily_cost_usd: f64,
}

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

pub struct Meter {
    budget: Budget,
    ledger: Ledger,
    observer: Observer,
    spent_usd: Mutex<f64>,
}

impl Meter {
    pub fn new(budget: Budget, ledger: Ledger, observer: Observer) -> Arc<Self> {
        Arc::new(Self { budget, ledger, observer, spent_usd: Mutex::default() })
    }

    /// Admits one request, unless a cap has been reached.
    pub fn open_tab(self: &Arc<Self>, request_bytes: usize) -> Result<Tab> {
        let (spent, cap) =
            (*self.spent_usd.lock().unwrap_or_else(PoisonError::into_inner), self.budget.max_cost_usd);
        if spent >= cap {
            return Err(ErrorCode::BudgetExceeded.with(format!(
                "The task has cost ${spent:.4}, which reaches max_cost_usd = {cap}. Its changes so far are kept: \
                 review them, then continue or revert."
            )));
        }
        self.ledger.check(self.budget.daily_cost_usd)?;
        let guess = Usage { input_tokens: request_bytes as u64 / BYTES_PER_TOKEN, ..Usage::default() };
        let tab = Tab { meter: Arc::clone(self), began: Timestamp::now(), guess, settled: false };
        (self.observer)(Report::Requested { estimate_usd: tab.cost(guess) });
        Ok(tab)
    }
}

/// A request in flight. Dropped unsettled, as when its stream is cut, it is charged an estimate.
pub struct Tab {
    meter: Arc<Meter>,
    began: Timestamp,
    guess: Usage,
    settled: bool,
}

impl Tab {
    /// A streamed event is about one token.
    pub fn count_event(&mut self) {
        self.guess.output_tokens += 1;
    }

    pub fn settle(&mut self, usage: Usage) {
        let cost_usd = self.cost(usage);
        self.close(Charge::Metered { usage, cost_usd });
    }

    pub fn waive(mut self) {
        self.close(Charge::Waived);
    }

    pub fn settle_by_estimate(&mut self) {
        self.close(Charge::Estimated { cost_usd: self.cost(self.guess) });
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
            *self.meter.spent_usd.lock().unwrap_or_else(PoisonError::into_inner) += cost_usd;
            if let Err(error) = self.meter.ledger.charge(cost_usd) {
                (self.meter.observer)(Report::Fatal(error));
            }
        }
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.settle_by_estimate();
    }
}
