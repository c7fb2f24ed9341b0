//! The review page: one more client of the daemon, rendered here and served on loopback.

mod access;
mod actions;
mod diff;
mod layout;
mod patch;
mod spending;
mod steps;
mod syntax;
mod task;
mod tasks;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::{get, post};
use protocol::calls::Audience;
use protocol::{Client, ConfigDir, Context, ErrorCode, Result};
use tokio::net::TcpListener;

use crate::access::Access;
pub use crate::spending::spending_in_words;

/// What every request can draw on.
struct Site {
    client: Client,
    access: Access,
}

pub struct Server {
    listener: TcpListener,
    site: Arc<Site>,
}

impl Server {
    /// Port 0 is any free one.
    pub async fn bind(dir: ConfigDir, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            ErrorCode::InvalidArguments
                .with(format!("Cannot listen on port {port}: {error}. Choose another --port."))
        })?;
        let access = Access::new(listener.local_addr().context("find the page's port")?.port());
        Ok(Self { listener, site: Arc::new(Site { client: Client::new(dir, Audience::Person), access }) })
    }

    pub fn url(&self) -> String {
        self.site.access.url()
    }

    /// It leads to [`Server::url`], the first time.
    pub fn single_use_url(&self) -> String {
        self.site.access.single_use_url()
    }

    pub async fn serve(self) -> Result<()> {
        let at = |path: &str| format!("{}{path}", self.site.access.base());
        let router = Router::new()
            .route(&at(""), get(tasks::page))
            .route(at("").trim_end_matches('/'), get(Redirect::to(&at(""))))
            .route(&at("spending"), get(spending::page))
            .route(&at("task/{id}"), get(task::page))
            .route(&at("task/{id}/revert"), get(actions::preview_revert).post(actions::revert))
            .route(&at("task/{id}/continue"), post(actions::continue_task))
            .route(&at("task/{id}/cancel"), post(actions::cancel))
            .route(&at("task/{id}/check"), post(actions::check))
            .route(&at("style.css"), get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
            .route(&at("live.js"), get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))))
            .fallback(layout::not_found)
            .layer(axum::middleware::map_response_with_state(
                Arc::clone(&self.site),
                layout::explain_rejection,
            ))
            .layer(axum::middleware::from_fn_with_state(Arc::clone(&self.site), access::guard))
            .with_state(self.site);
        axum::serve(self.listener, router).await.context("serve the page")
    }
}
