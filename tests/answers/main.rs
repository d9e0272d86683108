//! Each finding, tested on a program with that problem and on a similar program without it.

mod attribution;
mod command_buffers;
mod commands;
mod comparisons;
mod counted_loops;
mod fault_scenarios;
mod order;
mod run_blockers;
mod slow_loops;
mod waits;
