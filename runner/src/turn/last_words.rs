//! Whether the message with which the model ends its turn is a finished summary. Nothing here does I/O.

const MAX_NEEDS_BYTES: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastWords {
    Finished,
    /// What it says that it lacks.
    Needs(String),
    Empty,
    CallAsText,
    Announcement,
}

pub fn judge(message: &str) -> LastWords {
    let needs: Vec<&str> = message.lines().filter_map(needs_in).collect();
    if !needs.is_empty() {
        LastWords::Needs(protocol::text::head(&needs.join("; "), MAX_NEEDS_BYTES))
    } else if !message.chars().any(char::is_alphanumeric) {
        LastWords::Empty
    } else if has_a_call(message) {
        LastWords::CallAsText
    } else if announces_a_step(message) {
        LastWords::Announcement
    } else {
        LastWords::Finished
    }
}

fn needs_in(line: &str) -> Option<&str> {
    const NOTHING: [&str; 8] = ["", "none", "nothing", "n/a", "no", "无", "没有", "暂无"];
    let decoration = [' ', '*', '_', '-', '>', '#'];
    let (before, after) = line.split_once("NEEDS")?;
    let starts_a_sentence = before.trim_matches(decoration).is_empty()
        || before.trim_end_matches(decoration).ends_with(['.', '。']);
    let needs = after
        .trim_start_matches(decoration)
        .strip_prefix([':', '：'])?
        .trim_start_matches([' ', '*'])
        .trim_end();
    let first_clause =
        needs.split(['.', '。', ',', '(', '—']).next().unwrap_or_default().trim().to_lowercase();
    let is_nothing =
        NOTHING.contains(&first_clause.as_str()) && (needs.is_empty() || !first_clause.is_empty());
    (starts_a_sentence && !is_nothing).then_some(needs)
}

/// DeepSeek's own markup, that of other models, or a patch. A summary may quote one in backticks.
fn has_a_call(message: &str) -> bool {
    const MARKUP: [&str; 7] =
        ["DSML｜", "DSML|", "tool▁call", "<tool_call>", "<function_calls>", "<invoke name=", "<function="];
    let in_line = |line: &str| {
        let starts_a_call = line.trim() == "*** Begin Patch"
            || ["{\"cmd\":", "{\"name\":\"exec_command\""]
                .iter()
                .any(|start| line.replace(' ', "").starts_with(start));
        starts_a_call
            || line.split('`').step_by(2).any(|prose| MARKUP.iter().any(|markup| prose.contains(markup)))
    };
    message.lines().any(in_line)
}

fn announces_a_step(message: &str) -> bool {
    let last_line = message.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default();
    let last_line = last_line.trim_matches(['*', '_', ' ']).replace('’', "'");
    if last_line.ends_with([':', '：']) {
        return true;
    }
    let sentences = last_line
        .trim_end_matches(['.', '。', '!', '！', '…'])
        .rsplit(". ")
        .flat_map(|part| part.rsplit(['。', '！']));
    let last = sentences.into_iter().next().unwrap_or_default().trim().to_lowercase();
    announces_in_english(&last) || announces_in_chinese(&last)
}

fn announces_in_english(sentence: &str) -> bool {
    const FILLERS: [&str; 10] =
        ["now", "next", "then", "first", "finally", "ok", "okay", "good", "great", "so"];
    const INTENTIONS: [&str; 10] = [
        "i will ",
        "i'll ",
        "let me ",
        "let's ",
        "i'm going to ",
        "i am going to ",
        "i need to ",
        "i still need to ",
        "we need to ",
        "time to ",
    ];
    // Offers, and things that it will not do.
    const NO_STEP: [&str; 11] = [
        " know", " you", " if ", " not ", " leave", " stop", " note ", " flag ", " mention", " wait", " be ",
    ];
    let mut rest = sentence;
    while let Some((_, after)) =
        rest.split_once(' ').filter(|(word, _)| FILLERS.contains(&word.trim_end_matches([',', '!'])))
    {
        rest = after;
    }
    let is_under_way = sentence.starts_with("now ")
        && ["writing", "adding", "updating", "creating", "running", "fixing", "editing"]
            .iter()
            .any(|verb| rest.starts_with(verb));
    (is_under_way || INTENTIONS.iter().any(|start| rest.starts_with(start)))
        && !NO_STEP.iter().any(|words| sentence.contains(words))
}

fn announces_in_chinese(sentence: &str) -> bool {
    const INTENTIONS: [&str; 14] = [
        "让我",
        "我来",
        "我将",
        "我先",
        "我会",
        "我要",
        "接下来我",
        "下面我",
        "下一步我",
        "现在我",
        "现在来",
        "现在开始",
        "接下来写",
        "接下来修改",
    ];
    const NO_STEP: [&str; 9] = ["已", "了", "如果", "如需", "如有", "你", "您", "建议", "不会"];
    let rest = sentence.trim_start_matches(['好', '的', '，', '很']).replace('，', "");
    let rest = ["然后", "接着"].iter().find_map(|filler| rest.strip_prefix(filler)).unwrap_or(&rest);
    INTENTIONS.iter().any(|start| rest.starts_with(start))
        && !NO_STEP.iter().any(|words| sentence.contains(words))
}

#[cfg(test)]
mod tests {
    use super::LastWords::*;
    use super::*;

    #[test]
    fn a_finished_summary_is_not_taken_for_anything_else() {
        for message in [
            "Done.",
            "OK",
            "Changed:\n- a.rs\n- b.rs",
            "Fixed the parser. Let me know if you want more.",
            "I added the flag. I'll leave the docs as they are.",
            "Now the tests pass.",
            "Next steps: run the migration.",
            "The parser now reads `<tool_call>` and `NEEDS: x`.",
            "All done.\nNEEDS: none.",
            "It needs: nothing else.",
            "已完成修改，测试全部通过。",
            "现在我已经修复了舍入错误。",
            "修改完成。接下来你可以运行迁移。",
            "如果需要，我会再补充测试。",
        ] {
            assert_eq!(judge(message), Finished, "{message}");
        }
    }

    #[test]
    fn a_turn_that_stops_short_is_told_by_how_it_ends() {
        for (message, expected) in [
            (" \n...", Empty),
            ("Next I will write the second file:", Announcement),
            ("The first file is done. Now let me update the tests.", Announcement),
            ("Good, now I’ll run it", Announcement),
            ("第一个文件已完成。接下来，我来写第二个文件。", Announcement),
            ("现在修改第二个文件：", Announcement),
            ("<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"exec_command\">", CallAsText),
            ("```\n*** Begin Patch\n*** Add File: a\n```", CallAsText),
            (
                "Half done.\n**NEEDS:** CHANGES.md\nNEEDS：.github/ci.yml",
                Needs("CHANGES.md; .github/ci.yml".into()),
            ),
        ] {
            assert_eq!(judge(message), expected, "{message}");
        }
    }
}
