//! Gives nodes their certificates. A name has one holder at a time, and a join token takes it from
//! that holder only once its agent has been gone for a while, as after a reimaging. It never
//! takes one from a site's certificate.

use std::{sync::Arc, time::Duration};

use gpuvitals_client::Fingerprint;
use gpuvitals_proto::v1::{
    self, EnrolRequest, EnrolResponse, Hello, RenewRequest, RenewResponse,
    enrolment_service_server::EnrolmentService,
};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{
    Caller, Security, SecurityError,
    authority::{Authority, RequestedKey},
    caller::AuthError,
    listener::Peer,
};
use crate::{
    Fleet,
    store::{
        FleetKind,
        credentials::{Grant, Holder, Identity},
    },
};

pub(super) const LARGEST_REQUEST: usize = 16 << 10;
/// Each is a commit, and a new fleet must not crowd out the records of the old one.
const AT_ONCE: usize = 2;

#[derive(Clone)]
pub(super) struct Enrolments {
    fleet: Arc<Fleet>,
    authority: Arc<Authority>,
    turns: Arc<Semaphore>,
    lifetime: Duration,
    name_hold: Option<Duration>,
}

/// How the holder of a name stands against a machine that asks for it.
#[derive(Clone, Copy)]
pub(super) struct NameClaim {
    /// The key of the certificate that the applicant presented.
    pub(super) presented: Option<Fingerprint>,
    pub(super) is_connected: bool,
    pub(super) heard: Option<Timestamp>,
    pub(super) name_hold: Option<Duration>,
}

/// The identity once `applicant` has enrolled.
pub(super) fn enrolled(
    identity: Identity,
    applicant: Holder,
    NameClaim { presented, is_connected, heard, name_hold }: NameClaim,
) -> Result<Identity, AuthError> {
    if identity.revoked {
        return Err(AuthError::RevokedNode(identity.node));
    }
    let is_held = match (&identity.holder, name_hold) {
        (Some(holder), _) if [Some(applicant.key), presented].contains(&Some(holder.key)) => {
            return Ok(Identity { holder: Some(applicant), ..identity });
        }
        (None, _) => identity.is_the_sites,
        (Some(_), None) => true,
        (Some(_), Some(hold)) => {
            let gone = |heard| Duration::try_from(applicant.enrolled.duration_since(heard));
            heard.is_some_and(|heard| gone(heard).unwrap_or_default() < hold)
        }
    };
    if is_held || is_connected {
        return Err(AuthError::NameTaken(identity.node));
    }
    let takeovers = identity.takeovers.saturating_add(identity.holder.is_some().into());
    Ok(Identity { holder: Some(applicant), takeovers, ..identity })
}

/// The identity once the key `old` has asked for `new`. Of two copies of a key, only one gets on.
pub(super) fn renewed(
    mut identity: Identity,
    (old, new): (Fingerprint, Fingerprint),
    expires: Timestamp,
) -> Result<Identity, AuthError> {
    match &mut identity.holder {
        _ if identity.revoked => return Err(AuthError::RevokedNode(identity.node)),
        Some(holder) if holder.key == new && (old == new || holder.former_key == Some(old)) => {
            holder.expires = expires;
        }
        Some(holder) if holder.key == old => {
            (holder.former_key, holder.key, holder.expires) = (Some(old), new, expires);
        }
        _ => return Err(AuthError::Replaced(identity.node)),
    }
    Ok(identity)
}

impl Enrolments {
    pub(super) fn new(fleet: Arc<Fleet>, authority: Authority, security: &Security) -> Self {
        let Security { lifetime, name_hold, .. } = *security;
        let turns = Semaphore::new(AT_ONCE).into();
        Self { fleet, authority: authority.into(), turns, lifetime, name_hold }
    }

