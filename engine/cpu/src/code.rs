//! A program's native code and its entry points.

use std::ops::Range;

use thunkscope_backend::{CompiledLoop, FlushDenormals, Frame, KernelId, LoopOutcome};
use thunkscope_model::IndexVec;

use crate::KernelCall;
use crate::executable::ExecutableMemory;
use crate::stage::PreparedKernel;

type LoopFunction = unsafe extern "C" fn(*mut Frame<'_>) -> u64;

pub(crate) struct LoopEntry {
    pub entry: usize,
    pub scratch_bytes: usize,
}

/// A program's native code. It embeds no arena address, so all devices and runs share it.
pub struct NativeCode {
    /// For each kernel, an index into `prepared`. Equal kernels share an index.
    pub(crate) prepared_indices: IndexVec<KernelId, u32>,
    pub(crate) prepared: Vec<PreparedKernel>,
    pub(crate) compiled_loops: Vec<LoopEntry>,
    /// Keeps the steps alive: the code of compiled loops points to their argument lists.
    pub(crate) _steps: Vec<CompiledLoop>,
    pub(crate) _executable: ExecutableMemory,
}

impl NativeCode {
    fn get_kernel(&self, kernel: KernelId) -> &PreparedKernel {
        &self.prepared[self.prepared_indices[kernel] as usize]
    }

    /// Returns the scratch size that `kernel` requires, in bytes.
    pub fn get_kernel_scratch_bytes(&self, kernel: KernelId) -> usize {
        self.get_kernel(kernel).scratch_bytes
    }

    /// Returns the scratch size that the compiled loop `loop_index` requires, in bytes.
    pub fn get_loop_scratch_bytes(&self, loop_index: usize) -> usize {
        self.compiled_loops[loop_index].scratch_bytes
    }

    /// Runs a standalone kernel that has no collective stage and no RNG state update.
    ///
    /// # Safety
    /// The arguments and the scratch in `call` have the kernel's sizes, alias only as it was
    /// lowered for, and are each followed by at least 8 readable bytes. During the call no other
    /// thread writes an argument, or reads a result or the scratch.
    pub unsafe fn run_kernel(&self, kernel: KernelId, call: &KernelCall<'_>) {
        // SAFETY: both functions have the same preconditions.
        unsafe { self.run_stages(kernel, 0..self.get_kernel(kernel).stages.len(), call) };
    }

    /// Runs `stages` of a standalone kernel. None may be a collective or an RNG state update.
    ///
    /// # Safety
    /// As for [`Self::run_kernel`], and the preceding stages have run with the same scratch.
    pub unsafe fn run_stages(&self, kernel: KernelId, stages: Range<usize>, call: &KernelCall<'_>) {
        let kernel = self.get_kernel(kernel);
        assert_eq!(
            call.args.len(),
            kernel.argument_count,
            "each argument needs an offset"
        );
        let _flush = FlushDenormals::new();
        for stage in &kernel.stages[stages] {
            // SAFETY: the caller guarantees that the buffers are valid.
            unsafe { stage.run(call.base, call.args.as_ptr(), call.scratch, call.workers) };
        }
    }

    /// Runs a compiled loop to completion, or until `frame.safepoint` requests a stop.
    ///
    /// # Safety
    /// Each step's offsets meet the preconditions of [`Self::run_kernel`], and the constants passed
    /// to [`compile`](crate::compile) are in the arena. The tables in `frame` have an entry for
    /// every thunk and counter of the loop, and only this thread writes those entries or through
    /// the cursor.
    pub unsafe fn run_compiled_loop(
        &self,
        loop_index: usize,
        frame: &mut Frame<'_>,
    ) -> LoopOutcome {
        let _flush = FlushDenormals::new();
        // SAFETY: `entry` is the address of a `LoopFunction`, and the caller guarantees that
        // `frame` is valid.
        let stopped = unsafe {
            std::mem::transmute::<usize, LoopFunction>(self.compiled_loops[loop_index].entry)(frame)
        };
        if stopped == 0 {
            LoopOutcome::Finished
        } else {
            LoopOutcome::Stopped
        }
    }
}
