//! Runs calls on host memory.

mod convolution;
mod dot;
mod fft;
mod lapack;
mod matrix;
mod phases;
mod scalar;
mod scratch;
mod sort;
mod sparse;

use std::ops::Range;

use thunkscope_linalg::{C32, C64, SerialWorkers, Workers};

use crate::{Call, ScalarType};

/// A call that is ready to run, any number of times and on several threads at once.
pub struct HostCall(Box<dyn CallRunner>);

/// One kind of call on one element type.
trait CallRunner: Send + Sync {
    /// # Safety
    /// As for [`HostCall::run`].
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers);
}

macro_rules! typed {
    ($number:expr, $($runner:ident)::+, $call:expr, $work:expr) => {
        match $number {
            ScalarType::F32 => Box::new($($runner)::+::<f32>::new($call, $work)),
            ScalarType::F64 => Box::new($($runner)::+::<f64>::new($call, $work)),
            ScalarType::C64 => Box::new($($runner)::+::<C32>::new($call, $work)),
            ScalarType::C128 => Box::new($($runner)::+::<C64>::new($call, $work)),
        }
    };
}

impl HostCall {
    pub fn new(call: &Call) -> Self {
        let work_ns = call.estimate_work_ns();
        Self(match call {
            Call::Dot(call) => typed!(call.scalar_type, dot::DotRunner, call, work_ns),
            Call::Convolution(call) => {
                typed!(call.scalar_type, phases::PolyphaseRunner, call, work_ns)
            }
            Call::Lapack(call) => typed!(call.scalar_type, lapack::LapackRunner, call, work_ns),
            Call::SparseProduct(call) => {
                typed!(call.scalar_type, sparse::SparseRunner, call, work_ns)
            }
            Call::Fft(call) if call.is_double => {
                Box::new(fft::FftRunner::<f64>::new(call, work_ns))
            }
            Call::Fft(call) => Box::new(fft::FftRunner::<f32>::new(call, work_ns)),
            Call::Sort(call) => Box::new((call.clone(), work_ns)),
            Call::TopK(call) => Box::new((call.clone(), work_ns)),
        })
    }

    /// Computes the results from the operands.
    ///
    /// # Safety
    /// The call must come from a [`Plan`](crate::Plan), and `buffers` must hold the address of each
    /// of its operands, then of each result. Each buffer is aligned,
    /// [`compute_span`](crate::OperandLayout::compute_span) elements long, aliased only as
    /// `may_alias` allows, and not written by anything else during the call.
    #[inline]
    pub unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        // SAFETY: both functions have the same preconditions.
        unsafe { self.0.run(buffers, workers) }
    }
}

/// The minimum duration of a task for which dispatch to another thread pays off, in nanoseconds.
const MIN_TASK_NS: u64 = 8_000;

/// Returns the number of parallel tasks for work of `work_ns` nanoseconds.
#[inline]
fn choose_task_count(workers: &dyn Workers, work_ns: u64) -> usize {
    if work_ns < 2 * MIN_TASK_NS {
        return 1;
    }
    workers.count().min((work_ns / MIN_TASK_NS) as usize).max(1)
}

/// Calls `task` on ranges that together cover `0..count`, with the workers that it may use.
#[inline]
fn run_parallel(
    workers: &dyn Workers,
    count: usize,
    work_ns: u64,
    task: impl Fn(Range<usize>, &dyn Workers) + Sync,
) {
    let task_count = choose_task_count(workers, work_ns).min(count);
    if task_count <= 1 {
        return task(0..count, workers);
    }
    // Several ranges per worker compensate for a late start or a slow core.
    let range_count = count.min(4 * task_count);
    workers.for_each(range_count, &|i| {
        task(
            i * count / range_count..(i + 1) * count / range_count,
            &SerialWorkers,
        );
    });
}

/// A call's buffers, for tasks that write disjoint parts of them.
#[derive(Clone, Copy)]
struct SharedBuffers<'a>(&'a [*mut u8]);

// SAFETY: these are only addresses, and each dereference has its own safety argument.
unsafe impl Sync for SharedBuffers<'_> {}

impl SharedBuffers<'_> {
    /// The address of element `offset` of a buffer.
    #[inline]
    fn get_pointer<T>(&self, buffer: usize, offset: usize) -> *mut T {
        self.0[buffer].cast::<T>().wrapping_add(offset)
    }
}

/// Runs `body`, which must be inlined, compiled for AVX2 where the processor has it.
#[inline(always)]
fn run_vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2")]
        fn run_with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if std::arch::is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { run_with_avx2(body) };
        }
    }
    body()
}
