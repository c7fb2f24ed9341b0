//! Routing requests, logging them and handing out the steps.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::rules::{Dialect, Refusal, Rules};
use crate::{Request, Step, reply};

type Chooser = Arc<Mutex<dyn FnMut(&Request, usize) -> Step + Send>>;

pub(crate) struct Script {
    choose: Chooser,
    taken: usize,
}

impl Script {
    pub fn new(choose: impl FnMut(&Request, usize) -> Step + Send + 'static) -> Self {
        Self { choose: Arc::new(Mutex::new(choose)), taken: 0 }
    }
}

pub(crate) struct Shared {
    pub script: Mutex<Script>,
    pub rules: Mutex<Rules>,
    pub log: Mutex<Vec<Request>>,
    pub logged: Condvar,
    pub shell: Mutex<Option<&'static str>>,
    /// Keeps call ids unique when a conversation is resumed against another server.
    id_prefix: String,
}

/// A panic in a caller's closure must not take the request log with it.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Answer {
    Step { choose: Chooser, index: usize },
    Document(Value),
}

impl Shared {
    pub fn new(script: Script, port: u16) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        Self {
            script: Mutex::new(script),
            rules: Mutex::default(),
            log: Mutex::default(),
            logged: Condvar::new(),
            shell: Mutex::default(),
            id_prefix: format!("{started:x}{port:04x}"),
        }
    }

    fn admit(&self, method: &Method, request: &Request) -> Result<Answer, Refusal> {
        let rules = lock(&self.rules);
        let document = match (method, request.path.as_str()) {
            (&Method::POST, path) if path.ends_with("/responses") => None,
            (&Method::GET, path) if path.ends_with("/user/balance") && rules.dialect == Dialect::DeepSeek => {
                Some(balance())
            }
            (&Method::GET, path) if path.ends_with("/models") => Some(models()),
            (_, path) => return Err(Refusal { status: 404, message: format!("Not found: {method} {path}") }),
        };
        rules.check_key(request)?;
        if let Some(document) = document {
            return Ok(Answer::Document(document));
        }
        rules.check_conversation(request)?;
        let mut script = lock(&self.script);
        let index = script.taken;
        script.taken += 1;
        Ok(Answer::Step { choose: script.choose.clone(), index })
    }

    /// Logs the request and returns an id for its response.
    fn record(&self, request: Request) -> String {
        let mut log = lock(&self.log);
        log.push(request);
        self.logged.notify_all();
        format!("{}_{}", self.id_prefix, log.len())
    }
}

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    Router::new().fallback(handle).layer(DefaultBodyLimit::disable()).with_state(shared)
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = uri.path().to_owned();
    let mut request = Request { path, headers: header_texts(&headers), body, refused: None };
    let answer = shared.admit(&method, &request);
    request.refused = answer.as_ref().err().map(|refusal| refusal.message.clone());
    let response_id = shared.record(request.clone());
    match answer {
        Err(refusal) => reply::error(refusal.status, &refusal.message),
        Ok(Answer::Document(document)) => Json(document).into_response(),
        Ok(Answer::Step { choose, index }) => {
            // The closure may block, and replies under way must keep streaming meanwhile.
            let chosen = tokio::task::spawn_blocking(move || lock(&choose)(&request, index)).await;
            let mut step =
                chosen.unwrap_or_else(|error| Step::status(400, format!("the script failed: {error}")));
            if let Some(shell) = *lock(&shared.shell) {
                step.use_shell(shell);
            }
            lock(&shared.rules).remember(&step, &response_id);
            reply::send(step, &response_id).await
        }
    }
}

fn header_texts(headers: &HeaderMap) -> BTreeMap<String, String> {
    let joined = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    headers.keys().map(|name| (name.to_string(), joined(name))).collect()
}

fn balance() -> Value {
    json!({
        "is_available": true,
        "balance_infos": [
            { "currency": "USD", "total_balance": "12.34", "granted_balance": "0.00", "topped_up_balance": "12.34" },
        ],
    })
}

fn models() -> Value {
    let model = |id| json!({ "id": id, "object": "model", "owned_by": "deepseek" });
    json!({ "object": "list", "data": [model("deepseek-flash"), model("deepseek-v4-pro")] })
}
