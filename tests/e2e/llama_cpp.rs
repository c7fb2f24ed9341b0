//! A real provider: llama.cpp's server, with its own tool-call parser, stream, usage and errors.
//!
//! It runs where `DEEPSEEK_SUBAGENT_TEST_LLAMA` names the model that `tests/tiny_model.py` writes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};

use harness::{KEY, World, eventually, files};
use serde_json::json;

use crate::endpoints::account;
use crate::{assert_has, assert_status, changed, id};

/// The window that the server really has is far below the default, which is left in place so that it overflows.
const SETTINGS: &str = r#"
model = "local"

[models.local]
patch_tool = "function"

[prices.local]
cached_input = 0
input = 0
output = 0
"#;

struct Server(Child);

impl Server {
    /// Returns once it has loaded the model and the world's `config.toml` points at it.
    fn start(world: &World, model: &OsStr) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let log = world.root.join("llama-server.log");
        let mut command = Command::new("llama-server");
        command.arg("--model").arg(model).args(["--host", "127.0.0.1", "--port", &port, "--api-key", KEY]);
        command.args(["--ctx-size", "8192", "--parallel", "1", "--temp", "0", "--n-predict", "100"]);
        command
            .args(["--chat-template", include_str!("llama_cpp.jinja")])
            .stderr(File::create(&log).unwrap());
        let mut server = Self(command.spawn().unwrap());
        eventually("llama-server was listening", || {
            let said = fs::read_to_string(&log).unwrap();
            assert!(server.0.try_wait().unwrap().is_none(), "{said}");
            said.contains("server is listening")
        });
        files::write(
            world.config.join("config.toml"),
            format!("base_url = \"http://127.0.0.1:{port}/v1\"{SETTINGS}"),
        );
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn llama_cpp_passes_doctor_carries_a_patch_and_is_recovered_from_an_overflow() {
    let Some(model) = std::env::var_os("DEEPSEEK_SUBAGENT_TEST_LLAMA") else {
        return eprintln!(
            "not run: set DEEPSEEK_SUBAGENT_TEST_LLAMA=MODEL.gguf with `llama-server` on the PATH"
        );
    };
    let world = World::new(Vec::new());
    let _server = Server::start(&world, &model);
    assert_has(&account(&world).to_string(), "local answered a tiny request");

    let mut shim = world.shim();
    let task = json!({ "task": "Create hello.txt.", "test_command": ["grep", "hello", "hello.txt"] });
    let result = shim.delegate(world.task(&["hello.txt"], task));
    assert_status(&result, "ready_for_review");
    assert_eq!(
        (changed(&result), world.read("hello.txt")),
        (vec!["added hello.txt".into()], "hello\n".into())
    );
    assert!(result["usage"]["cached_input_tokens"].as_u64().unwrap() > 1000, "{result:#}");

    let follow_up = shim.call("continue_task", world.feedback(id(&result), "Count to 9999.")).ok();
    let result = shim.verdict(id(&follow_up));
    assert_eq!(result["summary"], "The file is written.", "{result:#}");
    assert_has(&result["notes"].to_string(), "exceeds the available context size (8192 tokens)");
}
