//! The HTTP client for the provider, and what its failures mean.

use std::time::Duration;

use bytes::Bytes;
use protocol::{Context, Error, ErrorCode, Result};
use reqwest::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use protocol::text::head;

use crate::address::is_loopback;
use crate::overflow;

const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

/// The real key. It has no `Debug` or `Display`, so that it cannot slip into a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApiKey(String);

impl ApiKey {
    /// Refuses what cannot be a key, such as a paste with a space in it.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let plausible = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'`\\$#".contains(&byte));
        (plausible && !text.is_empty()).then(|| Self(text.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// A request that failed before any output.
pub enum Fault {
    Fatal(Error),
    /// The request does not fit the model's window, in the provider's words.
    Overflow(String),
    Passing {
        error: Error,
        retry_after: Option<Duration>,
    },
}

impl Fault {
    pub fn passing(message: String) -> Self {
        Self::Passing { error: ErrorCode::ProviderError.with(message), retry_after: None }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Fatal(error) | Self::Passing { error, .. } => error,
            Self::Overflow(said) => ErrorCode::ProviderError.with(format!("The provider said: {said}.")),
        }
    }
}

/// Takes its proxy and certificates from this process's environment and the system.
pub struct Provider {
    client: reqwest::Client,
    base_url: String,
    key: ApiKey,
}

impl Provider {
    pub fn new(base_url: &Url, key: ApiKey) -> Result<Self> {
        // It fails only if one is installed already.
        #[allow(deprecated, reason = "the alternative adds post-quantum key exchange, and a large C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("deepseek-subagent/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(30));
        if is_loopback(base_url) {
            // A proxy would reach its own machine, not this one, and over plain HTTP it would see the key.
            builder = builder.no_proxy();
        }
        if base_url.scheme() == "http" {
            // Loading the system's certificates takes time.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().context("set up HTTPS")?;
        Ok(Self { client, base_url: base_url.as_str().trim_end_matches('/').to_owned(), key })
    }

    /// Sends the body as it is, and none of Codex's headers, which describe the machine and project.
    pub async fn post(&self, body: Bytes) -> reqwest::Result<Response> {
        let request = self.client.post(format!("{}/responses", self.base_url)).bearer_auth(self.key.expose());
        request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream")
            .body(body)
            .send()
            .await
    }

    /// DeepSeek's own endpoint, which other providers lack.
    pub(crate) async fn get_balance(&self) -> reqwest::Result<Response> {
        let url = format!("{}/user/balance", self.base_url.trim_end_matches("/v1"));
        self.client.get(url).bearer_auth(self.key.expose()).timeout(Duration::from_secs(30)).send().await
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Fault {
        let first: &dyn std::error::Error = error;
        let cause = std::iter::successors(Some(first), |cause| cause.source()).last().unwrap_or(first);
        Fault::passing(format!(
            "Cannot reach {}: {cause}. Check the network, HTTPS_PROXY and base_url.",
            self.base_url
        ))
    }

    /// DeepSeek's error codes do not tell the causes apart, so the status decides.
    pub async fn refusal(&self, response: Response) -> Fault {
        let status = response.status();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = short_body(response).await;
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said =
            json["error"]["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        // The whole body counts, since a router puts the cause in a field of its own.
        let is_overflow = match status.as_u16() {
            413 => true,
            400 | 422 | 500 => overflow::is_described_by(&String::from_utf8_lossy(&body)),
            _ => false,
        };
        if is_overflow {
            return Fault::Overflow(self.quote(&said));
        }
        let (code, fix) = match status.as_u16() {
            401 => (
                ErrorCode::InvalidApiKey,
                "Set a valid key with `deepseek-subagent credentials set`; DEEPSEEK_API_KEY wins if set.",
            ),
            402 => (ErrorCode::InsufficientBalance, "Top up the account, then continue the task."),
            429 => (ErrorCode::RateLimited, "Wait, or run fewer tasks at once, then continue the task."),
            400 | 422 if said.replace("customer", "").contains("custom") => (
                ErrorCode::ProviderError,
                "If it has no custom tools, set patch_tool = \"function\" for this model under [models] in config.toml.",
            ),
            400 | 422 => (
                ErrorCode::ProviderError,
                "Check the model name and the task's text; continuing starts a fresh conversation.",
            ),
            408 | 500.. => (ErrorCode::ProviderError, "Continue the task once the provider has recovered."),
            _ => (ErrorCode::ProviderError, "Check base_url in config.toml."),
        };
        let error =
            code.with(format!("The provider answered {}: {}. {fix}", status.as_u16(), self.quote(&said)));
        if status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
        {
            Fault::Passing { error, retry_after: retry_after.map(Duration::from_secs) }
        } else {
            Fault::Fatal(error)
        }
    }

    /// The provider's words, short and without the key, which some servers echo.
    pub fn quote(&self, said: &str) -> String {
        head(said.replace(self.key.expose(), "***").trim().trim_end_matches('.'), 500)
    }
}

pub async fn short_body(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await
        && body.len() < MAX_ERROR_BODY_BYTES
    {
        body.extend_from_slice(&chunk);
    }
    body
}
