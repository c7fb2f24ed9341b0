//! Keeps a reply to a planner small. Codex cuts the middle out of anything over 12,000 bytes.

use serde_json::{Map, Value};

/// The JSON and the diff together, with room to spare for Codex's own wrapping.
pub const MAX_REPLY_BYTES: usize = 11_500;
pub const MAX_JSON_BYTES: usize = 8000;

/// Items a list, and bytes a text, tried in turn.
const ALLOWANCES: [(usize, usize); 5] = [(50, 3000), (30, 2000), (15, 1200), (5, 500), (1, 100)];

/// Cuts lists, with `NAME_total` beside them, and long texts, until the reply fits.
pub fn shorten(reply: &mut Value) {
    for (items, bytes) in ALLOWANCES {
        cut(reply, items, bytes);
        if reply.to_string().len() <= MAX_JSON_BYTES {
            return;
        }
    }
    // Of many tasks at once, each keeps its verdict. The rest is one call away.
    for name in ["usage", "summary", "changed_files", "verification", "notes"] {
        let tasks = reply.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
        for task in tasks.filter_map(Value::as_object_mut) {
            task.shift_remove(name);
        }
        if reply.to_string().len() <= MAX_JSON_BYTES {
            return;
        }
    }
}

fn cut(value: &mut Value, items: usize, bytes: usize) {
    match value {
        Value::String(text) => *text = protocol::text::head(text, bytes),
        Value::Array(list) => list.iter_mut().for_each(|item| cut(item, items, bytes)),
        Value::Object(fields) => {
            let mut totals = Map::new();
            for (name, field) in fields.iter_mut() {
                match field {
                    Value::String(text) if name == "output_tail" => *text = protocol::text::tail(text, bytes),
                    // It has been cut already, at an offset that the reply gives.
                    Value::String(_) if name == "answer" => {}
                    Value::Array(list) if list.len() > items && name != "reasons" && name != "tasks" => {
                        totals.insert(format!("{name}_total"), list.len().into());
                        list.truncate(items);
                        cut(field, items, bytes);
                    }
                    _ => cut(field, items, bytes),
                }
            }
            for (name, total) in totals {
                fields.entry(name).or_insert(total);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_tasks_keep_their_verdicts() {
        let task = json!({ "task_id": "0".repeat(36), "status": "failed", "summary": "s".repeat(900), "notes": ["n".repeat(900)] });
        let mut reply = json!({ "tasks": vec![task; 40] });
        shorten(&mut reply);
        assert!(reply.to_string().len() <= MAX_JSON_BYTES);
        assert_eq!(reply["tasks"][39]["status"], "failed");
    }

    #[test]
    fn a_long_reply_keeps_its_totals_and_the_end_of_its_output() {
        let paths = vec!["路径/".repeat(40); 900];
        let output = "\u{1}".repeat(2000) + "the cause";
        let mut reply = json!({ "summary": "长".repeat(2600), "byproducts": paths, "verification": { "output_tail": output } });
        shorten(&mut reply);
        assert!(reply.to_string().len() <= MAX_JSON_BYTES);
        assert_eq!(reply["byproducts_total"], 900);
        assert!(reply["verification"]["output_tail"].as_str().unwrap().ends_with("the cause"));
    }
}
