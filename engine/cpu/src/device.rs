//! The CPU back end. Its streams are synchronous: the task that holds one executes the work
//! immediately.

use std::sync::Arc;

use thunkscope_backend::{
    Backend, Capabilities, CompilationUnit, CompiledProgram, Device, DeviceError, DeviceResult,
    Frame, HostMemory, KernelLaunch, LaunchContext, LoopOutcome, ResourceRequirements,
    check_available_memory,
};
use thunkscope_kernels::Target;

use crate::{KernelCall, NativeCode};

pub struct Cpu;

impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".into()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            kernel_target: Target::Cpu,
            compiles_loops: true,
            has_asynchronous_streams: false,
            has_device_clock: false,
        }
    }

    fn compile(
        &self,
        unit: &CompilationUnit,
        threads: usize,
    ) -> DeviceResult<Box<dyn CompiledProgram>> {
        let code =
            crate::compile(unit, threads).map_err(|error| DeviceError::Other(error.to_string()))?;
        Ok(Box::new(CpuCode(Arc::new(code))))
    }
}

struct CpuCode(Arc<NativeCode>);

impl CompiledProgram for CpuCode {
    fn open_device(
        &self,
        device: u16,
        requirements: ResourceRequirements,
    ) -> DeviceResult<Box<dyn Device>> {
        if device == 0 {
            check_available_memory(
                requirements
                    .arena_bytes
                    .saturating_mul(requirements.device_count.into()),
            )?;
        }
        let mut arena = HostMemory::default();
        arena.reserve(requirements.arena_bytes)?;
        Ok(Box::new(CpuDevice {
            code: Arc::clone(&self.0),
            arena,
            arena_bytes: requirements.arena_bytes,
        }))
    }
}

struct CpuDevice {
    code: Arc<NativeCode>,
    arena: HostMemory,
    arena_bytes: usize,
}

impl CpuDevice {
    #[inline]
    fn get_checked_ptr(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(
            offset <= self.arena_bytes && bytes <= self.arena_bytes - offset,
            "a verified slice is inside the arena"
        );
        self.arena.as_ptr().wrapping_add(offset)
    }
}

impl Device for CpuDevice {
    fn write(&self, offset: usize, bytes: &[u8]) -> DeviceResult {
        // SAFETY: `get_checked_ptr` checks the range, and the dependency graph excludes concurrent
        // access to it.
        unsafe {
            self.get_checked_ptr(offset, bytes.len())
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        Ok(())
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> DeviceResult {
        // SAFETY: `get_checked_ptr` checks the range, and every bit pattern is a valid `u8`.
        unsafe {
            self.get_checked_ptr(offset, bytes.len())
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        };
        Ok(())
    }

    fn launch_kernel(&self, context: &mut LaunchContext, launch: &KernelLaunch) -> DeviceResult {
        let scratch_bytes = self.code.get_kernel_scratch_bytes(launch.kernel);
        let scratch = match launch.scratch_offset {
            Some(offset) => self.get_checked_ptr(offset, scratch_bytes),
            None => context.scratch.reserve(scratch_bytes)?,
        };
        let call = KernelCall {
            base: self.arena.as_ptr(),
            args: launch.args,
            scratch,
            workers: context.workers,
        };
        // SAFETY: the plan checked each argument's size against its slice, and the slices against the arena.
        unsafe {
            self.code
                .run_stages(launch.kernel, launch.stages.clone(), &call)
        };
        Ok(())
    }

    fn copy(
        &self,
        context: &mut LaunchContext,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> DeviceResult {
        // SAFETY: `get_checked_ptr` checks both ranges, and the dependency graph excludes
        // concurrent access to them.
        unsafe {
            crate::copy_parallel(
                self.get_checked_ptr(from, bytes),
                self.get_checked_ptr(to, bytes),
                bytes,
                context.workers,
            )
        };
        Ok(())
    }

    fn upload(&self, _: &mut LaunchContext, offset: usize, bytes: &[u8]) -> DeviceResult {
        self.write(offset, bytes)
    }

    fn download(
        &self,
        _: &mut LaunchContext,
        offset: usize,
        bytes: usize,
        output: &mut Vec<u8>,
    ) -> DeviceResult {
        // SAFETY: `get_checked_ptr` checks the range, and the dependency graph excludes concurrent
        // writes to it.
        output.extend_from_slice(unsafe {
            std::slice::from_raw_parts(self.get_checked_ptr(offset, bytes), bytes)
        });
        Ok(())
    }

    unsafe fn run_compiled_loop(
        &self,
        loop_index: usize,
        frame: &mut Frame,
        scratch: &mut HostMemory,
    ) -> DeviceResult<LoopOutcome> {
        frame.base = self.arena.as_ptr();
        frame.scratch = scratch.reserve(self.code.get_loop_scratch_bytes(loop_index))?;
        // SAFETY: the compiled loop's offsets are those of verified slices, and the caller
        // guarantees the other fields of `frame`.
        Ok(unsafe { self.code.run_compiled_loop(loop_index, frame) })
    }
}
