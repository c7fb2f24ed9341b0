//! What tokens cost.

use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::tz::Offset;
use protocol::Usage;
use serde::{Deserialize, Serialize};

/// The day on which the built-in table was last compared with DeepSeek's price list.
pub const PRICES_DATED: &str = "2026-10-17";

const FLASH_PEAK: Rates = Rates { cached_input: 0.006, input: 0.30, output: 1.20 };
const PRO_PEAK: Rates = Rates { cached_input: 0.044, input: 1.32, output: 3.96 };

/// USD a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub cached_input: f64,
    pub input: f64,
    pub output: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    Flat(Rates),
    /// These rates in DeepSeek's peak hours, and half of them otherwise.
    Peak(Rates),
}

impl Price {
    pub fn built_in(model: &str) -> Option<Self> {
        match model {
            "deepseek-flash" | "deepseek-v4-flash" | "deepseek-v4-flash-vision-exp" => {
                Some(Self::Peak(FLASH_PEAK))
            }
            "deepseek-v4-pro" => Some(Self::Peak(PRO_PEAK)),
            _ => None,
        }
    }

    /// A request that begins or ends in peak hours is priced as peak.
    pub fn cost(self, usage: Usage, began: Timestamp, ended: Timestamp) -> f64 {
        let (rates, share) = match self {
            Self::Peak(rates) if !is_peak(began) && !is_peak(ended) => (rates, 0.5),
            Self::Peak(rates) | Self::Flat(rates) => (rates, 1.0),
        };
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let micro_usd = cached as f64 * rates.cached_input
            + (usage.input_tokens - cached) as f64 * rates.input
            + usage.output_tokens as f64 * rates.output;
        share * micro_usd / 1e6
    }
}

/// Chinese public holidays are off-peak too. Ignoring them only makes the estimate high.
fn is_peak(at: Timestamp) -> bool {
    let utc = Offset::UTC.to_datetime(at);
    !matches!(utc.weekday(), Weekday::Saturday | Weekday::Sunday) && matches!(utc.hour(), 1..4 | 6..10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_hits_and_peak_hours_set_the_cost() {
        let usage =
            Usage { input_tokens: 2_000_000, cached_input_tokens: 1_000_000, output_tokens: 1_000_000 };
        let cost = |began: &str, ended: &str| {
            Price::built_in("deepseek-flash").unwrap().cost(
                usage,
                began.parse().unwrap(),
                ended.parse().unwrap(),
            )
        };
        for (began, ended, expected) in [
            ("2027-01-04T01:00:00Z", "2027-01-04T01:00:09Z", 1.506),
            ("2027-01-04T00:59:59Z", "2027-01-04T01:00:09Z", 1.506),
            ("2027-01-04T04:00:00Z", "2027-01-04T05:59:59Z", 0.753),
            ("2027-01-04T10:00:00Z", "2027-01-04T10:00:09Z", 0.753),
            ("2027-01-02T07:00:00Z", "2027-01-02T07:00:09Z", 0.753),
        ] {
            assert!((cost(began, ended) - expected).abs() < 1e-9, "{began}");
        }
    }
}
