//! The transfer service. Records wait on a spill, so that a slow client never holds the store.

use std::{io, ops::ControlFlow, pin::Pin, sync::Arc};

use gpuvitals_model::Record;
use gpuvitals_proto::{
    limits,
    v1::{
        ExportRequest, ExportResponse, ImportRequest, ImportResponse, PackedRecord,
        UndoImportRequest, UndoImportResponse,
        transfer_service_server::{TransferService, TransferServiceServer},
    },
};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};
use xxhash_rust::xxh3::Xxh3Default;

use super::{SpillReader, SpillWriter};
use crate::{Fleet, Imported, Undone, store::ImportId};

const MOST_DAMAGE_NAMED: usize = 10_000;

pub(crate) struct Transfer(Arc<Fleet>);

pub(crate) fn service(fleet: &Arc<Fleet>) -> TransferServiceServer<Transfer> {
    TransferServiceServer::new(Transfer(Arc::clone(fleet)))
        .max_decoding_message_size(limits::MESSAGE_BYTES)
}

#[tonic::async_trait]
impl TransferService for Transfer {
    async fn import(
        &self,
        request: Request<Streaming<ImportRequest>>,
    ) -> Result<Response<ImportResponse>, Status> {
        let requests = request.into_inner().map(|it| it.map(|it| (it.record, it.last)));
        let (import, records) = receive(requests).await?;
        let Imported { added, merged, unchanged, too_old } =
            self.0.with(move |fleet| fleet.import(import, records.map(unpack))).await?;
        Ok(Response::new(ImportResponse { added, merged, unchanged, too_old }))
    }

    async fn undo_import(
        &self,
        request: Request<Streaming<UndoImportRequest>>,
    ) -> Result<Response<UndoImportResponse>, Status> {
        let requests = request.into_inner().map(|it| it.map(|it| (it.record, it.last)));
        let (import, records) = receive(requests).await?;
        let Undone { removed, restored, kept, absent, too_old } =
            self.0.with(move |fleet| fleet.undo_import(import, records.map(unpack))).await?;
        Ok(Response::new(UndoImportResponse { removed, restored, kept, absent, too_old }))
    }

    type ExportStream = Pin<Box<dyn Stream<Item = Result<ExportResponse, Status>> + Send>>;

    async fn export(
        &self,
        _: Request<ExportRequest>,
    ) -> Result<Response<Self::ExportStream>, Status> {
        let (records, damage) = self.0.with(copy_out).await?;
        let damage = damage.into_iter().map(|damage| Ok(ExportResponse { record: None, damage }));
        let records = records.map(|packed| {
            Ok(ExportResponse { record: Some(packed.map_err(no_room)?), damage: String::new() })
        });
        Ok(Response::new(Box::pin(tokio_stream::iter(records.chain(damage)))))
    }
}

/// Each request is a record, and whether it is the last.
async fn receive(
    mut requests: impl Stream<Item = Result<(Option<PackedRecord>, bool), Status>> + Unpin,
) -> Result<(ImportId, SpillReader), Status> {
    let (mut spill, mut hasher) = (SpillWriter::new().map_err(no_room)?, Xxh3Default::new());
    while let Some((record, last)) = requests.try_next().await? {
        if let Some(packed) = record {
            hasher.update(&packed.record_id()?.0);
            hasher.update(&packed.record);
            spill.push(&packed).map_err(no_room)?;
        }
        if last {
            let import = ImportId(hasher.digest128().to_be_bytes());
            return Ok((import, spill.rewind().map_err(no_room)?));
        }
    }
    Err(Status::aborted("the request was cut short, and nothing was changed"))
}

fn unpack(packed: io::Result<PackedRecord>) -> Result<Record, Status> {
    Ok(packed.map_err(no_room)?.unpack()?)
}

/// The sound records, and what is damaged.
fn copy_out(fleet: &Fleet) -> Result<(SpillReader, Vec<String>), Status> {
    let (mut spill, mut written) = (SpillWriter::new().map_err(no_room)?, Ok(()));
    let (mut named, mut unnamed) = (Vec::new(), 0_u64);
    fleet.records(&mut |checked| {
        match checked {
            Ok(packed) => written = spill.push(&packed),
            Err(damage) if named.len() < MOST_DAMAGE_NAMED => named.push(damage.to_string()),
            Err(_) => unnamed += 1,
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    named.extend((unnamed > 0).then(|| format!("{unnamed} more are damaged, and were left out")));
    Ok((written.and_then(|()| spill.rewind()).map_err(no_room)?, named))
}

fn no_room(error: io::Error) -> Status {
    Status::resource_exhausted(error.to_string())
}
