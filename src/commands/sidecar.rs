//! `gpuvitals sidecar`: tests a container image's stack from inside it, for the agent beside it.

use std::{path::PathBuf, thread};

use anyhow::Context;
use gpuvitals_node::stack::StackSpec;
use gpuvitals_selftest::{SidecarError, SidecarServer};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

use crate::{container::HostArgs, daemon, exit::Exit};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to listen, in a folder that only the agent shares
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The name of this image, which is reported as the version of the component `image`
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// `system`, or PATH[:PATH...] within the image [default: the environment of its `python`, if
    /// that has a framework or NVIDIA's wheels; else `system`]
    #[arg(long, value_name = "STACK")]
    stack: Option<StackSpec>,
    #[command(flatten)]
    host: HostArgs,
}

pub(crate) fn run(Args { socket, image, stack, host }: Args) -> anyhow::Result<Exit> {
    daemon::log_to_stderr(LevelFilter::INFO);
    let spec = stack.unwrap_or_else(StackSpec::of_this_image);
    anyhow::ensure!(
        spec.in_image().is_none(),
        "a sidecar is inside its image, and takes no launcher"
    );
    let name = spec.name().to_owned();
    let server = SidecarServer::open(&socket, spec, image, host.host(None)?)?;
    let (end, ended) = oneshot::channel();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // A container's first process ignores any signal that it does not handle.
        let stop = daemon::stop_signal()?;
        tracing::info!("serving {name} at {}", socket.display());
        thread::spawn(move || end.send(server.serve()));
        let ended = stop.run_until_cancelled(ended).await;
        match ended.transpose().context("the sidecar's thread has failed")? {
            None => tracing::info!("stopped"),
            Some(why @ (SidecarError::Outdated | SidecarError::Revoked)) => tracing::info!("{why}"),
            Some(error) => return Err(error.into()),
        }
        Ok(Exit::Fine)
    })
}
