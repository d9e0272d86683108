//! Native code for kernels and for whole loops.
//!
//! [`compile`] takes a program's kernels and its control-flow trees and gives [`NativeCode`]. Both are lowered
//! (`lower`) to one small form with explicit lanes (`flow`), which a back end translates: `portable`
//! through Cranelift for every processor, or `x86` where there is AVX2.

mod code;
mod compile;
mod device;
mod executable;
mod lir;
mod loop_analysis;
mod lower;
mod machine_code;
mod portable;
mod stage;
mod target;
mod tiling;
mod x86;

pub use code::NativeCode;
pub use compile::{compile, compile_for_target};
pub use device::Cpu;
pub use machine_code::CompileError;
pub use stage::{KernelCall, copy_parallel};
pub use target::Target;
