//! The attributes that belong to each operation.

use std::fmt;

use super::{Printer, format_alias, format_braced, join_items, quote_bytes};
use crate::attributes::*;
use crate::{ComputationId, Instruction, Op};

impl Printer<'_> {
    fn write_flag(&mut self, name: &str, value: bool) -> fmt::Result {
        if value {
            self.write_attribute(name, true)
        } else {
            Ok(())
        }
    }

    fn write_dims(&mut self, name: &str, dims: &[usize]) -> fmt::Result {
        self.write_attribute(name, format_braced(dims))
    }

    /// Writes the `lists` that are not empty; an empty list is the default.
    fn write_nonempty_lists(&mut self, lists: &[(&str, &[usize])]) -> fmt::Result {
        lists
            .iter()
            .filter(|(_, dims)| !dims.is_empty())
            .try_for_each(|(name, dims)| self.write_dims(name, dims))
    }

    fn write_callee(&mut self, name: &str, id: ComputationId) -> fmt::Result {
        let module = self.module;
        self.write_attribute(name, format_args!("%{}", module[id].name))
    }

    fn write_callees(&mut self, name: &str, ids: &[ComputationId]) -> fmt::Result {
        self.write_attribute(
            name,
            format_braced(ids.iter().map(|&id| format!("%{}", self.module[id].name))),
        )
    }

    pub(super) fn write_attributes(&mut self, instruction: &Instruction) -> fmt::Result {
        match &instruction.op {
            Op::Iota { dimension } => self.write_attribute("iota_dimension", dimension),
            Op::GetTupleElement(index) => self.write_attribute("index", index),
            Op::Compare {
                direction,
                total_order,
            } => {
                self.write_attribute("direction", direction)?;
                if *total_order {
                    self.write_attribute("type", "TOTALORDER")
                } else {
                    Ok(())
                }
            }
            Op::ReducePrecision {
                exponent_bits,
                mantissa_bits,
            } => {
                self.write_attribute("exponent_bits", exponent_bits)?;
                self.write_attribute("mantissa_bits", mantissa_bits)
            }
            Op::Map { to_apply } => self.write_callee("to_apply", *to_apply),
            Op::Broadcast { dimensions }
            | Op::Transpose { dimensions }
            | Op::Reverse { dimensions } => self.write_dims("dimensions", dimensions),
            Op::Slice(dims) => self.write_attribute(
                "slice",
                format_braced(
                    dims.iter()
                        .map(|dim| format!("[{}:{}:{}]", dim.start, dim.limit, dim.stride)),
                ),
            ),
            Op::DynamicSlice => self.write_dims("dynamic_slice_sizes", &instruction.array().dims),
            Op::Concatenate { dimension }
            | Op::GetDimensionSize { dimension }
            | Op::SetDimensionSize { dimension } => self.write_dims("dimensions", &[*dimension]),
            Op::Pad(dims) if !dims.is_empty() => self.write_attribute(
                "padding",
                join_items(
                    dims.iter()
                        .map(|dim| format!("{}_{}_{}", dim.low, dim.high, dim.interior)),
                    "x",
                ),
            ),
            Op::Gather(gather) => self.write_gather(gather),
            Op::Scatter(scatter) => self.write_scatter(scatter),
            Op::Reduce {
                dimensions,
                to_apply,
            } => {
                self.write_dims("dimensions", dimensions)?;
                self.write_callee("to_apply", *to_apply)
            }
            Op::ReduceWindow { window, to_apply } => {
                self.write_window(window)?;
                self.write_callee("to_apply", *to_apply)
            }
            Op::SelectAndScatter {
                window,
                select,
                scatter,
            } => {
                self.write_window(window)?;
                self.write_callee("select", *select)?;
                self.write_callee("scatter", *scatter)
            }
            Op::Scan(scan) => {
                self.write_dims("dimensions", &[scan.dimension])?;
                self.write_attribute("num_carries", scan.num_carries)?;
                self.write_flag("is_reverse", scan.is_reverse)?;
                self.write_flag("is_associative", scan.is_associative)?;
                self.write_callee("to_apply", scan.to_apply)
            }
            Op::Sort {
                dimension,
                is_stable,
                comparator,
            } => {
                self.write_dims("dimensions", &[*dimension])?;
                self.write_flag("is_stable", *is_stable)?;
                self.write_callee("to_apply", *comparator)
            }
            Op::TopK { k, largest } => self
                .write_attribute("k", k)
                .and_then(|()| self.write_attribute("largest", largest)),
            Op::Dot(dims) | Op::ScaledDot(dims) => self.write_dot_dims(dims),
            Op::RaggedDot {
                dims,
                lhs_ragged_dim,
                rhs_group_dim,
            } => {
                self.write_dot_dims(dims)?;
                self.write_nonempty_lists(&[
                    ("lhs_ragged_dims", &[*lhs_ragged_dim]),
                    ("rhs_group_dims", rhs_group_dim.as_slice()),
                ])
            }
            Op::Convolution(convolution) => self.write_convolution(convolution),
            Op::Fft { fft_type, lengths } => self
                .write_attribute("fft_type", fft_type)
                .and_then(|()| self.write_dims("fft_length", lengths)),
            Op::Cholesky { lower } => self.write_flag("lower", *lower),
            Op::TriangularSolve(solve) => {
                self.write_flag("left_side", solve.left_side)?;
                self.write_flag("lower", solve.lower)?;
                self.write_flag("unit_diagonal", solve.unit_diagonal)?;
                self.write_attribute("transpose_a", solve.transpose_a)
            }
            Op::BatchNormInference {
                epsilon_bits,
                feature_index,
            }
            | Op::BatchNormTraining {
                epsilon_bits,
                feature_index,
            }
            | Op::BatchNormGrad {
                epsilon_bits,
                feature_index,
            } => {
                self.write_attribute("epsilon", f32::from_bits(*epsilon_bits))?;
                self.write_attribute("feature_index", feature_index)
            }
            Op::Rng(distribution) => self.write_attribute("distribution", distribution),
            Op::RngBitGenerator(algorithm) => self.write_attribute("algorithm", algorithm),
            Op::RngGetAndUpdateState { delta } => self.write_attribute("delta", delta),
            Op::Fusion {
                kind,
                computation,
                aliasing,
            } => {
                self.write_attribute("kind", kind)?;
                self.write_callee("calls", *computation)?;
                self.write_aliasing(aliasing)
            }
            Op::Call {
                computation,
                is_small,
            } => {
                self.write_callee("to_apply", *computation)?;
                if *is_small {
                    self.write_attribute("frontend_attributes", r#"{xla_cpu_small_call="true"}"#)
                } else {
                    Ok(())
                }
            }
            // The trip count is in the backend configuration.
            Op::While {
                condition, body, ..
            } => self
                .write_callee("condition", *condition)
                .and_then(|()| self.write_callee("body", *body)),
            Op::Conditional { branches } => self.write_callees("branch_computations", branches),
            Op::CustomCall(call) => self.write_custom_call(call),
            Op::AsyncStart { computation } => self.write_callee("calls", *computation),
            Op::Collective(collective) => self.write_collective(collective),
            Op::Send(channel)
            | Op::SendDone(channel)
            | Op::Recv(channel)
            | Op::RecvDone(channel) => {
                channel
                    .id
                    .iter()
                    .try_for_each(|id| self.write_attribute("channel_id", id))?;
                self.write_flag("is_host_transfer", channel.is_host_transfer)
            }
            _ => Ok(()),
        }
    }

    fn write_gather(&mut self, gather: &Gather) -> fmt::Result {
        self.write_nonempty_lists(&[
            ("offset_dims", &gather.offset_dims),
            ("collapsed_slice_dims", &gather.collapsed_slice_dims),
            ("start_index_map", &gather.start_index_map),
            ("operand_batching_dims", &gather.operand_batching_dims),
            (
                "start_indices_batching_dims",
                &gather.start_indices_batching_dims,
            ),
            ("slice_sizes", &gather.slice_sizes),
        ])?;
        self.write_attribute("index_vector_dim", gather.index_vector_dim)?;
        self.write_flag("indices_are_sorted", gather.indices_are_sorted)
    }

    fn write_scatter(&mut self, scatter: &Scatter) -> fmt::Result {
        self.write_nonempty_lists(&[
            ("update_window_dims", &scatter.update_window_dims),
            ("inserted_window_dims", &scatter.inserted_window_dims),
            (
                "scatter_dims_to_operand_dims",
                &scatter.scatter_dims_to_operand_dims,
            ),
            ("input_batching_dims", &scatter.input_batching_dims),
            (
                "scatter_indices_batching_dims",
                &scatter.scatter_indices_batching_dims,
            ),
        ])?;
        self.write_attribute("index_vector_dim", scatter.index_vector_dim)?;
        self.write_flag("indices_are_sorted", scatter.indices_are_sorted)?;
        self.write_flag("unique_indices", scatter.unique_indices)?;
        self.write_callee("to_apply", scatter.to_apply)
    }

    fn write_dot_dims(&mut self, dims: &DotDims) -> fmt::Result {
        self.write_nonempty_lists(&[
            ("lhs_batch_dims", &dims.lhs_batch),
            ("lhs_contracting_dims", &dims.lhs_contracting),
            ("rhs_batch_dims", &dims.rhs_batch),
            ("rhs_contracting_dims", &dims.rhs_contracting),
        ])
    }

    fn write_window(&mut self, window: &[WindowDim]) -> fmt::Result {
        if window.is_empty() {
            return Ok(());
        }
        let field = |name: &str, value: fn(&WindowDim) -> String| {
            let default_value = value(&WindowDim::default());
            let is_printed = name == "size" || window.iter().any(|dim| value(dim) != default_value);
            is_printed.then(|| format!("{name}={}", join_items(window.iter().map(value), "x")))
        };
        let fields = [
            field("size", |dim| dim.size.to_string()),
            field("stride", |dim| dim.stride.to_string()),
            field("pad", |dim| format!("{}_{}", dim.pad_low, dim.pad_high)),
            field("lhs_dilate", |dim| dim.base_dilation.to_string()),
            field("rhs_dilate", |dim| dim.window_dilation.to_string()),
            field("rhs_reversal", |dim| u8::from(dim.reversed).to_string()),
        ];
        self.write_attribute(
            "window",
            format_args!("{{{}}}", join_items(fields.iter().flatten(), " ")),
        )
    }

    fn write_convolution(&mut self, convolution: &Convolution) -> fmt::Result {
        let labels = |letters: [(usize, char); 2], spatial: &[usize]| {
            let mut labels: Vec<_> = spatial.iter().copied().zip('0'..).chain(letters).collect();
            labels.sort_unstable();
            labels
                .into_iter()
                .map(|(_, label)| label)
                .collect::<String>()
        };
        let dims = &convolution.dims;
        let input = labels(
            [(dims.input_batch, 'b'), (dims.input_feature, 'f')],
            &dims.input_spatial,
        );
        let kernel = labels(
            [
                (dims.kernel_input_feature, 'i'),
                (dims.kernel_output_feature, 'o'),
            ],
            &dims.kernel_spatial,
        );
        let output = labels(
            [(dims.output_batch, 'b'), (dims.output_feature, 'f')],
            &dims.output_spatial,
        );
        self.write_window(&convolution.window)?;
        self.write_attribute("dim_labels", format_args!("{input}_{kernel}->{output}"))?;
        let counts = [
            ("feature_group_count", convolution.feature_group_count),
            ("batch_group_count", convolution.batch_group_count),
        ];
        counts
            .iter()
            .filter(|(_, count)| *count != 1)
            .try_for_each(|(name, count)| self.write_attribute(name, count))
    }

    fn write_aliasing(&mut self, aliasing: &[OutputAlias]) -> fmt::Result {
        if aliasing.is_empty() {
            return Ok(());
        }
        let aliases = aliasing
            .iter()
            .map(|alias| format_alias(&alias.output, alias.operand, &alias.operand_index));
        self.write_attribute("output_to_operand_aliasing", format_braced(aliases))
    }

    fn write_custom_call(&mut self, call: &CustomCall) -> fmt::Result {
        self.write_attribute("custom_call_target", quote_bytes(call.target.as_bytes()))?;
        self.write_flag("custom_call_has_side_effect", call.has_side_effect)?;
        self.write_aliasing(&call.aliasing)?;
        if !call.computations.is_empty() {
            self.write_callees("called_computations", &call.computations)?;
        }
        call.convolution
            .iter()
            .try_for_each(|convolution| self.write_convolution(convolution))
    }

    fn write_collective(&mut self, collective: &Collective) -> fmt::Result {
        collective
            .channel_id
            .iter()
            .try_for_each(|id| self.write_attribute("channel_id", id))?;
        if !collective.replica_groups.is_empty() {
            self.write_attribute(
                "replica_groups",
                format_braced(collective.replica_groups.iter().map(format_braced)),
            )?;
        }
        self.write_flag("use_global_device_ids", collective.use_global_device_ids)?;
        match &collective.kind {
            CollectiveKind::AllReduce { to_apply } => self.write_callee("to_apply", *to_apply),
            CollectiveKind::AllGather { dimension } => self.write_dims("dimensions", &[*dimension]),
            CollectiveKind::ReduceScatter {
                dimension,
                to_apply,
            } => {
                self.write_dims("dimensions", &[*dimension])?;
                self.write_callee("to_apply", *to_apply)
            }
            CollectiveKind::AllToAll { dimension } => {
                self.write_nonempty_lists(&[("dimensions", dimension.as_slice())])
            }
            CollectiveKind::Permute { pairs } => self.write_attribute(
                "source_target_pairs",
                format_braced(
                    pairs
                        .iter()
                        .map(|&(source, target)| format_braced([source, target])),
                ),
            ),
            CollectiveKind::RaggedAllToAll | CollectiveKind::Broadcast => Ok(()),
        }
    }
}
