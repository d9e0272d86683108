//! Runs one kernel stage or one copy, on a number of workers suited to its size.

use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;
use thunkscope_backend::{FlushDenormals, Frame};
use thunkscope_kernels::ir::Buffer;
use thunkscope_kernels::{BufferSlice, Kernel, Stage};
use thunkscope_library::{HostCall, Workers};

use crate::Target;
use crate::tiling::Tiling;

/// Long jobs get more chunks than workers, so that a late or slow worker causes little delay. Short
/// jobs get one chunk per worker, so that their data tends to stay in the same core's cache.
const MAX_CHUNKS_PER_WORKER: u64 = 4;

/// The length of a long chunk, as a multiple of the minimum.
const LONG_CHUNK_FACTOR: u64 = 16;

/// The minimum number of bytes to copy on another worker.
const MIN_COPY_CHUNK_BYTES: usize = 64 << 10;

/// A nest of more work than this gains nothing from being inlined.
const MAX_INLINED_WORK: u64 = 20_000;

/// A nest up to this size is no longer than a call to it.
const ALWAYS_INLINE_SIZE: usize = 24;

/// The maximum total size of all inlined copies of a larger nest.
const MAX_INLINED_SIZE: usize = 1_000;

type NestFunction = unsafe extern "C" fn(*mut u8, *const usize, *mut u8, u64, u64) -> u64;

/// The buffers and workers for one kernel call.
#[derive(Clone, Copy)]
pub struct KernelCall<'a> {
    pub base: *mut u8,
    /// The offset from `base` of each of the kernel's arguments.
    pub args: &'a [usize],
    /// At least
    /// [`NativeCode::get_kernel_scratch_bytes`](crate::NativeCode::get_kernel_scratch_bytes) bytes,
    /// aligned to 64.
    pub scratch: *mut u8,
    pub workers: &'a dyn Workers,
}

/// Pointers through which workers access disjoint ranges.
#[derive(Clone, Copy)]
struct SyncPointers<T>(T);

// SAFETY: the chunks that share these pointers access disjoint bytes, or only read.
unsafe impl<T> Sync for SyncPointers<T> {}

impl<T: Copy> SyncPointers<T> {
    /// A method, so that a closure captures the wrapper and not its field.
    fn get(&self) -> T {
        self.0
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// The kernel data that generated code refers to. Its stages and constants have stable addresses.
pub(crate) struct PreparedKernel {
    pub stages: Box<[PreparedStage]>,
    pub scratch_bytes: usize,
    pub argument_count: usize,
    constants: Box<[CacheLine]>,
}

pub(crate) enum PreparedStage {
    Loops {
        tiling: Tiling,
        /// Whether the nest is inlined into compiled loops.
        is_inlined: bool,
        /// The address of the nest's [`NestFunction`] once loaded, or zero if there is none.
        entry: AtomicUsize,
    },
    Library {
        host: HostCall,
        buffers: Vec<BufferSlice>,
        constants_address: usize,
    },
    /// A collective or an RNG state update, which the runtime executes itself.
    Runtime,
}

impl PreparedKernel {
    /// `use_count` is the number of steps in compiled loops that run `kernel`.
    pub(crate) fn new(target: Target, kernel: &Kernel, use_count: usize) -> Self {
        let to_cache_line = |bytes: &[u8]| {
            CacheLine(std::array::from_fn(|index| {
                bytes.get(index).copied().unwrap_or(0)
            }))
        };
        let constants: Box<[CacheLine]> = kernel
            .constants
            .chunks(size_of::<CacheLine>())
            .map(to_cache_line)
            .collect();
        let stages = kernel.stages.iter().map(|stage| match stage {
            Stage::Loops(nest) => {
                let tiling = Tiling::choose(target, nest);
                let size = nest.values.len() * tiling.count_body_copies();
                let is_small = size <= ALWAYS_INLINE_SIZE
                    || size.saturating_mul(use_count) <= MAX_INLINED_SIZE;
                let is_inlined =
                    is_small && nest.estimated_work <= MAX_INLINED_WORK && tiling.split.is_none();
                PreparedStage::Loops {
                    tiling,
                    is_inlined,
                    entry: AtomicUsize::new(0),
                }
            }
            Stage::Library(library) => PreparedStage::Library {
                host: HostCall::new(&library.call),
                buffers: [&library.operands[..], &library.results[..]].concat(),
                constants_address: constants.as_ptr() as usize,
            },
            Stage::Exchange(_) | Stage::RngStateUpdate(_) => PreparedStage::Runtime,
        });
        Self {
            stages: stages.collect(),
            scratch_bytes: kernel.scratch_bytes as usize,
            argument_count: kernel.arguments.len(),
            constants,
        }
    }

    /// Returns the address of the kernel's constants.
    pub(crate) fn get_constants_address(&self) -> usize {
        self.constants.as_ptr() as usize
    }
}

impl PreparedStage {
    pub(crate) fn get_inlined_tiling(&self) -> Option<Tiling> {
        match self {
            Self::Loops {
                tiling,
                is_inlined: true,
                ..
            } => Some(*tiling),
            _ => None,
        }
    }

    /// Returns the slot that holds the function's address, if the stage is a single call with no
    /// parallel split.
    pub(crate) fn get_direct_entry(&self) -> Option<*const AtomicUsize> {
        match self {
            Self::Loops { tiling, entry, .. } if tiling.split.is_none() => Some(entry),
            _ => None,
        }
    }

    /// # Safety
    /// As for [`NativeCode::run_kernel`](crate::NativeCode::run_kernel); `args` has an offset for
    /// each argument.
    pub(crate) unsafe fn run(
        &self,
        base: *mut u8,
        args: *const usize,
        scratch: *mut u8,
        workers: &dyn Workers,
    ) {
        match self {
            Self::Loops { tiling, entry, .. } => {
                let entry = entry.load(Ordering::Relaxed);
                assert!(entry != 0, "the kernel was not listed as standalone");
                // SAFETY: a nonzero entry is that of a loaded nest function.
                let function = unsafe { std::mem::transmute::<usize, NestFunction>(entry) };
                let (unit_count, max_chunks) = tiling
                    .split
                    .map_or((1, 1), |split| (split.unit_count, split.max_chunks));
                let pointers = SyncPointers((base, args, scratch));
                run_in_chunks(workers, unit_count, max_chunks, |first, end| {
                    let (base, args, scratch) = pointers.get();
                    // SAFETY: the caller guarantees that the buffers are valid, and a nest's points
                    // are independent.
                    unsafe { function(base, args, scratch, first, end) };
                });
            }
            Self::Library {
                host,
                buffers,
                constants_address: constants,
            } => {
                let get_buffer_start = |buffer| match buffer {
                    Buffer::Argument(index) => {
                        // SAFETY: the caller gives an offset for each argument.
                        base.wrapping_add(unsafe { *args.add(index as usize) })
                    }
                    Buffer::Scratch => scratch,
                    Buffer::Constants => *constants as *mut u8,
                };
                let pointers: SmallVec<*mut u8, 8> = buffers
                    .iter()
                    .map(|slice| get_buffer_start(slice.buffer).wrapping_add(slice.offset as usize))
                    .collect();
                // SAFETY: lowering gave each operand and result a buffer slice of the required size
                // and layout.
                unsafe { host.run(&pointers, &FlushingWorkers(workers)) };
            }
            Self::Runtime => unreachable!("the runtime runs this stage itself"),
        }
    }
}

/// Workers whose tasks run with denormals flushed.
struct FlushingWorkers<'a>(&'a dyn Workers);

impl Workers for FlushingWorkers<'_> {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn for_each(&self, chunk_count: usize, chunk: &(dyn Fn(usize) + Sync)) {
        self.0.for_each(chunk_count, &|index| {
            let _flush = FlushDenormals::new();
            chunk(index);
        });
    }
}

