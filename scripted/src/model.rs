//! The synchronous handle on a running server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::serve::ListenerExt;

use crate::rules::{Dialect, Policy};
use crate::server::{self, Script, Shared, lock};
use crate::{Gate, Request, Step};

const WAIT_LIMIT: Duration = Duration::from_secs(120);

/// A server on its own thread. Dropping it closes the port and every open connection.
pub struct Model {
    address: SocketAddr,
    shared: Arc<Shared>,
    stop: Gate,
    thread: Option<JoinHandle<()>>,
}

impl Model {
    /// Each POST to a path ending in `/responses` takes the next step; the last one repeats.
    pub fn start(steps: Vec<Step>) -> io::Result<Self> {
        Self::start_with(in_order(steps))
    }

    /// `choose` gets each accepted request and the number of those before it, one call at a time.
    pub fn start_with(choose: impl FnMut(&Request, usize) -> Step + Send + 'static) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?.tap_io(|connection| {
                // Fails only on a connection that is already gone.
                let _ = connection.set_nodelay(true);
            })
        };
        let shared = Arc::new(Shared::new(Script::new(choose), address.port()));
        runtime.spawn(axum::serve(listener, server::router(shared.clone())).into_future());

        let stop = Gate::new();
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().name("scripted-model".into()).spawn(move || {
            runtime.block_on(stopped.opened());
            // Does not wait for a closure that is still blocked.
            runtime.shutdown_background();
        })?;
        Ok(Self { address, shared, stop, thread: Some(thread) })
    }

    /// The base URL, without a trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, on any path and refused ones included, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.log).clone()
    }

    /// Waits until [`Model::requests`] holds at least `count`. False if two minutes were not enough.
    pub fn wait_for_requests(&self, count: usize) -> bool {
        let log = lock(&self.shared.log);
        let waited = self.shared.logged.wait_timeout_while(log, WAIT_LIMIT, |log| log.len() < count);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Starts again from the first of `steps`. The request log is kept.
    pub fn set_script(&self, steps: Vec<Step>) {
        *lock(&self.shared.script) = Script::new(in_order(steps));
    }

    /// Has every command run by this shell, which Codex starts just as it would the login shell.
    pub fn use_shell(&self, shell: Option<&'static str>) {
        *lock(&self.shared.shell) = shell;
    }

    /// Accepts only this bearer key, where by default any will do.
    pub fn require_key(&self, key: impl Into<String>) {
        lock(&self.shared.rules).policy = Policy::Key(key.into());
    }

    /// Refuses custom tools and has no balance endpoint, to stand in for another provider.
    pub fn functions_only(&self) {
        lock(&self.shared.rules).dialect = Dialect::FunctionsOnly;
    }

    /// Needs no key and accepts any conversation, to stand in for the planner's provider.
    pub fn lenient(&self) {
        lock(&self.shared.rules).policy = Policy::Lenient;
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stop.open();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn in_order(steps: Vec<Step>) -> impl FnMut(&Request, usize) -> Step {
    move |_, index| {
        let step = steps.get(index).or(steps.last());
        step.cloned().unwrap_or_else(|| Step::status(400, "the script has no steps"))
    }
}
