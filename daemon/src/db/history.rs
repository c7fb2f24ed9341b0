//! Queries over many tasks.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use protocol::calls::Spend;
use protocol::{Result, TaskId, TaskSummary, Usage};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::tasks::{Reversion, not_found};
use super::{BUSY_PATIENCE, Db, OrExplain, named, parsed, stored_time};

macro_rules! select_summaries {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT task_id, status, workspace_root, substr(task, 1, 100) AS task, created_at, files_changed, cost_usd,
                    reverted, parent_task_id,
                    (SELECT spec ->> 'kind' FROM task_details WHERE task_details.task_id = tasks.task_id) IS 'investigate' AS is_question
             FROM tasks ",
            $rest
        ))
    };
}

/// Newest first. A project's list leaves out checks that were only tried, which have no model.
pub async fn latest(db: &Db, root: Option<&Path>, limit: u32) -> Result<Vec<TaskSummary>> {
    let query = match root {
        Some(root) => select_summaries!("WHERE workspace_root = ? AND model != '' ORDER BY seq DESC LIMIT ?")
            .bind(root.to_string_lossy()),
        None => select_summaries!("ORDER BY seq DESC LIMIT ?"),
    };
    query.bind(limit).try_map(summary).fetch_all(&db.reader).await.or_explain(db)
}

pub async fn one(db: &Db, task: TaskId) -> Result<TaskSummary> {
    let query = select_summaries!("WHERE task_id = ?").bind(task.to_string());
    query
        .try_map(summary)
        .fetch_optional(&db.reader)
        .await
        .or_explain(db)?
        .ok_or_else(|| not_found(&task.to_string()))
}

/// The roots below `dir` in which tasks have run.
pub async fn roots_below(db: &Db, dir: &Path) -> Result<Vec<PathBuf>> {
    // '0' is the character after '/'.
    let query = sqlx::query(
        "SELECT DISTINCT workspace_root FROM tasks WHERE workspace_root > ?1 || '/' AND workspace_root < ?1 || '0'",
    );
    let roots =
        query.bind(dir.to_string_lossy()).try_map(|row: SqliteRow| Ok(row.try_get::<&str, _>(0)?.into()));
    roots.fetch_all(&db.reader).await.or_explain(db)
}

pub async fn unfinished(db: &Db) -> Result<Vec<TaskSummary>> {
    let query = select_summaries!(
        "INDEXED BY tasks_uncaptured WHERE captured = 0 AND expired = 0 AND finished_at IS NULL ORDER BY seq DESC"
    );
    query.try_map(summary).fetch_all(&db.reader).await.or_explain(db)
}

/// Running tasks are counted, but their spending is not here yet.
pub async fn spend_since(db: &Db, day: &str) -> Result<Vec<Spend>> {
    let query = sqlx::query(
        "SELECT substr(created_at, 1, 10) AS day, workspace_root, model, count(*), total(input_tokens),
                total(cached_input_tokens), total(output_tokens), total(cost_usd)
         FROM tasks WHERE created_at >= ? AND model != '' GROUP BY day, workspace_root, model ORDER BY day DESC, workspace_root, model",
    );
    let rows = query.bind(day).try_map(|row: SqliteRow| {
        let tokens = |column: usize| row.try_get::<f64, _>(column).map(|total| total as u64);
        Ok(Spend {
            day: row.try_get(0)?,
            workspace_root: row.try_get::<&str, _>(1)?.into(),
            model: row.try_get(2)?,
            tasks: row.try_get(3)?,
            usage: Usage {
                input_tokens: tokens(4)?,
                cached_input_tokens: tokens(5)?,
                output_tokens: tokens(6)?,
            },
            cost_usd: row.try_get(7)?,
        })
    });
    rows.fetch_all(&db.reader).await.or_explain(db)
}

/// The tasks that ended before `cutoff` and still have their files.
pub async fn ended_before(db: &Db, cutoff: Timestamp) -> Result<Vec<TaskId>> {
    let query = sqlx::query("SELECT task_id FROM tasks WHERE expired = 0 AND finished_at < ?")
        .bind(stored_time(cutoff));
    query.try_map(|row: SqliteRow| parsed(row.try_get(0)?)).fetch_all(&db.reader).await.or_explain(db)
}

pub async fn mark_expired(db: &Db, tasks: &[TaskId]) -> Result<()> {
    let mark = async {
        let mut transaction = db.begin(BUSY_PATIENCE).await?;
        let update =
            sqlx::query("UPDATE tasks SET expired = 1 WHERE task_id IN (SELECT value FROM json_each(?))");
        update.bind(serde_json::json!(tasks).to_string()).execute(&mut *transaction).await?;
        transaction.commit().await
    };
    mark.await.or_explain(db)
}

pub async fn keeps_files_of(db: &Db, task: &str) -> Result<bool> {
    let query = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM tasks WHERE task_id = ? AND expired = 0)");
    query.bind(task).fetch_one(&db.reader).await.or_explain(db)
}

fn summary(row: SqliteRow) -> sqlx::Result<TaskSummary> {
    let reversion: Reversion = named(row.try_get("reverted")?)?;
    Ok(TaskSummary {
        task_id: parsed(row.try_get("task_id")?)?,
        status: named(row.try_get("status")?)?,
        workspace_root: row.try_get::<&str, _>("workspace_root")?.into(),
        task: row.try_get("task")?,
        created_at: parsed(row.try_get("created_at")?)?,
        files_changed: row.try_get("files_changed")?,
        cost_usd: row.try_get("cost_usd")?,
        reverted: reversion == Reversion::Wholly,
        partly_reverted: reversion == Reversion::Partly,
        parent_task_id: row.try_get::<Option<&str>, _>("parent_task_id")?.map(parsed).transpose()?,
        is_question: row.try_get("is_question")?,
        chain: None,
    })
}
