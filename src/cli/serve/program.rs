//! Answers a hook call by running a program.

use std::ffi::OsString;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const LARGEST_OUTPUT_BYTES: u64 = 64 << 20;

/// Kills a process group when it is dropped, so that a call that timed out or was cancelled leaves no process
/// behind.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = killpg(group, Signal::SIGKILL);
        }
    }
}

/// Runs the program with `request` on its stdin, and returns its stdout.
pub async fn execute(words: &[OsString], path: &str, request: &[u8]) -> Result<Vec<u8>> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("HOOK_PATH", path).process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut group = ProcessGroup(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.context("the program has no pipes")?;
    // A program need not read its request.
    let write_request = async move { Ok(stdin.write_all(request).await.is_ok()) };
    let (_, stdout, stderr) = tokio::try_join!(write_request, read(stdout), read(stderr))?;
    let status = child.wait().await?;
    // What a program that has finished leaves in the background may go on.
    group.0 = None;
    let stderr = String::from_utf8_lossy(&stderr);
    eprint!("{stderr}");
    ensure!(status.success(), "{status}: {stderr}");
    ensure!(!stdout.trim_ascii().is_empty(), "the program printed no reply. {stderr}");
    Ok(stdout)
}

async fn read(pipe: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(LARGEST_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= LARGEST_OUTPUT_BYTES, "the program printed over {} MiB", LARGEST_OUTPUT_BYTES >> 20);
    Ok(bytes)
}
