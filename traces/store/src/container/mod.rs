//! The recording file as a sequence of checksummed chunks, and the encoding of spans in them.

pub(crate) mod chunk;
pub(crate) mod file;
pub(crate) mod packing;
pub(crate) mod varint;

use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The conventional file extension. A recording is identified by its magic bytes, not by this.
pub const RECORDING_EXTENSION: &str = "tsr";

pub(crate) const MAGIC: [u8; 8] = *b"\x89THUNKS\n";

/// The format that is written. Format 1 is the special case of one program and no script spans.
pub(crate) const VERSION: u32 = 2;

/// The magic and the version.
pub(crate) const PREAMBLE_BYTES: usize = 12;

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

/// Whether the file starts as a recording of any version does.
pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    path.is_file()
        && std::fs::File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == MAGIC
}
