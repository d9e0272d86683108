//! Convolution as a matrix product (im2col).
//!
//! Each output position is a row, and each filter tap contributes one column per input feature.
//! That matrix is built one cache-sized tile at a time and multiplied by the filter.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts;

use thunkscope_linalg::{SerialWorkers, Workers};

use super::matrix::{AccumulateMode, Matrix};
use super::scalar::Scalar;
use super::scratch::Scratch;
use super::{CallRunner, SharedBuffers, choose_task_count, run_parallel};
use crate::{Convolution, SpatialDimension};

const TILE_BYTES: usize = 256 << 10;
const TILE_COLUMNS: usize = 512;

pub struct ConvolutionRunner<T> {
    call: Convolution,
    position_count: usize,
    tap_count: usize,
    /// The last spatial dimension, along which a tile is filled run by run.
    last_dimension: SpatialDimension,
    /// Whether adjacent taps of `last_dimension` read adjacent memory.
    is_contiguous: bool,
    work_ns: u64,
    element: PhantomData<T>,
}

/// Splits `range` of a flattened array with rows of `width` into (row, column range) pairs.
fn split_into_rows(
    range: Range<usize>,
    width: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    (range.start / width..range.end.div_ceil(width)).map(move |row| {
        let first = row * width;
        (
            row,
            range.start.max(first) - first..range.end.min(first + width) - first,
        )
    })
}

impl<T: Scalar> ConvolutionRunner<T> {
    pub fn new(call: &Convolution, work_ns: u64) -> Self {
        let last = *call.spatial.last().expect("a plan has a spatial dimension");
        Self {
            call: call.clone(),
            position_count: call
                .spatial
                .iter()
                .fold(call.batch.size, |total, s| total * s.out.size),
            tap_count: call.spatial.iter().map(|s| s.rhs.size).product(),
            last_dimension: last,
            is_contiguous: (last.lhs_dilation, last.rhs_dilation, last.reversed) == (1, 1, false)
                && last.lhs.stride == call.input_features.size,
            work_ns,
            element: PhantomData,
        }
    }

    /// Returns the offset of the input row that output row `out` reads at filter row `tap`.
    fn find_input_row(&self, mut out: usize, mut tap: usize) -> Option<usize> {
        let mut offset = 0;
        for s in self.call.spatial.iter().rev().skip(1) {
            offset += s.find_input_index(out % s.out.size, tap % s.rhs.size)? * s.lhs.stride;
            out /= s.out.size;
            tap /= s.rhs.size;
        }
        Some(offset + out * self.call.batch.lhs)
    }

    fn fill_tile(&self, tile: &mut [T], input: &[T], positions: Range<usize>, taps: Range<usize>) {
        let feature_count = self.call.input_features.size;
        let width = taps.len() * feature_count;
        let mut first_row = 0;
        for (out_row, outs) in split_into_rows(positions, self.last_dimension.out.size) {
            let mut column = 0;
            for (tap_row, taps) in split_into_rows(taps.clone(), self.last_dimension.rhs.size) {
                let source = self.find_input_row(out_row, tap_row);
                let columns = column..column + taps.len() * feature_count;
                for (row, out) in tile[first_row * width..]
                    .chunks_exact_mut(width)
                    .zip(outs.clone())
                {
                    match source {
                        Some(source) => self.fill_run(
                            &mut row[columns.clone()],
                            &input[source..],
                            out,
                            taps.clone(),
                        ),
                        None => row[columns.clone()].fill(T::zero()),
                    }
                }
                column = columns.end;
            }
            first_row += outs.len();
        }
    }

    #[inline]
    fn fill_run(&self, run: &mut [T], input: &[T], out: usize, taps: Range<usize>) {
        let (last, feature_count) = (&self.last_dimension, self.call.input_features.size);
        if self.is_contiguous
            && let Some(first) = last.find_input_index(out, taps.start)
            && first + taps.len() <= last.lhs.size
        {
            return run.copy_from_slice(&input[first * feature_count..][..run.len()]);
        }
        for (target, tap) in run.chunks_exact_mut(feature_count).zip(taps) {
            match last.find_input_index(out, tap) {
                Some(index) => {
                    target.copy_from_slice(&input[index * last.lhs.stride..][..feature_count])
                }
                None => target.fill(T::zero()),
            }
        }
    }

