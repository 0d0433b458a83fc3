//! Why an HTTP request failed. The API shows it as JSON, and the page as HTML.

use axum::http::StatusCode;

use crate::FleetError;

#[derive(Debug)]
pub(super) struct HttpError {
    pub(super) code: StatusCode,
    pub(super) message: String,
}

impl HttpError {
    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self { code: StatusCode::BAD_REQUEST, message: message.to_string() }
    }

    pub(super) fn not_found(message: impl ToString) -> Self {
        Self { code: StatusCode::NOT_FOUND, message: message.to_string() }
    }

    pub(super) fn unavailable(message: impl ToString) -> Self {
        Self { code: StatusCode::SERVICE_UNAVAILABLE, message: message.to_string() }
    }
}

impl From<FleetError> for HttpError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Invalid(_) => Self::bad_request(error),
            FleetError::NotFound(_) => Self::not_found(error),
            _ => Self::unavailable(error),
        }
    }
}
