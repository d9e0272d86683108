//! The recording file, as `docs/recordings.md` describes it. Every later release must read it.

mod aggregates;
mod chunk;
mod file;
mod packing;
mod reader;
mod replay;
mod schema;
mod script_chunk;
mod sink;
#[cfg(feature = "synthetic")]
pub mod testing;
mod varint;
mod writer;

use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use chunk::Chunk;
pub(crate) use file::RecordingFile;
pub(crate) use reader::{Recording, open};
pub(crate) use replay::replay_snapshot;
pub(crate) use sink::LiveRecording;
pub use sink::{RecordingHandle, RecordingSink};
pub(crate) use writer::{copy_file, save_snapshot};

/// The conventional file extension. A recording is identified by its magic bytes, not by this.
pub const RECORDING_EXTENSION: &str = "tsr";

const MAGIC: [u8; 8] = *b"\x89THUNKS\n";
/// The format that is written. Format 1 is the special case of one program and no script spans.
const VERSION: u32 = 2;
/// The magic and the version.
const PREAMBLE_BYTES: usize = 12;

#[derive(Debug, thiserror::Error)]
#[error("{}: {kind}", path.display())]
pub struct RecordingError {
    pub path: PathBuf,
    pub kind: RecordingErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingErrorKind {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a thunkscope recording; `thunkscope run --record FILE` makes one")]
    NotARecording,
    #[error(
        "this is a recording of format version {0}, and this thunkscope reads up to version {VERSION}"
    )]
    UnknownVersion(u32),
    #[error(
        "the recording's program description is truncated or corrupt, so nothing in it can be read"
    )]
    NoProgram,
    #[error("the recorded script has no module to show; `thunkscope report` prints its report")]
    NoModule,
    #[error("the recording's description of its program is not valid: {0}")]
    InvalidProgram(String),
}

impl RecordingErrorKind {
    pub fn with_path(self, path: &Path) -> RecordingError {
        RecordingError {
            path: path.to_owned(),
            kind: self,
        }
    }
}

/// What qualifies the contents of an opened recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordingNotice {
    /// The file ends before its trailer, and holds the first `duration_ns`.
    Truncated {
        duration_ns: f64,
    },
    Corrupted {
        chunk_count: usize,
        first_offset: u64,
        unreadable_span_count: u64,
        are_totals_exact: bool,
    },
    OneOfSeveral {
        program_count: usize,
    },
    /// It was saved from a live store that had not retained every span.
    Partial {
        are_totals_exact: bool,
    },
}

/// Whether the file starts as a recording of any version does.
pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    path.is_file()
        && std::fs::File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == MAGIC
}
