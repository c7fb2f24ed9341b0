//! Tells from the kernel's counters whether the commands that were left running have done anything.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use process::{ProcessId, io_calls};
use protocol::{Result, blocking};
use task::turns::FOR_GOOD;

/// Creating a file moves no counter, so commands count as busy for this long after one has moved.
const STILL_BUSY: Duration = Duration::from_millis(50);

pub struct Activity {
    busy_until: SystemTime,
    looked_at: SystemTime,
    /// `None` where the system does not say.
    io_calls: BTreeMap<ProcessId, Option<u64>>,
}

impl Activity {
    pub fn none() -> Self {
        Self { busy_until: SystemTime::UNIX_EPOCH, looked_at: SystemTime::now(), io_calls: BTreeMap::new() }
    }

    pub fn processes(&self) -> Vec<ProcessId> {
        self.io_calls.keys().copied().collect()
    }

    /// Returns the time since the last look, unless these are the same processes, and none has read or written.
    pub async fn look(&mut self, processes: Vec<ProcessId>) -> Result<Option<Range<SystemTime>>> {
        let looked_at = SystemTime::now();
        let mut counted = BTreeMap::new();
        if !processes.is_empty() {
            let count =
                move || Ok(processes.into_iter().map(|process| (process, io_calls(process.pid))).collect());
            counted = blocking(count).await?;
        }
        let busy_until =
            if counted == self.io_calls { self.busy_until } else { SystemTime::now() + STILL_BUSY };
        let last = std::mem::replace(self, Self { busy_until, looked_at, io_calls: counted });
        if self.io_calls.values().any(Option::is_none) {
            return Ok(Some(last.looked_at..looked_at + FOR_GOOD));
        }
        Ok((last.looked_at < busy_until).then(|| last.looked_at..busy_until.min(SystemTime::now())))
    }
}
