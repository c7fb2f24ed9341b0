//! `state.db`: opening it safely, and saying what is wrong when that fails.

pub mod chains;
pub mod history;
pub mod tasks;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use protocol::{ConfigDir, Error, ErrorCode, OrLog, Result};
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqlitePool, Transaction};

/// How long a request waits for another program's lock.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// The same, for a write that is tried again later and so must not hold up a reply.
const BRIEF_PATIENCE: Duration = Duration::from_millis(100);

const BUSY_POLL: Duration = Duration::from_millis(10);

pub struct Db {
    path: PathBuf,
    /// Apart from the writer, so that queries never wait for a commit to reach the disk.
    reader: SqlitePool,
    writer: SqlitePool,
}

impl Db {
    /// Opens and migrates the database. One that cannot be read is left exactly as it is.
    pub async fn open(dir: &ConfigDir) -> Result<Self> {
        let path = dir.database();
        // SQLite would take a truncated file for a new database.
        let checked = dir.clone();
        let is_truncated = move || {
            let is_empty = checked.database().metadata().is_ok_and(|file| file.len() == 0);
            Ok(is_empty && checked.runs().read_dir().is_ok_and(|mut runs| runs.next().is_some()))
        };
        if protocol::blocking(is_truncated).await? {
            return Err(unavailable(&path, "it is empty although tasks have run", DAMAGED_FIX));
        }
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            // A commit authorises spending, so it must survive a power cut, on macOS too.
            .synchronous(SqliteSynchronous::Full)
            .pragma("fullfsync", "ON")
            .pragma("checkpoint_fullfsync", "ON")
            .pragma("cache_size", "-512");
        let pool = |busy_timeout| {
            let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
            pool.idle_timeout(None)
                .max_lifetime(None)
                .connect_lazy_with(options.clone().busy_timeout(busy_timeout))
        };
        let db = Self { reader: pool(BUSY_PATIENCE), writer: pool(Duration::ZERO), path };
        match sqlx::migrate!("../migrations").run(&db.reader).await {
            Ok(()) => Ok(db),
            Err(MigrateError::VersionMissing(version)) => Err(unavailable(
                &db.path,
                &format!("it has format {version}, from a release newer than {}", protocol::VERSION),
                "Install the newer release again.",
            )),
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                Err(db.explain(error))
            }
            Err(error) => Err(unavailable(&db.path, &error.to_string(), DAMAGED_FIX)),
        }
    }

    /// What SQLite's own check says, and the number of tasks.
    pub async fn check(&self) -> Result<String> {
        let verdict: String =
            sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&self.reader).await.or_explain(self)?;
        if verdict != "ok" {
            return Err(unavailable(&self.path, &verdict, DAMAGED_FIX));
        }
        let tasks: i64 = sqlx::query_scalar("SELECT count(*) FROM tasks")
            .fetch_one(&self.reader)
            .await
            .or_explain(self)?;
        self.begin(BUSY_PATIENCE).await.or_explain(self)?;
        Ok(format!("{} is sound; tasks: {tasks}", self.path.display()))
    }

    /// Begins a write. It waits for another program's lock without holding the connection, so that
    /// writers wait side by side and not one after another.
    async fn begin(&self, patience: Duration) -> sqlx::Result<Transaction<'static, Sqlite>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.writer.begin_with("BEGIN IMMEDIATE").await {
                Err(error)
                    if matches!(result_code(&error), Some(BUSY | LOCKED)) && Instant::now() < deadline =>
                {
                    tokio::time::sleep(BUSY_POLL).await;
                }
                begun => return begun,
            }
        }
    }

    fn explain(&self, error: sqlx::Error) -> Error {
        match result_code(&error) {
            Some(BUSY | LOCKED) => unavailable(
                &self.path,
                "another program has locked it",
                "Close that program, then try again.",
            ),
            Some(FULL) => ErrorCode::DiskFull
                .with(format!("Cannot write {}: the disk is full. Free some space.", self.path.display())),
            _ => unavailable(&self.path, &error.to_string(), DAMAGED_FIX),
        }
    }
}

const BUSY: u32 = 5;
const LOCKED: u32 = 6;
const FULL: u32 = 13;

/// SQLite's primary result code.
fn result_code(error: &sqlx::Error) -> Option<u32> {
    let extended: u32 = error.as_database_error()?.code()?.parse().ok()?;
    Some(extended & 0xff)
}

const DAMAGED_FIX: &str =
    "It has been left untouched. If it is damaged, stop the daemon, then restore it or move it aside.";

fn unavailable(path: &std::path::Path, cause: &str, fix: &str) -> Error {
    ErrorCode::DatabaseUnavailable.with(format!("Cannot use {}: {cause}. {fix}", path.display()))
}

trait OrExplain<T> {
    fn or_explain(self, db: &Db) -> Result<T>;
}

impl<T> OrExplain<T> for sqlx::Result<T> {
    fn or_explain(self, db: &Db) -> Result<T> {
        self.map_err(|error| db.explain(error))
    }
}

/// Calls `write` until the database accepts it, with growing pauses.
pub async fn keep_trying<F: Future<Output = Result<()>>>(write: impl Fn() -> F) {
    const MAX_PAUSE: Duration = Duration::from_secs(5);
    let mut pause = Duration::from_millis(100);
    loop {
        tokio::time::sleep(pause).await;
        if write().await.or_log("write to the database").is_some() {
            return;
        }
        pause = MAX_PAUSE.min(pause * 2);
    }
}

fn stored_time(at: Timestamp) -> String {
    format!("{at:.3}")
}

/// Reads a column that holds a value in its text form.
fn parsed<T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    text: &str,
) -> sqlx::Result<T> {
    text.parse().map_err(sqlx::Error::decode)
}

/// Reads a column that holds the name of an enum's variant.
fn named<T: serde::de::DeserializeOwned>(name: &str) -> sqlx::Result<T> {
    serde_json::from_value(name.into()).map_err(sqlx::Error::decode)
}
