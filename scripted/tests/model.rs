//! The server as an HTTP client sees it.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use scripted::{Gate, Model, Step};
use serde_json::{Value, json};

/// HTTP/1.0, so that the body comes unchunked and ends with the connection.
fn open(model: &Model, line: &str, key: &str, body: &Value) -> BufReader<TcpStream> {
    let mut connection = TcpStream::connect(model.url().trim_start_matches("http://")).unwrap();
    let body = body.to_string();
    let head = format!("{line} HTTP/1.0\r\nAuthorization: Bearer {key}\r\nContent-Length: {}", body.len());
    connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    BufReader::new(connection)
}

fn rest(mut connection: impl Read) -> String {
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    text
}

fn send(model: &Model, line: &str, key: &str, body: &Value) -> (u16, String) {
    let text = rest(open(model, line, key, body));
    (text.split(' ').nth(1).unwrap().parse().unwrap(), text)
}

fn post(model: &Model, body: &Value) -> (u16, String) {
    send(model, "POST /v1/responses", "key", body)
}

fn events(text: &str) -> Vec<Value> {
    text.lines().filter_map(|line| line.strip_prefix("data: ")).map(|data| data.parse().unwrap()).collect()
}

fn response(model: &Model) -> Value {
    events(&post(model, &json!({})).1).pop().unwrap()["response"].take()
}

fn said(model: &Model) -> Value {
    response(model)["output"][0]["content"][0]["text"].take()
}

