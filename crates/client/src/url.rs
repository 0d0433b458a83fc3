//! A collector's URL, and the messages for a connection or call that fails.

use std::{env, error::Error, fmt, net::IpAddr, str::FromStr, time::Duration};

use tonic::{Code, Status, transport::Uri};

use crate::error::CredentialError;

const DEFAULT_URL: &str = "http://127.0.0.1:7460";
/// Has no scheme, so that a client with a credential uses TLS.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7460";
const DEFAULT_PORT: u16 = 7460;

gpuvitals_model::words! {
    pub(crate) enum Scheme {
        Http,
        Https,
    }
}

/// Where a collector listens, or several that share a database, separated by commas. The scheme and
/// the port may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CollectorUrl {
    pub(crate) scheme: Option<Scheme>,
    /// Never empty.
    pub(crate) addresses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{text:?} is not a collector's URL: {reason}; write it as {DEFAULT_URL}")]
    BadUrl { text: String, reason: &'static str },
    #[error(
        "cannot reach the collector at {url}: {reason}; check the URL, and that \
         `gpuvitals collector` runs there"
    )]
    Unreachable { url: String, reason: String },
    #[error(
        "{0} is plain text beyond this machine; use https:// with a token from \
         `gpuvitals token create`, or give --insecure"
    )]
    PlainText(String),
    #[error(
        "{0} needs a credential: a token in GPUVITALS_TOKEN or --token-file, or for a node a join \
         token in GPUVITALS_JOIN_TOKEN or --join-token-file"
    )]
    NoTrust(String),
    #[error("cannot trust the server at {url}: {reason}")]
    Tls { url: String, reason: String },
    #[error(transparent)]
    Credential(#[from] CredentialError),
}

impl FromStr for CollectorUrl {
    type Err = ConnectError;

    fn from_str(text: &str) -> Result<Self, ConnectError> {
        if let Some((_secret, address)) = text.rsplit_once('@') {
            let reason = "a token goes in a file or a variable";
            return Err(ConnectError::BadUrl { text: format!("...@{address}"), reason });
        }
        let bad = |reason| ConnectError::BadUrl { text: text.to_owned(), reason };
        let (mut scheme, mut addresses) = (None, Vec::new());
        for one in text.split(',').map(str::trim) {
            let (given, address) = one.split_once("://").unzip();
            let given = given.map(str::parse).transpose();
            let given = given.map_err(|_| bad("its scheme is not http or https"))?;
            if given.zip(scheme).is_some_and(|(one, other)| one != other) {
                return Err(bad("it mixes http and https"));
            }
            scheme = scheme.or(given);
            addresses.push(Address::parse(address.unwrap_or(one)).map_err(bad)?);
        }
        Ok(Self { scheme, addresses })
    }
}

impl Address {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let uri: Uri = format!("http://{text}").parse().map_err(|_| "it is malformed")?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("it has no host")?;
        if uri.path() != "/" || uri.query().is_some() {
            return Err("it has more than a host and a port");
        }
        let port = match uri.port_u16() {
            Some(port) => port,
            None if text.trim_end_matches('/') == host => DEFAULT_PORT,
            None => return Err("its port is not a number up to 65535"),
        };
        Ok(Self { host: host.to_owned(), port })
    }

    /// Without the brackets of an IPv6 address.
    pub(crate) fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Other names do not count, whatever they resolve to today.
    pub(crate) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.bare_host().parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }
}

impl fmt::Display for CollectorUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses =
            self.addresses.iter().map(|Address { host, port }| format!("{host}:{port}"));
        write!(
            f,
            "{}://{}",
            self.scheme.unwrap_or(Scheme::Http),
            Vec::from_iter(addresses).join(",")
        )
    }
}

/// How long a connection may be quiet before either side pings, and how long the answer may take.
/// End-to-end tests shorten it through `GPUVITALS_PING_MS`.
pub fn ping_period() -> Duration {
    let millis = env::var("GPUVITALS_PING_MS").ok().and_then(|text| text.parse().ok());
    millis.map_or(Duration::from_secs(30), Duration::from_millis)
}

/// Says in one line why a call to the collector at `url` failed.
pub fn explain(url: &CollectorUrl, status: &Status) -> String {
    // tonic reports a web server's page as an internal error, so check the message.
    let is_a_page =
        status.code() == Code::Internal && status.message().contains("invalid compression flag");
    match (status.source(), if is_a_page { Code::Unimplemented } else { status.code() }) {
        (Some(source), _) => format!(
            "no answer from the collector at {url}: {}; check that it runs, and that this is its \
             gRPC port",
            root_cause(source)
        ),
        (None, Code::Unimplemented) => {
            format!("the server at {url} is not a gpuvitals collector, or is too old for this")
        }
        (None, _) => format!("the collector at {url} says: {}", status.message()),
    }
}

/// The innermost error, which for a transport says more than those around it.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_and_the_port_may_be_left_out() {
        for (text, meant) in [
            ("collector", "http://collector:7460"),
            ("collector:80", "http://collector:80"),
            (" HTTP://[::1]/ ", "http://[::1]:7460"),
            (DEFAULT_URL, DEFAULT_URL),
            ("a, https://b:1,https://c", "https://a:7460,b:1,c:7460"),
        ] {
            assert_eq!(text.parse::<CollectorUrl>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_bad_url_is_named_with_its_fault() {
        for (text, fault) in [
            ("ftp://a", "scheme"),
            ("a:99999", "port"),
            ("a:b", "port"),
            ("http://a/metrics", "more than"),
            ("a b", "malformed"),
            ("", "malformed"),
            ("a,", "malformed"),
            ("http://a,https://b", "mixes"),
        ] {
            let message = text.parse::<CollectorUrl>().unwrap_err().to_string();
            assert!(message.contains(fault) && message.contains(text), "{message}");
        }
    }
}
