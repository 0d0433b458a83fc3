//! The findings service.

use std::sync::Arc;

use gpuvitals_model::{
    finding::{Acknowledgement, Advisory, Filter, Finding},
    rollout::GateQuery,
};
use gpuvitals_proto::v1::{
    AcknowledgeRequest, AcknowledgeResponse, AskGateRequest, AskGateResponse, GetFindingRequest,
    GetFindingResponse, ListFindingsRequest, ListFindingsResponse, ListRolloutsRequest,
    ListRolloutsResponse, findings_service_server::FindingsService,
};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{Answer, read};
use crate::{Fleet, Snapshot};

pub(super) struct Findings(pub(super) Arc<Fleet>);

fn find<'s>(snapshot: &'s Snapshot, id: &str) -> Result<&'s Finding, Status> {
    snapshot.analysis.finding(&id.trim().to_ascii_lowercase()).ok_or_else(|| {
        let id: String = id.chars().take(100).collect();
        Status::not_found(format!("there is no finding {id:?}, or the evidence no longer supports it; `gpuvitals regressions` lists them"))
    })
}

#[tonic::async_trait]
impl FindingsService for Findings {
    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Answer<ListFindingsResponse> {
        let filter = Filter::try_from(request.into_inner())?;
        read(&self.0, move |_, snapshot| {
            let advisories = snapshot
                .analysis
                .advisories()
                .iter()
                .filter(|advisory: &&Advisory| filter.admits_advisory(advisory));
            Ok(ListFindingsResponse {
                findings: snapshot.analysis.list(&filter).into_iter().map(Into::into).collect(),
                advisories: advisories.cloned().map(Into::into).collect(),
                warning: snapshot.unknown_in(&filter),
                as_of: Some(snapshot.now().into()),
            })
        })
        .await
    }

    async fn get_finding(&self, request: Request<GetFindingRequest>) -> Answer<GetFindingResponse> {
        let id = request.into_inner().id;
        let get = move |fleet: &Fleet| {
            let snapshot = fleet.snapshot()?;
            let finding = Some(fleet.with_readings(&snapshot, find(&snapshot, &id)?).into());
            Ok::<_, Status>(GetFindingResponse { finding, as_of: Some(snapshot.now().into()) })
        };
        self.0.with(get).await.map(Response::new)
    }

    async fn list_rollouts(&self, _: Request<ListRolloutsRequest>) -> Answer<ListRolloutsResponse> {
        read(&self.0, |_, snapshot| {
            let rollouts = snapshot.analysis.rollouts().iter().cloned().map(Into::into).collect();
            Ok(ListRolloutsResponse { rollouts, as_of: Some(snapshot.now().into()) })
        })
        .await
    }

    async fn ask_gate(&self, request: Request<AskGateRequest>) -> Answer<AskGateResponse> {
        let query = GateQuery::try_from(request.into_inner())?;
        read(&self.0, move |_, snapshot| {
            Ok(AskGateResponse {
                gate: Some(snapshot.analysis.gate(&query).into()),
                heeds_nodes: true,
            })
        })
        .await
    }

    async fn acknowledge(
        &self,
        request: Request<AcknowledgeRequest>,
    ) -> Answer<AcknowledgeResponse> {
        let author = super::author(&request, &request.get_ref().author);
        let AcknowledgeRequest { id, note, withdraw, .. } = request.into_inner();
        if !withdraw {
            super::note(&note, "the finding is accepted")?;
        }
        let acknowledge = move |fleet: &Fleet| {
            let current = || {
                Ok::<_, Status>(Finding {
                    evidence: None,
                    ..find(&*fleet.refresh()?, &id)?.clone()
                })
            };
            let finding = current()?;
            if withdraw {
                fleet.withdraw_acknowledgement(&finding.id)?;
                // Others may cover it under the ids that it had before.
                while let Some(earlier) = current()?.acknowledged {
                    fleet.withdraw_acknowledgement(&earlier.finding)?;
                }
            } else {
                let accepted = Acknowledgement::of(&finding, note.trim(), Timestamp::now());
                fleet.acknowledge(&Acknowledgement { author, ..accepted })?;
            }
            Ok::<_, Status>(AcknowledgeResponse { finding: Some(current()?.into()) })
        };
        self.0.with(acknowledge).await.map(Response::new)
    }
}