#[test]
fn steps_come_in_order_and_the_last_repeats() {
    let model = Model::start(vec![Step::say("one"), Step::say("two")]).unwrap();
    assert_eq!([said(&model), said(&model), said(&model)], ["one", "two", "two"]);
    model.set_script(vec![Step::say("again"), Step::say("end")]);
    assert_eq!(said(&model), "again");
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_closure_sees_the_request_whatever_its_size() {
    let model =
        Model::start_with(|request, index| Step::say(format!("{index}:{}", request.body.len()))).unwrap();
    assert_eq!(said(&model), "0:2");
    assert!(post(&model, &json!("x".repeat(5_000_000))).1.contains("1:5000002"));
}

#[test]
fn parallel_and_repeated_calls_have_their_own_ids() {
    let model = Model::start(vec![Step::shell("ls").and(Step::add_file("a", "x\ny"))]).unwrap();
    let (first, second) = (response(&model), response(&model));
    assert_eq!(first["output"][1]["input"], "*** Begin Patch\n*** Add File: a\n+x\n+y\n*** End Patch\n");
    assert_ne!(first["output"][0]["call_id"], first["output"][1]["call_id"]);
    assert_ne!(first["output"][0]["call_id"], second["output"][0]["call_id"]);
}

#[test]
fn modifiers_shape_the_reply() {
    let say = || Step::say("hi");
    let limited = Step::status(429, "slow down").header("Retry-After", "7");
    let model =
        Model::start(vec![say(), say().usage(7, 2, 3), say().no_usage(), say().cut(), limited]).unwrap();
    assert_eq!(response(&model)["usage"]["total_tokens"], 110);
    assert_eq!(response(&model)["usage"]["input_tokens_details"]["cached_tokens"], 2);
    assert_eq!(response(&model).get("usage"), None);
    assert_eq!(events(&post(&model, &json!({})).1).pop().unwrap()["type"], "response.output_item.done");
    let (status, text) = post(&model, &json!({}));
    assert_eq!(status, 429);
    assert!(text.contains("retry-after: 7") && text.contains(r#""message":"slow down""#), "{text}");
}

#[test]
fn deltas_are_numbered_and_add_up_to_the_message() {
    let model = Model::start(vec![Step::deltas(3, Duration::ZERO, "ab")]).unwrap();
    let events = events(&post(&model, &json!({})).1);
    assert_eq!(events.iter().filter(|event| event["delta"] == "ab").count(), 3);
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    assert_eq!(said(&model), "ababab");
}

#[test]
fn a_queued_reply_sends_keep_alives_until_its_gate_opens() {
    let gate = Gate::new();
    let model = Model::start(vec![Step::say("late").queued_until(&gate)]).unwrap();
    let mut connection = open(&model, "POST /responses", "key", &json!({}));
    let lines = connection.by_ref().lines().map(Result::unwrap);
    let mut body = lines.filter(|line| line.starts_with(':') || line.starts_with("data:"));
    assert_eq!([body.next().unwrap(), body.next().unwrap()], [": keep-alive"; 2]);
    gate.open();
    assert!(rest(connection).contains("response.completed"));
}

#[test]
fn a_held_reply_blocks_no_other_and_ends_with_the_server() {
    let gate = Gate::new();
    let model = Model::start(vec![Step::hang(), Step::say("held").after(&gate), Step::say("free")]).unwrap();
    let hung = open(&model, "POST /responses", "key", &json!({}));
    assert!(model.wait_for_requests(1));
    let held = open(&model, "POST /responses", "key", &json!({}));
    assert!(model.wait_for_requests(2));
    assert_eq!(said(&model), "free");
    gate.open();
    assert!(rest(held).contains("held"));
    drop(model);
    assert_eq!(rest(hung), "");
}

#[test]
fn broken_conversations_are_refused_and_take_no_step() {
    let call = json!({ "type": "function_call", "call_id": "c" });
    let output = json!({ "type": "function_call_output", "call_id": "c", "output": "" });
    let developer = json!({ "type": "message", "role": "developer" });
    let model = Model::start(vec![Step::say("first"), Step::say("second")]).unwrap();
    for (body, cause) in [
        (json!({ "tools": [{ "type": "custom", "name": "exec" }] }), "Unsupported custom tool: 'exec'"),
        (json!({ "input": [call] }), "No tool output found"),
        (json!({ "input": [call, developer, output] }), "No tool output found"),
        (json!({ "input": [call, output, call, output] }), "Duplicate call_id"),
        (json!({ "input": [call, output, output] }), "Duplicate call_id"),
        (json!({ "input": [{ "type": "function_call_output" }] }), "call_id"),
    ] {
        assert_eq!(post(&model, &body).0, 400, "{body}");
        assert!(model.requests().pop().unwrap().refused.unwrap().contains(cause), "{body}");
    }
    assert!(post(&model, &json!({ "input": [developer, call, output, developer] })).1.contains("first"));
    model.lenient();
    assert!(send(&model, "POST /responses", "", &json!({ "input": [call] })).1.contains("second"));
}

#[test]
fn reasoning_must_come_back_with_its_call() {
    let model = Model::start(vec![Step::shell("ls").thinking("hmm"), Step::say("done")]).unwrap();
    let sent = response(&model);
    let (reasoning, call) = (&sent["output"][0], &sent["output"][1]);
    let output = json!({ "type": "function_call_output", "call_id": call["call_id"], "output": "" });
    let tools = json!([{ "type": "custom", "name": "apply_patch" }]);
    assert_eq!(post(&model, &json!({ "tools": tools, "input": [call, output] })).0, 400);
    assert_eq!(post(&model, &json!({ "tools": tools, "input": [reasoning, call, output] })).0, 200);
    assert_eq!(post(&model, &json!({ "tools": tools, "input": [] })).0, 200);
}

#[test]
fn keys_and_paths_are_checked() {
    let model = Model::start(vec![Step::say("hi")]).unwrap();
    let get = |line, key| send(&model, line, key, &json!({}));
    assert_eq!(get("POST /responses", "").0, 401);
    assert_eq!(get("POST /responses/compact", "any").0, 404);
    assert!(get("GET /models", "any").1.contains("deepseek-flash"));
    model.require_key("sk-right");
    assert!(get("GET /user/balance", "sk-right").1.contains("balance_infos"));
    let (status, text) = get("GET /user/balance", "sk-wrong");
    assert_eq!(status, 401);
    assert!(text.contains("****rong"), "{text}");
}

#[test]
fn a_request_lists_its_tools_and_outputs() {
    let model = Model::start(vec![Step::say("hi")]).unwrap();
    let parts = json!([{ "type": "input_text", "text": "b" }, { "type": "input_text", "text": "c" }]);
    let body = json!({
        "tools": [{ "type": "web_search" }, { "type": "namespace", "name": "mcp__s", "tools": [{ "name": "t" }] }],
        "input": [
            { "type": "additional_tools", "tools": [{ "type": "custom", "name": "exec" }] },
            { "type": "function_call_output", "call_id": "1", "output": "a" },
            { "type": "custom_tool_call_output", "call_id": "2", "output": parts },
        ],
    });
    post(&model, &body);
    let request = model.requests().remove(0);
    assert_eq!(request.headers["authorization"], "Bearer key");
    assert_eq!(request.tool_names(), ["web_search", "mcp__s__t", "exec"]);
    assert_eq!(request.tool_outputs(), ["a", "b\nc"]);
    assert_eq!(request.last_tool_output().unwrap(), "b\nc");
}