    /// `decide` is given the identity, when its agent was last heard, and the time of expiry.
    async fn issue(
        &self,
        node: String,
        key: RequestedKey,
        decide: impl Fn(Identity, Option<Timestamp>, Timestamp) -> Result<Identity, AuthError>
        + Send
        + 'static,
    ) -> Result<v1::NodeCertificate, Status> {
        let _turn = self.turns.acquire().await;
        let (authority, lifetime) = (Arc::clone(&self.authority), self.lifetime);
        let issued = self.fleet.with(move |fleet| {
            let after = |span| Timestamp::now().checked_add(span).unwrap_or(Timestamp::MAX);
            let (renew_at, expires) = (after(lifetime / 3), after(lifetime));
            let certificate = authority.certify_node(&node, &key, expires)?;
            let mut refusal = None;
            let stored = fleet.credentials().amend_identity(&node, &mut |identity, heard| {
                decide(identity, heard, expires).map_err(|why| refusal = Some(why)).ok()
            });
            stored.map_err(SecurityError::from)?;
            if let Some(refusal) = refusal {
                tracing::warn!("gave no certificate: {refusal}");
                return Err(Status::from(refusal));
            }
            let (authority, renew_at) = (authority.fingerprint().into(), Some(renew_at.into()));
            Ok(v1::NodeCertificate { certificate, authority, renew_at })
        });
        issued.await
    }
}

#[tonic::async_trait]
impl EnrolmentService for Enrolments {
    async fn enrol(
        &self,
        request: Request<EnrolRequest>,
    ) -> Result<Response<EnrolResponse>, Status> {
        let (Caller::Bearer(token), Some(peer)) =
            (Caller::of(&request)?, request.extensions().get::<Arc<Peer>>().cloned())
        else {
            return Err(AuthError::UnknownToken.into());
        };
        let EnrolRequest { node, signing_request, simulated } = request.into_inner();
        let node = Hello { node, ..Hello::default() }.checked()?.node;
        let requested = RequestedKey::read(signing_request)?;
        let kind = if simulated { FleetKind::Simulated } else { FleetKind::Real };
        if !self.fleet.admission.has_admitted(kind) {
            self.fleet.with(move |fleet| fleet.admit(kind)).await?;
        }

        // Until it has checked in again, it cannot know which names are in use.
        self.fleet.lease.check().map_err(crate::FleetError::from)?;
        let (fleet, name_hold) = (Arc::clone(&self.fleet), self.name_hold);
        let (key, token, address) = (requested.fingerprint(), Grant::id_of(token), peer.address);
        let presented = peer.certificate.as_ref().ok().and_then(|certificate| certificate.key);
        let decide = move |identity: Identity, heard: Option<Timestamp>, expires| {
            let contact = fleet.agents.contact(&identity.node);
            let is_connected = contact.is_some_and(|contact| contact.connected);
            let heard = heard.max(contact.map(|contact| contact.presumed));
            let (token, now, before) = (token.clone(), Timestamp::now(), identity.takeovers);
            let applicant = Holder { key, former_key: None, token, enrolled: now, expires };
            let claim = NameClaim { presented, is_connected, heard, name_hold };
            enrolled(identity, applicant, claim).inspect(|Identity { node, takeovers, .. }| {
                if simulated {
                    tracing::debug!("enrolled simulated node {node:?}");
                } else if *takeovers > before {
                    tracing::warn!("node {node:?} has passed to a new key, from {address}");
                } else {
                    tracing::info!("enrolled node {node:?}, from {address}");
                }
            })
        };
        let certificate = Some(self.issue(node, requested, decide).await?);
        Ok(Response::new(EnrolResponse { certificate }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let (Caller::Node(own), Some(peer)) =
            (Caller::of(&request)?, request.extensions().get::<Arc<Peer>>().cloned())
        else {
            return Err(AuthError::NoCertificate.into());
        };
        let (Some(shown), Some(node)) = (own.key, own.names.first().cloned()) else {
            return Err(Status::failed_precondition("a site's certificate is the site's to renew"));
        };
        let requested = RequestedKey::read(request.into_inner().signing_request)?;
        let new = requested.fingerprint();
        let decide = move |identity: Identity, _, expires| {
            let (old, at) = peer.current_key(&own, identity.holder.as_ref());
            if at <= Timestamp::now() {
                return Err(AuthError::ExpiredCertificate { node: identity.node, at });
            }
            let old = old.unwrap_or(shown);
            renewed(identity, (old, new), expires).inspect(|_| peer.follow_renewal(old, new))
        };
        let certificate = Some(self.issue(node, requested, decide).await?);
        Ok(Response::new(RenewResponse { certificate }))
    }
}
