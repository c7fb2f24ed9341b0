//! Real Chromium, driven through ChromeDriver, and the review page that it looks at.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::{World, eventually, succeed};

/// `deepseek-subagent ui`, until it is dropped.
pub struct ReviewPage {
    server: Child,
    pub url: String,
}

impl ReviewPage {
    pub fn of(world: &World) -> Self {
        let mut server = world
            .cli_command(&["ui", "--no-open"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { server, url }
    }
}

impl Drop for ReviewPage {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

pub struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub fn start() -> Self {
        let mut driver = Command::new("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .expect("chromedriver is on the PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| {
                Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
            })
            .unwrap();
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        // Chromium's own sandbox does not start as root. No name but the page's own leads anywhere.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let started = browser.send(
            "",
            json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } }),
        );
        browser.session +=
            &format!("/{}", started["sessionId"].as_str().unwrap_or_else(|| panic!("{started}")));
        browser
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({ "url": url }));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the element shows the text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let shown = || self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
        eventually(&format!("{selector} showed {text:?}"), || {
            shown().as_str().is_some_and(|shown| shown.contains(text))
        });
    }

    pub fn click(&self, selector: &str) {
        // A live part may be swapped between finding the element and clicking it.
        eventually(&format!("{selector} took a click"), || self.act_on(selector, "click", json!({})));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        assert!(self.act_on(selector, "value", json!({ "text": text })), "cannot type into {selector}");
    }

    /// `scheme` is "light" or "dark".
    pub fn screenshot(&self, file: &Path, scheme: &str, width: u32, height: u32) {
        let devtools = |command: &str, params: Value| {
            self.send("/goog/cdp/execute", json!({ "cmd": command, "params": params }))
        };
        devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false }),
        );
        let image = devtools("Page.captureScreenshot", json!({}));
        std::fs::write(
            file,
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, image["data"].as_str().unwrap())
                .unwrap(),
        )
        .unwrap();
    }

    fn act_on(&self, selector: &str, action: &str, body: Value) -> bool {
        let found = self.send("/element", json!({ "using": "css selector", "value": selector }));
        let element = found["element-6066-11e4-a52e-4f735466cecf"].as_str();
        element.is_some_and(|element| self.send(&format!("/element/{element}/{action}"), body).is_null())
    }

    fn send(&self, path: &str, body: Value) -> Value {
        let reply = succeed(curl().args([
            "-H",
            "Content-Type: application/json",
            "--data-raw",
            &body.to_string(),
            &format!("{}{path}", self.session),
        ]));
        serde_json::from_str::<Value>(&reply).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = curl().args(["-X", "DELETE", &self.session]).output();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}

pub fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--noproxy", "*", "--max-time", "120"]);
    curl
}
