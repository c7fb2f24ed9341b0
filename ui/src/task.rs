//! One task: its verdict, what can be done with it, its steps and its diff.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use maud::{Markup, html};
use protocol::calls::{Asked, GetRequest, GetResult, GetSteps, GetSummary, List};
use protocol::{Before, CheckStatus, Reason, Result, TaskView, Verification, money, wire_name};

use crate::diff::{self, Choice};
use crate::layout::{Page, badge, link, local_time, paths, respond};
use crate::{Site, steps};

const TITLE_BYTES: usize = 140;

/// Follow-ups are looked for among this many of the latest tasks.
const SEARCHED_TASKS: u32 = 200;

pub async fn page(
    State(site): State<Arc<Site>>,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Response {
    respond(&site, render(&site, id, &choice).await)
}

async fn render(site: &Site, task_id: String, choice: &Choice) -> Result<Page> {
    let task = site.client.call(&GetResult { task_id }).await?.value;
    let task_id = task.task_id.to_string();
    let row = site.client.call(&GetSummary { task_id: task_id.clone() }).await?.value;
    let Asked { text: request, has_check } =
        site.client.call(&GetRequest { task_id: task_id.clone() }).await?.value;
    let steps = if task.expired { Vec::new() } else { site.client.call(&GetSteps { task_id }).await?.value };
    let mut follow_ups = site.client.call(&List { workspace_root: None, limit: SEARCHED_TASKS }).await?.value;
    follow_ups.retain(|other| other.parent_task_id == Some(task.task_id));
    let is_in_a_chain = task.parent_task_id.is_some() || !follow_ups.is_empty();
    let diff = diff::section(site, &task, choice, !follow_ups.is_empty()).await;

    let title = protocol::text::head(request.trim().lines().next().unwrap_or_default(), TITLE_BYTES);
    let body = html! {
        header #heading data-live {
            h1.text { (title) }
            p.quiet {
                (badge(task.outcome.status, task.reverted, task.partly_reverted)) " "
                a href=(link(".", &[("project", &row.workspace_root.to_string_lossy())])) title=(row.workspace_root.display()) {
                    (row.workspace_root.file_name().unwrap_or_default().to_string_lossy())
                }
                " · " code { (task.task_id.short()) } " · " (local_time(row.created_at)) " · " (money(task.outcome.cost_usd))
                @if let Some(parent) = task.parent_task_id { " · continues " a href={ "task/" (parent) } { (parent.short()) } }
                @for next in &follow_ups { " · continued by " a href={ "task/" (next.task_id) } { (next.task_id.short()) } }
            }
        }
        @if title != request.trim() { details.card { summary { "The whole request" } p.text { (request) } } }
        div.columns {
            div {
                section #verdict .card data-live { (verdict(&task)) }
                section.card { (feedback_form(&task)) div #actions .buttons data-live { (actions(&task, is_in_a_chain, has_check)) } }
                section #steps .card data-live { (steps::section(&task, &steps)) }
            }
            div #changes data-live { (diff) (not_the_subagents(&task)) }
        }
    };
    Ok(Page { title, is_live: !task.outcome.status.has_ended(), body })
}

fn verdict(task: &TaskView) -> Markup {
    let outcome = &task.outcome;
    html! {
        @if outcome.status.has_ended() { h2 { "Result" } } @else {
            h2 { "Now" }
            p.text { (task.last_activity.as_deref().unwrap_or("waiting to start")) }
        }
        @if let Some(error) = &outcome.error { p.text.bad { (error.message) } }
        @for reason in &outcome.reasons { p.warn { (explained(*reason)) } }
        @if let Some(needs) = &outcome.needs { p.text { strong { "It needs: " } (needs) } }
        @for note in &outcome.notes { p.text.quiet { (note) } }
        @if let Some(words) = outcome.answer.as_ref().or(outcome.summary.as_ref()) { blockquote.text { (words) } }
        (paths("Cited, but not found", &outcome.bad_citations))
        @if let Some(verification) = &outcome.verification { (check(verification)) }
    }
}

fn explained(reason: Reason) -> &'static str {
    match reason {
        Reason::Incomplete => "The subagent did not finish.",
        Reason::VerificationFailed => "The check did not pass.",
        Reason::NoChanges => "The subagent changed nothing.",
        Reason::OutOfScope => "It changed files outside the allowed paths.",
        Reason::Overwritten => "Someone has overwritten its edit.",
        Reason::TestsWeakened => "It made the check pass by weakening tests.",
        Reason::TextDamaged => "It damaged the text of a file.",
        Reason::AuditError => "Some changes could not be accounted for.",
    }
}

