//! Polyphase decomposition of a convolution over a dilated input, such as the gradient of a strided
//! one. It skips the dilation holes.
//!
//! Outputs that are a whole period apart read real inputs at the same taps. Each such phase is an
//! undilated convolution with only those taps.

use thunkscope_linalg::Workers;

use super::scalar::Scalar;
use super::scratch::Scratch;
use super::{CallRunner, SharedBuffers, convolution};
use crate::{Axis, Call, Convolution, SpatialDimension, StridedDimension};

/// With more phases than this, each is too small to be worth its copies.
const MAX_PHASES: usize = 64;

/// Part of an array, as the offset of its start and its dimensions, outermost first.
struct Subarray(usize, Vec<StridedDimension>);

pub struct Phase<T> {
    /// Runs on contiguous copies of `filter` and `out`.
    runner: convolution::ConvolutionRunner<T>,
    filter: Subarray,
    out: Subarray,
}

pub enum PolyphaseRunner<T> {
    Direct(Box<convolution::ConvolutionRunner<T>>),
    Phases(Vec<Phase<T>>),
}

/// Returns the smallest `count` for which `count * step` is a multiple of `dilation`.
fn compute_period(step: usize, dilation: usize) -> usize {
    (1..dilation)
        .find(|count| (count * (step % dilation)).is_multiple_of(dilation))
        .unwrap_or(dilation)
}

/// One phase of one dimension, and the offsets of its first tap and its first output.
fn compute_phase(s: &SpatialDimension, first_out: usize) -> (SpatialDimension, usize, usize) {
    let dilation = s.lhs_dilation;
    let (out_period, tap_period) = (
        compute_period(s.stride, dilation),
        compute_period(s.rhs_dilation, dilation),
    );
    let dilated_index =
        |step: usize| (first_out * s.stride + step * s.rhs_dilation) as i64 - s.padding_low;
    let first_step = (0..tap_period).find(|&step| dilated_index(step) % dilation as i64 == 0);
    let taps = first_step.map_or(0, |first| {
        s.rhs.size.saturating_sub(first).div_ceil(tap_period)
    });
    let first_step = first_step.unwrap_or(0);
    let first_tap = if s.reversed && taps > 0 {
        s.rhs.size - 1 - first_step - (taps - 1) * tap_period
    } else {
        first_step
    };
    let spatial = SpatialDimension {
        rhs: StridedDimension {
            size: taps,
            stride: s.rhs.stride * tap_period,
        },
        out: StridedDimension {
            size: s.out.size.saturating_sub(first_out).div_ceil(out_period),
            stride: s.out.stride * out_period,
        },
        stride: s.stride / (dilation / out_period),
        padding_low: -dilated_index(first_step) / dilation as i64,
        lhs_dilation: 1,
        rhs_dilation: s.rhs_dilation / (dilation / tap_period),
        ..*s
    };
    (spatial, first_tap * s.rhs.stride, first_out * s.out.stride)
}

impl<T: Scalar> PolyphaseRunner<T> {
    pub fn new(call: &Convolution, work_ns: u64) -> Self {
        let total_dilation = call
            .spatial
            .iter()
            .fold(1usize, |total, s| total.saturating_mul(s.lhs_dilation));
        if !(2..=MAX_PHASES).contains(&total_dilation) {
            return Self::Direct(Box::new(convolution::ConvolutionRunner::new(call, work_ns)));
        }
        let periods: Vec<_> = call
            .spatial
            .iter()
            .map(|s| compute_period(s.stride, s.lhs_dilation))
            .collect();
        let phases = (0..periods.iter().product()).map(|mut phase_index: usize| {
            let (mut call, mut filter, mut out) = (call.clone(), 0, 0);
            for (s, period) in call.spatial.iter_mut().zip(&periods) {
                let (spatial, first_tap, first_out) = compute_phase(s, phase_index % period);
                (*s, filter, out, phase_index) = (
                    spatial,
                    filter + first_tap,
                    out + first_out,
                    phase_index / period,
                );
            }
            Phase::new(call, filter, out)
        });
        Self::Phases(phases.collect())
    }
}

