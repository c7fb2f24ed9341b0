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
    let needs = needs_in(message);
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

fn needs_in(message: &str) -> Vec<&str> {
    let mut needs = Vec::new();
    let mut lines = message.lines().peekable();
    while let Some(line) = lines.next() {
        match after_needs_label(line) {
            Some("") => {
                while lines.next_if(|line| line.trim().is_empty()).is_some() {}
                let items =
                    std::iter::from_fn(|| lines.next_if(|line| line.trim_start().starts_with(['-', '*'])));
                needs.extend(items.map(|item| item.trim_matches([' ', '-', '*'])));
            }
            named => needs.extend(named),
        }
    }
    needs.retain(|need| !is_nothing(need));
    needs
}

fn after_needs_label(line: &str) -> Option<&str> {
    let decoration = [' ', '*', '_', '-', '>', '#', '`'];
    let (before, after) =
        line.split_once("NEEDS").or_else(|| line.strip_prefix("Needs").map(|after| ("", after)))?;
    let starts_a_sentence = before.trim_matches(decoration).is_empty()
        || before.trim_end_matches([' ', '*', '_']).ends_with(['.', '。']);
    let needs = after.trim_start_matches(decoration).strip_prefix([':', '：'])?.trim_matches([' ', '*']);
    starts_a_sentence.then(|| if before.contains('`') { needs.trim_end_matches('`') } else { needs })
}

fn is_nothing(need: &str) -> bool {
    let need = need.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let first_clause =
        need.split(['.', '。', ',', '，', ';', '；', '(', '—']).next().unwrap_or_default().trim();
    ["", "no"].contains(&need.as_str())
        || ["n/a", "none", "nothing", "无", "没有", "暂无"].contains(&first_clause)
        || ["none ", "nothing ", "no further ", "无需", "无其他"].iter().any(|start| need.starts_with(start))
}