fn check(verification: &Verification) -> Markup {
    let tone = |has_passed| if has_passed { "badge good" } else { "badge bad" };
    html! { @if verification.status == CheckStatus::Skipped { p.quiet { "No check was run." } } @else {
        p {
            "Check "
            @if let Some(before @ (Before::Passed | Before::Failed)) = verification.before {
                "before " span class=(tone(before == Before::Passed)) { (wire_name(&before)) } " after "
            }
            span class=(tone(verification.status == CheckStatus::Passed)) { (wire_name(&verification.status).replace('_', " ")) }
        }
        @if !verification.output_tail.is_empty() { pre.output tabindex="0" { (verification.output_tail) } }
        @if let Some(fix) = &verification.fix { p.text { (fix) } }
    } }
}

/// It is no live part, so a refresh leaves what is being typed alone.
fn feedback_form(task: &TaskView) -> Markup {
    html! { form method="post" action={ "task/" (task.task_id) "/continue" } {
        input type="hidden" name="request_id" value=(uuid::Uuid::new_v4());
        label for="feedback" { h2 { "Tell the subagent" } }
        textarea #feedback name="feedback" rows="2" required placeholder="What should it do, or do differently? This calls the model." {}
        div.buttons {
            input name="add_path" aria-label="One more path that it may change" placeholder="One more allowed path (optional)";
            button #send .primary { "Send" }
        }
    } }
}

fn actions(task: &TaskView, is_in_a_chain: bool, has_check: bool) -> Markup {
    let at = |action: &str| format!("task/{}/{action}", task.task_id);
    let has_changes = !task.outcome.changed_files.is_empty() && !task.expired;
    html! { @if task.outcome.status.has_ended() {
        @if has_check { form method="post" action=(at("check")) { button { "Rerun the check" } } }
        @if has_changes && !task.reverted { a #revert .button href=(at("revert")) { "Revert…" } }
        @if is_in_a_chain && (task.reverted || task.partly_reverted) && !task.expired {
            a.button href=(link(&at("revert"), &[("chain", "true"), ("reapply", "true")])) { "Reapply the chain…" }
        }
        @if is_in_a_chain && !task.expired { a.button href=(link(&at("revert"), &[("chain", "true")])) { "Revert the chain…" } }
        @if has_changes && (task.reverted || task.partly_reverted) { a.button href=(link(&at("revert"), &[("reapply", "true")])) { "Reapply…" } }
    } @else {
        form method="post" action=(at("cancel")) { button #cancel { "Cancel the task" } }
    } }
}

fn not_the_subagents(task: &TaskView) -> Markup {
    let outcome = &task.outcome;
    let lists = [
        ("Changed by you or by others, and not in the diff", &outcome.changed_by_others),
        ("Written by the check, and not in the diff", &outcome.changed_by_check),
        ("Build output and ignored files", &outcome.byproducts),
        ("In the diff, but perhaps not the subagent's", &outcome.uncertain),
        ("Outside the allowed paths", &outcome.out_of_scope),
        ("Reverted or changed again since the task ended", &task.workspace_changed_since_capture),
    ];
    html! { @if lists.iter().any(|(_, list)| !list.is_empty()) {
        section.card.apart { h2 { "Other changes" } @for (title, list) in lists { (paths(title, list)) } }
    } }
}
