//! The interface between the executor and a device.
//!
//! A [`Backend`] compiles a program's kernels and control-flow trees, and opens a [`Device`] for each
//! rank. The executor knows devices only through these traits, and a back end does not know the
//! executor or any other back end.

mod backend;
mod compiled_loop;
mod denormals;
mod device;
mod error;
mod frame;
mod memory;

pub use backend::*;
pub use compiled_loop::*;
pub use denormals::FlushDenormals;
pub use device::*;
pub use error::*;
pub use frame::*;
pub use memory::{HostMemory, check_available_memory};
