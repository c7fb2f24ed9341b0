//! Reads and writes single tasks.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use protocol::{ErrorCode, Outcome, Result, TaskId, wire_name};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use task::verdict::Verdict;
use task::{Identity, Spec};

use super::{BRIEF_PATIENCE, BUSY_PATIENCE, Db, OrExplain, named, parsed, stored_time};

/// The shortest part of an id that is looked up.
const MIN_REFERENCE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reversion {
    No,
    Partly,
    Wholly,
}

pub struct NewTask<'a> {
    pub identity: &'a Identity,
    pub request_id: &'a str,
    pub fingerprint: &'a str,
    pub spec: &'a Spec,
}

#[derive(Clone, Debug)]
pub struct StoredTask {
    pub identity: Identity,
    pub outcome: Outcome,
    pub captured: bool,
    pub reversion: Reversion,
    pub expired: bool,
}

pub async fn insert(db: &Db, NewTask { identity, request_id, fingerprint, spec }: NewTask<'_>) -> Result<()> {
    let insert = async {
        let mut transaction = db.begin(BUSY_PATIENCE).await?;
        sqlx::query(
            "INSERT INTO tasks (task_id, parent_task_id, workspace_root, request_id, fingerprint, model, created_at, task)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )
        .bind(identity.id.to_string())
        .bind(identity.parent.map(|parent| parent.to_string()))
        .bind(identity.root.to_string_lossy())
        .bind(request_id)
        .bind(fingerprint)
        .bind(&spec.model)
        .bind(stored_time(identity.created_at))
        .bind(spec.feedback.as_ref().unwrap_or(&spec.task))
        .execute(&mut *transaction)
        .await?;
        sqlx::query("INSERT INTO task_details (task_id, spec) VALUES (?, ?)")
            .bind(identity.id.to_string())
            .bind(json(spec)?)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    };
    insert.await.or_explain(db)
}

pub async fn finish(
    db: &Db,
    task: TaskId,
    Verdict { outcome, captured }: &Verdict,
    at: Timestamp,
) -> Result<()> {
    let tokens = |pick: fn(protocol::Usage) -> u64| {
        outcome.usage.map(|usage| i64::try_from(pick(usage)).unwrap_or(i64::MAX))
    };
    let finish = async {
        let mut transaction = db.begin(BRIEF_PATIENCE).await?;
        sqlx::query(
            "UPDATE tasks SET status = ?, finished_at = coalesce(finished_at, ?), files_changed = ?, input_tokens = ?,
                              cached_input_tokens = ?, output_tokens = ?, cost_usd = ?, captured = ?
             WHERE task_id = ?",
        )
        .bind(wire_name(&outcome.status))
        .bind(stored_time(at))
        .bind(captured.then_some(outcome.changed_files.len() as i64))
        .bind(tokens(|usage| usage.input_tokens))
        .bind(tokens(|usage| usage.cached_input_tokens))
        .bind(tokens(|usage| usage.output_tokens))
        .bind(outcome.cost_usd)
        .bind(captured)
        .bind(task.to_string())
        .execute(&mut *transaction)
        .await?;
        sqlx::query("UPDATE task_details SET outcome = ? WHERE task_id = ?")
            .bind(json(outcome)?)
            .bind(task.to_string())
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    };
    finish.await.or_explain(db)
}

pub async fn set_reversion(db: &Db, task: TaskId, reversion: Reversion) -> Result<()> {
    let update = async {
        let mut transaction = db.begin(BRIEF_PATIENCE).await?;
        let update =
            sqlx::query("UPDATE tasks SET reverted = ? WHERE task_id = ?").bind(wire_name(&reversion));
        update.bind(task.to_string()).execute(&mut *transaction).await?;
        transaction.commit().await
    };
    update.await.or_explain(db)
}

/// The one task whose id starts or ends with `reference`.
pub async fn complete_id(db: &Db, reference: &str) -> Result<TaskId> {
    let part = reference.trim().to_ascii_lowercase();
    let ids: Vec<String> = sqlx::query_scalar(
        "SELECT task_id FROM tasks WHERE task_id >= ?1 AND task_id < ?1 || 'g'
         UNION SELECT task_id FROM tasks WHERE substr(task_id, -4) = substr(?1, -4) AND substr(task_id, -length(?1)) = ?1
         LIMIT 2",
    )
    .bind(&part)
    .fetch_all(&db.reader)
    .await
    .or_explain(db)?;
    match &ids[..] {
        [id] if part.len() >= MIN_REFERENCE => parsed(id).or_explain(db),
        [] => Err(not_found(reference)),
        _ => {
            Err(ErrorCode::InvalidArguments
                .with(format!("task_id {reference:?} is too short to name one task.")))
        }
    }
}

pub async fn get(db: &Db, task: TaskId) -> Result<StoredTask> {
    let row = sqlx::query(
        "SELECT task_id, parent_task_id, workspace_root, created_at, captured, reverted, expired, outcome
         FROM tasks JOIN task_details USING (task_id) WHERE task_id = ?",
    );
    let stored = row.bind(task.to_string()).try_map(|row: SqliteRow| {
        let outcome = row.try_get::<Option<&str>, _>("outcome")?.map(serde_json::from_str).transpose();
        Ok(StoredTask {
            identity: identity(&row)?,
            outcome: outcome.map_err(sqlx::Error::decode)?.unwrap_or_default(),
            captured: row.try_get("captured")?,
            reversion: named(row.try_get("reverted")?)?,
            expired: row.try_get("expired")?,
        })
    });
    stored.fetch_optional(&db.reader).await.or_explain(db)?.ok_or_else(|| not_found(&task.to_string()))
}

pub async fn has_diff(db: &Db, task: TaskId) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT 1 FROM tasks WHERE task_id = ? AND captured AND NOT expired)",
    );
    query.bind(task.to_string()).fetch_one(&db.reader).await.or_explain(db)
}

