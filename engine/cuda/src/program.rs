//! Decides how each stage of each kernel runs, and compiles those that are generated.

use std::collections::HashMap;
use std::sync::OnceLock;

use thunkscope_backend::KernelId;
use thunkscope_kernels::ir::Buffer;
use thunkscope_kernels::{BufferSlice, Kernel, LibraryCall, Stage};
use thunkscope_library::{Call, HostCall};
use thunkscope_model::{IndexSlice, IndexVec};

use crate::blas::BatchedGemm;
use crate::emit;
use crate::emit::{Grid, TranslationUnit};

/// A byte offset into a buffer.
pub type BufferOffset = (Buffer, u64);

pub enum StageStep {
    Launch {
        function: usize,
        grid: Grid,
        buffers: Vec<Buffer>,
    },
    Gemm(BatchedGemm, [BufferOffset; 3]),
    /// `slices` holds the operands, then the results. The first `download_count` are copied to the
    /// host.
    OnHost {
        call: Call,
        /// Created on the first run, when the arrays are known to fit in memory.
        host_call: OnceLock<HostCall>,
        slices: Vec<BufferSlice>,
        operand_count: usize,
        download_count: usize,
    },
    /// A collective or an RNG state update, which the executor runs between launches.
    Runtime,
}

pub struct KernelSteps {
    /// One for each stage.
    pub steps: Vec<StageStep>,
    pub scratch_bytes: usize,
    /// The offset of the kernel's constants within the program's.
    pub constants_offset: usize,
}

pub struct CudaProgram {
    pub kernels: IndexVec<KernelId, KernelSteps>,
    pub constants: Vec<u8>,
    pub function_count: usize,
    pub(crate) source: String,
}

impl CudaProgram {
    pub fn new(kernels: &IndexSlice<KernelId, [Kernel]>) -> Self {
        let (mut unit, mut constants, mut constant_offsets) =
            (TranslationUnit::default(), Vec::new(), HashMap::new());
        let mut translate = |kernel| {
            let kernel: &Kernel = kernel;
            KernelSteps {
                steps: kernel
                    .stages
                    .iter()
                    .map(|stage| translate_stage(stage, &mut unit))
                    .collect(),
                scratch_bytes: kernel.scratch_bytes as usize,
                constants_offset: *constant_offsets
                    .entry(&kernel.constants)
                    .or_insert_with(|| {
                        let start = constants.len().next_multiple_of(256);
                        constants.resize(start, 0);
                        constants.extend_from_slice(&kernel.constants);
                        start
                    }),
            }
        };
        let kernels = kernels.iter().map(&mut translate).collect();
        let (source, function_count) = unit.finish();
        Self {
            kernels,
            constants,
            function_count,
            source,
        }
    }

    pub fn uses_cublas(&self) -> bool {
        self.kernels
            .iter()
            .flat_map(|kernel| &kernel.steps)
            .any(|step| matches!(step, StageStep::Gemm(..)))
    }
}

fn translate_stage(stage: &Stage, unit: &mut TranslationUnit) -> StageStep {
    match stage {
        Stage::Loops(nest) => {
            let (function, buffers) = emit::emit_nest(nest);
            StageStep::Launch {
                grid: function.grid,
                function: unit.add_function(function),
                buffers,
            }
        }
        Stage::Library(LibraryCall {
            call,
            operands,
            results,
        }) => {
            let slices = [&operands[..], results].concat();
            let buffer_offsets =
                || [0, 1, 2].map(|array| (slices[array].buffer, slices[array].offset));
            let on_gpu = match call {
                Call::Dot(dot) => {
                    BatchedGemm::new(dot).map(|gemm| StageStep::Gemm(gemm, buffer_offsets()))
                }
                _ => None,
            };
            // Only a product's result can have gaps, whose contents must be preserved.
            let download_count = if matches!(call, Call::Dot(_)) {
                slices.len()
            } else {
                operands.len()
            };
            on_gpu.unwrap_or_else(|| StageStep::OnHost {
                call: call.clone(),
                host_call: OnceLock::new(),
                slices,
                operand_count: operands.len(),
                download_count,
            })
        }
        Stage::Exchange(_) | Stage::RngStateUpdate(_) => StageStep::Runtime,
    }
}
