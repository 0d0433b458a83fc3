//! The nodes service.

use std::sync::Arc;

use gpuvitals_model::{history::Silence, node::NodeFilter};
use gpuvitals_proto::v1::{
    GetNodeRequest, GetNodeResponse, ListNodesRequest, ListNodesResponse, RetestRequest,
    RetestResponse, RetireRequest, RetireResponse, SilenceRequest, SilenceResponse,
    nodes_service_server::NodesService,
};
use jiff::{SignedDuration, Timestamp};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::retest;
use crate::{Fleet, FleetError};

const LONGEST_SILENCE: SignedDuration = SignedDuration::from_hours(366 * 24);

pub(super) struct Nodes(pub(super) Arc<Fleet>);

#[tonic::async_trait]
impl NodesService for Nodes {
    async fn list_nodes(
        &self,
        request: Request<ListNodesRequest>,
    ) -> Result<Response<ListNodesResponse>, Status> {
        let ListNodesRequest { with_gpus, worst, filter } = request.into_inner();
        let filter = filter.map(NodeFilter::try_from).transpose()?;
        let list = move |fleet: &Fleet| {
            let snapshot = fleet.snapshot()?;
            let (nodes, unlisted) = match (&filter, worst, with_gpus) {
                (Some(filter), ..) => (fleet.select(&snapshot, filter)?, Default::default()),
                (None, 0, true) => (fleet.nodes(&snapshot).collect(), Default::default()),
                (None, 0, false) => (fleet.nodes_in_brief(&snapshot).collect(), Default::default()),
                _ => fleet.worst_nodes(&snapshot, worst as usize),
            };
            Ok::<_, Status>(ListNodesResponse {
                nodes: nodes.into_iter().map(Into::into).collect(),
                as_of: Some(snapshot.now().into()),
                filtered: filter.is_some(),
                unlisted: unlisted
                    .into_iter()
                    .map(|(health, nodes)| (health.to_string(), nodes))
                    .collect(),
            })
        };
        self.0.with(list).await.map(Response::new)
    }

    async fn get_node(
        &self,
        request: Request<GetNodeRequest>,
    ) -> Result<Response<GetNodeResponse>, Status> {
        let name = request.into_inner().name;
        let get = move |fleet: &Fleet| {
            let snapshot = fleet.snapshot()?;
            if snapshot.retired().contains(&name) {
                let words =
                    format!("node {name:?} is retired; `gpuvitals retire --undo` puts it back");
                return Err(Status::not_found(words));
            }
            let (node, history) =
                fleet.any_node(&snapshot, &name)?.ok_or_else(|| FleetError::unknown_node(&name))?;
            Ok::<_, Status>(GetNodeResponse {
                node: Some(node.into()),
                history: Some(history.into()),
                as_of: Some(snapshot.now().into()),
            })
        };
        self.0.with(get).await.map(Response::new)
    }

    type RetestStream = ReceiverStream<Result<RetestResponse, Status>>;

    async fn retest(
        &self,
        request: Request<RetestRequest>,
    ) -> Result<Response<Self::RetestStream>, Status> {
        let responses = retest::start(&self.0, request.into_inner()).await?;
        Ok(Response::new(ReceiverStream::new(responses)))
    }

    async fn retire(
        &self,
        request: Request<RetireRequest>,
    ) -> Result<Response<RetireResponse>, Status> {
        let RetireRequest { nodes, undo } = request.into_inner();
        let retire = move |fleet: &Fleet| {
            // Another process may have brought a node in.
            fleet.snapshot()?;
            let nodes = fleet.resolve(&nodes)?;
            let connected =
                |node: &&String| fleet.agents.contact(node).is_some_and(|it| it.connected);
            if let Some(node) = nodes.iter().find(connected).filter(|_| !undo) {
                let words = format!("the agent of node {node:?} is connected; stop it first");
                return Err(Status::failed_precondition(words));
            }
            fleet.set_retired(&nodes, (!undo).then(Timestamp::now))?;
            Ok(RetireResponse { retired: fleet.retired()?.into_iter().collect(), nodes })
        };
        self.0.with(retire).await.map(Response::new)
    }

    async fn silence(
        &self,
        request: Request<SilenceRequest>,
    ) -> Result<Response<SilenceResponse>, Status> {
        let author = super::author(&request, &request.get_ref().author);
        let SilenceRequest { nodes, seconds, note, .. } = request.into_inner();
        if seconds > LONGEST_SILENCE.as_secs() as u64 {
            return Err(Status::invalid_argument(
                "a silence lasts at most a year; retire a node that has gone",
            ));
        }
        let note =
            if seconds == 0 { "" } else { super::note(&note, "they are silenced")? }.to_owned();
        let silence = move |fleet: &Fleet| {
            let (before, mut nodes) = (fleet.refresh()?, fleet.resolve(&nodes)?);
            nodes.retain(|node| seconds > 0 || before.silences().of(node).is_some());
            if !nodes.is_empty() {
                let time = Timestamp::now();
                let until = Timestamp::from_second(time.as_second() + 1 + seconds as i64)
                    .ok()
                    .filter(|_| seconds > 0);
                fleet.silence(&Silence { nodes: nodes.clone(), time, until, note, author })?;
            }
            let silences = fleet.refresh()?.silences().in_force().map(Into::into).collect();
            Ok::<_, Status>(SilenceResponse { silences, nodes })
        };
        self.0.with(silence).await.map(Response::new)
    }
}
