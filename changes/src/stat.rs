//! What `lstat` says about an entry, and how far that can be trusted.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::stat::{FileStat, Mode, SFlag};
use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000_000;
/// Twice the longest tick of the clock that kernels stamp files with.
const FINE_TICK: i64 = 20_000_000;
/// File times come from a clock that lags by up to this much.
pub const CLOCK_LAG: Duration = Duration::from_nanos(FINE_TICK.unsigned_abs());
/// Volumes that keep whole seconds round to as many as two.
const COARSE_TICK: i64 = 2 * SECOND + FINE_TICK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    File,
    Symlink,
    Dir,
    /// Listed but not entered, by the caller's choice.
    ClosedDir,
    UnreadableDir,
    /// A socket, pipe or device.
    Special,
}

impl Kind {
    /// True for closed and unreadable directories too.
    pub fn is_dir(self) -> bool {
        matches!(self, Self::Dir | Self::ClosedDir | Self::UnreadableDir)
    }
}

/// Times are nanoseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stat {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub mtime: i64,
    pub ctime: i64,
}

impl Stat {
    pub fn bare(kind: Kind) -> Self {
        Self { kind, mode: 0, size: 0, inode: 0, mtime: 0, ctime: 0 }
    }

    /// That of a file of which a scan has taken only the name.
    pub fn is_unexamined(&self) -> bool {
        *self == Self::bare(Kind::File)
    }

    /// Whether it may have changed at `moment` or later. The last few milliseconds of a fine clock's lag are let pass.
    pub fn has_changed_since(&self, moment: SystemTime) -> bool {
        if self.is_coarse() { self.is_racy(moment) } else { self.changed_at() >= moment }
    }

    /// Whether a write after `moment` could leave this stat as it is, by falling in the same clock tick.
    pub fn is_racy(&self, moment: SystemTime) -> bool {
        let tick = if self.is_coarse() { COARSE_TICK } else { FINE_TICK };
        time_of(self.ctime.saturating_add(tick)) >= moment
    }

    pub fn changed_at(&self) -> SystemTime {
        time_of(self.ctime)
    }

    pub fn written_at(&self) -> SystemTime {
        time_of(self.mtime)
    }

    /// Whether the volume keeps whole seconds only.
    pub fn is_coarse(&self) -> bool {
        self.ctime % SECOND == 0
    }

    /// Equal but for what `chmod` and `link` alter.
    pub fn same_data(&self, other: &Self) -> bool {
        Self { mode: other.mode, ctime: other.ctime, ..*self } == *other
    }
}

impl From<FileStat> for Stat {
    #[allow(clippy::useless_conversion, reason = "the field types differ between platforms")]
    fn from(raw: FileStat) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(SECOND).wrapping_add(rest);
        Self {
            kind: match SFlag::from_bits_truncate(raw.st_mode & SFlag::S_IFMT.bits()) {
                SFlag::S_IFREG => Kind::File,
                SFlag::S_IFLNK => Kind::Symlink,
                SFlag::S_IFDIR => Kind::Dir,
                _ => Kind::Special,
            },
            mode: u32::from(raw.st_mode) & 0o7777,
            size: raw.st_size.unsigned_abs().into(),
            inode: raw.st_ino.into(),
            mtime: nanoseconds(raw.st_mtime.into(), raw.st_mtime_nsec.into()),
            ctime: nanoseconds(raw.st_ctime.into(), raw.st_ctime_nsec.into()),
        }
    }
}

pub(crate) fn permissions(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode as nix::libc::mode_t)
}

pub(crate) fn time_of(nanoseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds.max(0).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stat_is_racy_only_within_its_volumes_tick() {
        let fine = Stat { ctime: 100 * SECOND + 1, ..Stat::bare(Kind::File) };
        assert!(fine.is_racy(time_of(99 * SECOND)));
        assert!(fine.is_racy(time_of(100 * SECOND + FINE_TICK / 2)));
        assert!(!fine.is_racy(time_of(100 * SECOND + 2 * FINE_TICK)));
        let coarse = Stat { ctime: 100 * SECOND, ..fine };
        assert!(coarse.is_racy(time_of(102 * SECOND)));
        assert!(!coarse.is_racy(time_of(103 * SECOND)));
    }
}
