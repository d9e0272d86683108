//! Checks that seeded random kernels and compiled loops match the reference interpreter byte for
//! byte on every target.

mod arena;
mod compiled_loops;
mod kernels;
mod random_loop;
mod random_nest;
mod reference;
