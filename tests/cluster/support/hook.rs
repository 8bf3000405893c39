//! A hook whose logic each test sets, and which keeps every call.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_rustls::rustls::ServerConfig;

use super::serve::{Listener, respond, serve};

pub struct Call {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    /// When the hook received the call.
    pub at: Instant,
}

pub enum Reply {
    Http(u16, Vec<(&'static str, String)>, Vec<u8>),
    Hang,
}

type Logic = Arc<dyn Fn(&Call) -> Reply + Send + Sync>;

pub struct Hook {
    listener: Listener,
    state: Arc<Mutex<(Logic, Vec<Arc<Call>>)>>,
}

impl Call {
    /// A composite's parent or a decorator's target.
    pub fn parent(&self) -> &Value {
        self.body.get("object").unwrap_or(&self.body["parent"])
    }

    pub fn spec(&self) -> &Value {
        &self.parent()["spec"]
    }

    pub fn children(&self) -> impl Iterator<Item = &Value> {
        let kinds = self.body.get("attachments").unwrap_or(&self.body["children"]).as_object().into_iter().flatten();
        kinds.flat_map(|(_, objects)| objects.as_object().unwrap().values())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The default logic: the parent's spec holds the children and any more keys of the reply.
    pub fn mirror(&self) -> Value {
        let spec = self.spec();
        let mut reply = match &*self.path {
            "/customize" => return json!({"relatedResources": spec["related"]}),
            _ if self.body.get("object").is_some() => json!({"attachments": spec["attachments"]}),
            _ => json!({"children": spec["children"], "status": {"seen": self.children().count()}}),
        };
        spec["reply"].as_object().into_iter().flatten().for_each(|(key, value)| reply[key] = value.clone());
        reply
    }
}

impl Reply {
    pub fn text(code: u16, body: &str) -> Self {
        Self::Http(code, Vec::new(), body.into())
    }

    /// A 500 with this body as `application/problem+json`.
    pub fn problem(body: Value) -> Self {
        Self::Http(500, vec![("content-type", "application/problem+json".into())], body.to_string().into())
    }

    pub fn gzipped(body: &[u8]) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, body).unwrap();
        Self::Http(200, vec![("content-encoding", "gzip".into())], encoder.finish().unwrap())
    }
}

impl From<Value> for Reply {
    fn from(body: Value) -> Self {
        Self::text(200, &body.to_string())
    }
}

impl Hook {
    pub async fn start(tls: Option<ServerConfig>) -> Self {
        let state = Arc::new(Mutex::new((Arc::new(|call: &Call| call.mirror().into()) as Logic, Vec::new())));
        let shared = state.clone();
        let listener = serve(tls, move |request| {
            let (head, body) = request.into_parts();
            // Deeper than the parser goes, a body is null here.
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let call =
                Arc::new(Call { path: head.uri.path().to_owned(), headers: head.headers, body, at: Instant::now() });
            let mut state = shared.lock();
            let reply = state.0(&call);
            state.1.push(call);
            async move {
                match reply {
                    Reply::Http(code, headers, body) => Ok(respond(code, &headers, body)),
                    Reply::Hang => std::future::pending().await,
                }
            }
        });
        Self { listener: listener.await, state }
    }

    pub fn answer<R: Into<Reply>>(&self, logic: impl Fn(&Call) -> R + Send + Sync + 'static) {
        self.state.lock().0 = Arc::new(move |call| logic(call).into());
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.listener.url)
    }

    /// An entry of a controller's `hooks`.
    pub fn at(&self, path: &str) -> Value {
        json!({"webhook": {"url": self.url(path)}})
    }

    pub fn calls(&self) -> Vec<Arc<Call>> {
        self.state.lock().1.clone()
    }

    /// Of sync or finalize.
    pub fn last(&self) -> Arc<Call> {
        self.calls().into_iter().rfind(|call| call.path != "/customize").expect("the hook was never called")
    }
}
