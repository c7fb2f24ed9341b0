//! The review page. The test in Chromium runs if `DEEPSEEK_SUBAGENT_TEST_BROWSER` is set.

use harness::browser::{Browser, ReviewPage, curl};
use harness::{World, succeed};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_has, id, runs};

const MARKUP: &str = "<img src=x onerror=document.title=1>";

#[test]
fn a_task_is_followed_steered_read_and_partly_reverted_in_chromium() {
    if std::env::var_os("DEEPSEEK_SUBAGENT_TEST_BROWSER").is_none() {
        return;
    }
    let [first, second] = [Gate::new(), Gate::new()];
    let world = World::new(vec![
        Step::shell(format!("echo '{MARKUP}' > 'src/{MARKUP}'")).after(&first),
        Step::shell("true").after(&second),
        Step::shell("echo 新的一行 >> src/a"),
        Step::say("Done."),
    ]);
    world.write("src/a", "old\n");
    let (page, browser) = (ReviewPage::of(&world), Browser::start());
    browser.open(&page.url);
    browser.sees("#tasks", "No tasks yet");
    world.shim().submit(world.task(&["src"], json!({ "task": format!("修复 {MARKUP}") })));
    browser.sees("#tasks", MARKUP);
    browser.click(".tasks a");
    browser.sees("h1", MARKUP);

    browser.type_into("#feedback", "Add a line too.");
    first.open();
    browser.sees("#steps", &format!("echo '{MARKUP}'"));
    browser.sees("#changes .file header", &format!("src/{MARKUP}"));
    // Tab, Tab and Enter.
    browser.type_into("#feedback", "\u{e004}\u{e004}\u{e007}");
    browser.sees("#steps", "Feedback: Add a line too.");
    second.open();
    browser.sees("#heading", "ready for review");
    browser.sees("#changes", "新的一行");
    assert_has(&world.sent(), "Add a line too.");
    assert_eq!(browser.evaluate("document.images.length"), 0);

    browser.click(".file .revert-file");
    browser.sees("main", "Will be deleted");
    assert!(world.has(&format!("src/{MARKUP}")));
    browser.click("#confirm");
    browser.sees("#outcome", "Done.");
    assert_eq!(world.sh("ls src; cat src/a"), "a\nold\n新的一行\n");
}

#[test]
fn only_its_owner_gets_in_and_no_get_changes_anything() {
    let world = World::new([vec![Step::shell("echo one > a")], runs("seq 700000 > b")].concat());
    let task = world.shim().delegate(world.task(&["a", "b"], json!({})));
    let page = ReviewPage::of(&world);
    let site = page.url.rsplitn(3, '/').last().unwrap();
    let at = |path: &str| format!("{}task/{}{path}", page.url, id(&task));
    let (revert, own_origin) = (at("/revert"), format!("Origin: {site}"));
    let status =
        |arguments: &[&str]| succeed(curl().args(["-o", "/dev/null", "-w", "%{http_code}"]).args(arguments));
    for refused in [
        &[site][..],
        &[&format!("{site}/{}/", "0".repeat(32))],
        &[&format!("{site}/task/{}", id(&task))],
        &["-H", "Host: example.com", &page.url],
        &["-H", "Origin: http://127.0.0.1:1", "-X", "POST", &revert],
        &["-H", "Origin: null", "-X", "POST", &revert],
        &["-X", "POST", &revert],
    ] {
        assert_eq!(status(refused), "403", "{refused:?}");
    }
    assert_eq!(
        [status(&[&revert]), status(&[&at("/cancel")]), status(&[&format!("{}spending", page.url)])],
        ["200", "405", "200"]
    );
    assert_has(
        &succeed(curl().args(["-H", &own_origin, "-X", "POST", &format!("{revert}?previewed=other")])),
        "Look again",
    );
    assert!(world.has("a"));

    let whole = succeed(curl().arg("-i").arg(at("")));
    assert!(whole.contains("default-src 'none'") && whole.contains("Next part") && whole.len() < 3 << 20);
    let first_step = succeed(curl().arg(at("?step=1")));
    assert!(first_step.contains("<td>one</td>") && !first_step.contains("Next part"));
    assert_eq!(status(&["-H", &own_origin, "-X", "POST", &format!("{revert}?to_step=1")]), "200");
    assert_eq!(world.sh("ls"), "a\n");
    assert_eq!(succeed(curl().arg(at("?step=1"))).matches(">undone<").count(), 1);
    assert_has(&world.cli_ok(&["log"]), "undone");
    assert_has(&succeed(curl().arg(at("?step=x"))), "That did not work");
}

#[test]
fn a_chain_is_shown_with_its_own_files_and_its_revert_names_each_task() {
    let world =
        World::new([runs("echo 1 > a; echo 1 > b"), runs("echo 2 >> a"), runs("echo 3 >> a")].concat());
    let mut shim = world.shim();
    let first = shim.delegate(world.task(&["a", "b"], json!({})));
    let mut follow_up = |task: &serde_json::Value| {
        let started = shim.call("continue_task", world.feedback(id(task), "More.")).ok();
        shim.verdict(id(&started))
    };
    let second = follow_up(&first);
    let page = ReviewPage::of(&world);
    let get = |path: &str| succeed(curl().arg(format!("{}task/{}{path}", page.url, id(&second))));
    assert_has(&get("?chain=true"), "?path=b&amp;chain=true\"><code>b</code>");

    let preview = get("/revert?chain=true");
    let action = preview.split("method=\"post\" action=\"").nth(1).unwrap().split('"').next().unwrap();
    let third = follow_up(&second);
    let origin = format!("Origin: {}", page.url.rsplitn(3, '/').last().unwrap());
    let confirm = format!("{}{}", page.url, action.replace("&amp;", "&"));
    let answer = succeed(curl().args(["-H", &origin, "-X", "POST", &confirm]));
    assert!(answer.contains("Look again") && answer.contains(id(&third)) && !preview.contains(id(&third)));
    assert_eq!(world.sh("cat a"), "1\n2\n3\n");
    assert_has(&get(""), "Chain up to this task");
}

#[test]
fn a_line_longer_than_a_page_keeps_its_sign_and_number() {
    let world = World::new(runs("head -c 200000 /dev/zero | tr '\\0' - > a; echo >> a"));
    let task = world.shim().delegate(world.task(&["a"], json!({})));
    let page = ReviewPage::of(&world);
    let (mut address, mut dashes) = (format!("task/{}", id(&task)), 0);
    loop {
        let part = succeed(curl().arg("-L").arg(format!("{}{address}", page.url)));
        let line = part.split_once(r#"<tr class="added"><td>1</td><td>+</td><td>"#);
        dashes += line.map_or(0, |(_, rest)| rest.find('<').unwrap());
        let Some((before, _)) = part.split_once("\">Next part") else { break };
        address = before.rsplit('"').next().unwrap().replace("&amp;", "&");
    }
    assert_eq!(dashes, 200_000);
    assert_has(&succeed(curl().arg("-L").arg(page.url.trim_end_matches('/'))), "Tasks");
}
