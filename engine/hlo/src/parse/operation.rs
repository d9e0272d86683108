//! Parses an opcode and the text of its attributes into an [`Op`].

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::{Cursor, ParseResult, fail_at};
use crate::attributes::*;
use crate::{BackendConfig, BinaryOp, ComputationId, Dims, Op, UnaryOp};

/// Attribute names, each with the span of its value.
pub(super) type AttributeSpans<'a> = SmallVec<(&'a str, Range<usize>), 8>;

/// An instruction's attributes, located but not yet parsed. Those that the operation does not use
/// are ignored.
pub(super) struct AttributeParser<'a, 'p> {
    pub cursor: Cursor<'a>,
    pub opcode: &'a str,
    pub values: AttributeSpans<'a>,
    pub config: &'p BackendConfig,
    pub computations: &'p FxHashMap<&'a str, ComputationId>,
}

impl<'a> AttributeParser<'a, '_> {
    fn parse_optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> ParseResult<T>,
    ) -> ParseResult<Option<T>> {
        let Some((_, span)) = self.values.iter().find(|(key, _)| *key == name) else {
            return Ok(None);
        };
        let mut cursor = self.cursor.with_span(span.clone());
        let value = read(&mut cursor)?;
        cursor.expect_end().map(|()| Some(value))
    }

    fn parse_required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> ParseResult<T>,
    ) -> ParseResult<T> {
        self.parse_optional(name, read)?.map_or_else(
            || self.fail_at_opcode(format!("{} needs the attribute `{name}`", self.opcode)),
            Ok,
        )
    }

    fn fail_at_opcode<T>(&self, message: String) -> ParseResult<T> {
        fail_at(self.cursor.get_span(self.opcode), message)
    }

    fn parse_flag(&self, name: &str) -> ParseResult<bool> {
        Ok(self
            .parse_optional(name, Cursor::parse_bool)?
            .unwrap_or(false))
    }

    /// Parses the list attribute `name`, which defaults to empty.
    fn parse_dims(&self, name: &str) -> ParseResult<Dims> {
        Ok(self
            .parse_optional(name, Cursor::parse_dims)?
            .unwrap_or_default())
    }

    fn parse_unsigned(&self, name: &str) -> ParseResult<usize> {
        self.parse_required(name, Cursor::parse_unsigned)
    }

    fn parse_number<T: std::str::FromStr>(&self, name: &str) -> ParseResult<Option<T>> {
        self.parse_optional(name, |cursor| {
            cursor.parse_keyword("a number", |word| word.parse().ok())
        })
    }

    fn parse_keyword<T>(&self, name: &str, lookup: fn(&str) -> Option<T>) -> ParseResult<T> {
        self.parse_required(name, |cursor| {
            cursor.parse_keyword(&format!("a known value of `{name}`"), lookup)
        })
    }

    fn parse_single_dim(&self, name: &str) -> ParseResult<usize> {
        match self.parse_dims(name)?[..] {
            [dimension] => Ok(dimension),
            _ => self.fail_at_opcode(format!("{} needs one dimension in `{name}`", self.opcode)),
        }
    }

    fn parse_dimension(&self) -> ParseResult<usize> {
        self.parse_single_dim("dimensions")
    }

    fn parse_callee(&self, cursor: &mut Cursor<'a>) -> ParseResult<ComputationId> {
        let name = cursor.parse_name()?;
        match self.computations.get(name) {
            Some(&id) => Ok(id),
            None => fail_at(
                cursor.get_span(name),
                format!("no computation `{name}` is defined before this"),
            ),
        }
    }

    fn parse_computation(&self, name: &str) -> ParseResult<ComputationId> {
        self.parse_required(name, |cursor| self.parse_callee(cursor))
    }

    fn parse_computation_list(&self, name: &str) -> ParseResult<Option<Vec<ComputationId>>> {
        self.parse_optional(name, |cursor| {
            cursor.parse_list(b"{}", |cursor| self.parse_callee(cursor))
        })
    }

    fn parse_window(&self) -> ParseResult<Vec<WindowDim>> {
        Ok(self
            .parse_optional("window", Cursor::parse_window)?
            .unwrap_or_default())
    }

    /// The operation, or `None` if the opcode is not known.
    pub fn parse_op(&self, opcode: &str) -> ParseResult<Option<Op>> {
        if let Some(op) = BinaryOp::from_name(opcode)
            .map(Op::Binary)
            .or_else(|| UnaryOp::from_name(opcode).map(Op::Unary))
        {
            return Ok(Some(op));
        }
        let to_apply = || self.parse_computation("to_apply");
        let bits = |name| {
            self.parse_unsigned(name)
                .map(|bits| u32::try_from(bits).unwrap_or(u32::MAX))
        };
        let epsilon = || {
            self.parse_number("epsilon")
                .map(|epsilon| epsilon.map_or(0, f32::to_bits))
        };
        Ok(Some(match opcode {
            "tuple" => Op::Tuple,
            "get-tuple-element" => Op::GetTupleElement(self.parse_unsigned("index")?),
            "iota" => Op::Iota {
                dimension: self.parse_unsigned("iota_dimension")?,
            },
            "after-all" => Op::AfterAll,
            "add-dependency" => Op::AddDependency,
            "domain" => Op::Domain,
            "opt-barrier" => Op::OptBarrier,
            "compare" => self.parse_compare()?,
            "select" => Op::Select,
            "clamp" => Op::Clamp,
            "fma" => Op::Fma,
            "convert" => Op::Convert,
            "bitcast-convert" => Op::BitcastConvert,
            "stochastic-convert" => Op::StochasticConvert,
            "reduce-precision" => Op::ReducePrecision {
                exponent_bits: bits("exponent_bits")?,
                mantissa_bits: bits("mantissa_bits")?,
            },
            "map" => Op::Map {
                to_apply: to_apply()?,
            },
            "bitcast" => Op::Bitcast,
            "copy" => Op::Copy,
            "reshape" => Op::Reshape,
            "broadcast" => Op::Broadcast {
                dimensions: self.parse_dims("dimensions")?,
            },
            "transpose" => Op::Transpose {
                dimensions: self.parse_dims("dimensions")?,
            },
            "reverse" => Op::Reverse {
                dimensions: self.parse_dims("dimensions")?,
            },
            "slice" => Op::Slice(self.parse_required("slice", Cursor::parse_slice)?),
            "dynamic-slice" => Op::DynamicSlice,
            "dynamic-update-slice" => Op::DynamicUpdateSlice,
            "concatenate" => Op::Concatenate {
                dimension: self.parse_dimension()?,
            },
            "pad" => Op::Pad(
                self.parse_optional("padding", Cursor::parse_padding)?
                    .unwrap_or_default(),
            ),
            "gather" => Op::Gather(Box::new(self.parse_gather()?)),
            "scatter" => Op::Scatter(Box::new(self.parse_scatter()?)),
            "dynamic-reshape" => Op::DynamicReshape,
            "get-dimension-size" => Op::GetDimensionSize {
                dimension: self.parse_dimension()?,
            },
            "set-dimension-size" => Op::SetDimensionSize {
                dimension: self.parse_dimension()?,
            },
            "reduce" => Op::Reduce {
                dimensions: self.parse_dims("dimensions")?,
                to_apply: to_apply()?,
            },
            "reduce-window" => Op::ReduceWindow {
                window: self.parse_window()?,
                to_apply: to_apply()?,
            },
            "select-and-scatter" => Op::SelectAndScatter {
                window: self.parse_window()?,
                select: self.parse_computation("select")?,
                scatter: self.parse_computation("scatter")?,
            },
            "scan" => Op::Scan(Scan {
                dimension: self.parse_dimension()?,
                num_carries: self.parse_unsigned("num_carries")?,
                is_reverse: self.parse_flag("is_reverse")?,
                is_associative: self.parse_flag("is_associative")?,
                to_apply: to_apply()?,
            }),
            "sort" => Op::Sort {
                dimension: self.parse_dimension()?,
                is_stable: self.parse_flag("is_stable")?,
                comparator: to_apply()?,
            },
            "topk" => Op::TopK {
                k: self.parse_unsigned("k")?,
                largest: self
                    .parse_optional("largest", Cursor::parse_bool)?
                    .unwrap_or(true),
            },
            "dot" => Op::Dot(self.parse_dot_dims()?),
            "scaled-dot" => Op::ScaledDot(self.parse_dot_dims()?),
            "ragged-dot" => Op::RaggedDot {
                dims: self.parse_dot_dims()?,
                lhs_ragged_dim: self.parse_single_dim("lhs_ragged_dims")?,
                rhs_group_dim: self.parse_dims("rhs_group_dims")?.first().copied(),
            },
            "convolution" => Op::Convolution(Box::new(self.parse_convolution()?)),
            "fft" => Op::Fft {
                fft_type: self.parse_keyword("fft_type", FftType::from_name)?,
                lengths: self.parse_dims("fft_length")?,
            },
            "cholesky" => Op::Cholesky {
                lower: self.parse_flag("lower")?,
            },
            "triangular-solve" => Op::TriangularSolve(self.parse_triangular_solve()?),
            "batch-norm-inference" => Op::BatchNormInference {
                epsilon_bits: epsilon()?,
                feature_index: self.parse_unsigned("feature_index")?,
            },
            "batch-norm-training" => Op::BatchNormTraining {
                epsilon_bits: epsilon()?,
                feature_index: self.parse_unsigned("feature_index")?,
            },
            "batch-norm-grad" => Op::BatchNormGrad {
                epsilon_bits: epsilon()?,
                feature_index: self.parse_unsigned("feature_index")?,
            },
            "rng" => Op::Rng(self.parse_keyword("distribution", RngDistribution::from_name)?),
            "rng-bit-generator" => {
                Op::RngBitGenerator(self.parse_keyword("algorithm", RngAlgorithm::from_name)?)
            }
            "rng-get-and-update-state" => Op::RngGetAndUpdateState {
                delta: self.parse_required("delta", Cursor::parse_integer)?,
            },
            "fusion" => Op::Fusion {
                kind: self.parse_keyword("kind", FusionKind::from_name)?,
                computation: self.parse_computation("calls")?,
                aliasing: self.parse_aliasing()?,
            },
            "call" => Op::Call {
                computation: to_apply()?,
                is_small: self.is_small_call()?,
            },
            "while" => Op::While {
                condition: self.parse_computation("condition")?,
                body: self.parse_computation("body")?,
                known_trip_count: self.get_known_trip_count(),
            },
            "conditional" => Op::Conditional {
                branches: match self.parse_computation_list("branch_computations")? {
                    Some(branches) => branches,
                    None => vec![
                        self.parse_computation("true_computation")?,
                        self.parse_computation("false_computation")?,
                    ],
                },
            },
            "custom-call" => Op::CustomCall(Box::new(self.parse_custom_call()?)),
            "async-start" => Op::AsyncStart {
                computation: self.parse_computation("calls")?,
            },
            "async-update" => Op::AsyncUpdate,
            "async-done" => Op::AsyncDone,
            "all-reduce" => self.parse_collective(CollectiveKind::AllReduce {
                to_apply: to_apply()?,
            })?,
            "all-gather" => self.parse_collective(CollectiveKind::AllGather {
                dimension: self.parse_dimension()?,
            })?,
            "reduce-scatter" => self.parse_collective(CollectiveKind::ReduceScatter {
                dimension: self.parse_dimension()?,
                to_apply: to_apply()?,
            })?,
            "all-to-all" => self.parse_collective(CollectiveKind::AllToAll {
                dimension: self.parse_dims("dimensions")?.first().copied(),
            })?,
            "ragged-all-to-all" => self.parse_collective(CollectiveKind::RaggedAllToAll)?,
            "collective-broadcast" => self.parse_collective(CollectiveKind::Broadcast)?,
            "collective-permute" => self.parse_collective(CollectiveKind::Permute {
                pairs: self.parse_source_target_pairs()?,
            })?,
            "partition-id" => Op::PartitionId,
            "replica-id" => Op::ReplicaId,
            "infeed" => Op::Infeed,
            "outfeed" => Op::Outfeed,
            "send" => Op::Send(self.parse_channel()?),
            "send-done" => Op::SendDone(self.parse_channel()?),
            "recv" => Op::Recv(self.parse_channel()?),
            "recv-done" => Op::RecvDone(self.parse_channel()?),
            _ => return Ok(None),
        }))
    }

    fn parse_compare(&self) -> ParseResult<Op> {
        // Newer versions say `order=TOTAL` where older ones say `type=TOTALORDER`.
        let is_total =
            |name| self.parse_optional(name, |cursor| Ok(cursor.read_word().starts_with("TOTAL")));
        Ok(Op::Compare {
            direction: self.parse_keyword("direction", Direction::from_name)?,
            total_order: is_total("type")? == Some(true) || is_total("order")? == Some(true),
        })
    }

    fn parse_gather(&self) -> ParseResult<Gather> {
        Ok(Gather {
            offset_dims: self.parse_dims("offset_dims")?,
            collapsed_slice_dims: self.parse_dims("collapsed_slice_dims")?,
            start_index_map: self.parse_dims("start_index_map")?,
            operand_batching_dims: self.parse_dims("operand_batching_dims")?,
            start_indices_batching_dims: self.parse_dims("start_indices_batching_dims")?,
            index_vector_dim: self.parse_unsigned("index_vector_dim")?,
            slice_sizes: self.parse_dims("slice_sizes")?,
            indices_are_sorted: self.parse_flag("indices_are_sorted")?,
        })
    }

    fn parse_scatter(&self) -> ParseResult<Scatter> {
        Ok(Scatter {
            update_window_dims: self.parse_dims("update_window_dims")?,
            inserted_window_dims: self.parse_dims("inserted_window_dims")?,
            scatter_dims_to_operand_dims: self.parse_dims("scatter_dims_to_operand_dims")?,
            input_batching_dims: self.parse_dims("input_batching_dims")?,
            scatter_indices_batching_dims: self.parse_dims("scatter_indices_batching_dims")?,
            index_vector_dim: self.parse_unsigned("index_vector_dim")?,
            indices_are_sorted: self.parse_flag("indices_are_sorted")?,
            unique_indices: self.parse_flag("unique_indices")?,
            to_apply: self.parse_computation("to_apply")?,
        })
    }

    fn parse_dot_dims(&self) -> ParseResult<Box<DotDims>> {
        Ok(Box::new(DotDims {
            lhs_batch: self.parse_dims("lhs_batch_dims")?,
            lhs_contracting: self.parse_dims("lhs_contracting_dims")?,
            rhs_batch: self.parse_dims("rhs_batch_dims")?,
            rhs_contracting: self.parse_dims("rhs_contracting_dims")?,
        }))
    }

    fn parse_convolution(&self) -> ParseResult<Convolution> {
        let mut window = self.parse_window()?;
        // XLA:GPU folds the reversal of the kernel into this kind of convolution.
        if self.parse_optional("convolution_kind", Cursor::parse_raw_value)? == Some("dgrad") {
            window.iter_mut().for_each(|dim| dim.reversed = true);
        }
        Ok(Convolution {
            window,
            dims: self.parse_required("dim_labels", Cursor::parse_dim_labels)?,
            feature_group_count: self
                .parse_optional("feature_group_count", Cursor::parse_unsigned)?
                .unwrap_or(1),
            batch_group_count: self
                .parse_optional("batch_group_count", Cursor::parse_unsigned)?
                .unwrap_or(1),
        })
    }

    fn parse_triangular_solve(&self) -> ParseResult<TriangularSolve> {
        let transpose =
            |cursor: &mut Cursor| cursor.parse_keyword("a kind of transpose", Transpose::from_name);
        Ok(TriangularSolve {
            left_side: self.parse_flag("left_side")?,
            lower: self.parse_flag("lower")?,
            unit_diagonal: self.parse_flag("unit_diagonal")?,
            transpose_a: self
                .parse_optional("transpose_a", transpose)?
                .unwrap_or(Transpose::No),
        })
    }

    fn parse_aliasing(&self) -> ParseResult<Vec<OutputAlias>> {
        Ok(self
            .parse_optional("output_to_operand_aliasing", Cursor::parse_aliases)?
            .unwrap_or_default())
    }

    fn is_small_call(&self) -> ParseResult<bool> {
        let attributes = self.parse_optional("frontend_attributes", Cursor::parse_raw_value)?;
        Ok(attributes.is_some_and(|text| text.contains(r#"xla_cpu_small_call="true""#)))
    }

    fn get_known_trip_count(&self) -> Option<u64> {
        // Protobuf's JSON omits a count of zero.
        let config = self.config;
        let zero = || {
            config
                .get(&["known_trip_count"])?
                .as_object()?
                .is_empty()
                .then_some(0)
        };
        config
            .get_integer(&["known_trip_count", "n"])
            .or_else(zero)?
            .try_into()
            .ok()
    }

    fn parse_custom_call(&self) -> ParseResult<CustomCall> {
        let to_apply = self.parse_optional("to_apply", |cursor| self.parse_callee(cursor))?;
        let has_labels = self
            .parse_optional("dim_labels", Cursor::parse_dim_labels)
            .is_ok_and(|labels| labels.is_some());
        Ok(CustomCall {
            target: self
                .parse_required("custom_call_target", Cursor::parse_string)?
                .into_owned(),
            has_side_effect: self.parse_flag("custom_call_has_side_effect")?,
            aliasing: self.parse_aliasing()?,
            computations: self
                .parse_computation_list("called_computations")?
                .unwrap_or_else(|| to_apply.into_iter().collect()),
            convolution: has_labels.then(|| self.parse_convolution()).transpose()?,
        })
    }

    fn parse_collective(&self, kind: CollectiveKind) -> ParseResult<Op> {
        Ok(Op::Collective(Box::new(Collective {
            kind,
            replica_groups: self
                .parse_optional("replica_groups", Cursor::parse_replica_groups)?
                .unwrap_or_default(),
            channel_id: self.parse_number("channel_id")?,
            use_global_device_ids: self.parse_flag("use_global_device_ids")?,
        })))
    }

    fn parse_source_target_pairs(&self) -> ParseResult<Vec<(usize, usize)>> {
        self.parse_required("source_target_pairs", |cursor| {
            cursor.parse_list(b"{}", |cursor| match cursor.parse_dims()?[..] {
                [source, target] => Ok((source, target)),
                _ => self.fail_at_opcode("each of `source_target_pairs` must be a pair".into()),
            })
        })
    }

    fn parse_channel(&self) -> ParseResult<Channel> {
        Ok(Channel {
            id: self.parse_number("channel_id")?,
            is_host_transfer: self.parse_flag("is_host_transfer")?,
        })
    }
}

impl Cursor<'_> {
    /// `{{0}: (1, {}), {1}: (2, {0}, may-alias)}`
    pub fn parse_aliases(&mut self) -> ParseResult<Vec<OutputAlias>> {
        self.parse_list(b"{}", |cursor| {
            let output = cursor.parse_dims()?;
            cursor.expect(b':')?;
            if !cursor.eat(b'(') {
                return Ok(OutputAlias {
                    output,
                    operand: cursor.parse_unsigned()?,
                    operand_index: Dims::new(),
                });
            }
            let operand = cursor.parse_unsigned()?;
            cursor.expect(b',')?;
            let operand_index = cursor.parse_dims()?;
            if cursor.eat(b',') {
                cursor.read_word();
            }
            cursor.expect(b')').map(|()| OutputAlias {
                output,
                operand,
                operand_index,
            })
        })
    }
}
