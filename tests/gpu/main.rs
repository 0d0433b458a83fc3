//! Tests that need a real GPU: `cargo test --test gpu -- --ignored --test-threads=1`, on the
//! machine that `machine.rs` describes.

// Test code outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

mod agent;
mod comparisons;
#[allow(dead_code)]
#[path = "../cli/support/daemon.rs"]
mod daemon;
mod defects;
mod hardware;
mod machine;
#[allow(dead_code)]
#[path = "../cli/support/metrics.rs"]
mod metrics;
mod readings;
mod recordings;
mod reports;
mod scrapes;
#[allow(dead_code)]
#[path = "../cli/support/server.rs"]
mod server;
mod sidecar;
mod stories;
mod suites;
mod upgrades;

use std::{env, path::PathBuf};

/// `TESTED_BINARY` names it when the tests were built on another machine.
fn binary() -> PathBuf {
    env::var_os("TESTED_BINARY").map_or(env!("CARGO_BIN_EXE_gpuvitals").into(), PathBuf::from)
}
