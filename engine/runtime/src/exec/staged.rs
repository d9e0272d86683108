//! Kernels that need the executor between their stages: to exchange bytes with other devices, or to
//! advance the device's RNG state.

use std::ops::Range;

use thunkscope_backend::KernelLaunch;
use thunkscope_kernels::ir::Buffer;
use thunkscope_kernels::{Exchange, RngStateUpdate, Stage};
use thunkscope_model::ThunkId;
use thunkscope_recorder::{SpanKind, WaitCause};

use super::{ExecResult, ExecutionTask};
use crate::plan::ThunkWork;
use crate::rendezvous::RendezvousKey;

impl ExecutionTask<'_> {
    pub(super) async fn run_staged(&mut self, id: ThunkId) -> ExecResult {
        let plan = &self.shared.executable.plan;
        let step = &plan.thunk_plans[id];
        let ThunkWork::Staged {
            kernel,
            scratch,
            channel,
            asynchronous,
        } = step.work
        else {
            unreachable!("other kernels are launched whole")
        };
        let stages = &plan.kernels[kernel].stages;
        let launch = |task: &mut Self, stages: Range<usize>| {
            let launch = KernelLaunch {
                kernel,
                stages,
                args: &step.args,
                scratch_offset: Some(scratch),
            };
            if launch.stages.is_empty() {
                Ok(())
            } else {
                task.call_device_timed(id, |device, context| device.launch_kernel(context, &launch))
            }
        };
        let mut next_stage = 0;
        for (stage, kind) in stages.iter().enumerate() {
            if !matches!(kind, Stage::Exchange(_) | Stage::RngStateUpdate(_)) {
                continue;
            }
            launch(self, next_stage..stage)?;
            next_stage = stage + 1;
            if let Stage::RngStateUpdate(rng_update) = kind {
                self.advance_rng_state(id, rng_update, scratch)?;
            }
            let Stage::Exchange(exchange) = kind else {
                continue;
            };
            let mut payload = Vec::new();
            let (offset, bytes) = (exchange.send.offset as usize, exchange.send.bytes as usize);
            match exchange.send.buffer {
                Buffer::Argument(argument) => self.call_device_timed(id, |device, context| {
                    device.download(
                        context,
                        step.args[argument as usize] + offset,
                        bytes,
                        &mut payload,
                    )
                })?,
                Buffer::Scratch => self.call_device_timed(id, |device, context| {
                    device.download(context, scratch + offset, bytes, &mut payload)
                })?,
                Buffer::Constants => {
                    payload.extend_from_slice(&plan.kernels[kernel].constants[offset..][..bytes])
                }
            }
            let group = exchange.devices[usize::from(self.device)].group[0];
            let key = RendezvousKey {
                kernel,
                stage,
                channel,
                async_thunk: asynchronous.then_some(id),
                group,
            };
            self.run_exchange(id, exchange, key, payload, scratch)
                .await?;
        }
        launch(self, next_stage..stages.len())
    }

    fn advance_rng_state(
        &mut self,
        id: ThunkId,
        rng_update: &RngStateUpdate,
        scratch: usize,
    ) -> ExecResult {
        let mut state = self.state.rng_state.lock();
        let previous_state = *state;
        *state = previous_state.wrapping_add(rng_update.increment.into());
        drop(state);
        self.call_device_timed(id, |device, context| {
            device.upload(
                context,
                scratch + rng_update.offset as usize,
                &previous_state.to_le_bytes(),
            )
        })
    }

    async fn run_exchange(
        &mut self,
        id: ThunkId,
        exchange: &Exchange,
        key: RendezvousKey,
        payload: Vec<u8>,
        scratch: usize,
    ) -> ExecResult {
        let peers = &exchange.devices[usize::from(self.device)];
        let rendezvous_state =
            self.shared
                .rendezvous
                .arrive(key, &peers.group, self.device, id, payload);
        let payloads = match rendezvous_state.poll_payloads(None) {
            Some(payloads) => payloads,
            None => {
                // The set of arrived ranks keeps changing, so `get_live_state` reads it from the
                // rendezvous.
                let cause = WaitCause::Ranks {
                    arrived: Vec::new(),
                    missing: Vec::new(),
                };
                let local_device = self.device;
                let span = |payloads: Option<&Vec<(u16, _)>>| {
                    Some((
                        SpanKind::RankWait,
                        u64::from(
                            payloads
                                .and_then(|payloads| payloads.last())
                                .map_or(local_device, |last| last.0),
                        ),
                    ))
                };
                self.wait_until(
                    Some(id),
                    cause,
                    |waker| rendezvous_state.poll_payloads(waker),
                    span,
                )
                .await?
            }
        };
        self.call_device(id, |device, context| {
            device.upload(
                context,
                scratch + exchange.device_offset as usize,
                &u32::from(context.device).to_le_bytes(),
            )?;
            let receive_offsets = (0..)
                .map(|n| scratch + (exchange.receive_offset + n * exchange.send.bytes) as usize);
            peers
                .sources
                .iter()
                .zip(receive_offsets)
                .try_for_each(|(&source, receive_offset)| {
                    let (_, bytes) = payloads
                        .iter()
                        .find(|(device, _)| u32::from(*device) == source)
                        .expect("a source is a member of the group");
                    device.upload(context, receive_offset, bytes)
                })
        })?;
        let start = self.advance_timestamp();
        self.record_span(
            SpanKind::RankTransfer,
            id,
            start,
            exchange.send.bytes * peers.sources.len() as u64,
        );
        Ok(())
    }
}
