//! `boathook serve -- COMMAND`: a hook server that runs a program for each call.

use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use clap::Args;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, StatusCode, Uri};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::signals;
use crate::api::duration;

const LARGEST_REQUEST_BYTES: usize = 256 << 20;
const LARGEST_OUTPUT_BYTES: u64 = 64 << 20;
const CONCURRENT_RUNS: usize = 16;

const AFTER_HELP: &str =
    "The program reads the request on stdin and prints the reply. $HOOK_PATH is the path that was \
called. A non-zero exit is an error reply with its stderr.

Example:
  boathook serve -- jq --from-file sync.jq";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    /// The address to listen on. Whoever reaches it can run the program
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on
    #[arg(long, env = "PORT", default_value_t = 8080)]
    port: u16,
    /// How long the program may take for one call
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    timeout: Duration,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(options: Options) -> Result<()> {
    let stop = signals::stop_token()?;
    let program = &options.command[0];
    which::which(program).with_context(|| format!("cannot run {}", program.display()))?;
    let listener = TcpListener::bind((&*options.host, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on {}:{}", options.host, options.port))?;
    eprintln!("Serving {} on http://{}", program.display(), listener.local_addr()?);
    let state = Arc::new((options, Semaphore::new(CONCURRENT_RUNS)));
    let routes = Router::new().fallback_service(post(call).with_state(state));
    let server = axum::serve(listener, routes.layer(DefaultBodyLimit::max(LARGEST_REQUEST_BYTES)));
    Ok(server.with_graceful_shutdown(stop.cancelled_owned()).await?)
}

/// Answers one hook call with the program's output.
async fn call(
    State(state): State<Arc<(Options, Semaphore)>>,
    uri: Uri,
    headers: HeaderMap,
    request: Bytes,
) -> Response {
    // Any web page can make its browser post to loopback.
    if headers.contains_key(ORIGIN) {
        return (StatusCode::FORBIDDEN, "calls from web pages are refused").into_response();
    }
    let (options, permits) = &*state;
    let _permit = permits.acquire().await;
    let result = timeout(options.timeout, execute(&options.command, uri.path(), &request)).await;
    match result.with_context(|| format!("the program took over {:?}", options.timeout)).flatten() {
        Ok(reply) => ([(CONTENT_TYPE, "application/json")], reply).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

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
async fn execute(words: &[OsString], path: &str, request: &[u8]) -> Result<Vec<u8>> {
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
