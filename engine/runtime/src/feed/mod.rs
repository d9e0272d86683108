//! The host's endpoints of the queues, and the transfers that they move.

mod drainer;
mod endpoint;
mod feeder;

use thunkscope_hlo::Literal;
use thunkscope_model::ThunkId;

pub use drainer::Drainer;
pub use feeder::Feeder;

/// One transfer from the program.
#[derive(Clone, Debug, PartialEq)]
pub struct OutfeedTransfer {
    pub thunk: ThunkId,
    pub leaves: Vec<Literal>,
}
