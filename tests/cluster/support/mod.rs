//! What the tests stand on. Each gets a `World`, and waits on conditions.

pub mod browser;
pub mod client;
pub mod command;
pub mod dev;
pub mod hook;
pub mod objects;
pub mod program;
pub mod proxy;
pub mod serve;
pub mod server;
mod world;

use std::time::{Duration, Instant};

pub use client::text;
pub use command::assert_contains;
pub use hook::{Call, Reply};
use nix::sys::signal::Signal;
pub use objects::*;
pub use proxy::Fault;
pub use serde_json::{Value, json};
pub use server::Server;
pub use world::{BOTH_KINDS, World};

/// Asks until `probe` gives a value. Its error says what it found instead.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let seconds = std::env::var("BOATHOOK_TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap());
    let started = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(found) => {
                assert!(started.elapsed().as_secs() < seconds, "gave up waiting until {what}; found: {found}")
            }
        }
        tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_millis(200))).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(()).ok_or(String::new())).await;
}

pub fn signal(process: u32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(process as i32), signal).unwrap();
}

pub const NOTHING: [&str; 0] = [];
