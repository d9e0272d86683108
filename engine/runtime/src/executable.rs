//! A program with its plan and its code.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use thunkscope_backend::{
    Backend, Capabilities, CompilationUnit, CompiledProgram, ResourceRequirements,
};
use thunkscope_model::{
    AllocationId, AllocationKind, IndexSlice, IndexVec, SequenceId, ThunkId, index_vec,
};
use thunkscope_thunks::{Action, Program};

use crate::options::CompileOptions;
use crate::plan::{ExecutionPlan, ThunkWork};
use crate::{Error, check_available_memory};

/// Constants up to this size are passed to the back end for constant folding.
const MAX_FOLDED_CONSTANT_BYTES: u64 = 64;

pub struct Executable {
    pub(crate) program: Program,
    pub(crate) options: CompileOptions,
    pub(crate) plan: ExecutionPlan,
    pub(crate) compiled: Box<dyn CompiledProgram>,
    /// Maps each async label to a dense slot index.
    pub(crate) async_slots: FxHashMap<u32, u32>,
    /// By allocation, whether any thunk writes to it.
    pub(crate) written_allocations: IndexVec<AllocationId, bool>,
    backend: String,
    capabilities: Capabilities,
}

impl Executable {
    /// An unsupported operation is not a compile error; a run fails if it reaches one.
    pub fn compile(
        program: Program,
        backend: &dyn Backend,
        mut options: CompileOptions,
    ) -> Result<Arc<Self>, Error> {
        options.threads = options.threads.max(1);
        let capabilities = backend.capabilities();
        let plan = tracing::info_span!("prepare")
            .in_scope(|| ExecutionPlan::new(&program, &options, capabilities))?;
        let written = find_written_allocations(&program);
        let constants = collect_small_constants(&program, &plan, &written);
        let constants: Vec<_> = constants
            .iter()
            .map(|(offset, bytes)| (*offset, &bytes[..]))
            .collect();
        let unit = CompilationUnit {
            kernels: &plan.kernels,
            standalone: &plan.standalone_kernels,
            compiled_loops: &plan.compiled_loops,
            constants: &constants,
        };
        let compiled = tracing::info_span!("compile", kernels = plan.kernels.len())
            .in_scope(|| backend.compile(&unit, options.threads))?;
        let labels = program
            .thunks()
            .iter()
            .filter_map(|thunk| match thunk.action {
                Action::AsyncStart { label, .. } => Some(label),
                _ => None,
            });
        let async_slots = labels.zip(0..).collect();
        Ok(Arc::new(Self {
            program,
            options,
            plan,
            compiled,
            async_slots,
            written_allocations: written,
            backend: backend.name(),
            capabilities,
        }))
    }

    /// The reasons why a run on a host back end with `capabilities` would fail, each with the thunk that it fails at, or with
    /// `None` if no run could start. Generates no code.
    pub fn find_run_errors(
        program: &Program,
        capabilities: Capabilities,
    ) -> Vec<(Option<ThunkId>, String)> {
        let plan = match ExecutionPlan::new(program, &CompileOptions::default(), capabilities) {
            Ok(plan) => plan,
            Err(error) => return vec![(None, error.to_string())],
        };
        let memory_error = check_available_memory(
            plan.layout
                .total_bytes
                .saturating_mul(program.device_count().into()),
        )
        .err()
        .map(|error| (None, error.to_string()));
        let unsupported =
            plan.thunk_plans
                .into_iter_enumerated()
                .filter_map(|(id, step)| match step.work {
                    ThunkWork::Unsupported(reason) => Some((Some(id), reason)),
                    _ => None,
                });
        memory_error.into_iter().chain(unsupported).collect()
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn options(&self) -> &CompileOptions {
        &self.options
    }

    pub fn backend_name(&self) -> &str {
        &self.backend
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub(crate) fn get_resource_requirements(&self) -> ResourceRequirements {
        ResourceRequirements {
            device_count: self.program.device_count(),
            arena_bytes: self.plan.layout.total_bytes,
            event_count: self.get_async_event(self.async_slots.len() as u32),
        }
    }

    /// Events are numbered: the end of each thunk, the start of each sequence, the end of each async body.
    pub(crate) fn get_thunk_event(&self, thunk: ThunkId) -> u32 {
        thunk.raw()
    }

    pub(crate) fn get_sequence_event(&self, sequence: SequenceId) -> u32 {
        self.plan.thunk_plans.len() as u32 + sequence.raw()
    }

    pub(crate) fn get_async_event(&self, slot: u32) -> u32 {
        self.get_sequence_event(self.plan.sequences.next_idx()) + slot
    }
}

fn find_written_allocations(program: &Program) -> IndexVec<AllocationId, bool> {
    let mut written: IndexVec<AllocationId, _> = index_vec![false; program.allocations().len()];
    for value in program
        .thunks()
        .iter()
        .flat_map(|thunk| program.filter_arrays(&thunk.results))
    {
        written[value.slice.allocation] = true;
    }
    written
}

fn collect_small_constants(
    program: &Program,
    plan: &ExecutionPlan,
    written: &IndexSlice<AllocationId, [bool]>,
) -> Vec<(usize, Vec<u8>)> {
    let is_immutable = |allocation: AllocationId| {
        !written[allocation] && program.allocations()[allocation].kind == AllocationKind::Constant
    };
    let small = program.constants().filter(|(value, _)| {
        value.byte_size() <= MAX_FOLDED_CONSTANT_BYTES && is_immutable(value.slice.allocation)
    });
    small
        .filter_map(|(value, data)| {
            Some((
                plan.layout.get_offset(value.slice),
                data?.to_physical(value.shape.as_ref()?),
            ))
        })
        .collect()
}