    /// Returns the number of elements that one group of the input spans.
    fn compute_input_span(&self) -> usize {
        let call = &self.call;
        let max_offset = |s: &SpatialDimension| s.lhs.size.saturating_sub(1) * s.lhs.stride;
        (call.batch.size - 1) * call.batch.lhs
            + call.spatial.iter().map(max_offset).sum::<usize>()
            + call.input_features.size
    }
}

impl<T: Scalar> CallRunner for ConvolutionRunner<T> {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let Convolution {
            groups,
            input_features: inputs,
            output_features: outputs,
            ..
        } = self.call;
        if self.position_count == 0 || outputs.size == 0 {
            return;
        }
        let buffers = SharedBuffers(buffers);
        let is_input_empty =
            self.tap_count * inputs.size == 0 || self.call.spatial.iter().any(|s| s.lhs.size == 0);
        // Several taps form one matrix only if their features are consecutive in the filter.
        let tap_stride = self.last_dimension.rhs.stride;
        let max_tile_taps = if tap_stride == inputs.size * inputs.rhs {
            self.tap_count.max(1)
        } else {
            1
        };
        let tile_taps = (TILE_COLUMNS / inputs.size.max(1)).clamp(1, max_tile_taps);
        let tile_width = (tile_taps * inputs.size).max(1);
        let max_rows = (TILE_BYTES / size_of::<T>() / tile_width).clamp(32, 1024);
        let task_count = choose_task_count(workers, self.work_ns).div_ceil(groups.size);
        let tile_rows = self.position_count.div_ceil(
            self.position_count
                .div_ceil(max_rows)
                .next_multiple_of(task_count),
        );
        let tile_count = self.position_count.div_ceil(tile_rows);
        run_parallel(
            workers,
            groups.size * tile_count,
            self.work_ns,
            |tasks, _| {
                let mut tile = Scratch::<T>::new(tile_rows * tile_width);
                for task in tasks {
                    let (group, first) = (task / tile_count, task % tile_count * tile_rows);
                    let positions = first..self.position_count.min(first + tile_rows);
                    // SAFETY: the result buffer covers this group, and no other task accesses these
                    // rows.
                    let out = unsafe {
                        let strides = [self.last_dimension.out.stride, outputs.out];
                        Matrix::<T>::from_raw(
                            buffers.get_pointer(2, group * groups.out),
                            self.position_count,
                            outputs.size,
                            strides,
                        )
                    };
                    let out = out.submatrix(positions.clone(), ..);
                    if is_input_empty {
                        out.fill(|_, _| T::zero());
                        continue;
                    }
                    // SAFETY: the input buffer covers this group.
                    let input = unsafe {
                        from_raw_parts(
                            buffers.get_pointer(0, group * groups.lhs),
                            self.compute_input_span(),
                        )
                    };
                    for first in (0..self.tap_count).step_by(tile_taps) {
                        let taps = first..self.tap_count.min(first + tile_taps);
                        let start = buffers.get_pointer(1, group * groups.rhs + first * tap_stride);
                        // SAFETY: the filter buffer covers these taps, and they are only read.
                        let filter = unsafe {
                            Matrix::from_raw(
                                start,
                                taps.len() * inputs.size,
                                outputs.size,
                                [inputs.rhs, outputs.rhs],
                            )
                        };
                        self.fill_tile(&mut tile, input, positions.clone(), taps);
                        let patches = Matrix::new(&mut tile, filter.rows, out.rows).transposed();
                        let mode = if first == 0 {
                            AccumulateMode::Store
                        } else {
                            AccumulateMode::Add
                        };
                        out.multiply(mode, patches, filter, [false; 2], &SerialWorkers);
                    }
                }
            },
        );
    }
}
