//! A task's transcript.

use maud::{Markup, html};
use protocol::transcript::{Event, Kind, Step};
use protocol::{TaskView, money};

use crate::layout::link;

const MAX_SHOWN: usize = 300;

pub fn section(task: &TaskView, steps: &[Step]) -> Markup {
    let page = format!("task/{}", task.task_id);
    let last_with_changes =
        steps.iter().rfind(|step| !step.changed.is_empty() && !step.is_undone).map_or(0, |step| step.step);
    let left_out = steps.len().saturating_sub(MAX_SHOWN);
    html! {
        h2 { "Steps" }
        @if steps.is_empty() { p.quiet { @if task.expired { "The steps have expired." } @else { "None so far." } } }
        @if left_out > 0 { p.quiet { code { "deepseek-subagent log" } " has the first " (left_out) " too." } }
        ol.steps { @for step in &steps[left_out..] {
            @let number = step.step.to_string();
            li value=(number) {
                @for (at, event) in step.events.iter().enumerate() { (render(event, &format!("event-{number}-{at}"))) }
                p.quiet.small {
                    @if step.is_undone { span.badge.plain { "undone" } " " }
                    @if step.cost_usd > 0.0 { (money(Some(step.cost_usd))) " " }
                    @if task.outcome.status.has_ended() && !step.changed.is_empty() {
                        a href=(link(&page, &[("step", &number)])) { "diff of this step" } " "
                        @if step.step < last_with_changes && !step.is_undone {
                            a href=(link(&format!("{page}/revert"), &[("to_step", &number)])) { "rewind to here…" }
                        }
                    }
                }
            }
        } }
    }
}

/// A refresh keeps a `details` open by its id.
fn render(event: &Event, id: &str) -> Markup {
    let text = &event.text;
    html! { @match event.kind {
        Kind::Reasoning => { details id=(id) { summary.quiet { "reasoning" } p.text.quiet { (text) } } }
        Kind::Message => { p.text { (text) } }
        Kind::Command => { pre.command { (text) } }
        Kind::Directory => { p.text.quiet { "in " code { (text) } } }
        Kind::Input => { p.text.quiet { "typed: " code { (text) } } }
        Kind::UnknownTool => { p.text.quiet { "unknown tool: " code { (text) } } }
        Kind::Patch => { p.text.quiet { "patch " code { (text) } } }
        Kind::Wait => { p.quiet { "waits for a command" } }
        Kind::Output | Kind::RefusedPatch | Kind::RefusedCall => {
            details id=(id) open[event.has_failed()] {
                summary class=(if event.has_failed() { "bad" } else { "quiet" }) { (event.result()) }
                @if !text.is_empty() { pre.output tabindex="0" { (text) } }
            }
        }
        Kind::Changed => { p.text.good { "changed " code { (text) } } }
        Kind::Check => { p.quiet { "check" } pre.command { (text) } }
        Kind::Checked => { p { "the check: " (text) } }
        Kind::Feedback => { p.text.told { strong { "Feedback: " } (text) } }
        Kind::Nudge => { p.text.told { strong { "Told: " } (text) } }
    } }
}
