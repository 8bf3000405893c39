//! `boathook serve`: a hook server for a script, or for a program that it runs for each call.

mod program;
mod script;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use clap::Args;
use clap::builder::ArgPredicate;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, StatusCode, Uri};
use script::Scripts;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::signals;
use crate::api::duration;

const LARGEST_REQUEST_BYTES: usize = 256 << 20;
const CONCURRENT_RUNS: usize = 16;

const AFTER_HELP: &str =
    "The program reads the request on stdin and prints the reply. $HOOK_PATH is the path that was \
called. A non-zero exit is an error reply with its stderr.

A script's functions are at /sync, /finalize and /customize.

Examples:
  boathook serve -- jq --from-file sync.jq
  boathook serve --script hook.js";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    /// The address to listen on. Whoever reaches it can run the program or the script
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on
    #[arg(long, env = "PORT", default_value_t = 8080)]
    port: u16,
    /// How long one call may take. With --script the default is 1s
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    #[arg(default_value_if("script", ArgPredicate::IsPresent, "1s"))]
    timeout: Duration,
    /// Serve this JavaScript module, or the scripts of the controller in this YAML file
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    script: Option<PathBuf>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required_unless_present = "script")]
    command: Vec<OsString>,
}

struct Server {
    options: Options,
    /// `None` if a program is served.
    scripts: Option<Scripts>,
    permits: Semaphore,
}

pub async fn run(options: Options) -> Result<()> {
    let stop = signals::stop_token()?;
    let mut scripts = None;
    let served = match &options.script {
        Some(file) => {
            format!("{} of {}", scripts.insert(Scripts::load(file, options.timeout).await?).paths(), file.display())
        }
        None => {
            let program = &options.command[0];
            which::which(program).with_context(|| format!("cannot run {}", program.display()))?;
            program.display().to_string()
        }
    };
    let listener = TcpListener::bind((&*options.host, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on {}:{}", options.host, options.port))?;
    eprintln!("Serving {served} on http://{}", listener.local_addr()?);
    let state = Arc::new(Server { options, scripts, permits: Semaphore::new(CONCURRENT_RUNS) });
    let routes = Router::new().fallback_service(post(call).with_state(state));
    let server = axum::serve(listener, routes.layer(DefaultBodyLimit::max(LARGEST_REQUEST_BYTES)));
    Ok(server.with_graceful_shutdown(stop.cancelled_owned()).await?)
}

/// Answers one hook call.
async fn call(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap, request: Bytes) -> Response {
    // Any web page can make its browser post to loopback.
    if headers.contains_key(ORIGIN) {
        return (StatusCode::FORBIDDEN, "calls from web pages are refused").into_response();
    }
    let Server { options, scripts, permits } = &*server;
    let _permit = permits.acquire().await;
    if let Some(scripts) = scripts {
        return scripts.answer(uri.path(), request).await;
    }
    let result = timeout(options.timeout, program::execute(&options.command, uri.path(), &request)).await;
    match result.with_context(|| format!("the program took over {:?}", options.timeout)).flatten() {
        Ok(reply) => ([(CONTENT_TYPE, "application/json")], reply).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
