//! Who may do what. A [`listener`] learns what each connection can prove, the [`auth`] holds every
//! request against the [`policy`] and the [`cache`], and [`enrolment`] and [`admin`] change what
//! the store holds. Handlers see only a [`Caller`].

pub(crate) mod admin;
mod auth;
mod authority;
mod cache;
mod caller;
mod enrolment;
mod listener;
mod policy;
#[cfg(test)]
mod tests;
mod tls;

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

pub(crate) use caller::Caller;
use gpuvitals_client::CredentialError;
use gpuvitals_proto::v1::enrolment_service_server::EnrolmentServiceServer;

pub(crate) use auth::AuthService;
pub(crate) use policy::Port;
use tokio::net::TcpStream;
use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use self::{
    authority::Authority, cache::CredentialCache, enrolment::Enrolments, listener::Connection,
    tls::Tls,
};
use crate::{Fleet, FleetError, StoreError, site::Site};

/// Whether a collector uses TLS and asks for credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    /// If it listens beyond loopback, or is given any of a site's certificates.
    #[default]
    WhenExposed,
    Always,
    Never,
}

#[derive(Clone, Debug)]
pub struct Security {
    pub protection: Protection,
    /// Host names and addresses for the collector's own certificate. Only other programs need them.
    pub names: Vec<String>,
    /// A site's certificate and its key, for clients that do not pin the collector's authority.
    pub site_certificate: Option<(PathBuf, PathBuf)>,
    /// A site's authorities, whose certificates are accepted from nodes.
    pub node_authorities: Option<PathBuf>,
    /// Of a node's certificate.
    pub lifetime: Duration,
    /// How long an agent must have been gone before a join token gives its name to another
    /// machine. None is for ever.
    pub name_hold: Option<Duration>,
}

impl Default for Security {
    fn default() -> Self {
        Self {
            protection: Protection::default(),
            names: Vec::new(),
            site_certificate: None,
            node_authorities: None,
            lifetime: Duration::from_secs(90 * 24 * 3600),
            name_hold: Some(Duration::from_secs(180)),
        }
    }
}

impl Security {
    pub(crate) fn applies(&self, addresses: &[SocketAddr]) -> bool {
        match self.protection {
            Protection::Always => true,
            Protection::Never => false,
            Protection::WhenExposed => {
                self.site_certificate.is_some()
                    || self.node_authorities.is_some()
                    || !addresses.iter().all(|address| is_loopback(*address))
            }
        }
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
}

impl From<rcgen::Error> for SecurityError {
    fn from(error: rcgen::Error) -> Self {
        Self::Credential(error.into())
    }
}

/// Stands between a collector's sockets and its services. An open one lets everybody through.
pub(crate) struct AccessControl(Option<Secured>);

struct Secured {
    tls: Arc<Tls>,
    cache: Arc<CredentialCache>,
    enrolments: Enrolments,
}

impl AccessControl {
    /// Creates the authority if it is needed and there is none. It may block.
    pub(crate) fn new(
        fleet: &Arc<Fleet>,
        security: &Security,
        addresses: &[SocketAddr],
    ) -> Result<Self, SecurityError> {
        if !security.applies(addresses) {
            if !addresses.iter().all(|address| is_loopback(*address)) {
                tracing::warn!("whoever can reach this collector can read and change the fleet");
            }
            return Ok(Self(None));
        }
        let authority = Authority::of(fleet.credentials())?;
        let cache = CredentialCache::load(Arc::clone(fleet))?;
        if cache.is_empty() {
            tracing::info!("to let nodes in, run `gpuvitals token create join` with this --db");
        }
        Ok(Self(Some(Secured {
            tls: Tls::new(&authority, security, addresses)?.into(),
            cache: cache.into(),
            enrolments: Enrolments::new(Arc::clone(fleet), authority, security),
        })))
    }

    pub(crate) fn is_secured(&self) -> bool {
        self.0.is_some()
    }

    /// Adds enrolment to the services, and cuts off whoever loses a credential, until `stop`.
    pub(crate) fn add_enrolment(&self, services: Routes, stop: &CancellationToken) -> Routes {
        let Some(Secured { cache, enrolments, .. }) = &self.0 else { return services };
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(Arc::clone(cache).disconnect_invalid()),
        );
        let service = EnrolmentServiceServer::new(enrolments.clone());
        services.add_service(service.max_decoding_message_size(enrolment::LARGEST_REQUEST))
    }

    pub(crate) fn connections<S>(
        &self,
        port: Port,
        sockets: S,
    ) -> impl Stream<Item = io::Result<Connection>> + use<S>
    where
        S: Stream<Item = io::Result<TcpStream>> + Send + Unpin + 'static,
    {
        listener::accept(sockets, self.0.as_ref().map(|secured| Arc::clone(&secured.tls)), port)
    }

    /// The layer for a server of [`Self::connections`].
    pub(crate) fn auth<S>(
        &self,
        port: Port,
        site: &Site,
    ) -> impl tower::Layer<S, Service = AuthService<S>> + Clone + use<S> {
        let cache = self.0.as_ref().map(|secured| Arc::clone(&secured.cache));
        let site = Arc::new(site.clone());
        tower::layer::layer_fn(move |inner| AuthService {
            inner,
            port,
            cache: cache.clone(),
            site: Arc::clone(&site),
        })
    }
}
