//! For random secrets in each file format, however they are printed, no twelve characters of one leave.
#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use fastrand::Rng;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redact::{Conversation, Format, PlaceholderKey, Redactor, Secrecy, secrets_in_file};
use serde_json::{Value, json};

const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ALPHANUMERIC: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

fn random_secret(random: &mut Rng) -> String {
    let extra = ["", "+/", "-_", "!@#%^&*()<>\"\\$= ", "密钥é"][random.usize(..5)];
    let alphabet: Vec<char> = ALPHANUMERIC.chars().chain(extra.chars()).collect();
    let middle: String =
        (0..random.usize(12..70)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
    format!("{}{middle}{}", random.alphabetic(), random.alphanumeric())
}

/// A file's name and text.
fn file_with(secret: &str, random: &mut Rng) -> (&'static str, String) {
    let name = ["DB_PASSWORD", "apiKey", "client_secret", "token"][random.usize(..4)];
    let quoted = json!(secret);
    match random.usize(..7) {
        0 => (".env", format!("PORT=80\r\nexport {name}='{secret}' # note\r\n")),
        1 => ("a.json", json!({ "services": [{ name: secret }] }).to_string()),
        2 => ("a.yml", format!("db:\n  {name}: {quoted}\n")),
        3 => ("a.toml", format!("[db]\n{name} = {quoted}\n")),
        4 => ("a.ini", format!("[db]\n{name} = '{secret}'\n")),
        5 => ("a.xml", format!("<db><{name}>{}</{name}></db>", quick_xml::escape::escape(secret))),
        _ => (".env", format!("DATABASE_URL=pg://me:{}@db/shop\n", utf8_percent_encode(secret, URL_ESCAPED))),
    }
}

/// As a program might print it, without what it puts around it.
fn printed(secret: &str, random: &mut Rng) -> String {
    let letters: Vec<char> = secret.chars().collect();
    let lead = &"me:"[random.usize(..3)..];
    match random.usize(..6) {
        0 => secret.to_owned(),
        1 => {
            let start = random.usize(..=letters.len() - 12);
            letters[start..random.usize(start + 12..=letters.len())].iter().collect()
        }
        2 => json!(secret).to_string(),
        3 => utf8_percent_encode(secret, URL_ESCAPED).to_string(),
        4 => BASE64_STANDARD.encode(format!("{lead}{secret}\n")),
        _ => BASE64_URL_SAFE_NO_PAD.encode(format!("{lead}{secret}")),
    }
}

fn learn(redactor: &Redactor, (name, text): (&str, String)) {
    redactor
        .learn(secrets_in_file(&text, Format::of(Path::new(name)).unwrap(), Secrecy::Private, &|_| false));
}

fn open(dir: &Path) -> Conversation {
    Conversation::open(Arc::new(Redactor::new(PlaceholderKey::from_seed(b"seed"))), dir.join("memory"))
        .unwrap()
}

/// The items as they are sent, and their text up to the end of the list.
fn send(conversation: &mut Conversation, input: &[Value]) -> (Vec<Value>, String) {
    let body = json!({ "model": "m", "input": input }).to_string();
    let sent = conversation.redact_request(body.as_bytes()).unwrap().unwrap_or(body);
    let items = serde_json::from_str::<Value>(&sent).unwrap()["input"].as_array().unwrap().clone();
    (items, sent.strip_suffix("]}").unwrap().to_owned())
}

fn output(text: &str) -> Value {
    json!({ "type": "function_call_output", "call_id": "c", "output": text })
}

#[track_caller]
fn assert_no_run_of(secret: &str, sent: &str, context: &str) {
    for run in secret.chars().collect::<Vec<_>>().windows(12) {
        assert!(!sent.contains(&String::from_iter(run)), "{context}: {secret} is in {sent}");
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(100, |cases| cases.parse().unwrap())
}

#[test]
fn no_run_leaves_and_each_request_extends_the_last() {
    for seed in seeds() {
        let (mut random, dir) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let mut conversation = open(dir.path());
        let (mut input, mut earlier) = (Vec::new(), String::new());
        for _ in 0..6 {
            // A follow-up has a new runner, which has never seen the earlier secrets' files.
            if random.usize(..4) == 0 {
                conversation = open(dir.path());
            }
            let secret = random_secret(&mut random);
            let file = file_with(&secret, &mut random);
            let context = format!("seed {seed}, {file:?}");
            learn(conversation.redactor(), file);
            let shown = printed(&secret, &mut random);
            input.push(output(&format!("AssertionError: '{shown}' != None\n")));
            let (items, sent) = send(&mut conversation, &input);
            let seen = items.last().unwrap()["output"].as_str().unwrap();
            assert_no_run_of(&shown, seen, &context);
            assert!(
                seen.starts_with("AssertionError: '") && seen.ends_with("' != None\n"),
                "{context}: {seen}"
            );
            assert!(sent.starts_with(&earlier), "{context}");
            earlier = sent;

            // The model writes back what it saw.
            let heredoc = |text: &str| format!("cat > a <<'END'\n{text}END\n");
            let written =
                json!({ "type": "function_call", "arguments": json!({ "cmd": heredoc(seen) }).to_string() });
            let mut call = written.clone();
            conversation.restore_call(&mut call).unwrap();
            let arguments: Value = serde_json::from_str(call["arguments"].as_str().unwrap()).unwrap();
            assert_eq!(
                arguments["cmd"],
                heredoc(input.last().unwrap()["output"].as_str().unwrap()),
                "{context}"
            );
            input.push(call);
            assert_eq!(send(&mut conversation, &input).0.last(), Some(&written), "{context}");
        }
    }
}

#[test]
fn no_line_of_a_private_key_leaves_even_without_its_markers() {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let body =
            BASE64_STANDARD.encode((0..random.usize(60..1200)).map(|_| random.u8(..)).collect::<Vec<_>>());
        let lines: Vec<&str> = body.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap()).collect();
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", lines.join("\n"));
        let redactor = Redactor::new(PlaceholderKey::from_seed(b"seed"));
        match random.usize(..3) {
            0 => learn(&redactor, ("key.pem", pem)),
            1 => learn(&redactor, ("account.json", json!({ "private_key": pem }).to_string())),
            _ => learn(&redactor, (".env", format!("SIGNER={}", json!(pem)))),
        }
        let shown = lines.join(["\n", "\\n", "", "\r\n    "][random.usize(..4)]);
        let sent = redactor.redact(&shown);
        lines.iter().for_each(|line| assert_no_run_of(line, &sent, &format!("seed {seed}")));
        assert_eq!(redactor.withheld(), 1, "seed {seed}");
    }
}

