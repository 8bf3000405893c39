//! Calls a script in a runner, and turns the result into a hook's reply or error.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::StatusCode;
use tokio::time::timeout;
use tracing::field::Empty;
use tracing::info_span;

use super::pool::POOL;
use super::program::Program;
use super::wire::{Failure, Job, Outcome, Task};
use crate::api::webhook::{Decoding, HookVersion};
use crate::hook::memory::Reservation;
use crate::hook::meters::Meters;
use crate::hook::seam::{Call, Dialect, Hook, HookError, HookName, Refusal, Reply, check_reply_size};
use crate::object::fingerprint;
use crate::object::secret_values::may_have_a_secret;
use crate::trace::{TRACES, traced};

/// How long after its timeout a runner is killed. Until then it can stop by itself, and name the line that it was at.
const KILL_GRACE: Duration = Duration::from_millis(250);
/// The limit on an encoded `Outcome`. A working runner stays far below it, since it bounds the console and each error.
const LARGEST_OUTCOME_BYTES: usize = 4 << 20;

/// One exported function of a program.
pub struct Script {
    name: HookName,
    /// The `Program`, as a runner is sent it.
    program: Vec<u8>,
    fingerprint: u64,
    timeout: Duration,
    largest_reply: usize,
}

/// A `Script` as the hook of a controller.
pub struct ScriptHook {
    pub script: Script,
    pub version: HookVersion,
    pub meters: Arc<Meters>,
}

impl Script {
    pub fn new(name: HookName, program: &Program, timeout: Duration, largest_reply: usize) -> Result<Self> {
        let program = serde_json::to_vec(program)?;
        Ok(Self { name, fingerprint: fingerprint(&program), program, timeout, largest_reply })
    }

    /// Loads the program. The error is `Refused` if that fails, or if the function is not exported.
    pub async fn check(&self) -> Result<(), HookError> {
        let memory = &mut Reservation::default();
        let call = Call { request: Bytes::new(), cached: None, involves_secrets: false, memory, console: None };
        self.run(Task::Check, call).await.map(drop)
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Bytes, HookError> {
        self.run(Task::Call, call).await
    }

    async fn run(&self, task: Task, Call { request, memory, console, .. }: Call<'_>) -> Result<Bytes, HookError> {
        let job =
            Job { function: self.name.to_string(), task, timeout: self.timeout, keeps_console: console.is_some() };
        let (outcome, reply) = self.exchange(&job, &request, memory).await?;
        if let Some(console) = console {
            *console = outcome.console;
        }
        match outcome.failure {
            Some(failure) => Err(HookError::Refused(refusal(&failure))),
            None => Ok(reply.into()),
        }
    }

    /// Sends one job to a runner, and returns the outcome and the reply.
    ///
    /// A runner is used again only after a success. After a failure it may hang, or hold much memory.
    async fn exchange(&self, job: &Job, request: &[u8], memory: &mut Reservation) -> Result<(Outcome, Vec<u8>)> {
        let mut runner = POOL.take().await?;
        let has_program = runner.program.replace(self.fingerprint) == Some(self.fingerprint);
        let program = if has_program { &[] } else { &self.program[..] };
        let time_limit = self.timeout.saturating_add(KILL_GRACE);
        let finish = async {
            runner.send(&[&serde_json::to_vec(job)?, program, request]).await?;
            runner.read_lengths().await
        };
        let Ok(lengths) = timeout(time_limit, finish).await else {
            return Ok((Outcome { failure: Some(Failure::timeout(self.timeout)), ..Outcome::default() }, Vec::new()));
        };
        let [outcome_length, reply_length] = lengths?;
        ensure!(outcome_length <= LARGEST_OUTCOME_BYTES, "the process that ran it sent too much");
        check_reply_size(reply_length, self.largest_reply)?;
        memory.grow_for_reading(0, reply_length).await;
        let read =
            async { anyhow::Ok((runner.read_part(outcome_length).await?, runner.read_part(reply_length).await?)) };
        let (outcome, reply) = timeout(time_limit, read).await.map_err(|_| anyhow!("its reply broke off"))??;
        let outcome: Outcome = serde_json::from_slice(&outcome)?;
        if outcome.failure.is_none() {
            POOL.give_back(runner);
        }
        Ok((outcome, reply))
    }
}

/// Words a script's failure for an Event.
///
/// The summary is published once the sync has masked the values of the Secrets that it read. A Secret that the script
/// has just made is not among those, so a message that looks like one is withheld.
fn refusal(failure: &Failure) -> Refusal {
    let is_sensitive = may_have_a_secret(failure.message.as_bytes());
    let message = if is_sensitive { "the message is withheld, since it has a Secret" } else { &failure.message };
    let summary = match failure.place() {
        Some(place) => format!("{place}: {message}"),
        None => message.to_owned(),
    };
    let summary_says_all = failure.stack.len() < 2 && !is_sensitive;
    let whole =
        if summary_says_all { String::new() } else { format!("{}\n{}", failure.message, failure.stack.join("\n")) };
    Refusal { summary, body: whole.into() }
}

impl Hook for ScriptHook {
    fn dialect(&self) -> Dialect {
        Dialect { version: self.version, decoding: Decoding::Strict }
    }

    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Reply, HookError>> {
        let span = info_span!(
            target: TRACES,
            "hook",
            otel.name = format!("{} hook", self.script.name),
            otel.status_description = Empty,
        );
        let measured = async move {
            let _in_flight = self.meters.begin();
            let started = Instant::now();
            let result = self.script.call(call).await;
            let status = if result.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
            self.meters.record(status, started);
            Ok(Reply { body: result?, to_cache: None })
        };
        Box::pin(traced(span, measured))
    }
}
