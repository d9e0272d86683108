//! The engine through its public API.

mod control;
mod queues;
mod random_programs;
mod recording_cost;
mod saved;
mod streams;
mod support;
mod warmup;