/// DeepSeek's own markup, that of other models, or a patch. A summary may quote one in backticks.
fn has_a_call(message: &str) -> bool {
    const MARKUP: [&str; 7] =
        ["DSML｜", "DSML|", "tool▁call", "<tool_call>", "<function_calls>", "<invoke name=", "<function="];
    let in_line = |line: &str| {
        let starts_a_call = line.trim() == "*** Begin Patch"
            || line.replace(' ', "").starts_with("{\"name\":\"exec_command\"");
        starts_a_call
            || line.split('`').step_by(2).any(|prose| MARKUP.iter().any(|markup| prose.contains(markup)))
    };
    let last_line = message.lines().rfind(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    message.lines().any(in_line) || last_line.replace(' ', "").starts_with("{\"cmd\":")
}

fn announces_a_step(message: &str) -> bool {
    // Code that ends a message is introduced by the line before it.
    let before_code =
        message.trim_end().strip_suffix("```").and_then(|rest| Some(rest.rsplit_once("```")?.0));
    let last_line = before_code.unwrap_or(message).lines().map(str::trim).rfind(|line| !line.is_empty());
    let last_line =
        last_line.unwrap_or_default().trim_matches(['*', '_', ' ']).replace('’', "'").to_lowercase();
    if last_line.ends_with([':', '：']) && before_code.is_none() {
        return true;
    }
    let ended = last_line.trim_end_matches(['.', '。', '!', '！', '…', ':', '：']).replace("e.g. ", "");
    let last =
        ended.rsplit(". ").flat_map(|part| part.rsplit(['。', '！'])).next().unwrap_or_default().trim();
    announces_in_english(last) || announces_in_chinese(last)
}

/// A clause such as "now let me run it". What it will assume, keep or point out is no step.
fn announces_in_english(sentence: &str) -> bool {
    const FILLERS: &str = "now next then first finally ok okay good great so and but also just quickly";
    const INTENTIONS: &str = "i will|i'll|let me|let's|i'm going to|i am going to|i need to|i still need to|i should|we need to|time to";
    const STEPS: &str = "add apply begin build change check clean confirm continue create delete do double-check edit examine explore \
        find finish fix go grep handle implement inspect investigate look make modify move open patch proceed read re-run refactor \
        remove rename replace rerun retry review rewrite run search see start take test try update use verify wait wire work write";
    const UNDER_WAY: &str = "writing adding updating creating running fixing editing for";
    const OFFERS: [&str; 4] = [" you", " later", "follow-up", " if needed"];
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
    let words_of = |text: &str| -> Vec<String> {
        text.split_whitespace()
            .skip_while(|word| is_in(FILLERS, word.trim_end_matches('!')))
            .map(str::to_owned)
            .collect()
    };
    let intends_a_step = |clause: &str| {
        let clause = words_of(clause).join(" ");
        let intended = INTENTIONS.split('|').find_map(|start| clause.strip_prefix(start)?.strip_prefix(' '));
        intended.is_some_and(|rest| words_of(rest).first().is_some_and(|verb| is_in(STEPS, verb)))
    };
    // "Now running the tests", and not "Now running the program prints its help".
    let is_terse_step = ["now ", "next, "].iter().any(|start| sentence.starts_with(start))
        && matches!(&words_of(&sentence.replace(',', ""))[..], [verb, the, rest @ ..]
            if (is_in(STEPS, verb) || is_in(UNDER_WAY, verb)) && the == "the" && rest.len() <= 2);
    (is_terse_step || sentence.split([',', ';', '—', ':']).any(intends_a_step))
        && !OFFERS.iter().any(|offer| sentence.contains(offer))
}

fn announces_in_chinese(sentence: &str) -> bool {
    const INTENTIONS: &str =
        "让我 我来 我将 我先 我会 我要 我再 我需要 我还需要 接下来我 下面我 下一步我 现在我 现在来 现在开始";
    const TIMES: &str = "现在 接下来 下面 下一步： 下一步 然后 接着";
    const STEPS: &str = "修改 修复 运行 写 编写 添加 创建 更新 检查 查看 看 验证 实现 处理 继续";
    // The work is done, or this is an offer or a description. "我将 A 改为 B" reports a change.
    const NO_STEP: &str = "已 通过 完成 如果 如需 如有 你 您 建议 不会 即可 可以 时会 为";
    let starts_with_any = |text: &str, list: &str| list.split(' ').any(|start| text.starts_with(start));
    let clauses: Vec<&str> = sentence.split('，').collect();
    let is_step = |at: &usize| {
        let rest = clauses[*at..].concat();
        let after_time = TIMES.split(' ').find_map(|time| rest.strip_prefix(time));
        let is_intended = starts_with_any(&rest, INTENTIONS)
            || after_time
                .is_some_and(|rest| starts_with_any(rest, STEPS) || starts_with_any(rest, INTENTIONS));
        let rest = rest.replace("了解", "").replace("是否通过", "");
        is_intended && !rest.contains('了') && !NO_STEP.split(' ').any(|words| rest.contains(words))
    };
    !sentence.starts_with('如') && (0..clauses.len()).any(|at| is_step(&at))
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
            "Tests pass. I'll assume UTC for naive timestamps.",
            "Done. I need to point out that one test was already failing.",
            "Fixed the bug. Now creating a user with an empty name returns 400.",
            "Added the loop:\n```python\nfor x in y:\n```",
            "The endpoint now accepts:\n{\"cmd\": \"start\"}\nTests pass.",
            "Done.\nNEEDS: (none)",
            "Done.\nNEEDS: nothing further",
            "完成。\nNEEDS: 无，任务已完成",
            "我将超时时间从 30 秒改为 60 秒，测试全部通过。",
            "我先修复舍入，再补充测试，run-check 通过。",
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
            ("第一个文件改好了。现在修改第二个文件。", Announcement),
            ("测试失败了，让我先了解一下原因。", Announcement),
            ("接下来运行测试。", Announcement),
            ("Let me check if the tests pass.", Announcement),
            ("The import is wrong, so I'll fix it now.", Announcement),
            ("The check is still running; I'll wait for it to finish.", Announcement),
            ("Now I'll update the tests:\n```python\ndef test_a(): pass\n```", Announcement),
            ("Now update the tests.", Announcement),
            ("Half done.\nNEEDS:\n- CHANGES.md\n- a key", Needs("CHANGES.md; a key".into())),
            ("Half done.\n\n**NEEDS:**\n\n- CHANGES.md", Needs("CHANGES.md".into())),
            ("Half done.\n`NEEDS: CHANGES.md`", Needs("CHANGES.md".into())),
            ("NEEDS: 无法访问 CHANGES.md", Needs("无法访问 CHANGES.md".into())),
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
