//! End-to-end tests of the real binary. They are modules of one program, so that it links once.

// Test code outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

mod agent;
mod asking;
mod attention;
mod blame;
mod boards;
mod check;
mod child;
mod collector;
mod compare;
mod demo;
mod deploy;
mod diagnose;
mod driver;
mod engines;
mod findings;
mod frameworks;
mod gpus;
mod hardware;
mod health;
mod images;
mod ingest;
mod monitoring;
mod nccl;
mod node;
mod operating;
mod oracle;
mod page;
mod platforms;
mod postgres;
mod provision;
mod record;
mod recurrence;
mod releases;
mod security;
mod snapshots;
mod support;
mod transfer;

fn binary() -> std::path::PathBuf {
    env!("CARGO_BIN_EXE_gpuvitals").into()
}
