//! Supplies the results of host callbacks without a feeder thread.

use thunkscope_hlo::Literal;
use thunkscope_model::ThunkId;

/// Called on the worker that executes a host callback with results. It must not block.
pub trait CallbackHandler: Send + Sync {
    /// Called before each run.
    fn reset(&self);

    /// If false, [`Self::get_results`] receives no operands for `thunk`, which saves a copy.
    fn needs_operands(&self, thunk: ThunkId) -> bool;

    /// Returns the result arrays of `thunk`, concatenated in logical order. An error fails the
    /// run, and its message follows the thunk's name.
    fn get_results(&self, thunk: ThunkId, operands: &[Literal]) -> Result<&[u8], String>;
}
