//! The runners of this process, which all controllers share.
//!
//! The pool grows at once to a runner per core. Beyond that it grows only while no call ends, as when scripts hang.
//! So quick scripts need few processes however many controllers there are, and a slow script cannot keep others waiting.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::runner;
use super::wire::{self, LENGTH_BYTES};

/// For how long no call must have ended before the pool gets more runners than there are cores.
const STALL: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A runner that has been idle for this long is ended. The pool looks for such runners at the same interval.
const IDLE_LIFETIME: Duration = Duration::from_secs(30);
/// A runner's whole environment. Without the first variable, glibc would hand the heap back to the kernel after each
/// call, and fault it in again for the next.
const ENVIRONMENT: [(&str, &str); 2] = [("MALLOC_TRIM_THRESHOLD_", "4194304"), ("TZ", "UTC0")];

/// The pool counts at most this many cores. A Pod without a CPU limit sees every core of its node, and each
/// runner takes memory.
const MOST_CORES: usize = 8;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CORES));

pub static POOL: Pool = Pool {
    idle: Mutex::new(Vec::new()),
    idle_count: Semaphore::const_new(0),
    growth: Semaphore::const_new(1),
    returns: AtomicU64::new(0),
    reaper: Once::new(),
};

/// How many runners there are, idle or not.
static RUNNERS: AtomicUsize = AtomicUsize::new(0);

pub struct Pool {
    /// Each with the time at which it became idle. The latest is last, and is taken first.
    idle: Mutex<Vec<(Runner, Instant)>>,
    /// One permit for each idle runner. Callers queue here.
    idle_count: Semaphore,
    /// Held by the one caller that may start the next runner.
    growth: Semaphore,
    /// How often a runner has been given back.
    returns: AtomicU64,
    reaper: Once,
}

/// A child process, which is killed when this is dropped. So a call that is cancelled leaves nothing running.
pub struct Runner {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// The fingerprint of the program that it was last sent.
    pub program: Option<u64>,
}

impl Pool {
    pub async fn take(&'static self) -> Result<Runner> {
        loop {
            let mut runner = tokio::select! {
                biased;
                runner = self.next_idle() => runner?,
                started = self.grow() => return started?.until_ready().await,
            };
            // An idle runner may have been killed, as by the kernel when memory is short.
            if runner.process.try_wait()?.is_none() {
                return Ok(runner);
            }
        }
    }

    pub fn give_back(&'static self, runner: Runner) {
        self.idle.lock().push((runner, Instant::now()));
        self.returns.fetch_add(1, Ordering::Relaxed);
        self.idle_count.add_permits(1);
        self.reaper.call_once(|| drop(tokio::spawn(self.end_idle_runners())));
    }

    async fn next_idle(&self) -> Result<Runner> {
        self.idle_count.acquire().await?.forget();
        Ok(self.idle.lock().pop().context("the pool has a permit without a runner")?.0)
    }

    /// Waits until the pool may grow, and starts a runner.
    async fn grow(&self) -> Result<Runner> {
        let _turn = self.growth.acquire().await?;
        while RUNNERS.load(Ordering::Relaxed) >= *CORES {
            let before = self.returns.load(Ordering::Relaxed);
            sleep(STALL).await;
            if self.returns.load(Ordering::Relaxed) == before {
                break;
            }
        }
        Runner::spawn().context("cannot start a process for scripts")
    }

    async fn end_idle_runners(&self) {
        loop {
            sleep(IDLE_LIFETIME).await;
            let mut idle = self.idle.lock();
            let unused = idle.iter().take_while(|(_, since)| since.elapsed() > IDLE_LIFETIME).count();
            idle.drain(..self.idle_count.forget_permits(unused));
        }
    }
}

impl Runner {
    fn spawn() -> Result<Self> {
        let mut command = Command::new(own_program()?);
        command.arg0("boathook").arg(runner::ARGUMENT).env_clear().envs(ENVIRONMENT);
        // In a group of its own it misses a terminal's Ctrl-C, so that running syncs can finish.
        command.process_group(0).kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;
        RUNNERS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { process, input, output: BufReader::new(output), program: None })
    }

    /// Waits for the greeting, so that the start of the process does not count against a script's timeout.
    async fn until_ready(mut self) -> Result<Self> {
        let greeting = timeout(START_TIMEOUT, self.read_lengths::<1>()).await;
        greeting.map_err(Into::into).flatten().context("a process for scripts did not start")?;
        Ok(self)
    }

    pub async fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        match self.input.write_all(&wire::encode(parts)).await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.cause_of_death().await),
        }
    }

    /// Reads the start of a message.
    pub async fn read_lengths<const PARTS: usize>(&mut self) -> Result<[usize; PARTS]> {
        let mut header = [[0; LENGTH_BYTES]; PARTS];
        self.read_exact(header.as_flattened_mut()).await?;
        Ok(wire::lengths(header))
    }

    pub async fn read_part(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut part = vec![0; length];
        self.read_exact(&mut part).await?;
        Ok(part)
    }

    async fn read_exact(&mut self, buffer: &mut [u8]) -> Result<()> {
        match self.output.read_exact(buffer).await {
            Ok(_) => Ok(()),
            Err(_) => Err(self.cause_of_death().await),
        }
    }

    /// The error for a broken pipe.
    async fn cause_of_death(&mut self) -> anyhow::Error {
        match self.process.wait().await {
            Ok(status) => anyhow!("the process that ran it ended with {status}"),
            Err(error) => error.into(),
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        RUNNERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// On Linux, this path names the running program even after an upgrade has replaced its file.
fn own_program() -> Result<PathBuf> {
    Ok(if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? })
}
