//! How others reach a running collector: for links, for commands to paste, and for the `Host` check.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
    str::FromStr,
};

use gpuvitals_client::DEFAULT_ADDRESS;
use gpuvitals_model::text::shell_word;
use reqwest::Url;

/// Nobody can register a name below these, and so none can be pointed at us by a stranger.
const PRIVATE_DOMAINS: [&str; 5] = [".localhost", ".local", ".internal", ".svc", ".home.arpa"];

/// The address of the page, as people reach it.
#[derive(Clone, Debug)]
pub struct PublicUrl(Url);

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url =
            Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok().filter(|url| {
                ["http", "https"].contains(&url.scheme())
                    && (url.query(), url.fragment(), url.password()) == (None, None, None)
            });
        url.map(Self).ok_or("give a URL, as in https://gpuvitals.example.org")
    }
}

/// The default is that of a database which a command has opened.
#[derive(Clone, Debug, Default)]
pub(crate) struct Site {
    /// Ends with a slash.
    pub(crate) page: String,
    /// What a command needs to reach it. Empty if that is the default.
    pub(crate) flags: String,
    pub(crate) is_secured: bool,
    /// As a word of a command. A URL may hold a password, so that is a variable.
    pub(crate) database: String,
    names: Vec<String>,
}

impl Site {
    /// `names` are its own, the one for others to use first.
    pub(crate) fn new(
        public: Option<PublicUrl>,
        [grpc, http]: [SocketAddr; 2],
        names: &[String],
        is_secured: bool,
        database: &Path,
    ) -> Self {
        let file = database.canonicalize().ok().map(|it| shell_word(&it.to_string_lossy()));
        let scheme = if is_secured { "https" } else { "http" };
        let url = |address: SocketAddr| match names
            .first()
            .filter(|_| address.ip().is_unspecified())
        {
            Some(name) if name.contains(':') => format!("{scheme}://[{name}]:{}", address.port()),
            Some(name) => format!("{scheme}://{name}:{}", address.port()),
            None => format!("{scheme}://{address}"),
        };
        let public_host = public.iter().filter_map(|it| it.0.host_str());
        let names = names
            .iter()
            .map(String::as_str)
            .chain(public_host)
            .map(str::to_ascii_lowercase)
            .collect();
        let is_default = grpc.to_string() == DEFAULT_ADDRESS;
        Self {
            page: public.map_or_else(|| url(http) + "/", |it| it.0.into()),
            flags: if is_default {
                String::new()
            } else {
                format!("--collector {}", shell_word(&url(grpc)))
            },
            is_secured,
            database: file.unwrap_or_else(|| "\"$GPUVITALS_DB\"".into()),
            names,
        }
    }

    /// A web page can point its own name at any address, and its scripts may then read the answers.
    pub(crate) fn answers_to(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        !host.contains('.')
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || PRIVATE_DOMAINS.iter().any(|domain| host.ends_with(domain))
            || self.names.contains(&host)
    }
}