/// Splits `0..unit_count` into at most `max_chunks` non-empty ranges and calls `run` on each.
fn run_in_chunks(
    workers: &dyn Workers,
    unit_count: u64,
    max_chunks: u64,
    run: impl Fn(u64, u64) + Sync,
) {
    let worker_count = if max_chunks > 1 {
        workers.count() as u64
    } else {
        1
    };
    let chunks_per_worker =
        (max_chunks / worker_count / LONG_CHUNK_FACTOR).clamp(1, MAX_CHUNKS_PER_WORKER);
    let chunk_count = max_chunks
        .min(unit_count)
        .min(worker_count * chunks_per_worker);
    if chunk_count <= 1 || worker_count == 1 {
        return run(0, unit_count);
    }
    let boundary =
        |chunk: usize| (u128::from(unit_count) * chunk as u128 / u128::from(chunk_count)) as u64;
    FlushingWorkers(workers).for_each(chunk_count as usize, &|chunk| {
        run(boundary(chunk), boundary(chunk + 1))
    });
}

/// Copies `bytes` bytes, in parallel if the copy is large. The ranges may overlap.
///
/// # Safety
/// Both ranges are valid, and no other thread writes either or reads the destination.
pub unsafe fn copy_parallel(from: *const u8, to: *mut u8, bytes: usize, workers: &dyn Workers) {
    const LINE_BYTES: usize = size_of::<CacheLine>();
    let are_disjoint = from.addr().abs_diff(to.addr()) >= bytes;
    let max_chunks = if are_disjoint {
        bytes / MIN_COPY_CHUNK_BYTES
    } else {
        1
    };
    let pointers = SyncPointers((from, to));
    run_in_chunks(
        workers,
        bytes.div_ceil(LINE_BYTES) as u64,
        max_chunks as u64,
        |first, end| {
            let ((from, to), first) = (pointers.get(), first as usize * LINE_BYTES);
            // SAFETY: this chunk lies within both ranges, which overlap only if there is one chunk.
            unsafe {
                std::ptr::copy(
                    from.add(first),
                    to.add(first),
                    bytes.min(end as usize * LINE_BYTES) - first,
                )
            };
        },
    );
}

pub(crate) unsafe extern "C" fn run_stage_from_loop(
    frame: &Frame<'_>,
    stage: &PreparedStage,
    args: *const usize,
) {
    // SAFETY: the caller of the compiled loop guarantees that `frame` and the steps' offsets are
    // valid.
    unsafe { stage.run(frame.base, args, frame.scratch, frame.workers) };
}

pub(crate) unsafe extern "C" fn copy_from_loop(
    frame: &Frame<'_>,
    from: usize,
    to: usize,
    bytes: usize,
) {
    // SAFETY: the caller of the compiled loop guarantees that `frame` and both ranges are valid.
    unsafe {
        copy_parallel(
            frame.base.add(from),
            frame.base.add(to),
            bytes,
            frame.workers,
        )
    };
}
