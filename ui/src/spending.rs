//! What tasks have cost, by day and project.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};
use protocol::calls::{GetReplyBytes, GetSpend, Spend};
use protocol::{Result, Usage, money};

use crate::Site;
use crate::layout::{Page, respond};

const DAYS: u32 = 30;

/// The style sheet has this many colours. The last is shared by all further projects.
const COLOURS: usize = 6;

/// In the chart's own units.
const BAR_WIDTH: usize = 20;
const CHART_HEIGHT: f64 = 140.0;

pub async fn page(State(site): State<Arc<Site>>) -> Response {
    respond(&site, render(&site).await)
}

/// Tokens and bytes are given side by side, since what a planner would have spent on the same work is not known.
pub fn spending_in_words(rows: &[Spend], reply_bytes: u64) -> Option<String> {
    let mut usage = Usage::default();
    rows.iter().for_each(|row| usage += row.usage);
    let cached_percent = usage.cached_input_tokens.saturating_mul(100).checked_div(usage.input_tokens)?;
    Some(format!(
        "The subagent handled {} tokens, and {cached_percent}% of its input came from the cache. {reply_bytes} bytes went back to planners.",
        usage.input_tokens.saturating_add(usage.output_tokens)
    ))
}

async fn render(site: &Site) -> Result<Page> {
    let rows = site.client.call(&GetSpend { days: DAYS }).await?.value;
    let reply_bytes = site.client.call(&GetReplyBytes { days: DAYS }).await?.value;
    let mut by_project: BTreeMap<&Path, (u64, f64)> = BTreeMap::new();
    for row in &rows {
        let (tasks, cost) = by_project.entry(&row.workspace_root).or_default();
        (*tasks, *cost) = (*tasks + row.tasks, *cost + row.cost_usd);
    }
    let mut projects: Vec<(&Path, (u64, f64))> = by_project.into_iter().collect();
    projects.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let colour = |root: &Path| {
        let rank = projects.iter().position(|(other, _)| *other == root).unwrap_or_default();
        format!("project-{}", rank.min(COLOURS - 1))
    };

    let body = html! {
        h1 { "Spending" }
        @if rows.is_empty() { p.card.empty { "Nothing has been spent in the last " (DAYS) " days." } } @else {
            section.card {
                h2 { (money(Some(rows.iter().map(|row| row.cost_usd).sum()))) " " span.quiet { "in the last " (DAYS) " days, by UTC day" } }
                (chart(&rows, colour))
                @if let Some(words) = spending_in_words(&rows, reply_bytes) { p { (words) } }
            }
            section.card { table.figures {
                tr { th { "Project" } th { "Tasks" } th { "Cost" } }
                @for (root, (tasks, cost)) in &projects {
                    tr { td.text { span class={ "swatch " (colour(root)) } {} (root.display()) } td { (tasks) } td { (money(Some(*cost))) } }
                }
            } }
        }
    };
    Ok(Page { title: "Spending".into(), is_live: false, body })
}

fn chart(rows: &[Spend], colour: impl Fn(&Path) -> String) -> Markup {
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    let days: Vec<String> =
        (0..i64::from(DAYS)).rev().map(|back| today.saturating_sub(back.days()).to_string()).collect();
    let cost_of =
        |day: &String| rows.iter().filter(|row| row.day == *day).map(|row| row.cost_usd).sum::<f64>();
    let highest = days.iter().map(cost_of).fold(f64::MIN_POSITIVE, f64::max);

    let mut bars = Vec::new();
    for (column, day) in days.iter().enumerate() {
        let mut top = CHART_HEIGHT;
        for row in rows.iter().filter(|row| row.day == *day) {
            let height = row.cost_usd / highest * CHART_HEIGHT;
            top -= height;
            bars.push(html! { rect class=(colour(&row.workspace_root)) x=(column * BAR_WIDTH + 2) y=(top) width=(BAR_WIDTH - 4) height=(height) {
                title { (day) ", " (row.workspace_root.display()) ", " (row.model) ": " (money(Some(row.cost_usd))) }
            } });
        }
    }
    html! {
        p.quiet.small { "Highest day: " (money(Some(highest))) }
        svg.chart viewBox={ "0 0 " (days.len() * BAR_WIDTH) " " (CHART_HEIGHT) } preserveAspectRatio="none" role="img" aria-label="Cost by day and project" {
            @for bar in bars { (bar) }
        }
        p.axis.quiet.small { @for day in days.first().into_iter().chain(days.last()) { span { (day) } } }
    }
}
