//! Dump directories, and the input and output arrays of a program.

mod archive;
mod bind;
mod callback_log;
pub mod captures;
mod compare;
mod discovery;
mod dump;
mod npz;
mod seeded;
mod selection;
mod snapshot;

use std::path::PathBuf;

pub use archive::is_npz;
pub use bind::{Parameter, StackedLeaf, format_device_key};
pub use callback_log::{CallbackCall, CallbackLog};
pub use compare::{ComparisonInputs, DeviceArrays, Evaluator, compare_results, format_comparison};
pub use discovery::{find_finished_modules, find_modules};
pub use dump::CachedFlag;
pub use dump::{CALL_ID_SUFFIX, ModuleFiles};
pub use npz::{Npz, write_npz};
pub use seeded::{SeededGenerator, SeedingCancelled, SeedingObserver};
pub use selection::{pick_module, rank_modules};
pub use snapshot::XlaSnapshot;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        path: PathBuf,
        cause: std::io::Error,
    },
    /// `origin` names the file.
    #[error("{origin}: {message}")]
    Content { origin: String, message: String },
}

impl Error {
    fn invalid_content(origin: impl ToString, message: impl ToString) -> Self {
        Self::Content {
            origin: origin.to_string(),
            message: message.to_string(),
        }
    }

    fn map_read_error(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Read {
            path: path.to_owned(),
            cause,
        }
    }
}
