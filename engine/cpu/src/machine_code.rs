//! What a code generator returns for one function.

use std::fmt::Display;

use cranelift_module::ModuleReloc;

/// The processor is not supported, or allocating executable memory failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot make native code: {0}")]
pub struct CompileError(String);

impl CompileError {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

pub(crate) struct MachineCode {
    pub bytes: Vec<u8>,
    /// The offset of the first instruction in `bytes`. Constants may precede it.
    pub entry: usize,
    /// Calls from Cranelift's code to the C library, on processors without `fma` or `floor`.
    pub relocations: Vec<ModuleReloc>,
}
