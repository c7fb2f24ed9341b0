-- Times are ISO 8601 in UTC, to the millisecond, so that they sort as text.
CREATE TABLE tasks (
    seq                 INTEGER PRIMARY KEY,
    task_id             TEXT NOT NULL UNIQUE,
    parent_task_id      TEXT REFERENCES tasks (task_id),
    workspace_root      TEXT NOT NULL,
    request_id          TEXT NOT NULL,
    -- A digest of the arguments, which tells a resent request from a conflicting one.
    fingerprint         TEXT NOT NULL,
    model               TEXT NOT NULL,
    status              TEXT NOT NULL DEFAULT 'running',
    created_at          TEXT NOT NULL,
    finished_at         TEXT,
    files_changed       INTEGER,
    input_tokens        INTEGER,
    cached_input_tokens INTEGER,
    output_tokens       INTEGER,
    cost_usd            REAL,
    -- 0 while it runs, and after a crash until its changes have been scanned.
    captured            INTEGER NOT NULL DEFAULT 0,
    reverted            TEXT NOT NULL DEFAULT 'no' CHECK (reverted IN ('no', 'partly', 'wholly')),
    expired             INTEGER NOT NULL DEFAULT 0,
    -- The task's text, or a follow-up's feedback.
    task                TEXT NOT NULL,
    UNIQUE (workspace_root, request_id)
) STRICT;

-- The large values, as JSON, kept apart so that scans of the history stay quick.
CREATE TABLE task_details (
    task_id TEXT PRIMARY KEY REFERENCES tasks (task_id),
    spec    TEXT NOT NULL,
    outcome TEXT
) STRICT;

CREATE INDEX tasks_by_workspace ON tasks (workspace_root, seq);
CREATE INDEX tasks_by_creation ON tasks (created_at);
CREATE INDEX tasks_by_id_suffix ON tasks (substr(task_id, -4));
CREATE INDEX tasks_by_parent ON tasks (parent_task_id) WHERE parent_task_id IS NOT NULL;
CREATE INDEX tasks_uncaptured ON tasks (seq) WHERE captured = 0 AND expired = 0;
CREATE INDEX tasks_unexpired ON tasks (finished_at) WHERE expired = 0;

CREATE VIEW task_history AS
SELECT task_id, status, workspace_root, task, created_at, finished_at, files_changed,
       input_tokens, cached_input_tokens, output_tokens, cost_usd
FROM tasks
ORDER BY seq;
