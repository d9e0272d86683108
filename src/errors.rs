//! Formats errors for the command line: the libraries' messages, with a hint at the relevant flag.

use thunkscope_engine::Error as EngineError;
use thunkscope_engine::runtime::{DeviceError, Error as RuntimeError};
use thunkscope_model::{Direction, INFEED};
use thunkscope_recorder::{LiveState, WaitCause};

/// An invalid command line that clap cannot detect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Formats `error` with its causes, and with a hint if the engine is its origin.
pub fn format_error(error: &anyhow::Error) -> String {
    let engine_error = match error.downcast_ref() {
        Some(thunkscope_job::Error::Engine(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    format!("{error:#}{}", engine_error.map_or("", get_hint))
}

pub fn format_engine_error(error: &EngineError) -> String {
    format!("{error}{}", get_hint(error))
}

/// The text to append to the message of `error`.
fn get_hint(error: &EngineError) -> &'static str {
    match error {
        EngineError::MissingInfeed { .. } => "; give --infeed FILE",
        EngineError::QueueNotExternal(Direction::Infeed) => "; start it with `--infeed api`",
        EngineError::QueueNotExternal(Direction::Outfeed) => "; start it with `--outfeed api`",
        EngineError::Runtime(RuntimeError::BreakpointInSmallLoop(_)) => {
            ", which --open-loops opens"
        }
        EngineError::Runtime(RuntimeError::Device(DeviceError::OutOfMemory(_))) => {
            ", and --device cuda:N picks another"
        }
        _ => "",
    }
}

/// The text to append to the message of a run that ended early in `state`.
pub fn get_wait_hint(state: &LiveState) -> &'static str {
    let mut hints = state.devices.iter().flat_map(|device| {
        let infeed = &device.queues[INFEED];
        let is_unfed = infeed.host_endpoint_count == 0 && infeed.enqueued == 0;
        device
            .waits
            .iter()
            .filter_map(move |wait| match wait.cause {
                WaitCause::Stream => Some("; --max-streams sets that limit"),
                WaitCause::EmptyQueue { queue: INFEED } if is_unfed => {
                    Some("; --infeed FILE would feed it")
                }
                _ => None,
            })
    });
    hints.next().unwrap_or("")
}
