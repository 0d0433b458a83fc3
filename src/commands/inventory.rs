//! `inventory`: what this node has, and what each stack really loads.

use gpuvitals_node::{health, host::Host};
use gpuvitals_selftest::{self, Control, Plan};

use super::check::{Inventory, describe_inventory};
use crate::{exit::Exit, output::Output, stacks::StackArgs};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    stacks: StackArgs,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let (stacks, node) = (args.stacks.resolve()?, health::examine(&Host::current()));
    let runs = gpuvitals_selftest::run(&stacks, &Plan::new(Vec::new(), &node), &Control::default());
    args.output
        .print(&Inventory::new(&runs, &node), |page| describe_inventory(page, &runs, &node))?;
    Ok(Exit::Fine)
}
