//! The nodes service.

use std::sync::Arc;

use gpuvitals_proto::v1::{
    GetNodeRequest, GetNodeResponse, ListNodesRequest, ListNodesResponse, RetestRequest,
    RetestResponse, RetireRequest, RetireResponse, nodes_service_server::NodesService,
};
use jiff::Timestamp;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{retest, unknown_node};
use crate::Fleet;

pub(super) struct Nodes(pub(super) Arc<Fleet>);

#[tonic::async_trait]
impl NodesService for Nodes {
    async fn list_nodes(
        &self,
        request: Request<ListNodesRequest>,
    ) -> Result<Response<ListNodesResponse>, Status> {
        let ListNodesRequest { with_gpus, worst } = request.into_inner();
        let list = move |fleet: &Fleet| {
            let snapshot = fleet.snapshot()?;
            let (nodes, unlisted) = match (worst, with_gpus) {
                (0, true) => (fleet.nodes(&snapshot).collect(), Default::default()),
                (0, false) => (fleet.nodes_in_brief(&snapshot).collect(), Default::default()),
                _ => fleet.worst_nodes(&snapshot, worst as usize),
            };
            Ok::<_, Status>(ListNodesResponse {
                nodes: nodes.into_iter().map(Into::into).collect(),
                as_of: Some(snapshot.now().into()),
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
                fleet.any_node(&snapshot, &name)?.ok_or_else(|| unknown_node(&name))?;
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
        let retired = self.0.with(Fleet::retired).await?;
        let responses = retest::start(&self.0, request.into_inner(), &retired)?;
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
            if let Some(unknown) = nodes.iter().find(|node| !fleet.replica.knows(node)) {
                return Err(unknown_node(unknown));
            }
            let connected =
                |node: &&String| fleet.agents.contact(node).is_some_and(|it| it.connected);
            if let Some(node) = nodes.iter().find(connected).filter(|_| !undo) {
                let words = format!("the agent of node {node:?} is connected; stop it first");
                return Err(Status::failed_precondition(words));
            }
            fleet.set_retired(&nodes, (!undo).then(Timestamp::now))?;
            Ok(RetireResponse { retired: fleet.retired()?.into_iter().collect() })
        };
        self.0.with(retire).await.map(Response::new)
    }
}