pub async fn spec(db: &Db, task: TaskId) -> Result<Spec> {
    let query = sqlx::query("SELECT spec FROM task_details WHERE task_id = ?").bind(task.to_string());
    let spec =
        query.try_map(|row: SqliteRow| serde_json::from_str(row.try_get(0)?).map_err(sqlx::Error::decode));
    spec.fetch_one(&db.reader).await.or_explain(db)
}

/// The task that has this request id, and the fingerprint of its arguments.
pub async fn by_request(db: &Db, root: &Path, request_id: &str) -> Result<Option<(TaskId, String)>> {
    sqlx::query("SELECT task_id, fingerprint FROM tasks WHERE workspace_root = ? AND request_id = ?")
        .bind(root.to_string_lossy())
        .bind(request_id)
        .try_map(|row: SqliteRow| Ok((parsed(row.try_get(0)?)?, row.try_get(1)?)))
        .fetch_optional(&db.reader)
        .await
        .or_explain(db)
}

/// A task whose changes are not captured.
pub struct Uncaptured {
    pub identity: Identity,
    pub has_ended: bool,
}

pub async fn uncaptured(db: &Db) -> Result<Vec<Uncaptured>> {
    sqlx::query(
        "SELECT task_id, parent_task_id, workspace_root, created_at, finished_at IS NOT NULL AS ended
         FROM tasks WHERE captured = 0 AND expired = 0 ORDER BY seq",
    )
    .try_map(|row: SqliteRow| Ok(Uncaptured { identity: identity(&row)?, has_ended: row.try_get("ended")? }))
    .fetch_all(&db.reader)
    .await
    .or_explain(db)
}

fn identity(row: &SqliteRow) -> sqlx::Result<Identity> {
    Ok(Identity {
        id: parsed(row.try_get("task_id")?)?,
        parent: row.try_get::<Option<&str>, _>("parent_task_id")?.map(parsed).transpose()?,
        root: PathBuf::from(row.try_get::<&str, _>("workspace_root")?),
        created_at: parsed(row.try_get("created_at")?)?,
    })
}

fn json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

pub(super) fn not_found(reference: &str) -> protocol::Error {
    let reference = protocol::text::head(reference, 60);
    ErrorCode::TaskNotFound.with(format!(
        "There is no task {reference:?}. The status tool and `deepseek-subagent list` show the recent ones."
    ))
}
