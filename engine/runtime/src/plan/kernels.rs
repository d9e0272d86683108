//! Lowers a program's kernel thunks, in parallel, keeping one copy of each distinct kernel.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use thunkscope_backend::KernelId;
use thunkscope_kernels::{Aliasing, Kernel, Target};
use thunkscope_model::{IndexVec, ThunkId};
use thunkscope_thunks::{Action, Program};

use super::{ArenaLayout, ThunkPlan, ThunkWork, needs_staged_execution};
use crate::Error;
use crate::sync::Mutex;

/// Lowering fewer thunks than this takes less time than starting a thread.
const THUNKS_PER_THREAD: usize = 16;

/// Lowering recurses through chains of fused operations.
const STACK_BYTES: usize = 256 << 20;

type Kernels = IndexVec<KernelId, Kernel>;

pub(super) fn lower_kernels(
    program: &Program,
    layout: &mut ArenaLayout,
    target: Target,
    threads: usize,
) -> Result<(Kernels, IndexVec<ThunkId, ThunkPlan>), Error> {
    let thunks = program.thunks();
    let distinct = Mutex::new(FxHashMap::<Kernel, KernelId>::default());
    let next_index = AtomicUsize::new(0);
    let lower_remaining = || {
        let ids = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < thunks.len())
            .map(ThunkId::new);
        let lowered = ids
            .filter(|&id| matches!(thunks[id].action, Action::Kernel))
            .map(|id| {
                let work = lower_thunk(program, id, target).map_or_else(
                    ThunkWork::Unsupported,
                    |kernel| {
                        let mut distinct = distinct.lock();
                        let next_id = KernelId::new(distinct.len());
                        ThunkWork::Kernel(*distinct.entry(kernel).or_insert(next_id))
                    },
                );
                (id, work)
            });
        lowered.collect::<Vec<_>>()
    };
    let lowered = std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new()
                .name("lower".into())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, lower_remaining)
        };
        let threads = (0..threads.min(thunks.len().div_ceil(THUNKS_PER_THREAD)))
            .map(spawn)
            .collect::<Result<Vec<_>, _>>()?;
        let joined = threads.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Ok::<_, Error>(joined.flatten().collect::<Vec<_>>())
    })?;
    let mut kernels: Vec<_> = distinct.lock().drain().collect();
    kernels.sort_unstable_by_key(|&(_, id)| id);
    let kernels: IndexVec<KernelId, Kernel> =
        kernels.into_iter().map(|(kernel, _)| kernel).collect();

    let args = |thunk| {
        program
            .get_thunk_arrays(thunk)
            .map(|value| layout.get_offset(value.slice))
            .collect()
    };
    let mut steps: IndexVec<ThunkId, ThunkPlan> = thunks
        .iter()
        .map(|thunk| ThunkPlan {
            args: args(thunk),
            ..ThunkPlan::default()
        })
        .collect();
    for (id, work) in lowered {
        steps[id].work = match work {
            ThunkWork::Kernel(kernel) if needs_staged_execution(&kernels[kernel]) => {
                ThunkWork::Staged {
                    kernel,
                    scratch: layout.allocate(kernels[kernel].scratch_bytes.saturating_add(64))?,
                    channel: program.get_channel_id(id),
                    asynchronous: program
                        .iter_ancestors(id)
                        .any(|parent| matches!(thunks[parent].action, Action::AsyncStart { .. })),
                }
            }
            other => other,
        };
    }
    Ok((kernels, steps))
}

/// Generated code trusts its arguments, so their sizes are checked here, against the kernel itself.
fn lower_thunk(program: &Program, id: ThunkId, target: Target) -> Result<Kernel, String> {
    let thunk = &program.thunks()[id];
    let (module, instruction) = program
        .module()
        .zip(thunk.instruction)
        .ok_or("the thunk has no HLO instruction")?;
    let slices = || program.get_thunk_arrays(thunk).map(|value| value.slice);
    let aliasing = Aliasing::from_slices(
        slices().map(|slice| (slice.allocation.raw(), slice.offset..slice.end())),
    );
    let kernel = thunkscope_kernels::lower_kernel(module, instruction, &aliasing, target)
        .map_err(|error| error.to_string())?;
    let arguments_match = slices().count() == kernel.arguments.len()
        && slices()
            .zip(&kernel.arguments)
            .all(|(slice, argument)| argument.bytes <= slice.size);
    if arguments_match {
        Ok(kernel)
    } else {
        Err("its buffers are not those that its instruction needs".into())
    }
}
