//! `child`: the hidden command through which the binary starts its own children.

use gpuvitals_node::child::Role;

use crate::exit::Exit;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    role: Role,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    match args.role {
        Role::SelfTest => gpuvitals_selftest::serve()?,
        Role::Image => gpuvitals_selftest::serve_image()?,
        Role::Survey => gpuvitals_node::inventory::serve_survey()?,
        Role::Watch => gpuvitals_node::health::serve_watch()?,
    }
    Ok(Exit::Fine)
}
