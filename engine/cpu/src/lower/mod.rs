//! Lowers the loop IR and compiled loops to [`lir`](crate::lir) functions.

mod access;
mod compiled_loop;
mod copy;
mod grouped;
mod loops;
mod nest;
mod promotion;
mod slow_path;
mod spans;
mod speculate;

pub(crate) use compiled_loop::{KernelTable, lower_loop_function};
pub(crate) use nest::lower_nest_function;
