//! Stands between the controller and the API server. It keeps every request, and injects faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::serve::{Listener, Response, respond, serve};

#[derive(Clone, PartialEq)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub authorization: String,
    pub content_type: String,
    pub impersonates: bool,
    /// What the server answered, or 0 if it has not or was not asked.
    pub code: u16,
    /// When the proxy received the request.
    pub at: Instant,
}

#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// Answer with this code, without asking the server.
    Refuse(u16),
    /// Let the request through, and close the connection instead of answering.
    LoseReply,
    /// Let the request through, and kill this process before it learns of the result.
    Kill(u32),
    /// Hold the request until the token is cancelled.
    Hold(CancellationToken),
    /// Delay each part of the reply by this long, and cut it off after so many.
    Trickle(Duration, usize),
    /// Ask the server for only so many items of a list, so that the list has to be continued.
    ShortPage(usize),
}

/// The requests that `Proxy::hold` keeps from the server.
#[derive(Clone, Default)]
pub struct HeldRequests {
    has_arrived: CancellationToken,
    gate: CancellationToken,
}

impl HeldRequests {
    /// Whether at least one request has been held.
    pub fn has_arrived(&self) -> bool {
        self.has_arrived.is_cancelled()
    }

    /// Lets the held requests through, and all later ones.
    pub fn release(&self) {
        self.gate.cancel();
    }
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

pub struct Proxy {
    listener: Listener,
    state: Arc<State>,
}

struct State {
    upstream: Mutex<Client>,
    /// Whether requests go on with the token of `upstream`, whatever token they came with.
    replaces_tokens: AtomicBool,
    requests: Mutex<Vec<Request>>,
    rule: Mutex<Rule>,
    /// The watches of resources whose path ends so deliver nothing for now.
    frozen: watch::Sender<Vec<&'static str>>,
    cut: Mutex<CancellationToken>,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// A request for any page of a list.
    pub fn is_list(&self) -> bool {
        self.query.split('&').any(|parameter| parameter.starts_with("limit="))
    }

    /// A list of one object, which only asks for the server's resourceVersion.
    pub fn is_version_check(&self) -> bool {
        self.query == "limit=1"
    }

    /// A request for a page of a list other than the first.
    pub fn is_continued_list(&self) -> bool {
        self.query.split('&').any(|parameter| parameter.strip_prefix("continue=").is_some_and(|it| !it.is_empty()))
    }

    /// A server-side apply that is not a dry run.
    pub fn is_apply(&self) -> bool {
        self.is_write() && self.content_type.starts_with("application/apply-patch")
    }

    pub fn is_dry_run(&self) -> bool {
        self.query.contains("dryRun")
    }

    /// Events, Leases and the status of controllers aside. An access review is a POST, but stores nothing.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
            && !self.is_dry_run()
            && !self.path.contains("/events")
            && !self.path.contains("/leases")
            && !self.path.ends_with("/selfsubjectaccessreviews")
            && !self.path.ends_with(&format!("controllers/{}/status", self.path.rsplit('/').nth(1).unwrap_or_default()))
    }

    /// As opposed to the upkeep of watches and discovery, and to Events.
    pub fn is_from_a_sync(&self) -> bool {
        self.path.contains("/namespaces/") && !self.is_watch() && !self.path.contains("/events")
    }

    /// Such as `PUT things/a/status`.
    pub fn brief(&self) -> String {
        let within = self.path.split_once("/namespaces/").and_then(|(_, rest)| rest.split_once('/'));
        let dry = if self.is_dry_run() { " (dry)" } else { "" };
        format!("{} {}{dry}", self.method, within.map_or(&*self.path, |(_, rest)| rest))
    }
}

impl Proxy {
    /// A request without a token gets that of `upstream`.
    pub async fn start(upstream: Client) -> Self {
        Self::start_with(upstream, None).await
    }

    pub async fn start_with(upstream: Client, tls: Option<ServerConfig>) -> Self {
        let (replaces_tokens, requests, frozen, cut) = Default::default();
        let (upstream, rule) = (Mutex::new(upstream), Mutex::<Rule>::new(Box::new(|_| Fault::None)));
        let state = Arc::new(State { upstream, replaces_tokens, requests, rule, frozen, cut });
        let shared = state.clone();
        // In a task of its own, so that a request goes through even if its sender dies.
        let listener = serve(tls, move |request| {
            let task = tokio::spawn(shared.clone().forward(request));
            async { task.await? }
        });
        Self { listener: listener.await, state }
    }

