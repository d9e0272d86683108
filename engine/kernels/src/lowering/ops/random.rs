//! Random bits, laid out as XLA lays them out so that the numbers are XLA's.

use std::f64::consts::TAU;

use thunkscope_hlo::{BinaryOp, ElementType, RngAlgorithm, RngDistribution};

use crate::build::math::rng::{philox, threefry};
use crate::build::math::{exponential, trigonometric};
use crate::build::{Builder, Index, Val};
use crate::ir::Type;
use crate::lowering::Lowering;
use crate::lowering::ops::bitcast::retype_elements;
use crate::lowering::ops::shape::concatenate;
use crate::lowering::ops::{InstructionContext, LoweringResult};
use crate::lowering::schedule::TensorWrite;
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{compute_volume, row_major_order, to_signed};
use crate::{RngStateUpdate, Stage};

const U64: ElementType = ElementType::U64;

/// The words of one block, from the generator's state and the block's number.
type BlockGenerator = for<'b> fn([Val<'b>; 3], Val<'b>) -> Vec<Val<'b>>;

fn split_halves(x: Val<'_>) -> [Val<'_>; 2] {
    [x.convert(Type::I32), (x >> 32).convert(Type::I32)]
}

/// A counter of two 64-bit halves, advanced.
fn advance_counter<'b>(low: Val<'b>, high: Val<'b>, increment: Val<'b>) -> [Val<'b>; 2] {
    [
        low + increment,
        high + (low + increment).lt_unsigned(low).convert(Type::I64),
    ]
}

fn threefry_block<'b>([key, counter, _]: [Val<'b>; 3], block: Val<'b>) -> Vec<Val<'b>> {
    threefry(split_halves(key), split_halves(counter + block)).to_vec()
}

fn philox_block<'b>([key, low, high]: [Val<'b>; 3], block: Val<'b>) -> Vec<Val<'b>> {
    let [[a, b], [c, d]] = advance_counter(low, high, block).map(split_halves);
    philox(split_halves(key), [a, b, c, d]).to_vec()
}

/// The key and the counter's halves. A state of two words uses its key as the high half.
fn read_state<'b>(b: &'b Builder, state: &Tensor) -> [Val<'b>; 3] {
    [0, 1, 2 % state.element_count()].map(|word| state.emit_element(b, &[word.into()], None).value)
}

