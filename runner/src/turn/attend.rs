//! Attends the gateway's edges for the length of one turn: checkpoints, the check, loops, and messages for the subagent.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, LocalBoxFuture, OptionFuture};
use gateway::{Decision, Edge, Edges, Passage, ToolCall, ToolResult};
use guard::{Occupant, Profile};
use protocol::{Context, ErrorCode, Result, blocking};
use task::journal::Entry;
use tokio::time::Instant;

use super::loops::{Loops, Progress};
use super::shared_sandbox::SharedSandbox;
use super::windows::Windows;
use super::{FromGateway, refusals, transcript};
use crate::check::{Checker, Requests};
use crate::parts::Parts;
use crate::prompt;
use crate::turn_taking::with_clock_stopped;

/// How often to look whether a command that was left running has ended.
const POLL: Duration = Duration::from_millis(50);

pub struct Attendant<'a> {
    parts: Parts<'a>,
    checker: Option<&'a Checker<'a>>,
    loops: &'a mut Loops,
    pub windows: Windows<'a>,
    requests: Requests,
    /// `None` where each command gets a sandbox of its own.
    pub shared: Option<SharedSandbox<'a>>,
    /// That of each command's own sandbox. Codex reads it once a turn.
    pub fixed_profile: Option<Profile>,
    /// The calls that are running, and how many checkpoints had found work when they were released.
    running: Option<(Vec<ToolCall>, u64)>,
}

impl<'a> Attendant<'a> {
    pub fn new(
        parts: Parts<'a>,
        checker: Option<&'a Checker<'a>>,
        loops: &'a mut Loops,
        heard: FromGateway,
    ) -> Self {
        let windows = Windows::new(parts.project, parts.supervisor, parts.secrets, parts.turns, heard);
        Self {
            parts,
            checker,
            loops,
            windows,
            requests: Requests::new(parts.sandbox.scratch.tmp()),
            running: None,
            shared: None,
            fixed_profile: None,
        }
    }

    /// Time for which the subagent waits for the check before the work, or for other tasks, moves `deadline` back.
    pub async fn attend(&mut self, edges: &mut Edges, deadline: &'a Cell<Instant>) -> Result<()> {
        let turns = self.parts.turns;
        let mut check: Fuse<LocalBoxFuture<Result<()>>> = Fuse::terminated();
        if let Some(checker) = self.checker.filter(|checker| checker.take_baseline_turn()) {
            check = with_clock_stopped(deadline, checker.run_before_work()).boxed_local().fuse();
        }
        // No call runs beside the check, so that what each of them writes can be told apart.
        let mut held: Option<(Vec<ToolCall>, Passage)> = None;
        loop {
            let is_checking = !check.is_terminated();
            if let Some((calls, passage)) = held.take_if(|_| !is_checking) {
                // Waiting for a command that was left running keeps nobody else from acting.
                let is_wait =
                    |call: &ToolCall| matches!(call, ToolCall::Other { script, .. } if script.is_empty());
                if !(calls.iter().all(is_wait) && self.windows.is_command_left_running()) {
                    with_clock_stopped(deadline, turns.begin()).await?;
                }
                self.release(calls, passage).await?;
            }
            tokio::select! {
                biased;
                done = &mut check, if is_checking => {
                    done?;
                    if self.running.is_none() && self.windows.has_seen_a_request() {
                        turns.end().await?;
                    }
                }
                Some(error) = OptionFuture::from(self.shared.as_mut().map(SharedSandbox::death)) => return Err(error),
                asker = self.requests.next(), if !is_checking => {
                    if let Some(checker) = self.checker {
                        let occasion = self.windows.occasion_of_check();
                        let run = async move {
                            with_clock_stopped(deadline, turns.begin_for_check()).await?;
                            checker.run_for(asker, occasion).await
                        };
                        check = run.boxed_local().fuse();
                    }
                }
                next = edges.next() => match next {
                    None => return Ok(()),
                    Some((Edge::ToolCalls(calls), passage)) => held = Some((calls, passage)),
                    Some((Edge::Request { results, is_compaction }, passage)) => {
                        let decision = self.on_request(results, is_compaction, is_checking).await?;
                        if self.parts.supervisor.stop.cause().is_none() {
                            passage.decide(decision);
                        }
                    }
                },
                () = tokio::time::sleep(POLL), if !is_checking && self.windows.is_command_left_running() => {
                    self.windows.close_if_commands_ended().await?
                }
            }
        }
    }

