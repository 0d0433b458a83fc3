//! A running collector: its listeners, its services and its orderly end.

use std::{error::Error, io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use gpuvitals_client::ping_period;
use jiff::Timestamp;
use tokio::{net::TcpSocket, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    Bounds, Export, ExportError, Fleet, FleetError, IfMissing, background,
    export::Exporters,
    ingest::{Ingest, Writer},
    peers::{self, Member},
    query,
    security::{AccessControl, Port, Security, SecurityError},
    site::{PublicUrl, Site},
    web,
};

const CHECK_HEALTH_EVERY: Duration = Duration::from_millis(250);
/// How long calls that are under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(3);
/// After a restart the whole fleet connects at once.
const BACKLOG: u32 = 4096;
/// What one stream may have sent and the collector not yet read.
const STREAM_BUFFER: u32 = 256 << 10;
const STREAMS_A_CONNECTION: u32 = 100;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A SQLite file, or a `postgres://` URL.
    pub database: PathBuf,
    /// For gRPC. With port 0 the system chooses one.
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub public_url: Option<PublicUrl>,
    pub bounds: Bounds,
    /// Lets simulated and real records into one database.
    pub allow_simulated: bool,
    pub security: Security,
    pub export: Export,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("cannot listen on {address}: {reason}; choose another address with {flag}")]
    Listen { address: SocketAddr, flag: &'static str, reason: io::Error },
    #[error("the collector failed")]
    Failed(#[source] Box<dyn Error + Send + Sync>),
}

fn failed(error: impl Error + Send + Sync + 'static) -> ServeError {
    ServeError::Failed(error.into())
}

/// Its ports are bound and its database is open. Callers wait until [`Collector::serve`] runs.
pub struct Collector {
    fleet: Arc<Fleet>,
    access: AccessControl,
    exporters: Exporters,
    /// None if the store takes only one collector.
    member: Option<Member>,
    grpc: (TcpIncoming, SocketAddr),
    http: (TcpIncoming, SocketAddr),
}

impl Collector {
    pub async fn bind(settings: Settings) -> Result<Self, ServeError> {
        let grpc = listen(settings.listen, "--listen")?;
        let http = listen(settings.http, "--http")?;
        let exporters = Exporters::open(settings.export, http.1)?;
        let (addresses, security) = ([grpc.1, http.1], settings.security);
        let open = move || {
            let fleet = Fleet::open(&settings.database, IfMissing::Create)?.within(settings.bounds);
            let site = Site::new(
                settings.public_url,
                addresses,
                &security.names,
                security.applies(&addresses),
                &settings.database,
            );
            let fleet = Arc::new(fleet.mixing_kinds(settings.allow_simulated).at(site));
            let access = AccessControl::new(&fleet, &security, &addresses)?;
            let member = Member::join(&fleet)?;
            if member.is_none() {
                fleet.agents.excuse_downtime(fleet.contacts_saved()?, Timestamp::now());
            }
            Ok::<_, ServeError>((fleet, access, member))
        };
        let (fleet, access, member) = tokio::task::spawn_blocking(open).await.map_err(failed)??;
        Ok(Self { fleet, access, exporters, member, grpc, http })
    }

    /// Of both its URLs.
    pub fn scheme(&self) -> &'static str {
        if self.access.is_secured() { "https" } else { "http" }
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc.1
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http.1
    }

    /// Serves until `stop`. Then it acknowledges what it has taken in, and saves its checkpoints.
    pub async fn serve(self, stop: CancellationToken) -> Result<(), ServeError> {
        let Self { fleet, access, exporters, member, grpc: (grpc, _), http: (http, _) } = self;
        let (grpc, http) =
            (access.connections(Port::Grpc, grpc), access.connections(Port::Http, http));
        let stop = stop.child_token();
        let writer = Writer::start(Arc::clone(&fleet)).map_err(failed)?;
        let (metrics, export) = exporters.start(&fleet, writer.clone(), stop.clone());
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(gpuvitals_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (reporter, health) = tonic_health::server::health_reporter();
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(report_health(reporter, writer.clone())),
        );
        let services = query::services(&fleet)
            .add_service(Ingest::service(Arc::clone(&fleet), writer.clone(), stop.clone()))
            .add_service(health)
            .add_service(reflection().build_v1().map_err(failed)?)
            .add_service(reflection().build_v1alpha().map_err(failed)?);
        let grpc = Server::builder()
            // An agent's own heartbeats and pings come sooner, so a live one is never pinged.
            .http2_keepalive_interval(Some(2 * ping_period()))
            .http2_keepalive_timeout(Some(ping_period()))
            .initial_stream_window_size(STREAM_BUFFER)
            .max_concurrent_streams(STREAMS_A_CONNECTION)
            .layer(access.auth(Port::Grpc, &fleet.site))
            .add_routes(access.add_enrolment(services, &stop))
            .serve_with_incoming_shutdown(grpc, stop.cancelled());
        let pages = web::router(Arc::clone(&fleet), move || writer.is_working());
        let http = Server::builder()
            .accept_http1(true)
            .layer(access.auth(Port::Http, &fleet.site))
            .add_routes(Routes::from(pages.merge(metrics)))
            .serve_with_incoming_shutdown(http, stop.cancelled());

        let background = tokio::spawn(background::run(Arc::clone(&fleet), stop.clone()));
        let export = tokio::spawn(export);
        let peers = tokio::spawn(peers::run(member, Arc::clone(&fleet), stop.clone()));
        let served = tokio::select! {
            served = async { tokio::try_join!(grpc, http) } => served.map(drop).map_err(failed),
            () = async { stop.cancelled().await; sleep(GRACE).await } => Ok(()),
        };
        stop.cancel();
        let leads = fleet.lease.leads();
        background.await.map_err(failed)?;
        peers.await.map_err(failed)??;
        if leads {
            tokio::task::spawn_blocking(move || fleet.save_all()).await.map_err(failed)??;
        }
        export.await.map_err(failed)?;
        served
    }
}

/// Makes gRPC's health service say what `/readyz` says.
async fn report_health(reporter: HealthReporter, writer: Writer) {
    let mut was_working = true;
    loop {
        sleep(CHECK_HEALTH_EVERY).await;
        if writer.is_working() != was_working {
            was_working = !was_working;
            let status =
                if was_working { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status("", status).await;
        }
    }
}

fn listen(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpIncoming, SocketAddr), ServeError> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((TcpIncoming::from(socket.listen(BACKLOG)?).with_nodelay(Some(true)), bound))
    };
    bind().map_err(|reason| ServeError::Listen { address, flag, reason })
}
