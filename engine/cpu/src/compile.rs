//! Decides which functions a program needs, and compiles each once, in parallel.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use thunkscope_backend::{CompilationUnit, KernelId, Step, StepOp};
use thunkscope_kernels::ir::LoopNest;
use thunkscope_kernels::{Kernel, Stage};
use thunkscope_model::{IndexSlice, IndexVec};

use crate::code::LoopEntry;
use crate::executable::{Backend, ExecutableMemory};
use crate::lower::{KernelTable, lower_loop_function, lower_nest_function};
use crate::machine_code::{CompileError, MachineCode};
use crate::stage::{PreparedKernel, PreparedStage};
use crate::tiling::Tiling;
use crate::{NativeCode, Target};

/// The minimum number of IR values per compiler thread. Compiling them takes longer than spawning
/// the thread.
const SIZE_PER_THREAD: usize = 1_000;

/// The approximate compile cost of one step of a compiled loop, in IR values.
const STEP_SIZE: usize = 30;

/// The representative of a set of equal kernels, with their combined uses.
struct UniqueKernel<'a> {
    kernel: &'a Kernel,
    first_id: KernelId,
    is_standalone: bool,
    loop_use_count: usize,
}

enum CompileJob<'a> {
    CompiledLoop(usize),
    Nest {
        owner: &'a UniqueKernel<'a>,
        stage: usize,
        constants_address: usize,
        nest: &'a LoopNest,
        tiling: Tiling,
        entry: &'a AtomicUsize,
    },
}

fn visit_steps(step: &Step, visit: &mut impl FnMut(&Step)) {
    visit(step);
    step.op
        .children()
        .for_each(|child| visit_steps(child, visit));
}

/// Compiles `unit` for the [default](Target::detect) target, on at most `thread_count` threads.
pub fn compile(
    unit: &CompilationUnit<'_>,
    thread_count: usize,
) -> Result<NativeCode, CompileError> {
    compile_for_target(Target::detect(), unit, thread_count)
}

pub fn compile_for_target(
    target: Target,
    unit: &CompilationUnit<'_>,
    thread_count: usize,
) -> Result<NativeCode, CompileError> {
    let backend = Backend::new(target)?;
    let (prepared_indices, mut unique_kernels) = deduplicate_kernels(unit.kernels);
    for &kernel in unit.standalone {
        unique_kernels[prepared_indices[kernel] as usize].is_standalone = true;
    }
    let steps = unit.compiled_loops.to_vec();
    let (mut jobs, mut loop_entries) = (Vec::new(), Vec::new());
    for (index, compiled_loop) in steps.iter().enumerate() {
        let (mut size, mut scratch_bytes) = (0, 0);
        let mut visit = |step: &Step| {
            size += STEP_SIZE;
            if let StepOp::Kernel { kernel, .. } = step.op {
                let used = &mut unique_kernels[prepared_indices[kernel] as usize];
                used.loop_use_count += 1;
                scratch_bytes = scratch_bytes.max(used.kernel.scratch_bytes as usize);
            }
        };
        compiled_loop
            .iter()
            .for_each(|step| visit_steps(step, &mut visit));
        jobs.push((size, CompileJob::CompiledLoop(index)));
        loop_entries.push(LoopEntry {
            entry: 0,
            scratch_bytes,
        });
    }
    let prepared: Vec<_> = unique_kernels
        .iter()
        .map(|unique| PreparedKernel::new(target, unique.kernel, unique.loop_use_count))
        .collect();
    jobs.extend(
        unique_kernels
            .iter()
            .zip(&prepared)
            .flat_map(|(owner, prepared)| collect_nest_jobs(owner, prepared)),
    );
    jobs.sort_by_key(|&(size, _)| Reverse(size));

    let constants = unit.constants.iter().copied().collect();
    let catalog = KernelTable {
        kernels: unit.kernels,
        prepared_indices: &prepared_indices,
        prepared: &prepared,
        constants,
    };
    let thread_count = thread_count
        .min(jobs.iter().skip(1).map(|(size, _)| size).sum::<usize>() / SIZE_PER_THREAD + 1);
    let functions = map_parallel(jobs.len(), thread_count, |index| {
        let (name, function) = match jobs[index].1 {
            CompileJob::CompiledLoop(compiled_loop) => (
                format!("region_{compiled_loop}"),
                lower_loop_function(target, &catalog, &steps[compiled_loop]),
            ),
            CompileJob::Nest {
                owner,
                stage,
                constants_address: constants,
                nest,
                tiling,
                ..
            } => (
                format!("kernel_{}_{stage}", owner.first_id),
                lower_nest_function(target, owner.kernel, constants, nest, tiling),
            ),
        };
        Ok((name, backend.compile(&function, index)?))
    });
    let functions: Vec<(String, MachineCode)> =
        functions.into_iter().collect::<Result<_, CompileError>>()?;
    let (executable, entries) = ExecutableMemory::load(&backend, &functions)?;
    for ((_, job), address) in jobs.iter().zip(entries) {
        match job {
            CompileJob::CompiledLoop(compiled_loop) => loop_entries[*compiled_loop].entry = address,
            CompileJob::Nest { entry, .. } => entry.store(address, Ordering::Relaxed),
        }
    }
    Ok(NativeCode {
        prepared_indices,
        prepared,
        compiled_loops: loop_entries,
        _steps: steps,
        _executable: executable,
    })
}

/// Returns each kernel's index among the unique kernels, and the unique kernels.
fn deduplicate_kernels(
    kernels: &IndexSlice<KernelId, [Kernel]>,
) -> (IndexVec<KernelId, u32>, Vec<UniqueKernel<'_>>) {
    let (mut seen, mut unique_kernels) = (FxHashMap::default(), Vec::new());
    let prepared_indices = kernels.iter_enumerated().map(|(first, kernel)| {
        *seen.entry(kernel).or_insert_with(|| {
            unique_kernels.push(UniqueKernel {
                kernel,
                first_id: first,
                is_standalone: false,
                loop_use_count: 0,
            });
            unique_kernels.len() as u32 - 1
        })
    });
    (prepared_indices.collect(), unique_kernels)
}

/// Returns a job and its size for each nest of `owner` that needs its own function.
fn collect_nest_jobs<'a>(
    owner: &'a UniqueKernel<'a>,
    prepared: &'a PreparedKernel,
) -> impl Iterator<Item = (usize, CompileJob<'a>)> {
    owner
        .kernel
        .stages
        .iter()
        .zip(&prepared.stages)
        .enumerate()
        .filter_map(move |(stage, pair)| {
            let (
                Stage::Loops(nest),
                PreparedStage::Loops {
                    tiling,
                    is_inlined: inline,
                    entry,
                },
            ) = pair
            else {
                return None;
            };
            let job = CompileJob::Nest {
                owner,
                stage,
                constants_address: prepared.get_constants_address(),
                nest,
                tiling: *tiling,
                entry,
            };
            (owner.is_standalone || (owner.loop_use_count > 0 && !inline))
                .then_some((nest.values.len() * tiling.count_body_copies(), job))
        })
}

/// Maps `0..count` through `compute`, preserving order. `thread_count` includes the calling thread.
fn map_parallel<T: Send>(
    count: usize,
    thread_count: usize,
    compute: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < count);
        indices
            .map(|index| (index, compute(index)))
            .collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // If spawning a thread fails, the remaining threads do its work.
        let handles: Vec<_> = (1..thread_count)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut results = work();
        for handle in handles {
            results.extend(
                handle
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
