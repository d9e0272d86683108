//! Collectives: one [`Exchange`], and then formulas over what each device has received.

use std::sync::Arc;

use thunkscope_hlo::{
    BinaryOp, Collective, CollectiveKind, ComputationId, ElementType, Literal, Op,
};

use crate::build::{Index, LoopOrder, Val};
use crate::ir::Buffer;
use crate::lowering::Lowering;
use crate::lowering::ops::indexing::dynamic_slice;
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::{TensorWrite, open_axes};
use crate::scalar::{Scalar, flatten_scalars, unflatten_scalars};
use crate::tensor::Tensor;
use crate::view::{StridedView, compute_volume, get_remaining_dims, row_major_order};
use crate::{BufferSlice, Exchange, ExchangePeers, Stage};

/// The tensors that are available to a device after an exchange.
struct ExchangeResult {
    /// For each operand, the sources' arrays stacked along a new first dimension.
    arrays: Vec<Tensor>,
    device: Tensor,
    /// This device's index in its group.
    rank: Tensor,
    /// The number of stacked arrays that the device received. The others are uninitialized.
    source_count: Tensor,
}

/// Returns each device's group and sources. A device that is in no group forms its own.
fn compute_peers(
    collective: &Collective,
    groups: &[Vec<usize>],
    device_count: usize,
) -> Vec<ExchangePeers> {
    let singleton_peers = |device| ExchangePeers {
        group: vec![device as u32],
        sources: Vec::new(),
    };
    let mut peers: Vec<_> = (0..device_count).map(singleton_peers).collect();
    for group in groups {
        let members: Vec<_> = group.iter().map(|&device| device as u32).collect();
        for (rank, &device) in group.iter().enumerate() {
            let sources = match &collective.kind {
                CollectiveKind::Broadcast => members[..1].to_vec(),
                CollectiveKind::Permute { pairs } => {
                    let pair = pairs.iter().find(|&&(_, target)| target == rank);
                    pair.map(|&(source, _)| members[source])
                        .into_iter()
                        .collect()
                }
                _ => members.clone(),
            };
            peers[device] = ExchangePeers {
                group: members.clone(),
                sources,
            };
        }
    }
    peers
}

/// Returns the block of `size` elements along `dimension` at the run-time `block_index`.
fn slice_block(tensor: &Tensor, dimension: usize, block_index: &Tensor, size: i64) -> Tensor {
    let ty = block_index.ty;
    let mut starts = vec![Tensor::splat(ty, &[], 0.0); tensor.rank()];
    starts[dimension] = Tensor::zip(ty, std::slice::from_ref(block_index), move |b, x| {
        x[0].binary(BinaryOp::Multiply, Scalar::from_f64(b, ty, size as f64))
    });
    let mut sizes = tensor.sizes.clone();
    sizes[dimension] = size;
    dynamic_slice(tensor, &starts, &sizes)
}

/// Concatenates the stacked arrays along `dimension`, one of their own dimensions.
fn concatenate_stack(stack: &Tensor, dimension: usize) -> Tensor {
    let mut order = get_remaining_dims(stack.rank(), &[0]);
    order.insert(dimension, 0);
    let mut sizes = stack.sizes[1..].to_vec();
    sizes[dimension] *= stack.sizes[0];
    stack.transpose(&order).reshape(&sizes)
}

