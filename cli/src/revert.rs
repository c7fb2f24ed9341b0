//! `revert`, and what it tells the person.

use std::collections::HashSet;

use console::style;
use protocol::Result;
use protocol::calls::{self, Reverted};

use crate::app::{App, Exit};
use crate::args::Revert;
use crate::subject::{Subject, absolute};
use crate::terminal::{collapsed, typed_path};

pub async fn revert(app: &App, args: Revert) -> Result<Exit> {
    let subject = Subject::find_edit(app, &args.which).await?;
    let moved_to = args.which.dir.as_deref().filter(|_| args.which.id.is_some());
    let call = calls::Revert {
        task_id: subject.task_id.to_string(),
        paths: args.paths.as_ref().map(|paths| paths.iter().map(|path| typed_path(path)).collect()),
        dry_run: Some(args.dry_run),
        reapply: Some(args.reapply),
        chain: Some(args.chain),
        to_step: args.to_step,
        moved_to: moved_to.map(absolute).transpose()?,
    };
    let reverted = app.client.call(&call).await?.value;
    app.format.report(&subject.beside(&reverted), |_| render(&subject, &reverted, &args))?;
    Ok(Exit::success_if(reverted.conflicts.is_empty()))
}

fn render(subject: &Subject, reverted: &Reverted, args: &Revert) -> String {
    let removed: HashSet<&String> = reverted.removed.iter().collect();
    let rewritten: Vec<String> =
        reverted.restored.iter().filter(|path| !removed.contains(path)).cloned().collect();
    let (restore, remove) =
        if args.dry_run { ("would restore", "would remove") } else { ("restored", "removed") };
    let skipped_hint = if args.reapply || args.paths.is_some() {
        "never saved, or must be named exactly"
    } else {
        "may be yours; name it with --path"
    };
    let groups = [
        (style(restore).green(), &rewritten, String::new()),
        (style(remove).green(), &reverted.removed, String::new()),
        (style("conflict").red(), &reverted.conflicts, "  (changed since, or in use; left alone)".to_owned()),
        (style("skipped").yellow(), &reverted.skipped, format!("  ({skipped_hint})")),
        (
            style("not found").yellow(),
            &reverted.not_found,
            "  (the edit is not there now; stashed, or on another branch?)".to_owned(),
        ),
    ];

    let mut text = format!("{}\n", subject.heading());
    if args.chain {
        let tasks: Vec<String> = reverted.tasks.iter().map(|task| task.short()).collect();
        text += &format!("with its whole chain: {}\n", tasks.join(", "));
    }
    for (label, paths, hint) in groups {
        for path in collapsed(paths) {
            text += &format!("{label}  {path}{hint}\n");
        }
    }
    if reverted.restored.is_empty() {
        text += "Nothing to restore.\n";
    }
    text + &conclusion(reverted, args) + "\n"
}

fn conclusion(reverted: &Reverted, args: &Revert) -> String {
    let (changes, is_complete) = match args.to_step {
        Some(step @ 1..) => {
            let whose = if args.paths.is_some() { "these files'" } else { "the" };
            let left = [&reverted.conflicts, &reverted.skipped, &reverted.not_found];
            (format!("{whose} changes after step {step}"), left.iter().all(|paths| paths.is_empty()))
        }
        _ if args.chain => ("the chain's changes".into(), reverted.complete),
        _ => ("this task's changes".into(), reverted.complete),
    };
    match (args.reapply, is_complete, args.dry_run) {
        (false, true, false) => format!("None of {changes} is left."),
        (false, true, true) => format!("None of {changes} would be left."),
        (false, false, false) => format!("Some of {changes} are not undone."),
        (false, false, true) => format!("Some of {changes} would not be undone."),
        (true, true, false) => format!("All of {changes} are back."),
        (true, true, true) => format!("All of {changes} would be back."),
        (true, false, false) => format!("Some of {changes} are still undone."),
        (true, false, true) => format!("Some of {changes} would still be undone."),
    }
}