impl<T: Scalar> Phase<T> {
    fn new(mut call: Convolution, filter_start: usize, out_start: usize) -> Self {
        let Convolution {
            groups,
            batch,
            input_features: inputs,
            output_features: outputs,
            spatial,
            ..
        } = &mut call;
        fn get_rhs_dimension(axis: &mut Axis) -> (usize, &mut usize) {
            (axis.size, &mut axis.rhs)
        }
        fn get_out_dimension(axis: &mut Axis) -> (usize, &mut usize) {
            (axis.size, &mut axis.out)
        }
        let taps = spatial.iter_mut().map(|s| (s.rhs.size, &mut s.rhs.stride));
        let filter = make_contiguous(taps.chain([inputs, groups, outputs].map(get_rhs_dimension)));
        let positions = spatial.iter_mut().map(|s| (s.out.size, &mut s.out.stride));
        let out = make_contiguous(
            [get_out_dimension(batch)]
                .into_iter()
                .chain(positions)
                .chain([groups, outputs].map(get_out_dimension)),
        );
        let runner = convolution::ConvolutionRunner::new(
            &call,
            Call::Convolution(call.clone()).estimate_work_ns(),
        );
        Self {
            runner,
            filter: Subarray(filter_start, filter),
            out: Subarray(out_start, out),
        }
    }
}

/// Makes the strides row-major, and returns the original dimensions.
fn make_contiguous<'a>(
    dimensions: impl DoubleEndedIterator<Item = (usize, &'a mut usize)>,
) -> Vec<StridedDimension> {
    let mut dense_stride = 1;
    let mut original = Vec::new();
    for (size, stride) in dimensions.rev() {
        original.insert(
            0,
            StridedDimension {
                size,
                stride: std::mem::replace(stride, dense_stride),
            },
        );
        dense_stride *= size;
    }
    original
}

impl Subarray {
    fn len(&self) -> usize {
        self.1.iter().map(|extent| extent.size).product()
    }

    /// Calls `visit` on each element of the contiguous `copy`, with its offset in the original
    /// array.
    fn for_each<T>(&self, copy: &mut [T], visit: &impl Fn(&mut T, usize)) {
        fn visit_elements<T>(
            copy: &mut [T],
            start: usize,
            dimensions: &[StridedDimension],
            visit: &impl Fn(&mut T, usize),
        ) {
            let (StridedDimension { size, stride }, inner) = (dimensions[0], &dimensions[1..]);
            if inner.is_empty() {
                return copy
                    .iter_mut()
                    .enumerate()
                    .for_each(|(i, element)| visit(element, start + i * stride));
            }
            for (i, part) in copy.chunks_exact_mut(copy.len() / size).enumerate() {
                visit_elements(part, start + i * stride, inner, visit);
            }
        }
        if !copy.is_empty() {
            visit_elements(copy, self.0, &self.1, visit);
        }
    }
}

impl<T: Scalar> CallRunner for PolyphaseRunner<T> {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let phases = match self {
            // SAFETY: both functions have the same preconditions.
            Self::Direct(runner) => return unsafe { runner.run(buffers, workers) },
            Self::Phases(phases) => phases,
        };
        let (rhs, result) = (
            SharedBuffers(buffers).get_pointer::<T>(1, 0),
            SharedBuffers(buffers).get_pointer::<T>(2, 0),
        );
        for phase in phases {
            let (mut filter, mut out) = (
                Scratch::<T>::new(phase.filter.len()),
                Scratch::<T>::new(phase.out.len()),
            );
            // SAFETY: the subarrays lie inside the buffers, and the copies have the layout that the
            // phase was planned for.
            unsafe {
                phase
                    .filter
                    .for_each(&mut filter, &|element, offset| *element = *rhs.add(offset));
                phase.runner.run(
                    &[
                        buffers[0],
                        filter.as_mut_ptr().cast(),
                        out.as_mut_ptr().cast(),
                    ],
                    workers,
                );
                phase
                    .out
                    .for_each(&mut out, &|element, offset| *result.add(offset) = *element);
            }
        }
    }
}
