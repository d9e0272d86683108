//! The program's endpoints of the infeed and outfeed queues.

use thunkscope_backend::PendingDownload;
use thunkscope_hlo::ArrayShape;
use thunkscope_model::{INFEED, OUTFEED, ThunkId};
use thunkscope_recorder::{SpanKind, WaitCause};

use super::{ExecResult, ExecutionTask};
use crate::leaves::{format_tuple, get_transfer_shapes};
use crate::queue::InFlightTransfer;
use crate::transfer::{ExternalPayload, PayloadBytes, QueueEntry, TransferError};
use crate::{CallbackHandler, arrays};

impl ExecutionTask<'_> {
    pub(super) async fn run_host_callback(&mut self, id: ThunkId) -> ExecResult {
        self.send_outfeed(id).await?;
        let shared = self.shared;
        if get_transfer_shapes(&shared.executable.program, id, INFEED)
            .next()
            .is_none()
        {
            return Ok(());
        }
        match shared.callback_handler.get() {
            Some(handler) => self.call_handler(id, &**handler),
            None => self.receive_infeed(id).await,
        }
    }

    /// Fills a host callback's results from `handler`, and records that as an infeed transfer.
    fn call_handler(&mut self, id: ThunkId, handler: &dyn CallbackHandler) -> ExecResult {
        let shared = self.shared;
        let program = &shared.executable.program;
        let mut operands = Vec::new();
        if handler.needs_operands(id) {
            let mut bytes = Vec::new();
            self.download_operands(id, &mut bytes)?;
            operands = arrays::decode_literals(get_transfer_shapes(program, id, OUTFEED), &bytes);
        }
        let mut results =
            (handler.get_results(id, &operands)).map_err(|why| self.fail_run(id, why))?;
        let mut bytes = PayloadBytes::new();
        for shape in get_transfer_shapes(program, id, INFEED) {
            let array = results.split_off(..shape.element_count() * shape.ty.bytes());
            let array = array.ok_or_else(|| {
                self.fail_run(
                    id,
                    format_args!("received too few bytes for its result {shape}"),
                )
            })?;
            arrays::append_physical(shape, array, &mut bytes);
        }
        let [enqueued, dequeued] = self.state.get_queue(INFEED).count_direct_transfer();
        let start = self.advance_timestamp();
        self.record_span(SpanKind::Enqueue, INFEED, start, enqueued.pack());
        self.upload_results(id, &bytes)?;
        let start = self.advance_timestamp();
        self.record_span(SpanKind::Dequeue, INFEED, start, dequeued.pack());
        Ok(())
    }

    /// A transfer of the wrong shape fails individually, and the thunk dequeues the next one.
    pub(super) async fn receive_infeed(&mut self, id: ThunkId) -> ExecResult {
        let queue = self.state.get_queue(INFEED);
        loop {
            let mut delivery = match queue.poll_pop(Some(id), None) {
                Some(delivery) => delivery,
                None => {
                    let span = |_: Option<&_>| Some((SpanKind::QueueWait, u64::from(INFEED.raw())));
                    Box::pin(self.wait_until(
                        Some(id),
                        WaitCause::EmptyQueue { queue: INFEED },
                        |waker| queue.poll_pop(Some(id), waker),
                        span,
                    ))
                    .await?
                }
            };
            let outcome = match (delivery.entry.layout_thunk == id, &delivery.entry.external) {
                (true, None) => Ok(self.upload_results(id, &delivery.entry.bytes)?),
                (true, Some(external)) if let ExternalPayload::Lent(lent) = &**external => {
                    Ok(self.upload_leaves(id, &lent.leaves())?)
                }
                _ => match self.convert_layout(id, &mut delivery) {
                    Ok(bytes) => Ok(self.upload_results(id, &bytes)?),
                    Err(error) => Err(error),
                },
            };
            let start = self.advance_timestamp();
            self.record_span(SpanKind::Dequeue, INFEED, start, delivery.transfer.pack());
            let is_accepted = outcome.is_ok();
            delivery.entry.completion.invoke(outcome);
            if is_accepted {
                return Ok(());
            }
        }
    }

    /// Converts a transfer that was laid out for another thunk to the layouts of thunk `id`, if the
    /// logical shapes match.
    #[cold]
    fn convert_layout(
        &self,
        id: ThunkId,
        delivery: &mut InFlightTransfer,
    ) -> Result<PayloadBytes, TransferError> {
        let program = &self.shared.executable.program;
        let [actual, expected] =
            [delivery.entry.layout_thunk, id].map(|id| get_transfer_shapes(program, id, INFEED));
        let logical = |shape: &ArrayShape| (shape.ty, shape.dims.clone());
        if !actual
            .clone()
            .map(logical)
            .eq(expected.clone().map(logical))
        {
            let number = delivery.transfer.number;
            let error = TransferError::WrongShape {
                number,
                actual: format_tuple(actual),
                expected: format_tuple(expected),
                thunk: self.shared.format_thunk_with_source(id),
            };
            self.shared.record_rejection(self.device, number, &error);
            return Err(error);
        }
        delivery.entry.materialize_payload()?;
        let mut bytes = PayloadBytes::new();
        for (shape, leaf) in expected.zip(arrays::decode_literals(actual, &delivery.entry.bytes)) {
            arrays::append_physical(shape, leaf.bytes(), &mut bytes);
        }
        Ok(bytes)
    }

    fn start_operand_download(&self, id: ThunkId) -> ExecResult<Option<Box<dyn PendingDownload>>> {
        if !self
            .shared
            .executable
            .capabilities()
            .has_asynchronous_streams
        {
            return Ok(None);
        }
        let ranges: Vec<_> = self.operand_ranges(id).collect();
        self.call_device(id, |device, context| {
            device.start_download(context, &ranges)
        })
    }

    pub(super) async fn send_outfeed(&mut self, id: ThunkId) -> ExecResult {
        let queue = self.state.get_queue(OUTFEED);
        let mut entry = QueueEntry {
            layout_thunk: id,
            ..QueueEntry::default()
        };
        if let Some(download) = self.start_operand_download(id)? {
            entry.external = Some(Box::new(ExternalPayload::Downloading(download)));
        } else {
            let mut bytes = std::mem::take(&mut self.staging_buffer);
            bytes.clear();
            self.download_operands(id, &mut bytes)?;
            if bytes.len() <= PayloadBytes::inline_size() {
                entry.bytes.extend_from_slice_copy(&bytes);
                self.staging_buffer = bytes;
            } else {
                entry.bytes = bytes.into();
            }
        }
        let (enqueued, drained) = match queue.poll_push(&mut entry, None) {
            Some(pushed) => pushed,
            None => {
                let span = |_: Option<&_>| Some((SpanKind::QueueWait, u64::from(OUTFEED.raw())));
                Box::pin(self.wait_until(
                    Some(id),
                    WaitCause::FullQueue { queue: OUTFEED },
                    |waker| queue.poll_push(&mut entry, waker),
                    span,
                ))
                .await?
            }
        };
        if entry.bytes.spilled() {
            self.staging_buffer = entry.bytes.into_vec();
        }
        let start = self.advance_timestamp();
        self.record_span(SpanKind::Enqueue, OUTFEED, start, enqueued.pack());
        if let Some(drained) = drained {
            self.record_span(SpanKind::Dequeue, OUTFEED, self.timestamp, drained.pack());
        }
        Ok(())
    }
}
