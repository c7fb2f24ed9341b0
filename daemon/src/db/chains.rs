//! Tasks that continue one another.

use protocol::{Result, TaskId};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::tasks::Reversion;
use super::{Db, OrExplain, named, parsed};

pub struct Member {
    pub id: TaskId,
    pub cost_usd: Option<f64>,
    pub reversion: Reversion,
    pub expired: bool,
}

/// The task and those that it continues, oldest first.
pub async fn up_to(db: &Db, task: TaskId) -> Result<Vec<Member>> {
    let query = sqlx::query(
        "WITH RECURSIVE chain (id) AS (
             SELECT ? UNION SELECT parent_task_id FROM tasks JOIN chain ON task_id = id)
         SELECT task_id, cost_usd, reverted, expired FROM chain CROSS JOIN tasks ON task_id = id ORDER BY seq",
    );
    query.bind(task.to_string()).try_map(member).fetch_all(&db.reader).await.or_explain(db)
}

/// The follow-ups of the task, at any depth, oldest first.
pub async fn after(db: &Db, task: TaskId) -> Result<Vec<Member>> {
    let query = sqlx::query(
        "WITH RECURSIVE chain (id) AS (
             SELECT task_id FROM tasks WHERE parent_task_id = ?
             UNION SELECT task_id FROM tasks JOIN chain ON parent_task_id = id)
         SELECT task_id, cost_usd, reverted, expired FROM chain CROSS JOIN tasks ON task_id = id ORDER BY seq",
    );
    query.bind(task.to_string()).try_map(member).fetch_all(&db.reader).await.or_explain(db)
}

fn member(row: SqliteRow) -> sqlx::Result<Member> {
    Ok(Member {
        id: parsed(row.try_get("task_id")?)?,
        cost_usd: row.try_get("cost_usd")?,
        reversion: named(row.try_get("reverted")?)?,
        expired: row.try_get("expired")?,
    })
}

/// The last task's own cost may not be in the database yet.
pub fn cost(members: &[Member], last: TaskId, its_cost: Option<f64>) -> f64 {
    let earlier = members.iter().filter(|task| task.id != last);
    protocol::round_usd(earlier.filter_map(|task| task.cost_usd).chain(its_cost).sum())
}
