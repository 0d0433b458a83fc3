//! The layer that every request passes before it is routed, and before its body is read.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use gpuvitals_client::Token;
use serde_json::json;
use tonic::{
    Status,
    body::Body,
    codegen::{
        BoxFuture, Service,
        http::{
            HeaderMap, HeaderValue, Request, Response, StatusCode, header, request::Parts,
            uri::Authority,
        },
    },
};

use super::{
    Caller, Port,
    cache::CredentialCache,
    caller::AuthError,
    listener::Peer,
    policy::{self, Requirement},
};
use crate::{lock, site::Site, web};

/// So that strangers cannot flood the log.
const WARN_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct AuthService<S> {
    pub(super) inner: S,
    pub(super) port: Port,
    /// None when no credentials are asked for.
    pub(super) cache: Option<Arc<CredentialCache>>,
    pub(super) site: Arc<Site>,
}

impl<S> Service<Request<Body>> for AuthService<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // It is the original that is ready, and not its clone.
        let spare = self.clone();
        let Self { mut inner, port, cache, site } = std::mem::replace(self, spare);
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            if let Some(refusal) = misdirected(&site, &head).filter(|_| port == Port::Http) {
                return Ok(refusal);
            }
            match identify(cache.as_deref(), port, &head).await {
                Ok(caller) => {
                    caller.map(|caller| head.extensions.insert(caller));
                    inner.call(Request::from_parts(head, body)).await
                }
                Err(refusal) => {
                    log(&head, &refusal);
                    Ok(error_response(port, &head.headers, refusal))
                }
            }
        })
    }
}

/// The answer to an HTTP request that was not meant for this port, or not for this collector.
fn misdirected(site: &Site, request: &Parts) -> Option<Response<Body>> {
    let header = |name| request.headers.get(name).map(HeaderValue::as_bytes);
    if header(header::CONTENT_TYPE).is_some_and(|it| it.starts_with(b"application/grpc")) {
        return Some(
            Status::unavailable("this is its HTTP port; give its gRPC port, which is --listen")
                .into_http(),
        );
    }
    let named = header(header::HOST)
        .map(Authority::try_from)
        .or_else(|| request.uri.authority().cloned().map(Ok))?;
    let is_open_to_all =
        Port::Http.need(&request.method, request.uri.path()) == Requirement::Nothing;
    if site.is_secured || is_open_to_all || named.is_ok_and(|it| site.answers_to(it.host())) {
        return None;
    }
    let words = "this collector asks for no credentials, and so answers only to its own names; \
                 add this one with --public-url or --tls-name";
    let mut response = Response::new(Body::new(json!({ "error": words }).to_string()));
    *response.status_mut() = StatusCode::FORBIDDEN;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Some(response)
}

/// Gives no caller for what is open to all.
pub(super) async fn identify(
    cache: Option<&CredentialCache>,
    port: Port,
    request: &Parts,
) -> Result<Option<Caller>, AuthError> {
    let path = request.uri.path();
    let Some(cache) = cache else {
        let is_allowed = !policy::concerns_credentials(path);
        return is_allowed.then_some(Some(Caller::Anyone)).ok_or(AuthError::Unsecured);
    };
    let need = port.need(&request.method, path);
    let role = match need {
        Requirement::Nothing => return Ok(None),
        Requirement::Node | Requirement::Renewal => None,
        Requirement::Token(role) => Some(role),
    };
    // A local proxy or scraper may do without TLS. Our own clients send no token without it.
    let peer = request.extensions.get::<Arc<Peer>>();
    let peer = peer.filter(|peer| peer.is_encrypted || (port == Port::Http && peer.is_local));
    let peer = peer.ok_or(AuthError::PlainText)?;
    let caller = match role {
        None => Caller::Node(peer.certificate.clone()?),
        Some(role) => {
            let text = presented_token(&request.headers).ok_or(AuthError::NoToken(role))?;
            Caller::Bearer(Token::parse(&text).ok_or(AuthError::UnknownToken)?.hash())
        }
    };
    if need != Requirement::Renewal {
        cache.admit(peer, &caller, role).await?;
    }
    Ok(Some(caller))
}

/// A bearer token, or for browsers the password under any user's name.
fn presented_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return scheme.eq_ignore_ascii_case("bearer").then(|| value.to_owned());
    }
    let login = BASE64_STANDARD.decode(value.trim()).ok()?;
    Some(String::from_utf8_lossy(&login).split_once(':')?.1.to_owned())
}

fn error_response(port: Port, asked: &HeaderMap, refusal: AuthError) -> Response<Body> {
    if port == Port::Grpc {
        return Status::from(refusal).into_http();
    }
    let accepted = asked.get(header::ACCEPT).and_then(|types| types.to_str().ok());
    let is_a_browser = accepted.is_some_and(|types| types.contains("text/html"));
    let code = match refusal {
        // Only this makes a browser forget the password and ask for another.
        AuthError::WrongRole { .. } if is_a_browser => StatusCode::UNAUTHORIZED,
        // A browser must not ask for a password that it would send in the clear.
        AuthError::PlainText | AuthError::WrongRole { .. } => StatusCode::FORBIDDEN,
        AuthError::Unchecked => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNAUTHORIZED,
    };
    let (media_type, body) = match is_a_browser {
        true => ("text/html; charset=utf-8", web::sign_in(&refusal.to_string())),
        false => ("application/json", json!({ "error": refusal.to_string() }).to_string()),
    };
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    if code == StatusCode::UNAUTHORIZED {
        for challenge in [r#"Basic realm="gpuvitals""#, r#"Bearer realm="gpuvitals""#] {
            headers.append(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
    }
    response
}

/// Without the path, where a careless caller may have put a token.
fn log(request: &Parts, refusal: &AuthError) {
    static WARNED: Mutex<Option<Instant>> = Mutex::new(None);
    let Some(peer) = request.extensions.get::<Arc<Peer>>() else { return };
    let mut warned = lock(&WARNED);
    if warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
        *warned = Some(Instant::now());
        tracing::warn!("refused {}: {refusal}", peer.address);
    } else {
        tracing::debug!("refused {}: {refusal}", peer.address);
    }
}
