//! Lets the model choose its shell where Codex runs commands through a server, which only offers the login shell.

use serde_json::Value;

/// Which shells Codex will start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shells {
    Any,
    OnlyTheLoginShell,
}

/// Has the login shell start the one that a call names. Returns whether the call has changed.
pub fn through_login_shell(call: &mut Value) -> bool {
    let arguments = call["arguments"]
        .as_str()
        .filter(|text| call["name"] == "exec_command" && text.contains("\"shell\""));
    let Some(Ok(Value::Object(mut arguments))) = arguments.map(serde_json::from_str) else { return false };
    let Some(shell) = arguments.shift_remove("shell") else { return false };
    let words =
        shell.as_str().filter(|shell| !shell.is_empty()).zip(arguments.get("cmd").and_then(Value::as_str));
    if let Some(Ok(command)) = words.map(|(shell, script)| shlex::try_join(["exec", shell, "-c", script])) {
        arguments.insert("cmd".into(), command.into());
    }
    call["arguments"] = Value::Object(arguments).to_string().into();
    true
}
