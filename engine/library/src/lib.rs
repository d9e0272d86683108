//! Operations that a library runs: matrix products, convolutions, FFTs, factorisations and sorts.
//!
//! [`plan_call`] turns an instruction into a [`Call`], which is plain data that any back end can
//! read, and specifies the memory layout of the call's arrays. [`HostCall`] runs a call on the CPU.

mod call;
mod host;
mod plan;

pub use call::*;
pub use host::HostCall;
pub use plan::{
    Activation, Epilogue, OperandLayout, Plan, PlanError, PreferredLayout, plan_call,
    plan_call_with_layout,
};
pub use thunkscope_linalg::{SerialWorkers, Workers};
