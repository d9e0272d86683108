//! Compilation: what a back end supports, what it is given, and what it returns.

use thunkscope_kernels::{Kernel, Target};
use thunkscope_model::IndexSlice;

use crate::{CompiledLoop, Device, DeviceResult, KernelId};

/// The properties of a back end that change how a program is planned, run and timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The kind of processor that kernels are lowered for.
    pub kernel_target: Target,
    /// Runs of small thunks are passed as control-flow trees, and each tree runs in one call.
    pub compiles_loops: bool,
    /// [`Device`] calls return once their work is enqueued. Independent thunks then overlap on
    /// several streams, ordered by events, instead of on several workers.
    pub has_asynchronous_streams: bool,
    /// The device times each thunk itself, and records `DeviceExecution` spans.
    pub has_device_clock: bool,
}

/// The kernels and loops to compile.
#[derive(Clone, Copy, Default)]
pub struct CompilationUnit<'a> {
    pub kernels: &'a IndexSlice<KernelId, [Kernel]>,
    /// The kernels that the runtime calls directly, not only from compiled loops.
    pub standalone: &'a [KernelId],
    pub compiled_loops: &'a [CompiledLoop],
    /// Immutable arena contents, as (offset, bytes). Compiled loops use them as immediates. Listing
    /// them is optional.
    pub constants: &'a [(usize, &'a [u8])],
}

pub trait Backend {
    /// The user-facing device name: `cpu`, or `cuda:0` and the GPU's model name.
    fn name(&self) -> String;

    fn capabilities(&self) -> Capabilities;

    fn compile(
        &self,
        source: &CompilationUnit,
        threads: usize,
    ) -> DeviceResult<Box<dyn CompiledProgram>>;
}

/// The resources that each device must allocate, computed in the prepare phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceRequirements {
    /// How many devices the program runs on.
    pub device_count: u16,
    pub arena_bytes: usize,
    /// Events are numbered from zero; most may never be used.
    pub event_count: u32,
}

/// A program's kernels, ready for any number of devices.
pub trait CompiledProgram: Send + Sync {
    /// Creates the device with a zero-initialized arena.
    fn open_device(
        &self,
        device: u16,
        requirements: ResourceRequirements,
    ) -> DeviceResult<Box<dyn Device>>;
}
