//! Plays a few tasks with a scripted model, and takes the README's screenshot. It needs Chromium and ChromeDriver.
//!
//! `cargo build && cargo run --example screenshots` writes `docs/review-page.png`. With a directory as its argument, it puts every page
//! there instead, light and dark, wide and narrow, and prints what the command line says of the same tasks.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed picture")]

use std::path::{Path, PathBuf};

use harness::browser::{Browser, ReviewPage};
use harness::{World, said};
use scripted::Step;

const CART: &str = "def subtotal(items):\n    return sum(price * count for price, count in items)\n\n\n\
    def total(items, tax_rate):\n    return int(subtotal(items) * (1 + tax_rate) * 100) / 100\n";
const TEST: &str =
    "from src.cart import total\n\nassert total([(19.99, 3)], 0.08) == 64.77, total([(19.99, 3)], 0.08)\n";
const FIX: &str = "*** Begin Patch\n*** Update File: src/cart.py\n@@\n-    return int(subtotal(items) * (1 + tax_rate) * 100) / 100\n\
    +    return round(subtotal(items) * (1 + tax_rate), 2)\n*** Add File: src/NOTES.md\n+Totals are rounded to the nearest cent.\n*** End Patch";

fn main() {
    let everything = std::env::args_os().nth(1).map(PathBuf::from);
    let world = World::new(vec![
        Step::say("The tax is added in src/cart.py:6, after the subtotal."),
        Step::say("I will look at how totals are computed.")
            .and(Step::shell("grep -n 'def \\|int(' src/cart.py"))
            .usage(9000, 0, 120),
        Step::say("int() cuts off the last cent instead of rounding it.")
            .and(Step::patch(FIX))
            .usage(9600, 9000, 260),
        Step::shell("run-check").usage(10_100, 9600, 40),
        Step::say("total() now rounds to the nearest cent. The check passes.").usage(10_300, 10_100, 60),
    ]);
    world.write("src/cart.py", CART);
    world.write("test_cart.py", TEST);
    let answer = said(&world.cli(&["ask", "Where is tax added?"]));
    let run = said(&world.cli(&[
        "run",
        "Fix the rounding in totals",
        "--allow",
        "src",
        "--",
        "python3",
        "test_cart.py",
    ]));
    let task = world.cli_json(&["show"])["task_id"].as_str().unwrap().to_owned();

    let (page, browser) = (ReviewPage::of(&world), Browser::start());
    let Some(dir) = everything else {
        browser.open(&format!("{}task/{task}", page.url));
        return browser.screenshot(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/review-page.png"),
            "light",
            1200,
            900,
        );
    };
    std::fs::create_dir_all(&dir).unwrap();
    println!("{answer}\n{run}\n{}\n{}", world.cli_ok(&["log", "--full"]), world.cli_ok(&["usage"]));
    for (name, path) in [
        ("tasks", String::new()),
        ("task", format!("task/{task}")),
        ("revert", format!("task/{task}/revert")),
        ("spending", "spending".into()),
        ("error", "task/0000".into()),
    ] {
        browser.open(&format!("{}{path}", page.url));
        for (scheme, width) in [("light", 1200), ("dark", 1200), ("dark", 400)] {
            browser.screenshot(&dir.join(format!("{name}-{scheme}-{width}.png")), scheme, width, 900);
        }
    }
}