    async fn release(&mut self, calls: Vec<ToolCall>, passage: Passage) -> Result<()> {
        let (sandbox, guard_file) = (Arc::clone(self.parts.sandbox), self.parts.run.guard());
        blocking(move || {
            if !guard_file.exists() {
                let message = "The task's saved files were deleted while it ran, so it was stopped. Its edits so far stay, and cannot be undone.";
                return Err(ErrorCode::InternalError.with(message));
            }
            sandbox.scratch.ensure().context("create TMPDIR again")
        })
        .await?;
        if self.checker.is_some() {
            self.requests.ensure().await?;
        }
        self.windows.before_calls(calls.clone(), &self.parts.job.spec.workspace_root).await?;
        if let Some(shared) = &mut self.shared {
            self.parts.secrets.learn(self.parts.project).await?;
            self.windows.add_bystanders(shared.renew_if_stale().await?);
        }
        self.running = Some((calls, self.parts.journal.state().checkpoints_with_work));
        if self.parts.supervisor.stop.cause().is_none() {
            passage.allow();
        }
        Ok(())
    }

    async fn on_request(
        &mut self,
        results: Vec<ToolResult>,
        is_compaction: bool,
        is_checking: bool,
    ) -> Result<Decision> {
        let Parts { project, secrets, journal, turns, .. } = self.parts;
        if let Some(shared) = &self.shared {
            shared.make_sure_codex_is_on_the_relay().await?;
        }
        if is_checking {
            self.windows.after_calls_during_check();
        } else {
            self.windows.after_calls().await?;
            turns.end().await?;
        }
        secrets.learn(project).await?;

        let mut corrected = Vec::new();
        if let Some((calls, work_before)) = self.running.take() {
            if results.iter().any(refusals::is_refusal) {
                let (calls, results) = (calls.clone(), results.clone());
                corrected = project
                    .with(move |timeline| Ok(refusals::corrections(&calls, &results, timeline.guard())))
                    .await?;
            }
            journal.append(transcript::results(&secrets.redactor, &calls, &results, &corrected));
            let has_worked = journal.state().checkpoints_with_work > work_before;
            match self.loops.take(&calls, &results, has_worked, self.windows.is_command_left_running()) {
                Progress::Fine => {}
                Progress::Warn => journal.append(Entry::Steered(prompt::LOOP_WARNING.into())),
                Progress::Stop => {
                    let message = "The subagent kept repeating the same calls with the same results, even after a warning, and was \
                        stopped. Its changes so far are kept. Read its log, then continue with a hint or revert.";
                    return Err(ErrorCode::NoProgress.with(message));
                }
            }
            if let Some(last) = results.last().filter(|_| !is_compaction) {
                self.tell_of_new_siblings(last, &mut corrected).await?;
            }
        }
        if self.is_fixed_profile_stale().await? {
            // A message starts a new turn.
            self.fixed_profile = None;
            journal.append(Entry::Steered(prompt::SANDBOX_RENEWED.into()));
        }
        let ends_turn = journal.state().has_message_for_subagent() && !is_compaction && !is_checking;
        self.windows.is_turn_cut_short = ends_turn;
        Ok(Decision { corrected, ends_turn })
    }

    async fn is_fixed_profile_stale(&self) -> Result<bool> {
        let Some(fixed) = &self.fixed_profile else { return Ok(false) };
        let sandbox = Arc::clone(self.parts.sandbox);
        let plan = self
            .parts
            .project
            .with(move |timeline| sandbox.plan(timeline.guard(), Occupant::Subagent, false));
        Ok(!plan.await?.protects_the_same_as(fixed))
    }

    /// The news goes with a tool's result, since a message would end the turn and the commands that are left running.
    async fn tell_of_new_siblings(&self, result: &ToolResult, corrected: &mut Vec<ToolResult>) -> Result<()> {
        let news = prompt::siblings(&self.parts.turns.new_siblings().await?);
        if !news.is_empty() {
            let at = corrected.iter().position(|other| other.call_id == result.call_id);
            let ToolResult { call_id, output } = at.map_or_else(|| result.clone(), |at| corrected.remove(at));
            corrected.push(ToolResult { call_id, output: format!("{output}\n\n{news}") });
        }
        Ok(())
    }
}