impl Lowering<'_> {
    /// Returns the views of `arrays` in the send buffer, and that buffer's slice.
    fn prepare_send_buffer(&mut self, arrays: &[Tensor]) -> (Vec<StridedView>, BufferSlice) {
        if let [array] = arrays
            && let Some(view) = array
                .view
                .as_ref()
                .filter(|view| !view.is_packed && view.element_span() == array.element_count())
        {
            return (vec![view.clone()], view.to_buffer_slice());
        }
        let start = self.reserve_scratch(0);
        let views = arrays.iter().map(|array| {
            let order = array.view.as_ref().map_or_else(
                || row_major_order(array.rank()),
                StridedView::get_memory_order,
            );
            self.allocate_dense(array.ty, &array.sizes, &order)
        });
        let views: Vec<_> = views.collect();
        self.write_tensors(
            views
                .iter()
                .zip(arrays)
                .map(|(view, array)| TensorWrite::new(view, array))
                .collect(),
        );
        let send = BufferSlice {
            buffer: Buffer::Scratch,
            offset: start,
            bytes: self.reserve_scratch(0) - start,
        };
        (views, send)
    }

    fn emit_exchange(&mut self, arrays: &[Tensor], devices: Vec<ExchangePeers>) -> ExchangeResult {
        let (views, send) = self.prepare_send_buffer(arrays);
        let max_sources = devices
            .iter()
            .map(|peers| peers.sources.len())
            .max()
            .unwrap_or(0)
            .max(1);
        let receive_offset = self.reserve_scratch(send.bytes.saturating_mul(max_sources as u64));
        let stacks = views.iter().map(|view| {
            let width = view.ty.bytes() as u64;
            Tensor::from_view(StridedView {
                buffer: Buffer::Scratch,
                offset: ((receive_offset + view.to_buffer_slice().offset - send.offset) / width)
                    as i64,
                sizes: [&[max_sources as i64], &view.sizes[..]].concat(),
                strides: [&[(send.bytes / width) as i64], &view.strides[..]].concat(),
                ..*view
            })
        });
        let arrays = stacks.collect();
        let number = self.allocate_dense(ElementType::U32, &[], &[]);
        let device_offset = number.to_buffer_slice().offset;
        let device = Tensor::from_view(number);
        let look_up_by_device = |value: &dyn Fn(usize, &ExchangePeers) -> usize| {
            let values = devices
                .iter()
                .enumerate()
                .map(|(number, peers)| value(number, peers) as f64);
            let table = Literal::from_f64s(ElementType::S64, &[devices.len()], values);
            dynamic_slice(
                &self.lower_constant(&Arc::new(table)),
                std::slice::from_ref(&device),
                &[1],
            )
            .reshape(&[])
        };
        let rank = look_up_by_device(&|number, peers| {
            peers
                .group
                .iter()
                .take_while(|&&member| member as usize != number)
                .count()
        });
        let source_count = look_up_by_device(&|_, peers| peers.sources.len());
        self.push_stage(Stage::Exchange(Exchange {
            send,
            receive_offset,
            device_offset,
            devices,
        }));
        ExchangeResult {
            arrays,
            device,
            rank,
            source_count,
        }
    }

    /// `partition-id` or `replica-id` inside a fusion.
    pub(super) fn lower_device_id(&mut self, context: InstructionContext<'_>) -> Tensor {
        let singleton_peers = (0..self.module.device_count() as u32).map(|device| ExchangePeers {
            group: vec![device],
            sources: Vec::new(),
        });
        let device = self.emit_exchange(&[], singleton_peers.collect()).device;
        let partitions = Tensor::splat(device.ty, &[], self.module.partition_count() as f64);
        let op = if context.instruction.op == Op::ReplicaId {
            BinaryOp::Divide
        } else {
            BinaryOp::Remainder
        };
        Tensor::zip(device.ty, &[device, partitions], move |_, x| {
            x[0].binary(op, x[1])
        })
        .convert(context.result_type())
    }

    pub(super) fn lower_collective(
        &mut self,
        context: InstructionContext<'_>,
        collective: &Collective,
    ) -> LoweringResult {
        let module = self.module;
        let groups =
            collective.resolve_device_groups(module.replica_count(), module.partition_count());
        let devices = compute_peers(collective, &groups, module.device_count());
        let is_ragged = collective.kind == CollectiveKind::RaggedAllToAll;
        if !is_ragged && context.inputs.len() != context.instruction.shape.arrays().count() {
            return Err(context.make_error("of slices in place is not supported"));
        }
        let received = self.emit_exchange(context.inputs, devices);
        let ExchangeResult {
            arrays,
            rank,
            source_count,
            ..
        } = &received;
        let member_count = arrays.first().map_or(1, |stack| stack.sizes[0]);
        // A scalar operand only orders collectives, and has no dimension to split or gather.
        let slice_own_block = |stack: &Tensor, dimension: usize| {
            if stack.rank() == 1 {
                return stack.clone();
            }
            slice_block(
                stack,
                dimension + 1,
                rank,
                stack.sizes[dimension + 1] / member_count,
            )
        };
        let concatenate = |stack: &Tensor, dimension: usize| match stack.rank() {
            1 => slice_block(stack, 0, rank, 1).reshape(&[]),
            _ => concatenate_stack(stack, dimension),
        };
        let results: Vec<_> = match collective.kind {
            CollectiveKind::AllReduce { to_apply } => {
                return self.reduce_stacks(context, arrays, source_count, to_apply);
            }
            CollectiveKind::ReduceScatter {
                dimension,
                to_apply,
            } => {
                let parts: Vec<_> = arrays
                    .iter()
                    .map(|stack| slice_own_block(stack, dimension))
                    .collect();
                return self.reduce_stacks(context, &parts, source_count, to_apply);
            }
            CollectiveKind::AllGather { dimension } => arrays
                .iter()
                .map(|stack| concatenate(stack, dimension))
                .collect(),
            CollectiveKind::AllToAll {
                dimension: Some(dimension),
            } => arrays
                .iter()
                .map(|stack| concatenate(&slice_own_block(stack, dimension), dimension))
                .collect(),
            CollectiveKind::AllToAll { dimension: None } => {
                let receive_from = |member: i64| {
                    let candidates: Vec<_> = arrays
                        .iter()
                        .map(|stack| stack.slice_row(member.min(member_count - 1)))
                        .collect();
                    Tensor::zip(
                        candidates[0].ty,
                        &[&candidates[..], std::slice::from_ref(rank)].concat(),
                        |_, x| {
                            let (rank, candidates) =
                                x.split_last().expect("the rank is the last input");
                            candidates.iter().zip(0..).fold(
                                candidates[0],
                                |selected, (&candidate, number)| {
                                    selected.replace_if(rank.value.eq(number), candidate)
                                },
                            )
                        },
                    )
                };
                (0..arrays.len() as i64).map(receive_from).collect()
            }
            CollectiveKind::Broadcast | CollectiveKind::Permute { .. } => {
                let or_zeros = |stack: &Tensor| {
                    Tensor::zip(
                        stack.ty,
                        &[stack.slice_row(0), source_count.clone()],
                        |b, x| x[0].replace_if(x[1].value.eq(0), Scalar::zero(b, x[0].ty)),
                    )
                };
                arrays.iter().map(or_zeros).collect()
            }
            CollectiveKind::RaggedAllToAll => {
                return self.lower_ragged_all_to_all(context, &received);
            }
        };
        let shapes = context.instruction.shape.arrays();
        match results
            .iter()
            .zip(shapes)
            .all(|(result, shape)| result.sizes == crate::view::to_signed(&shape.dims))
        {
            true => Ok(results),
            false => {
                Err(context.make_error("has a shape that does not fit the size of its groups"))
            }
        }
    }

    /// Every device combines its sources in the same order, so all get the same bits.
    fn reduce_stacks(
        &mut self,
        context: InstructionContext<'_>,
        stacks: &[Tensor],
        source_count: &Tensor,
        to_apply: ComputationId,
    ) -> LoweringResult {
        let results = self.get_destinations(context);
        let combiner = self.lower_combiner(to_apply)?;
        let reducer_type = self.module[self.module[to_apply].root].array().ty;
        for (result, stack) in results.iter().zip(stacks) {
            if stack.sizes[1..] != result.sizes
                || (stack.ty != reducer_type && !(stack.ty.is_float() && reducer_type.is_float()))
            {
                return Err(
                    context.make_error("has a shape that does not fit its groups or its reducer")
                );
            }
            self.emit_reduction(&crate::lowering::schedule::Reduction {
                results: std::slice::from_ref(result),
                reduced_sizes: &[stack.sizes[0] - 1],
                terms: &|b, point| {
                    let (member, point) = point.split_last().expect("one dimension is reduced");
                    let member = member.clone() + 1;
                    let count = source_count.emit_scalar(b).value;
                    let is_present = (count.as_int_constant() != Some(stack.sizes[0]))
                        .then(|| b.emit_index(&member).convert(count.ty()).lt(count));
                    (
                        vec![
                            stack
                                .emit_element(b, &[&[member], point].concat(), None)
                                .convert(reducer_type),
                        ],
                        is_present,
                    )
                },
                combiner: &combiner,
                initial: &[stack.slice_row(0).convert(reducer_type)],
            });
        }
        Ok(to_tensors(results))
    }

    /// Operands: input, output, then for each slice sent its offset in the input, its size, its
    /// offset in the receiver's output, and the sizes received, which follow from the others.
    fn lower_ragged_all_to_all(
        &mut self,
        context: InstructionContext<'_>,
        received: &ExchangeResult,
    ) -> LoweringResult {
        let [input, _, offsets, sizes, targets, _] = &received.arrays[..] else {
            return Err(context.make_error("needs six operands"));
        };
        let (output, member_count) = (&context.inputs[1], input.sizes[0]);
        let slices = compute_volume(&offsets.sizes[1..]) / member_count;
        let is_table = |table: &&Tensor| {
            table.ty.is_integer() && table.element_count() == member_count * member_count * slices
        };
        if output.rank() == 0
            || input.ty != output.ty
            || input.sizes.get(2..) != Some(&output.sizes[1..])
            || ![offsets, sizes, targets].iter().all(is_table)
        {
            return Err(context.make_error("has shapes that do not fit its groups"));
        }
        let tables = [offsets, sizes, targets].map(|table| {
            let table = table
                .convert(ElementType::S64)
                .reshape(&[member_count, member_count * slices]);
            slice_block(&table, 1, &received.rank, slices).reshape(&[member_count * slices])
        });
        let result = self.get_destinations(context).remove(0);
        if result.element_span() > 0 {
            let b = self.create_builder();
            let point = open_axes(&b, &output.sizes);
            let row = Scalar::from_index(&b, ElementType::S64, &point[0]).value;
            let old = [output.emit_element(&b, &point, None)];
            let new = b.emit_loop(
                member_count * slices,
                LoopOrder::Serial,
                &flatten_scalars(&old),
                |slice: Index, carried: &[Val<'_>]| {
                    let [offset, size, target] = tables.each_ref().map(|table| {
                        table
                            .emit_element(&b, std::slice::from_ref(&slice), None)
                            .value
                    });
                    let source = Scalar::new(ElementType::S64, row - target + offset)
                        .to_clamped_index(input.sizes[1] - 1);
                    let sent = input.emit_element(
                        &b,
                        &[&[b.div_rem(&slice, slices).0, source], &point[1..]].concat(),
                        None,
                    );
                    flatten_scalars(&[unflatten_scalars(&old, carried)[0]
                        .replace_if((row - target).lt_unsigned(size), sent)])
                },
            );
            result.store(
                &result.compute_offset(&point),
                unflatten_scalars(&old, &new)[0],
                None,
            );
            self.push_nests(b.finish(true));
        }
        Ok(to_tensors(vec![result]))
    }
}
