//! The gRPC status of each of the collector's errors. Only gRPC handlers convert to it.

use tonic::Status;

use crate::{fleet::FleetError, ingest::WriteError, security::SecurityError};

impl From<FleetError> for Status {
    fn from(error: FleetError) -> Self {
        let message = error.to_string();
        match error {
            FleetError::Store(_) => Self::unavailable(message),
            FleetError::Invalid(_) => Self::invalid_argument(message),
            FleetError::NotFound(_) => Self::not_found(message),
            FleetError::HoldsReal | FleetError::HoldsSimulated => {
                Self::failed_precondition(message)
            }
            FleetError::Panicked(_) => Self::internal(message),
        }
    }
}

impl From<SecurityError> for Status {
    fn from(error: SecurityError) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl From<WriteError> for Status {
    fn from(error: WriteError) -> Self {
        Self::unavailable(error.to_string())
    }
}
