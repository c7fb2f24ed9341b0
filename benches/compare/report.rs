//! Prints the Markdown tables, and judges each figure against its target.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub const MIB: u64 = 1 << 20;

static MET: AtomicUsize = AtomicUsize::new(0);
static MISSED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub enum Amount {
    Time(Duration),
    Bytes(u64),
    Count(u64),
}

impl Amount {
    pub const fn millis(count: u64) -> Self {
        Self::Time(Duration::from_millis(count))
    }

    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(count) | Self::Count(count) => count as f64,
        }
    }
}

impl From<Duration> for Amount {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        let (scaled, unit) = match self {
            Self::Count(count) => return write!(f, "{count}"),
            Self::Time(_) if value < 1.0 => (value * 1000.0, "ms"),
            Self::Time(_) => (value, "s"),
            Self::Bytes(bytes) if *bytes < MIB => (value / 1024.0, "KiB"),
            Self::Bytes(_) => (value / MIB as f64, "MiB"),
        };
        let decimals = [100.0, 10.0].iter().filter(|limit| scaled < **limit).count();
        write!(f, "{scaled:.decimals$} {unit}")
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// Theirs over ours is at least this.
    Faster(f64),
    /// Ours over theirs is at most this.
    Times(f64),
    AtMost(Amount),
}

impl Target {
    /// At ten times the size, about ten times as much.
    pub const LINEAR: Self = Self::Times(12.0);
    /// No growth, with room for the noise of a short measurement.
    pub const FLAT: Self = Self::Times(1.5);
    /// Too short for a person to notice.
    pub const UNNOTICED: Self = Self::AtMost(Amount::millis(100));

    /// The target in words, and whether it is met.
    fn judge(self, ours: Amount, ratio: f64) -> Option<(String, bool)> {
        match self {
            Self::None => None,
            Self::Faster(factor) => Some((format!("{factor}x faster"), 1.0 / ratio >= factor)),
            Self::Times(factor) => Some((format!("at most {factor}x"), ratio <= factor)),
            Self::AtMost(bound) => Some((format!("at most {bound}"), ours.value() <= bound.value())),
        }
    }
}

pub fn begin_table(title: &str) {
    println!(
        "\n## {title}\n\n| Measure | Ours | Beside | Ratio | Target | Result |\n|---|--:|---|--:|---|---|"
    );
}

/// Our figure beside another.
pub fn compare(
    measure: &str,
    ours: impl Into<Amount>,
    name: &str,
    theirs: impl Into<Amount>,
    target: Target,
) {
    row(measure, ours.into(), Some((name, theirs.into())), target);
}

/// Our figure alone.
pub fn figure(measure: &str, ours: impl Into<Amount>, target: Target) {
    row(measure, ours.into(), None, target);
}

/// The names of a small input and a large one.
#[derive(Clone, Copy)]
pub struct Sizes(pub &'static str, pub &'static str);

impl Sizes {
    /// The figure for the large input beside that for the small one.
    pub fn compare(self, measure: &str, [small, large]: [impl Into<Amount>; 2], target: Target) {
        compare(&format!("{measure}, {}", self.1), large, self.0, small, target);
    }
}

fn row(measure: &str, ours: Amount, beside: Option<(&str, Amount)>, target: Target) {
    let ratio = beside.map_or(f64::NAN, |(_, theirs)| ours.value() / theirs.value());
    let shown_ratio = match target {
        _ if beside.is_none() => String::new(),
        Target::Faster(_) => format!("{:.2}x faster", 1.0 / ratio),
        _ if ratio < 0.1 => format!("{ratio:.3}x"),
        _ => format!("{ratio:.2}x"),
    };
    let (wanted, result) = target.judge(ours, ratio).map_or_else(Default::default, |(wanted, met)| {
        let (tally, result) = if met { (&MET, "met") } else { (&MISSED, "**missed**") };
        tally.fetch_add(1, Ordering::Relaxed);
        (wanted, result)
    });
    let beside = beside.map(|(name, theirs)| format!("{name}: {theirs}")).unwrap_or_default();
    println!("| {measure} | {ours} | {beside} | {shown_ratio} | {wanted} | {result} |");
}

/// A paragraph, which ends the table.
pub fn note(text: impl Display) {
    println!("\n{text}");
}

pub fn summarize(failed_sections: &[&str]) {
    let [met, missed] = [&MET, &MISSED].map(|tally| tally.load(Ordering::Relaxed));
    note(format!("## Summary\n\nTargets met: {met}. Missed: {missed}."));
    if !failed_sections.is_empty() {
        note(format!("**Failed sections: {}.**", failed_sections.join(", ")));
    }
}
