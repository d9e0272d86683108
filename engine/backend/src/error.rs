//! The failures of a back end.

/// A back-end failure, with a user-facing message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// An accelerator has too little free memory.
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    Other(String),
}

pub type DeviceResult<T = ()> = Result<T, DeviceError>;
