//! The one binary: flags, settings and printing. The work is done in the other crates.

mod access;
mod commands;
mod container;
mod credentials;
mod daemon;
mod exit;
mod finding_pages;
mod input;
mod node_pages;
mod output;
mod settings;
mod stacks;
mod suites;
mod systemd;
mod testing;

use std::process::ExitCode;

/// A collector's threads free what others have allocated. With glibc's allocator that takes a
/// quarter of its time, and a fifth more memory.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    systemd::withhold_kernel_log();
    settings::parse(commands::Cli::definition())
        .and_then(commands::Cli::run)
        .unwrap_or_else(|error| exit::report(&error))
        .into()
}