impl Lowering<'_> {
    /// Returns the generated words as `u32[block_count, word_count]`.
    fn generate_blocks(
        &mut self,
        state: &Tensor,
        block_count: i64,
        word_count: i64,
        generator: BlockGenerator,
    ) -> Tensor {
        let output = self.allocate_dense(
            ElementType::U32,
            &[block_count, word_count],
            &row_major_order(2),
        );
        let writes = (0..word_count).map(|word| {
            let state = state.clone();
            let column = Tensor::new(
                ElementType::U32,
                &[block_count],
                [],
                move |b, point: &[Index], _| {
                    let block = b.emit_index(&point[0]).convert(Type::I64);
                    Scalar::new(
                        ElementType::U32,
                        generator(read_state(b, &state), block)[word as usize],
                    )
                },
            );
            TensorWrite::new(&output.transposed(&[1, 0]).slice_row(word), &column)
        });
        self.write_fused(&writes.collect::<Vec<_>>());
        Tensor::from_view(output)
    }

    /// Returns bits of `ty` from consecutive words, and the number of blocks consumed.
    fn generate_sequential_bits(
        &mut self,
        state: &Tensor,
        ty: ElementType,
        sizes: &[i64],
        word_count: i64,
        generator: BlockGenerator,
    ) -> (Tensor, i64) {
        let required_words = compute_volume(sizes) * if ty.bits() == 64 { 2 } else { 1 };
        let block_count = (required_words + word_count - 1) / word_count;
        let bits = self
            .generate_blocks(state, block_count, word_count, generator)
            .reshape(&[block_count * word_count])
            .slice_dim(0, 0, required_words);
        let bits = if ty.bits() == 64 {
            bits.reinterpret(ty)
        } else {
            retype_elements(&bits, ty)
        };
        (bits.reshape(sizes), block_count)
    }

    /// Threefry's two words go to adjacent elements along the first even dimension, or else the
    /// longest.
    fn generate_paired_bits(
        &mut self,
        state: &Tensor,
        ty: ElementType,
        sizes: &[i64],
    ) -> (Tensor, i64) {
        let padded_sizes = if sizes.is_empty() { &[1] } else { sizes };
        let longest = (0..padded_sizes.len())
            .rev()
            .max_by_key(|&d| padded_sizes[d]);
        let paired_dim = padded_sizes
            .iter()
            .position(|size| size % 2 == 0)
            .or(longest)
            .unwrap_or_default();
        let (outer, pairs, inner) = (
            compute_volume(&padded_sizes[..paired_dim]),
            (padded_sizes[paired_dim] + 1) / 2,
            compute_volume(&padded_sizes[paired_dim + 1..]),
        );
        let block_count = outer * pairs * inner;
        let bits = self
            .generate_blocks(state, block_count, 2, threefry_block)
            .reshape(&[outer, pairs, inner, 2]);
        let bits = bits
            .transpose(&[0, 1, 3, 2])
            .reshape(&[outer, 2 * pairs, inner])
            .slice_dim(1, 0, padded_sizes[paired_dim]);
        (retype_elements(&bits, ty).reshape(sizes), block_count)
    }

    pub(super) fn lower_rng_bit_generator(
        &mut self,
        context: InstructionContext<'_>,
        algorithm: RngAlgorithm,
    ) -> LoweringResult {
        let shapes: Vec<_> = context.instruction.shape.arrays().collect();
        let (input_state, ty, sizes) =
            (&context.inputs[0], shapes[1].ty, to_signed(&shapes[1].dims));
        let word_count = input_state.element_count() * input_state.ty.bits() as i64 / 64;
        if !(2..=3).contains(&word_count)
            || input_state.element_count() * input_state.ty.bits() as i64 % 64 != 0
            || ty.is_complex()
        {
            return Err(
                context.make_error("needs a state of two or three 64-bit words and a real result")
            );
        }
        let state = input_state.reinterpret(U64).reshape(&[word_count]);
        let (bits, block_count) = match algorithm {
            RngAlgorithm::ThreeFry if ty.bits() < 64 => {
                self.generate_paired_bits(&state, ty, &sizes)
            }
            RngAlgorithm::ThreeFry => {
                self.generate_sequential_bits(&state, ty, &sizes, 2, threefry_block)
            }
            RngAlgorithm::Philox | RngAlgorithm::Default => {
                self.generate_sequential_bits(&state, ty, &sizes, 4, philox_block)
            }
        };
        let next = (0..word_count as usize).map(|word| {
            let state = state.clone();
            Tensor::new(U64, &[1], [], move |b, _, _| {
                let [key, low, high] = read_state(b, &state);
                let [low, high] = advance_counter(low, high, b.const_int(Type::I64, block_count));
                Scalar::new(U64, [key, low, high][word])
            })
        });
        let next = concatenate(&next.collect::<Vec<_>>(), 0);
        Ok(vec![
            next.reinterpret(input_state.ty).reshape(&input_state.sizes),
            bits,
        ])
    }

    /// The device's counter as `u64[2]`, which is then advanced.
    fn emit_rng_state_update(&mut self, increment: i64) -> Tensor {
        let view = self.allocate_dense(U64, &[2], &[0]);
        self.push_stage(Stage::RngStateUpdate(RngStateUpdate {
            offset: view.to_buffer_slice().offset,
            increment: increment as u64,
        }));
        Tensor::from_view(view)
    }

    pub(super) fn lower_rng_get_and_update_state(
        &mut self,
        context: InstructionContext<'_>,
        delta: i64,
    ) -> LoweringResult {
        match context.instruction.shape.as_array() {
            Some(shape) if shape.ty == U64 && shape.dims[..] == [2] => {
                Ok(vec![self.emit_rng_state_update(delta)])
            }
            _ => Err(context.make_error("must return u64[2]")),
        }
    }

    /// XLA leaves these numbers to the implementation, so only their distribution is the same.
    pub(super) fn lower_rng(
        &mut self,
        context: InstructionContext<'_>,
        distribution: RngDistribution,
    ) -> LoweringResult {
        let (ty, sizes) = (context.result_type(), context.result_sizes());
        if !(ty.is_float() || (distribution == RngDistribution::Uniform && !ty.is_complex())) {
            return Err(context.make_error(&format!("is not defined for {ty}")));
        }
        let counter = self.emit_rng_state_update(compute_volume(&sizes));
        let state = concatenate(&[Tensor::splat(U64, &[1], 0.0), counter], 0);
        let (bits, _) = self.generate_sequential_bits(
            &state,
            U64,
            &[compute_volume(&sizes), 2],
            4,
            philox_block,
        );
        let random_words =
            [0, 1].map(|column| bits.slice_dim(1, column, column + 1).reshape(&sizes));
        let inputs = [context.inputs, &random_words].concat();
        Ok(vec![Tensor::zip(ty, &inputs, move |_, x| {
            sample_distribution(distribution, x[0], x[1], [x[2], x[3]])
        })])
    }
}

/// Uniform from `first` to just below `second`, or normal with that mean and deviation.
fn sample_distribution<'b>(
    distribution: RngDistribution,
    first: Scalar<'b>,
    second: Scalar<'b>,
    bits: [Scalar<'b>; 2],
) -> Scalar<'b> {
    if !first.ty.is_float() {
        let (low, high) = (first.convert(U64), second.convert(U64));
        let offset = bits[0].binary(BinaryOp::Mulhi, high.binary(BinaryOp::Subtract, low));
        return low.binary(BinaryOp::Add, offset).convert(first.ty);
    }
    let [u, v] = bits.map(|bits| (bits.value >> 11).convert(Type::F64) * 2f64.powi(-53));
    let [a, b] = [first, second].map(|bound| bound.to_float().convert(Type::F64));
    match distribution {
        RngDistribution::Uniform => {
            let value = Scalar::from_float(first.ty, u.fma(b - a, a));
            value.replace_if(value.to_float().ge(second.to_float()), first)
        }
        RngDistribution::Normal => {
            let radius = (exponential::log(1.0 - u) * -2.0).sqrt();
            Scalar::from_float(first.ty, (radius * trigonometric::cos(v * TAU)).fma(b, a))
        }
    }
}