#[test]
fn a_placeholder_for_what_the_subagent_never_read_stays_a_placeholder() {
    let dir = tempfile::tempdir().unwrap();
    let mut conversation = open(dir.path());
    learn(conversation.redactor(), (".env", "TOKEN=made-up-4f1c09a2".into()));
    let from_the_check = conversation.redactor().redact("made-up-4f1c09a2");
    let (items, _) = send(&mut conversation, &[json!({ "role": "user", "content": "made-up-4f1c09a2" })]);
    assert_eq!(items[0]["content"], from_the_check);
    assert!(!conversation.restore_call(&mut json!({ "input": from_the_check })).unwrap());
}

#[test]
fn what_the_model_made_up_is_no_secret_and_a_body_that_cannot_be_read_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut conversation = open(dir.path());
    let mut call = json!({ "type": "custom_tool_call", "input": "+TOKEN=made-up-4f1c09a2\n" });
    conversation.restore_call(&mut call).unwrap();
    learn(conversation.redactor(), (".env", "TOKEN=made-up-4f1c09a2".into()));
    let input = [call, output("it is made-up-4f1c09a2")];
    assert_eq!(send(&mut conversation, &input).0, input);
    assert!(conversation.redact_request(b"{\"input\": \"text\"}").is_err());
}
