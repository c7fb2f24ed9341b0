//! One locked file of charges per UTC day, so that the daily cap holds without the daemon.
//!
//! Each line is the day's running total in USD, padded to a fixed width: the last line is the sum.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::tz::Offset;
use protocol::{ConfigDir, Context, ErrorCode, Result, create_private_dir};

const LINE_BYTES: u64 = 24;

#[derive(Clone, Debug)]
pub struct Ledger(PathBuf);

impl Ledger {
    pub fn of(dir: &ConfigDir) -> Self {
        Self(dir.ledgers())
    }

    /// Refuses once today's charges have reached the cap.
    pub fn check(&self, daily_cap: f64) -> Result<()> {
        let (spent, _) = self.open_today().and_then(|file| total(&file)).context("read today's spending")?;
        if spent < daily_cap {
            return Ok(());
        }
        Err(ErrorCode::BudgetExceeded.with(format!(
            "Today's tasks have cost ${spent:.4}, which reaches daily_cost_usd = {daily_cap}. \
             Wait until 00:00 UTC, or raise it in config.toml."
        )))
    }

    pub fn charge(&self, cost_usd: f64) -> Result<()> {
        let append = || {
            let file = self.open_today()?;
            let (spent, end) = total(&file)?;
            file.write_all_at(format!("{:>23.9}\n", (spent + cost_usd).min(1e12)).as_bytes(), end)
        };
        append().context("record today's spending")
    }

    fn open_today(&self) -> io::Result<File> {
        create_private_dir(&self.0)?;
        let path = self.0.join(Offset::UTC.to_datetime(Timestamp::now()).date().to_string());
        let file = protocol::open_private(&path)?;
        file.lock()?;
        Ok(file)
    }
}

/// The last total, and where the next line goes. Lines torn by a power cut are written over.
fn total(file: &File) -> io::Result<(f64, u64)> {
    let mut line = [0; LINE_BYTES as usize];
    for index in (0..file.metadata()?.len() / LINE_BYTES).rev() {
        file.read_exact_at(&mut line, index * LINE_BYTES)?;
        if let Some(spent) = str::from_utf8(&line).ok().and_then(|text| text.trim().parse().ok()) {
            return Ok((spent, (index + 1) * LINE_BYTES));
        }
    }
    Ok((0.0, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn charges_from_many_writers_add_up() {
        let dir = tempfile::tempdir().unwrap();
        let ledger = Ledger(dir.path().to_owned());
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| (0..50).for_each(|_| ledger.charge(0.25).unwrap()));
            }
        });
        assert!(ledger.check(100.01).is_ok());
        assert_eq!(ledger.check(100.0).unwrap_err().code, ErrorCode::BudgetExceeded);
    }
}
