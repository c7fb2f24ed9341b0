//! A large request and a long stream through the gateway, beside the same sent directly.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use gateway::{ApiKey, Budget, Charge, Gateway, Ledger, Price, Provider, Report, Rewriter};
use harness::{KEY, PATIENCE};
use protocol::ConfigDir;
use scripted::{Model, Step};
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use super::redaction::knowing_secrets;
use crate::inputs::{LINE_BYTES, source_text};
use crate::report::{Amount, Target, compare};
use crate::timing::{interleaved, medians};
use crate::{child, runtime};

const MODEL: &str = "deepseek-flash";
const REQUEST_BYTES: usize = 1_000_000;
const EVENTS: usize = 10_000;
const ROUNDS: usize = 31;

/// After each delta of the slow stream. A gateway that held one back would take at least this long.
const PAUSE: Duration = Duration::from_millis(100);
const SLOW_ROUNDS: usize = 5;

const METERED: &str = "metered";

pub fn run() {
    let model = Model::start(vec![Step::deltas(EVENTS, Duration::ZERO, "word ")]).unwrap();
    model.lenient();
    let config = tempfile::tempdir().unwrap();
    let mut command = child::command("gateway");
    command.arg(model.url()).arg(config.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut gateway = command.spawn().unwrap();
    let mut said = BufReader::new(gateway.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (url, token) = (said.next().unwrap(), said.next().unwrap());

    let mut clients = [client(&url, &token), client(&model.url(), KEY)];
    // Each round's text is new, so the gateway has to search all of it.
    let body_of = |round: usize| {
        let input = json!([{ "role": "user", "content": source_text(round, REQUEST_BYTES / LINE_BYTES) }]);
        Bytes::from(json!({ "model": MODEL, "stream": true, "input": input }).to_string())
    };
    let bodies: Vec<Bytes> = (0..ROUNDS).map(body_of).collect();
    let runtime = runtime();
    let send = |client: &Provider, round: usize, deltas| {
        runtime.block_on(read_stream(client, bodies[round].clone(), deltas))
    };

    let [ours, direct, our_first, direct_first] = medians(ROUNDS, |round| {
        let [ours, direct] = clients.each_ref().map(|client| send(client, round, EVENTS));
        [ours.end, direct.end, ours.first_event, direct.first_event]
    });
    compare("1 MB request, 1,000 known secrets, 10,000 events", ours, "direct", direct, Target::Times(1.25));
    compare("Its first event", our_first, "direct", direct_first, Target::None);

    model.set_script(vec![Step::deltas(2, PAUSE, "word ")]);
    let [ours, direct] = interleaved(SLOW_ROUNDS, &mut clients, |client| send(client, 0, 2).first_delta);
    let measure = format!("First delta of a stream that then pauses for {}", Amount::Time(PAUSE));
    compare(&measure, ours, "direct", direct, Target::AtMost(Amount::Time(PAUSE / 2)));

    assert!(gateway.wait().unwrap().success());
    assert_eq!(said.filter(|line| line == METERED).count(), ROUNDS + SLOW_ROUNDS);
    assert!(model.requests().iter().all(|request| bodies.contains(&request.body)));
}

fn client(url: &str, key: &str) -> Provider {
    Provider::new(&url.parse().unwrap(), ApiKey::parse(key).unwrap()).unwrap()
}

/// Counted from sending the request.
struct Arrivals {
    first_event: Duration,
    first_delta: Duration,
    end: Duration,
}

/// Decodes and parses every event, as Codex does.
async fn read_stream(client: &Provider, body: Bytes, expected_deltas: usize) -> Arrivals {
    let started = Instant::now();
    let mut response = client.post(body).await.unwrap().error_for_status().unwrap();
    let (mut decoder, mut last, mut deltas) = (SseDecoder::new(), Value::Null, 0);
    let (mut first_event, mut first_delta) = (None, None);
    while let Some(mut chunk) = response.chunk().await.unwrap() {
        while let Some(event) = decoder.next(&mut chunk) {
            let SseEvent::Message(message) = event.unwrap() else { continue };
            last = serde_json::from_str(&message.data).unwrap();
            first_event.get_or_insert_with(|| started.elapsed());
            if last["type"] == "response.output_text.delta" {
                first_delta.get_or_insert_with(|| started.elapsed());
                deltas += 1;
            }
        }
    }
    let end = started.elapsed();
    assert_eq!((deltas, &last["type"]), (expected_deltas, &json!("response.completed")));
    Arrivals { first_event: first_event.unwrap(), first_delta: first_delta.unwrap(), end }
}

/// Prints the gateway's URL and token, then a line for each metered request, until stdin closes.
pub fn serve(upstream: &str, config: &Path) {
    let budget = Budget { price: Price::built_in(MODEL).unwrap(), max_cost_usd: 5.0, daily_cost_usd: 25.0 };
    let ledger = Ledger::of(&ConfigDir::new(config.to_owned()).unwrap());
    let observer = Arc::new(|report| {
        if let Report::Charged(Charge::Metered { .. }) = report {
            println!("{METERED}");
        }
    });
    runtime().block_on(async {
        let (gateway, mut edges) = Gateway::start(
            client(upstream, KEY),
            budget,
            ledger,
            PATIENCE,
            Rewriter::open(knowing_secrets(), config, gateway::PatchTool::Custom, gateway::Shells::Any)
                .unwrap(),
            observer,
        )
        .await
        .unwrap();
        tokio::spawn(async move {
            while let Some((_, passage)) = edges.next().await {
                passage.allow();
            }
        });
        println!("{}\n{}", gateway.url(), gateway.token());
        tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        gateway.close().await;
    });
}
