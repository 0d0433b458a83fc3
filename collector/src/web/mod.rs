//! What a collector serves over HTTP: readiness, the fleet as JSON, and the page that shows it.
//! The JSON and the page read the same snapshots through the same filters.

mod api;
mod error;
mod page;
mod query;
mod selection;
mod summary;

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderValue, StatusCode, header},
    middleware::map_response,
    response::Response,
    routing::get,
};
pub(crate) use page::{links, sign_in};
use tower_http::{CompressionLevel, compression::CompressionLayer};

use crate::Fleet;

/// Nothing inline and nothing from elsewhere, so that markup could do no harm if it did get in.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'self'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";
/// Higher levels take much longer for a few percent.
const GZIP_LEVEL: i32 = 3;

pub(crate) fn router(
    fleet: Arc<Fleet>,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Router {
    let ready = async move || match is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "records cannot be stored; see the log\n"),
    };
    Router::new()
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(ready))
        .nest("/api", api::router())
        .merge(page::router())
        .with_state(fleet)
        .layer(map_response(harden))
        .layer(CompressionLayer::new().quality(CompressionLevel::Precise(GZIP_LEVEL)))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
