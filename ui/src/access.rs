//! Lets in only the page's owner.
//!
//! The token is the first part of every path. A cookie would not do: a browser sends it to every other port of this machine too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use uuid::Uuid;

use crate::Site;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; \
    base-uri 'self'; frame-ancestors 'none'";

pub struct Access {
    port: u16,
    token: String,
    single_use_token: String,
    is_single_use_spent: AtomicBool,
}

impl Access {
    pub fn new(port: u16) -> Self {
        let [token, single_use_token] = [(); 2].map(|()| Uuid::new_v4().simple().to_string());
        Self { port, token, single_use_token, is_single_use_spent: AtomicBool::new(false) }
    }

    /// The path below which all pages lie.
    pub fn base(&self) -> String {
        format!("/{}/", self.token)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.base())
    }

    pub fn single_use_url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.single_use_token)
    }

    /// Another site can make its own name lead here, or have the browser post a form here.
    fn is_from_this_site(&self, request: &Request) -> bool {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let is_ours = |host: &&str| {
            ["127.0.0.1", "localhost"].iter().any(|name| *host == format!("{name}:{}", self.port))
        };
        let Some(host) = header(header::HOST).filter(is_ours) else { return false };
        match header(header::ORIGIN) {
            Some(origin) => origin.strip_prefix("http://") == Some(host),
            None => [Method::GET, Method::HEAD].contains(request.method()),
        }
    }
}

pub async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let access = &site.access;
    // Comparing these takes the same time whatever they hold.
    let given = blake3::hash(request.uri().path().split('/').nth(1).unwrap_or_default().as_bytes());
    let is = |token: &str| given == blake3::hash(token.as_bytes());
    let refusal = (StatusCode::FORBIDDEN, "Open the address that `deepseek-subagent ui` printed.\n");

    let mut response = if !access.is_from_this_site(&request) {
        refusal.into_response()
    } else if is(&access.token) {
        next.run(request).await
    } else if is(&access.single_use_token) && !access.is_single_use_spent.swap(true, Ordering::Relaxed) {
        Redirect::to(&access.base()).into_response()
    } else {
        refusal.into_response()
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
