//! The data that a run reports to its observers, and the interface through which they control it.
//!
//! This crate is the entire boundary between the engine and its observers: [`ProgramInfo`]
//! describes the program once, [`Record`]s and [`Event`]s flow through a [`Recorder`] into a
//! [`Sink`], and a [`Control`] reads the live state and controls the run.

pub mod affinity;
pub mod clock;
mod collector;
mod comparison;
mod control;
mod event;
mod reader;
mod record;
mod recorder;
mod ring;
mod thread_buffer;

pub use comparison::*;
pub use control::*;
pub use event::*;
pub use reader::*;
pub use record::*;
pub use recorder::*;
pub use ring::*;
pub use thread_buffer::*;
pub use thunkscope_model::*;
