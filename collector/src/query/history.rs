//! The history service.

use std::sync::Arc;

use gpuvitals_model::{
    CaseName,
    history::{HistoryQuery, OutlierQuery},
};
use gpuvitals_proto::v1::{
    GetHistoryRequest, GetHistoryResponse, GetReportRequest, GetReportResponse,
    ListOutliersRequest, ListOutliersResponse, history_service_server::HistoryService,
};
use tonic::Request;

use super::{Answer, read};
use crate::Fleet;

pub(super) struct Histories(pub(super) Arc<Fleet>);

#[tonic::async_trait]
impl HistoryService for Histories {
    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Answer<GetHistoryResponse> {
        let mut query = HistoryQuery::try_from(request.into_inner())?;
        query.case = query.case.as_deref().map(CaseName::new);
        read(&self.0, move |fleet, snapshot| {
            let history = Some(fleet.history(snapshot, &query)?.into());
            Ok(GetHistoryResponse { history, as_of: Some(snapshot.now().into()) })
        })
        .await
    }

    async fn list_outliers(
        &self,
        request: Request<ListOutliersRequest>,
    ) -> Answer<ListOutliersResponse> {
        let ListOutliersRequest { gpu_model, case, worst } = request.into_inner();
        let query = OutlierQuery { gpu_model, case: case.as_deref().map(CaseName::new) };
        read(&self.0, move |fleet, snapshot| {
            let all = fleet.outliers(snapshot, &query)?;
            let listed = all.iter().take(if worst == 0 { usize::MAX } else { worst as usize });
            let (gpus, compared) = (listed.cloned().map(Into::into).collect(), all.len() as u32);
            Ok(ListOutliersResponse { gpus, compared, as_of: Some(snapshot.now().into()) })
        })
        .await
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> Answer<GetReportResponse> {
        let subject = request.into_inner().subject;
        read(&self.0, move |fleet, snapshot| {
            let markdown = fleet.report(snapshot, &subject)?;
            Ok(GetReportResponse { markdown, as_of: Some(snapshot.now().into()) })
        })
        .await
    }
}
