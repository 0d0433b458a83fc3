//! What each call needs. Whatever is not listed needs the most, so nothing is open by accident.

use gpuvitals_client::Role;
use tonic::codegen::http::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Grpc,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Requirement {
    Nothing,
    /// A node's certificate. The handler must still ask whether it is the right node's.
    Node,
    /// A node's certificate, whose standing the handler judges.
    Renewal,
    Token(Role),
}

impl Port {
    pub(super) fn need(self, method: &Method, path: &str) -> Requirement {
        match self {
            Self::Grpc => listed_call(path).unwrap_or(Requirement::Token(Role::Admin)),
            Self::Http if ![Method::GET, Method::HEAD].contains(method) => {
                Requirement::Token(Role::Admin)
            }
            Self::Http if ["/healthz", "/readyz"].contains(&path) => Requirement::Nothing,
            Self::Http => Requirement::Token(Role::Read),
        }
    }
}

pub(super) fn listed_call(path: &str) -> Option<Requirement> {
    let (service, call) = path.strip_prefix('/')?.split_once('/')?;
    let role = match (service.strip_prefix("gpuvitals.v1.").unwrap_or(service), call) {
        ("grpc.health.v1.Health", _) => return Some(Requirement::Nothing),
        ("IngestService", "Report" | "Submit") => return Some(Requirement::Node),
        ("EnrolmentService", "Renew") => return Some(Requirement::Renewal),
        ("EnrolmentService", "Enrol") => Role::Join,

        ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _)
        | ("FindingsService", "ListFindings" | "GetFinding" | "ListRollouts" | "AskGate")
        | ("NodesService", "ListNodes" | "GetNode")
        | ("HistoryService", "GetHistory" | "ListOutliers" | "GetReport")
        | ("TransferService", "Export")
        | ("CredentialsService", "GetAuthority") => Role::Read,

        ("FindingsService", "Acknowledge")
        | ("NodesService", "Retest" | "Retire" | "Silence")
        | ("TransferService", "Import" | "UndoImport") => Role::Operate,

        ("CredentialsService", _) => Role::Admin,
        _ => return None,
    };
    Some(Requirement::Token(role))
}

/// An open collector refuses these: what anybody made there would hold once it was secured.
pub(super) fn concerns_credentials(path: &str) -> bool {
    ["/gpuvitals.v1.CredentialsService/", "/gpuvitals.v1.EnrolmentService/"]
        .iter()
        .any(|service| path.starts_with(service))
}
