//! Boathook runs Kubernetes controllers whose logic is a web hook.
//!
//! This library exists for the `boathook` binary, its tests and its benchmarks. It is not a
//! public API. Each module imports only from those listed after it; see `docs/architecture.md`.
#![doc(hidden)]

pub mod cli;

#[cfg(feature = "sandbox")]
pub mod sandbox;

mod offline;
mod web;

pub mod files;

#[cfg_attr(not(feature = "sandbox"), expect(dead_code, reason = "some of it only serves local commands"))]
mod controller;

mod election;
mod rbac;

mod cluster;
pub use cluster::WatchEvent;
mod hook;

mod metrics;
mod pace;

pub mod transcript;

pub mod plan;

pub mod merge;

pub mod api;
pub mod object;
