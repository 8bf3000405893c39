//! The time from an edit of a parent until a watch shows its updated child.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::Mutex;

use crate::rig::{LONGEST_WAIT, Rig};
use crate::support::client::Client;
use crate::support::*;

const EDITS: usize = 100;
/// Each edit is of another parent, and none waits for the one before.
const SPACING: Duration = Duration::from_millis(25);

static NEXT_VALUE: AtomicU64 = AtomicU64::new(1);

/// The median and the 99th percentile, in milliseconds.
pub async fn measure(rig: &Rig, parents: usize) -> [f64; 2] {
    measure_in(rig, &rig.client, parents).await
}

/// `measure`, for children that the client `children` sees.
pub async fn measure_in(rig: &Rig, children: &Client, parents: usize) -> [f64; 2] {
    let (client, sent) = (&rig.client, Mutex::new(HashMap::new()));
    let collection = children.collection("ConfigMap");
    let version = children.fetch(&format!("{collection}?limit=1")).await.unwrap()["metadata"]["resourceVersion"].take();
    let path = format!("{collection}?watch=true&resourceVersion={}", text(&version));
    let mut watch = children.request(Method::GET, &path).send().await.unwrap();
    let edits = (0..EDITS.min(parents)).map(async |number| {
        tokio::time::sleep(SPACING * number as u32).await;
        // A prime stride spreads the edits over the backlog, and repeats no parent.
        let value = NEXT_VALUE.fetch_add(1, Ordering::Relaxed);
        sent.lock().insert(value.to_string(), Instant::now());
        client
            .patch("Thing", &format!("p{}", value as usize * 7919 % parents), json!({"spec": {"value": value}}))
            .await;
    });
    let arrivals = async {
        let (mut times, mut buffer) = (Vec::new(), Vec::new());
        while times.len() < EDITS.min(parents) {
            buffer.extend(watch.chunk().await.unwrap().expect("the watch ended"));
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let event: Value = serde_json::from_slice(&Vec::from_iter(buffer.drain(..=end))).unwrap();
                let since = sent.lock().remove(text(&event["object"]["data"]["value"]));
                times.extend(since.map(|since| since.elapsed().as_secs_f64() * 1e3));
            }
        }
        times
    };
    let arrivals = within(LONGEST_WAIT, "every edit has reached its child", arrivals);
    let (_, mut times) = tokio::join!(futures::future::join_all(edits), arrivals);
    times.sort_by(f64::total_cmp);
    [50, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1])
}
