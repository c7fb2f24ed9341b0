//! What all pages share. Maud escapes every text that is put into one, and control characters are shown, not obeyed.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, html};
use protocol::{ErrorCode, Result, Status, wire_name};

use crate::Site;

pub struct Page {
    pub title: String,
    /// The script keeps fetching such a page, and swaps in its parts that have `data-live`.
    pub is_live: bool,
    pub body: Markup,
}

pub fn respond(site: &Site, page: Result<Page>) -> Response {
    let (status, Page { title, is_live, body }) = match page {
        Ok(page) => (StatusCode::OK, page),
        Err(error) => {
            let body = html! { section.card.problem role="alert" {
                h1 { "That did not work" }
                p.text { (error.message) }
                p.quiet { code { (wire_name(&error.code)) } " · " a href="." { "All tasks" } }
            } };
            let status = if error.code == ErrorCode::TaskNotFound {
                StatusCode::NOT_FOUND
            } else {
                StatusCode::CONFLICT
            };
            (status, Page { title: "Error".into(), is_live: false, body })
        }
    };
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                base href=(site.access.base());
                title { (title) " · deepseek-subagent" }
                link rel="stylesheet" href="style.css";
                script src="live.js" defer {}
            }
            body data-is-live[is_live] {
                nav.top { strong { "deepseek-subagent" } a href="." { "Tasks" } a href="spending" { "Spending" } }
                p #offline .card.problem role="status" hidden { "This page cannot be refreshed. Is " code { "deepseek-subagent ui" } " still running?" }
                main { (body) }
            }
        }
    };
    (status, Html(protocol::text::safe(&document.into_string()))).into_response()
}

pub async fn not_found(State(site): State<Arc<Site>>) -> Response {
    respond(&site, Err(ErrorCode::TaskNotFound.with("There is no such page.")))
}

/// Axum refuses a malformed address or form in bare text. This makes a page of that.
pub async fn explain_rejection(State(site): State<Arc<Site>>, response: Response) -> Response {
    let status = response.status();
    if ![StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY, StatusCode::PAYLOAD_TOO_LARGE]
        .contains(&status)
    {
        return response;
    }
    let why = axum::body::to_bytes(response.into_body(), 64 << 10).await.unwrap_or_default();
    let message = format!("The address or the form is not valid. {}", String::from_utf8_lossy(&why));
    (status, respond(&site, Err(ErrorCode::InvalidArguments.with(message)))).into_response()
}

/// A relative address. Pairs with an empty value are left out.
pub fn link(path: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn badge(status: Status, is_reverted: bool, is_partly_reverted: bool) -> Markup {
    let tone = match status {
        Status::ReadyForReview | Status::Answered => "good",
        Status::Queued | Status::Running | Status::Cancelling => "busy",
        Status::NeedsAttention => "warn",
        Status::Failed | Status::Interrupted => "bad",
        Status::Cancelled => "plain",
    };
    html! {
        span class={ "badge " (tone) } { (wire_name(&status).replace('_', " ")) }
        @if is_reverted { " " span.badge.plain { "reverted" } }
        @if is_partly_reverted { " " span.badge.plain { "partly reverted" } }
    }
}

pub fn local_time(at: Timestamp) -> String {
    TimeZone::system().to_datetime(at).strftime("%b %-d, %H:%M").to_string()
}

/// A titled list of paths, if there are any.
pub fn paths(title: &str, paths: &[String]) -> Markup {
    const MAX_LISTED: usize = 200;
    html! { @if !paths.is_empty() {
        h3 { (title) }
        ul.paths {
            @for path in paths.iter().take(MAX_LISTED) { li { code { (path) } } }
            @if paths.len() > MAX_LISTED { li.quiet { "and " (paths.len() - MAX_LISTED) " more" } }
        }
    } }
}
