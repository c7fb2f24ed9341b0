//! Start-up and queries with a long history.

use std::time::Duration;

use serde_json::{Value, json};

use crate::inputs::{AddedFile, TREE};
use crate::product::{Product, READY};
use crate::report::{Sizes, Target};
use crate::resources::resident;
use crate::timing::interleaved;

const SIZES: Sizes = Sizes("10,000 rows", "100,000 rows");
const ROUNDS: usize = 21;
const REQUEST_ID: &str = "resent";
const REPLAYED: &str = "replayed";

struct Case {
    product: Product,
    /// The one real task, which the other rows copy, and its arguments.
    task: String,
    arguments: Value,
}

impl Case {
    fn new(rows: usize) -> Self {
        let mut product = Product::start();
        product.script_added_file();
        let arguments = product.world.task(&[TREE], json!({ "request_id": REQUEST_ID }));
        let task = product.delegate(arguments.clone(), 1).id;
        let case = Self { product, task, arguments };
        case.stop_daemon();
        case.product.world.sql(&copies_of(&case.task, rows));
        assert_eq!(case.product.world.sql("SELECT count(*) FROM task_history"), rows.to_string());
        case
    }

    fn stop_daemon(&self) {
        self.product.cli(&["service", "stop"], "stopped");
    }

    fn status(&mut self) -> Duration {
        self.product.call("status", json!({}), READY).0
    }

    fn list(&self) -> Duration {
        self.product.cli(&["list"], READY).0
    }
}

/// Fills the history with one task every ten minutes up to now, in 50 projects, the old ones expired.
fn copies_of(task: &str, rows: usize) -> String {
    format!(
        "WITH RECURSIVE ages(age) AS (
            SELECT {rows} - count(*) FROM tasks UNION ALL SELECT age - 1 FROM ages WHERE age > 1
         ), dated AS (SELECT age, strftime('%Y-%m-%dT%H:%M:%fZ', 'now', (-10 * age) || ' minutes') AS at FROM ages)
         INSERT INTO tasks (task_id, workspace_root, request_id, fingerprint, model, status, created_at, finished_at,
                            files_changed, input_tokens, cached_input_tokens, output_tokens, cost_usd, captured,
                            expired, task)
         SELECT printf('%08x-0000-4000-8000-%012x', random() & 0xffffffff, random() & 0xffffffffffff),
                workspace_root || '-' || (age % 50), 'copy-' || age, fingerprint, model, status, at, at,
                files_changed, input_tokens, cached_input_tokens, output_tokens, cost_usd, captured,
                age > 29 * 24 * 6, hex(randomblob(250))
         FROM dated, tasks WHERE task_id = '{task}';
         INSERT INTO task_details (task_id, spec, outcome)
         SELECT tasks.task_id, spec, outcome FROM tasks, task_details
         WHERE request_id LIKE 'copy-%' AND task_details.task_id = '{task}';"
    )
}

pub fn run() {
    let mut cases = [10_000, 100_000].map(Case::new);
    let pages = cases.each_ref().map(|case| {
        let page = harness::browser::ReviewPage::of(&case.product.world);
        crate::timing::median((0..ROUNDS).map(|_| crate::product::fetch_page(&page.url, "ready for review")))
    });
    SIZES.compare("The review page's list", pages, Target::FLAT);
    let mut flat = |measure: &str, sample: fn(&mut Case) -> Duration| {
        SIZES.compare(measure, interleaved(ROUNDS, &mut cases, sample), Target::FLAT);
    };
    flat("`status`", Case::status);
    flat("`status` of one project", |case| {
        case.product.call("status", json!({ "workspace_root": case.product.world.project }), &case.task).0
    });
    flat("A resent `implement_task`", |case| {
        case.product.call("implement_task", case.arguments.clone(), REPLAYED).0
    });
    flat("`get_task_result` by the id's end", |case| {
        case.product.call("get_task_result", json!({ "task_id": case.task[28..] }), &case.task).0
    });
    flat("CLI `list`", |case| case.list());
    flat("CLI `show` of the directory's latest", |case| case.product.cli(&["show"], AddedFile::PATH).0);
    flat("A resent CLI `run`", |case| {
        let text = case.arguments["task"].as_str().unwrap();
        case.product
            .cli(&["run", text, "--allow", TREE, "--detach", "--request-id", REQUEST_ID], &case.task)
            .0
    });
    flat("CLI `usage`", |case| case.product.cli(&["usage"], "total").0);
    flat("CLI `gc`", |case| case.product.cli(&["gc"], "0 tasks expired").0);
    flat("Daemon start-up and `status`", |case| {
        case.stop_daemon();
        case.status()
    });
    flat("Daemon start-up and CLI `list`", |case| {
        case.stop_daemon();
        case.list()
    });
    let memory = cases.each_ref().map(|case| resident(case.product.world.daemon_pid()));
    SIZES.compare("Daemon's RSS after start-up", memory, Target::FLAT);
}
