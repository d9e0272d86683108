//! Executable memory, and compilation of a function to machine code.

use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings;
use cranelift_codegen::settings::Configurable;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};

use crate::lir::Function;
use crate::machine_code::MachineCode;
use crate::{CompileError, Target, portable, x86};

/// One cache line, which exceeds the alignment of any constant.
const ALIGNMENT: u64 = 64;

/// Compiles functions to machine code, on any thread.
pub(crate) struct Backend {
    pub target: Target,
    isa: OwnedTargetIsa,
}

impl Backend {
    pub(crate) fn new(target: Target) -> Result<Self, CompileError> {
        if !Target::list_available().contains(&target) {
            return Err(CompileError::new(format_args!(
                "this processor cannot run {target:?} code"
            )));
        }
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) {
            "true"
        } else {
            "false"
        };
        for (name, value) in [("opt_level", "speed"), ("enable_verifier", verify)] {
            flags.set(name, value).map_err(CompileError::new)?;
        }
        let host = cranelift_native::builder().map_err(CompileError::new)?;
        let isa = host
            .finish(settings::Flags::new(flags))
            .map_err(CompileError::new)?;
        Ok(Self { target, isa })
    }

    /// `function_index` is the index of the result in the list passed to
    /// [`ExecutableMemory::load`].
    pub(crate) fn compile(
        &self,
        function: &Function,
        function_index: usize,
    ) -> Result<MachineCode, CompileError> {
        match self.target {
            Target::Portable => portable::compile(
                function,
                &*self.isa,
                FuncId::from_u32(function_index as u32),
            ),
            Target::Avx2 => Ok(x86::compile(function)),
        }
    }
}

/// Owns the memory that holds a program's code.
pub(crate) struct ExecutableMemory(Option<JITModule>);

// SAFETY: once loaded, the module is only ever freed, which any thread may do.
unsafe impl Send for ExecutableMemory {}
// SAFETY: the module is never accessed through a shared reference.
unsafe impl Sync for ExecutableMemory {}

impl ExecutableMemory {
    /// Loads `functions` and returns their entry addresses. The names are the symbols that `perf`
    /// shows.
    pub(crate) fn load(
        backend: &Backend,
        functions: &[(String, MachineCode)],
    ) -> Result<(Self, Vec<usize>), CompileError> {
        let builder = JITBuilder::with_isa(backend.isa.clone(), default_libcall_names());
        let mut executable = Self(None);
        let module = executable.0.insert(JITModule::new(builder));
        let opaque = Signature::new(backend.isa.default_call_conv());
        let mut ids = Vec::with_capacity(functions.len());
        for (name, code) in functions {
            let id = module
                .declare_function(name, Linkage::Local, &opaque)
                .map_err(CompileError::new)?;
            module
                .define_function_bytes(id, ALIGNMENT, &code.bytes, &code.relocations)
                .map_err(CompileError::new)?;
            ids.push((id, code.entry));
        }
        module.finalize_definitions().map_err(CompileError::new)?;
        let entries = ids
            .into_iter()
            .map(|(id, entry)| module.get_finalized_function(id) as usize + entry)
            .collect();
        Ok((executable, entries))
    }
}

impl Drop for ExecutableMemory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: entries are called only through the `NativeCode` that owns this memory.
            unsafe { module.free_memory() };
        }
    }
}
