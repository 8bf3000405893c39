//! The peak memory while every parent's hook answers with 60 MiB, for shapes of JSON that cost more than their size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use crate::Bench;
use crate::rig::{Rig, wait};
use crate::support::serve::{respond, serve};
use crate::support::*;

const REPLY_BYTES: usize = 60 << 20;
const CONTROLLERS: usize = 4;

fn list(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

/// ConfigMaps with this `data`, which the server refuses, so that no cache grows. White space fills up the reply.
fn reply(data: &str, count: usize) -> Bytes {
    let child = |n| format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"c{n}"}},"data":{data}}}"#);
    let reply = format!(r#"{{"children":[{}]}}"#, Vec::from_iter((0..count).map(child)).join(","));
    let padding = " ".repeat(REPLY_BYTES.saturating_sub(reply.len()));
    (reply + &padding).into()
}

/// The first three are past a limit. The others are just within all of them.
fn shapes() -> [(&'static str, Bytes); 7] {
    [
        ("8 children of 7 MiB of numbers", reply(&list("0", 3_900_000), 8)),
        ("800,000 tiny children", reply("0", 800_000)),
        ("20 children of 3 MiB of small objects", reply(&list(r#"{"a":0}"#, 390_000), 20)),
        ("20 children of 3 MiB of text", reply(&format!(r#""{}""#, "x".repeat(3_000_000)), 20)),
        ("4 children of 999,000 numbers", reply(&list("0", 999_000), 4)),
        ("20 children of 99,000 small objects", reply(&list(r#"{"a":0}"#, 99_000), 20)),
        ("1,000 children of 2,000 small objects", reply(&list(r#"{"a":0}"#, 2_000), 1_000)),
    ]
}

impl Bench {
    pub async fn replies(&mut self) {
        let (rig, parents) = (Rig::new().await, self.scaled(20));
        for number in 0..parents {
            let parent = object(TEST_API, "Thing", &format!("p{number}"), json!({}));
            rig.client.create(labelled(parent, json!({"for": format!("c{}", number % CONTROLLERS)}))).await;
        }
        for (shape, body) in shapes() {
            let calls = Arc::new(AtomicUsize::new(0));
            let counter = calls.clone();
            let hook = serve(None, move |_| {
                counter.fetch_add(1, Ordering::Relaxed);
                std::future::ready(Ok(respond(200, &[], body.clone())))
            });
            let hook = hook.await;
            let names = Vec::from_iter((0..CONTROLLERS).map(|number| format!("c{number}")));
            for name in &names {
                let selector = json!({"labelSelector": {"matchLabels": {"for": name}}});
                let hooks = json!({"sync": {"webhook": {"url": hook.url}}});
                rig.controller(name, json!({"parentResource": selector, "hooks": hooks})).await;
            }
            let process = rig.start(&self.boathook, &[]);
            // Every sync fails and is retried, so more calls than parents show that syncs have come to their end.
            wait("syncs have ended", || calls.load(Ordering::Relaxed) >= parents + parents / 4).await;
            self.note(&format!("replies, {shape}: peak MiB"), self.boathook.name, process.peak_mib());
            for name in &names {
                rig.client.delete("CompositeController", name).await;
            }
        }
    }
}
