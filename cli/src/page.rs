//! Serves the review page, and opens it in the browser.

use std::process::Stdio;

use protocol::{OrLog, Result};

use crate::app::{App, Exit};
use crate::terminal::{complain, print};

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

pub async fn serve(app: &App, port: Option<u16>, opens_browser: bool) -> Result<Exit> {
    let server = ui::Server::bind(app.dir.clone(), port.unwrap_or(0)).await?;
    print(&format!("{}\n", server.url()))?;
    complain(
        "Whoever has this address can act as you. Ctrl-C closes the page, and leaves the tasks running.",
    );
    if opens_browser {
        // Other users can read a command line, so it gets an address that works only once.
        let mut open = tokio::process::Command::new(OPENER);
        open.arg(server.single_use_url()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if open.spawn().or_log("open the browser").is_none() {
            complain("No browser could be opened. Paste the address into one.");
        }
    }
    server.serve().await.map(|()| Exit::Success)
}
