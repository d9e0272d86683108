//! The loop IR, and the lowering of each HLO operation to it.
//!
//! [`lower_kernel`] turns one instruction into a [`Kernel`]. The work goes through four layers:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `ops` | Lowers each operation to a `tensor`: a formula from an index to an element |
//! | `schedule` | Chooses the loops that write a tensor or reduce one |
//! | `scalar`, `math` | Express every element type and function in the IR's few primitives |
//! | `build` | Builds the [`ir`], folding, deduplicating and hoisting values as they are created |

mod build;
mod estimate;
mod hazards;
pub mod ir;
mod kernel;
mod lowering;
pub mod primitives;
mod print;
pub mod reference;
mod scalar;
mod tensor;
mod view;

pub use estimate::{estimate_cost, estimate_fused_costs};
pub use kernel::{
    Aliasing, Argument, BufferSlice, Cost, Exchange, ExchangePeers, Kernel, LibraryCall, Overlap,
    RngStateUpdate, Stage, Target, Unsupported,
};
pub use lowering::lower_kernel;
