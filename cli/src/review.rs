//! Reading a task's diff and prompt, and reverting it.

use std::io::IsTerminal;

use console::style;
use protocol::Result;
use protocol::calls::{self, Call, GetDiff, GetPrompt, Page, Reverted};
use serde_json::json;

use crate::args::{Revert, Which};
use crate::terminal::{one_line, safe};
use crate::{App, Done};

impl App {
    pub async fn diff(&self, which: &Which, path: Option<String>) -> Result<Done> {
        let task_id = self.task_id(which).await?;
        let diff = self
            .all_pages(|offset| GetDiff { task_id: task_id.clone(), path: path.clone(), offset, limit: None })
            .await?;
        // In a pipe it must stay a patch that applies, byte for byte.
        let text =
            |diff: &str| if std::io::stdout().is_terminal() { coloured(diff) } else { diff.to_owned() };
        self.print_whole(&diff, text)
    }

    pub async fn prompt(&self, which: &Which) -> Result<Done> {
        let task_id = self.task_id(which).await?;
        let prompt =
            self.all_pages(|offset| GetPrompt { task_id: task_id.clone(), offset, limit: None }).await?;
        self.print_whole(&prompt, safe)
    }

    async fn all_pages<C: Call<Reply = Page>>(&self, page_at: impl Fn(Option<u64>) -> C) -> Result<String> {
        let (mut whole, mut offset) = (String::new(), Some(0));
        while offset.is_some() {
            let page = self.client.call(&page_at(offset)).await?;
            whole.extend(page.text);
            offset = page.value.next_offset;
        }
        Ok(whole)
    }

    fn print_whole(&self, whole: &str, text: impl FnOnce(&str) -> String) -> Result<Done> {
        self.format
            .report(&json!({ "total_bytes": whole.len(), "text": whole }), |_| text(whole))
            .map(|()| Done::Well)
    }

    pub async fn revert(&self, Revert { which, paths, dry_run, reapply }: Revert) -> Result<Done> {
        let call = calls::Revert {
            task_id: self.task_id(&which).await?,
            paths,
            dry_run: Some(dry_run),
            reapply: Some(reapply),
        };
        let reverted = self.client.call(&call).await?.value;
        self.format.report(&reverted, reverted_text)?;
        Ok(Done::well_if(reverted.conflicts.is_empty()))
    }
}

fn coloured(diff: &str) -> String {
    let mut in_hunk = false;
    let colour = |line: &str| {
        in_hunk = line.starts_with("@@") || (in_hunk && line.starts_with([' ', '+', '-', '\\']));
        let shown = style(safe(line));
        let shown = match line.as_bytes().first() {
            _ if !in_hunk => shown.bold(),
            Some(b'@') => shown.cyan(),
            Some(b'+') => shown.green(),
            Some(b'-') => shown.red(),
            _ => shown,
        };
        format!("{shown}\n")
    };
    diff.split_terminator('\n').map(colour).collect()
}

fn reverted_text(reverted: &Reverted) -> String {
    let groups = [
        (style(if reverted.dry_run { "would restore" } else { "restored" }).green(), &reverted.restored, ""),
        (style("conflict").red(), &reverted.conflicts, "  (edited since; left alone)"),
        (style("skipped").yellow(), &reverted.skipped, "  (may be yours; name it with --path)"),
    ];
    let lines = groups.iter().flat_map(|(label, paths, hint)| {
        paths.iter().map(move |path| format!("{label}  {}{hint}\n", one_line(path)))
    });
    Some(lines.collect::<String>())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "Nothing to restore.\n".into())
}
