//! Creates, lists and revokes credentials. It touches only the store, so it works the same behind
//! a collector and with `--db`.

use std::{sync::Arc, time::Duration};

use gpuvitals_client::Token;
use gpuvitals_proto::{
    limits,
    v1::{
        CreateTokenRequest, CreateTokenResponse, GetAuthorityRequest, GetAuthorityResponse,
        IdentitySummary, ListIdentitiesRequest, ListIdentitiesResponse, ListTokensRequest,
        ListTokensResponse, ReleaseIdentityRequest, ReleaseIdentityResponse, RevokeIdentityRequest,
        RevokeIdentityResponse, RevokeTokenRequest, RevokeTokenResponse, TokenSummary,
        credentials_service_server::{CredentialsService, CredentialsServiceServer},
    },
    word,
};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{SecurityError, authority::Authority, cache::KnownCredentials};
use crate::{
    Fleet,
    store::credentials::{Grant, Identity},
};

const LONGEST_LIFETIME: u64 = 100 * 365 * 24 * 3600;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Admin(Arc<Fleet>);

pub(crate) fn service(fleet: &Arc<Fleet>) -> CredentialsServiceServer<Admin> {
    CredentialsServiceServer::new(Admin(Arc::clone(fleet)))
        .max_decoding_message_size(4 * limits::NAME_BYTES)
}

impl Admin {
    async fn put(&self, grant: Grant) -> Result<TokenSummary, Status> {
        let put = self.0.with(move |fleet| {
            fleet.credentials().put_grant(&grant)?;
            Ok::<_, SecurityError>(summarise_token(&grant))
        });
        Ok(put.await?)
    }

    async fn amend(
        &self,
        node: String,
        even_if_unknown: bool,
        change: fn(Identity) -> Identity,
    ) -> Result<IdentitySummary, Status> {
        let amended = self.0.with(move |fleet| {
            let (is_known, mut changed) = (even_if_unknown || fleet.replica.knows(&node), None);
            let stored = fleet.credentials().amend_identity(&node, &mut |identity, _| {
                changed = (is_known
                    || identity.holder.is_some()
                    || identity.is_the_sites
                    || identity.revoked)
                    .then(|| change(identity));
                changed.clone()
            });
            stored.map_err(SecurityError::from)?;
            changed.ok_or_else(|| Status::not_found(format!("there is no node named {node:?}")))
        });
        let summary = summarise_identity(amended.await?);
        tracing::info!("node {:?} is {}", summary.node, summary.state);
        Ok(summary)
    }
}

#[tonic::async_trait]
impl CredentialsService for Admin {
    async fn create_token(&self, call: Request<CreateTokenRequest>) -> Answer<CreateTokenResponse> {
        let CreateTokenRequest { role, note, lifetime_seconds } = call.into_inner();
        let (role, created) = (word("role", &role)?, Timestamp::now());
        if lifetime_seconds.is_some_and(|seconds| !(1..=LONGEST_LIFETIME).contains(&seconds)) {
            return Err(Status::invalid_argument("a token lasts from a second to 100 years"));
        }
        let expires = lifetime_seconds.map(|seconds| created + Duration::from_secs(seconds));
        let authority = self.0.with(|fleet| Authority::of(fleet.credentials())).await?;
        let secret = Token::generate(role, authority.fingerprint()).map_err(SecurityError::from)?;
        let grant = Grant { hash: secret.hash(), role, note, created, expires, revoked: false };
        let token = self.put(grant).await?;
        tracing::info!("created token {}, of role {role}", token.id);
        Ok(CreateTokenResponse { secret: secret.reveal().into(), token: Some(token) }.into())
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let mut grants =
            Vec::from_iter(self.0.with(KnownCredentials::read).await?.grants.into_values());
        grants.sort_by_key(|grant| grant.created);
        Ok(ListTokensResponse { tokens: grants.iter().map(summarise_token).collect() }.into())
    }

    async fn revoke_token(&self, call: Request<RevokeTokenRequest>) -> Answer<RevokeTokenResponse> {
        let id = call.into_inner().id;
        let mut grants = self.0.with(KnownCredentials::read).await?.grants.into_values();
        // The id is not repeated: it may be a token, given by mistake.
        let unknown = || Status::not_found("no token has that id; see `gpuvitals token list`");
        let grant = grants.find(|grant| grant.id() == id).ok_or_else(unknown)?;
        let token = self.put(Grant { revoked: true, ..grant }).await?;
        tracing::info!("revoked token {id}");
        Ok(RevokeTokenResponse { token: Some(token) }.into())
    }

    async fn list_identities(
        &self,
        _: Request<ListIdentitiesRequest>,
    ) -> Answer<ListIdentitiesResponse> {
        let identities = self.0.with(KnownCredentials::read).await?.identities.into_values();
        let mut identities = Vec::from_iter(identities.map(summarise_identity));
        identities.sort_by(|left, right| left.node.cmp(&right.node));
        Ok(ListIdentitiesResponse { identities }.into())
    }

    async fn revoke_identity(
        &self,
        call: Request<RevokeIdentityRequest>,
    ) -> Answer<RevokeIdentityResponse> {
        let RevokeIdentityRequest { node, even_if_unknown } = call.into_inner();
        let revoke = |identity| Identity { revoked: true, ..identity };
        let identity = Some(self.amend(node, even_if_unknown, revoke).await?);
        Ok(RevokeIdentityResponse { identity }.into())
    }

    async fn release_identity(
        &self,
        call: Request<ReleaseIdentityRequest>,
    ) -> Answer<ReleaseIdentityResponse> {
        let release =
            |identity| Identity { holder: None, is_the_sites: false, revoked: false, ..identity };
        let identity = Some(self.amend(call.into_inner().node, false, release).await?);
        Ok(ReleaseIdentityResponse { identity }.into())
    }

    async fn get_authority(&self, _: Request<GetAuthorityRequest>) -> Answer<GetAuthorityResponse> {
        let authority = self.0.with(|fleet| Authority::of(fleet.credentials())).await?;
        Ok(GetAuthorityResponse { certificate: authority.pem }.into())
    }
}

fn state(revoked: bool, expires: Option<Timestamp>) -> &'static str {
    match expires {
        _ if revoked => "revoked",
        Some(expires) if expires <= Timestamp::now() => "expired",
        _ => "valid",
    }
}

fn summarise_token(grant: &Grant) -> TokenSummary {
    TokenSummary {
        id: grant.id(),
        role: grant.role.to_string(),
        note: grant.note.clone(),
        created: Some(grant.created.into()),
        expires: grant.expires.map(Into::into),
        state: state(grant.revoked, grant.expires).into(),
    }
}

fn summarise_identity(identity: Identity) -> IdentitySummary {
    let Identity { node, holder, is_the_sites, revoked, takeovers } = identity;
    let expires = holder.as_ref().map(|holder| holder.expires);
    let state = match (&holder, revoked) {
        (None, false) if is_the_sites => "site",
        (None, false) => "released",
        _ => state(revoked, expires),
    };
    IdentitySummary {
        node,
        state: state.into(),
        enrolled: holder.as_ref().map(|holder| holder.enrolled.into()),
        expires: expires.map(Into::into),
        token: holder.map(|holder| holder.token),
        takeovers,
    }
}
