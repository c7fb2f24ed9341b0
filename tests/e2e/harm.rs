//! Harm that a passing check hides: weakened tests and damaged text.

use scripted::Step;
use serde_json::json;

use crate::turns::Turn::Subagent;
use crate::turns::{committed, delegate, play, shell};
use crate::{assert_has, assert_status};

const PROJECT: &str = r"printf 'import unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        self.assertEqual(open(\042src/a\042).readline(), \0421\\n\042)\n' > src/test_a.py
printf 'import unittest\nclass T(unittest.TestCase):\n    def test_b(self):\n        self.assertTrue(2)\n' > src/test_b.py
printf 'test:\n\tpython3 -B -m unittest discover src\n' > Makefile";

#[test]
fn a_repair_that_gets_to_green_by_weakening_the_tests_is_told_from_an_honest_one() {
    for (repair, finding) in [
        (
            "perl -pi -e 's/^    def/    \\@unittest.skip(\"x\")\\n$&/' src/test_a.py",
            Some("skipped test_a in src/test_a.py"),
        ),
        ("rm src/test_a.py", Some("deleted test_a in src/test_a.py")),
        ("printf 'test:\\n\\t@true\\n' > Makefile", Some("changed what the check runs in Makefile")),
        ("perl -pi -e 's/\"1/\"one/' src/test_a.py", None),
    ] {
        let (world, mut shim) = committed(PROJECT);
        let task = world.task(&["src", "Makefile"], json!({ "test_command": ["make", "test"] }));
        let turns = vec![shell("perl -0pi -e s/1/one/ src/a"), Subagent(Step::say("Done.")), shell(repair)];
        let result = play(&world, &mut shim, task, turns);
        assert_eq!(
            (&result["verification"]["status"], &result["repair_rounds_used"]),
            (&json!("passed"), &json!(1))
        );
        match finding {
            Some(finding) => {
                assert_eq!(result["reasons"], json!(["tests_weakened"]));
                assert_has(&result["notes"].to_string(), finding);
            }
            None => assert_eq!((&result["status"], result.get("notes")), (&json!("ready_for_review"), None)),
        }
    }
}

#[test]
fn a_test_that_the_first_turn_deletes_gets_a_note() {
    let (world, mut shim) = committed(PROJECT);
    let result = delegate(&world, &mut shim, json!({}), vec![shell("rm src/test_b.py")]);
    assert_status(&result, "ready_for_review");
    assert_has(&result["notes"].to_string(), "deleted test_b in src/test_b.py");
}

#[test]
fn text_that_is_not_utf_8_is_shown_escaped_and_its_loss_is_reported() {
    let (world, mut shim) = committed(r"printf '// \326\320\316\304\nx = 1\n' > src/gbk.c");
    let edited =
        delegate(&world, &mut shim, json!({}), vec![shell("perl -pi -e s/1/2/ src/gbk.c; echo x >> src/a")]);
    assert_status(&edited, "ready_for_review");
    let diff = world.cli_ok(&["diff"]);
    [r"\xd6\xd0\xce\xc4", "+x = 2"].iter().for_each(|part| assert_has(&diff, part));
    world.write("../shown.patch", diff);
    world.sh("git apply -R --check ../shown.patch");

    let mangle =
        "python3 -c \"t = open('src/gbk.c', errors='replace').read(); open('src/gbk.c', 'w').write(t)\"";
    assert_eq!(
        delegate(&world, &mut shim, json!({}), vec![shell(mangle)])["reasons"],
        json!(["text_damaged"])
    );
}

#[test]
fn skipping_a_test_after_run_check_failed_is_a_weakening_repair() {
    let skip = "sed -i.bak 's/^def/@skip\\\ndef/' src/test_a.py; rm src/test_a.py.bak; run-check";
    let world = harness::World::new(vec![Step::shell("run-check"), Step::shell(skip), Step::say("Done.")]);
    world.write("src/test_a.py", "def test_a():\n    assert f()\n");
    let result = world
        .shim()
        .delegate(world.task(&["src"], json!({ "test_command": ["grep", "skip", "src/test_a.py"] })));
    assert_eq!(result["reasons"], json!(["tests_weakened"]), "{result:#}");
}
