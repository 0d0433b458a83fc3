//! How fleet commands reach their data. Each is written once, as a gRPC client: with `--collector`
//! its calls cross the network, and with `--db` the collector's own services answer them here.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::anyhow;
use gpuvitals_client::{DEFAULT_ADDRESS, Token};
use gpuvitals_collector::{Fleet, FleetError, IfMissing};
use gpuvitals_model::text::shell_word;
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, Service, StdError, http},
    service::Routes,
    transport::Channel,
};

use crate::credentials::TokenArgs;

/// For `max_decoding_message_size`: a large fleet's answers are past gRPC's usual limit.
pub(crate) const LARGEST_ANSWER: usize = 1 << 30;

/// For commands that need a running collector.
#[derive(Debug, clap::Args)]
pub(crate) struct Remote {
    /// The collector to ask, or several separated by commas
    #[arg(long, value_name = "URL", env = "GPUVITALS_COLLECTOR", default_value = DEFAULT_ADDRESS)]
    collector: String,
    #[command(flatten)]
    token: TokenArgs,
    #[arg(skip)]
    patience: Option<Duration>,
}

/// For commands that can also work on a database alone.
#[derive(Debug, clap::Args)]
pub(crate) struct Access {
    #[command(flatten)]
    remote: Remote,
    /// Use this SQLite file or postgres:// URL instead of a collector
    #[arg(long, value_name = "PATH|URL")]
    db: Option<PathBuf>,
}

/// What a generated client is built on, as in `NodesServiceClient::new(link)`.
#[derive(Clone, Debug)]
pub(crate) enum Link {
    Remote(Channel, Option<Token>),
    Local(Routes),
}

impl Remote {
    pub(crate) fn at(url: &str, token: &TokenArgs) -> Self {
        Self { collector: url.to_owned(), token: token.clone(), patience: None }
    }

    /// Calls from now on fail once they have taken this long, and a moment for the last answer.
    pub(crate) fn limit_to(&mut self, time: Duration) {
        self.patience = Some(time.saturating_add(Duration::from_secs(3)));
    }

    /// Runs `calls` to its end. A gRPC status among its errors becomes one clear message.
    pub(crate) fn call<T>(
        &self,
        calls: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (dialer, token) = self.token.dialer(&self.collector.parse()?)?;
        let calls = async { calls(Link::Remote(dialer.connect(None).await?, token)).await };
        let answer = block_on(async {
            let timed = tokio::time::timeout(self.patience.unwrap_or(Duration::MAX), calls).await;
            timed
                .map_err(|_| anyhow!("no answer from the collector at {} in time", dialer.url()))?
        });
        reword(answer, |status| gpuvitals_client::explain(dialer.url(), status))
    }
}

impl Access {
    /// A database takes as long as it takes.
    pub(crate) fn limit_to(&mut self, time: Duration) {
        self.remote.limit_to(time);
    }
    /// As [`Remote::call`]. A database that does not exist is an error.
    pub(crate) fn call<T>(
        &self,
        calls: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.call_or(IfMissing::Fail, calls)
    }

    pub(crate) fn call_or<T>(
        &self,
        if_missing: IfMissing,
        calls: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.call_on(|database| Fleet::open(database, if_missing), calls)
    }

    pub(crate) fn call_on<T>(
        &self,
        open: impl FnOnce(&Path) -> Result<Fleet, FleetError>,
        calls: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Some(database) = &self.db else { return self.remote.call(calls) };
        anyhow::ensure!(given("--collector").is_none(), "give --db or --collector, not both");
        let fleet = Arc::new(open(database)?);
        let answer = block_on(calls(Link::Local(gpuvitals_collector::services(&fleet))));
        reword(answer, |status| status.message().to_owned())
    }
}

/// A flag's value on the command line. clap cannot tell that from one in the environment.
fn given(flag: &str) -> Option<String> {
    let mut words =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).take_while(|it| it != "--");
    let word = words.find(|it| it.split('=').next() == Some(flag))?;
    word.split_once('=')
        .map(|(_, value)| value.to_owned())
        .or_else(|| Some(words.next().unwrap_or_default()))
}

/// The flags with which this command reached its fleet, for the commands that it suggests.
pub(crate) fn given_flags() -> String {
    let repeat = |flag| match given(flag)? {
        _ if flag == "--insecure" => Some(flag.to_owned()),
        // Such a URL may hold a password.
        value if flag == "--db" && value.contains("://") => {
            Some(format!("{flag} \"$GPUVITALS_DB\""))
        }
        value => Some(format!("{flag} {}", shell_word(&value))),
    };
    let flags = ["--db", "--collector", "--token-file", "--tls-ca", "--insecure"];
    Vec::from_iter(flags.into_iter().filter_map(repeat)).join(" ")
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(work);
    // A name lookup may still be under way.
    runtime.shutdown_timeout(Duration::from_secs(1));
    answer
}

fn reword<T>(answer: anyhow::Result<T>, words: impl Fn(&Status) -> String) -> anyhow::Result<T> {
    answer.map_err(|error| {
        error.downcast().map_or_else(|other| other, |status| anyhow!(words(&status)))
    })
}

impl Service<http::Request<Body>> for Link {
    type Response = http::Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, StdError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        match self {
            Self::Remote(channel, _) => channel.poll_ready(context).map_err(Into::into),
            Self::Local(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        fn boxed<T, E: Into<StdError>>(
            call: impl Future<Output = Result<T, E>> + Send + 'static,
        ) -> BoxFuture<T, StdError> {
            Box::pin(async { call.await.map_err(Into::into) })
        }
        match self {
            Self::Remote(channel, token) => {
                request
                    .headers_mut()
                    .extend(token.iter().flat_map(|token| token.metadata().into_headers()));
                boxed(channel.call(request))
            }
            Self::Local(routes) => boxed(routes.call(request)),
        }
    }
}