    pub fn url(&self) -> &str {
        &self.listener.url
    }

    /// Puts another server behind the same address, and has it take every token for that of `upstream`.
    pub fn forward_to(&self, upstream: Client) {
        self.state.replaces_tokens.store(true, Ordering::Relaxed);
        *self.state.upstream.lock() = upstream;
        self.cut_watches();
    }

    pub fn inject(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        *self.state.rule.lock() = Box::new(rule);
    }

    /// Holds each request that `matches`, until the test releases them. Replaces the injected rule.
    pub fn hold(&self, matches: fn(&Request) -> bool) -> HeldRequests {
        let held = HeldRequests::default();
        let HeldRequests { has_arrived, gate } = held.clone();
        self.inject(move |request| {
            if !matches(request) {
                return Fault::None;
            }
            has_arrived.cancel();
            Fault::Hold(gate.clone())
        });
        held
    }

    pub fn heal(&self) {
        self.inject(|_| Fault::None);
        self.freeze_watches(&[]);
    }

    pub fn freeze_watches(&self, plurals: &[&'static str]) {
        self.state.frozen.send_replace(plurals.to_vec());
    }

    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.state.cut.lock()).cancel();
    }

    pub fn mark(&self) -> usize {
        self.state.requests.lock().len()
    }

    pub fn since(&self, mark: usize) -> Vec<Request> {
        self.state.requests.lock()[mark..].to_vec()
    }

    pub fn writes_since(&self, mark: usize) -> Vec<String> {
        self.since(mark).iter().filter(|request| request.is_write()).map(Request::brief).collect()
    }
}

impl State {
    async fn forward(self: Arc<Self>, request: http::Request<Bytes>) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
        let header = |name: &str| head.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let request = Request {
            method: head.method.clone(),
            path,
            query,
            authorization: header("authorization"),
            content_type: header("content-type"),
            impersonates: head.headers.contains_key("impersonate-user"),
            code: 0,
            at: Instant::now(),
        };
        let fault = self.rule.lock()(&request);
        let number = {
            let mut requests = self.requests.lock();
            requests.push(request.clone());
            requests.len() - 1
        };
        match &fault {
            Fault::Refuse(code) => return Ok(refusal(*code)),
            Fault::Hold(gate) => gate.cancelled().await,
            _ => {}
        }
        head.headers.remove("host");
        if self.replaces_tokens.load(Ordering::Relaxed) {
            head.headers.remove("authorization");
        }
        let cut = self.cut.lock().clone();
        let target = match fault {
            // Of two values for a parameter, the API server takes the first.
            Fault::ShortPage(limit) => format!("{}?limit={limit}&{}", request.path, request.query),
            _ => head.uri.to_string(),
        };
        let forwarded = self.upstream.lock().request(head.method, &target);
        let reply = forwarded.headers(head.headers).body(body).send().await?;
        self.requests.lock()[number].code = reply.status().as_u16();
        let (delay, parts) = match fault {
            Fault::Kill(process) => {
                super::signal(process, nix::sys::signal::SIGKILL);
                bail!("killed");
            }
            Fault::LoseReply => bail!("lost"),
            Fault::Trickle(delay, parts) => (delay, parts),
            _ => (Duration::ZERO, usize::MAX),
        };
        let (head, body) = http::Response::from(reply).into_parts();
        if !request.is_watch() {
            return Ok(Response::from_parts(head, body.map_err(Into::into).boxed_unsync()));
        }
        let frames = BodyStream::new(body).take(parts).map_err(Into::into).and_then(move |frame| {
            let (mut frozen, path) = (self.frozen.subscribe(), request.path.clone());
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                frozen.wait_for(|plurals| !plurals.iter().any(|plural| path.ends_with(plural))).await?;
                Ok(frame)
            }
        });
        Ok(Response::from_parts(head, StreamBody::new(frames.take_until(cut.cancelled_owned())).boxed_unsync()))
    }
}

fn refusal(code: u16) -> Response {
    let reason = match code {
        403 => "Forbidden",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": format!("injected {code}")});
    let mut headers = vec![("content-type", "application/json".to_owned())];
    headers.extend((code == 429).then(|| ("retry-after", "0".to_owned())));
    respond(code, &headers, status.to_string())
}
