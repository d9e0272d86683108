//! Thunks that users write in Rust.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use thunkscope_hlo::Literal;

pub type CustomError = Box<dyn std::error::Error + Send + Sync>;

/// The requirements that a thunk reports in the prepare phase.
#[derive(Clone, Debug)]
pub struct ThunkRequirements {
    /// Decides whether independent thunks are worth another worker while this one runs.
    pub expected_time: Duration,
}

impl Default for ThunkRequirements {
    fn default() -> Self {
        Self {
            expected_time: Duration::from_millis(1),
        }
    }
}

/// One execution. Arrays are on the host and in logical order, on any device and in any layout.
pub struct CustomCall<'a> {
    pub device: u16,
    pub operands: &'a [Literal],
    /// Zeros of the right shapes, to be replaced.
    pub results: &'a mut [Literal],
    /// Whether the run is ending. A long-running thunk should poll it, and return if it is true.
    pub cancelled: &'a dyn Fn() -> bool,
}

pub trait CustomThunk: Send + Sync {
    /// The name under which its loader is registered in a [`Registry`].
    fn kind(&self) -> &str;

    /// The state that a saved program stores, and passes to the registry's loader.
    fn save(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// Called once, before compiling, even in a branch that never runs.
    fn prepare(&self, _requirements: &mut ThunkRequirements) -> Result<(), CustomError> {
        Ok(())
    }

    /// Called once for each device, before the first run.
    fn initialize(&self, _device: u16) -> Result<(), CustomError> {
        Ok(())
    }

    /// An error ends the run.
    fn execute(&self, call: CustomCall<'_>) -> Result<(), CustomError>;
}

/// A shared [`CustomThunk`].
#[derive(Clone)]
pub struct Custom(Arc<dyn CustomThunk>);

impl Custom {
    pub fn new(thunk: impl CustomThunk + 'static) -> Self {
        Self(Arc::new(thunk))
    }
}

impl std::ops::Deref for Custom {
    type Target = dyn CustomThunk;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Custom").field(&self.kind()).finish()
    }
}

/// A placeholder for a deserialized thunk, until a registry loads its implementation.
#[derive(Serialize, Deserialize)]
struct SavedCustomThunk {
    kind: String,
    state: serde_json::Value,
}

impl CustomThunk for SavedCustomThunk {
    fn kind(&self) -> &str {
        &self.kind
    }

    fn save(&self) -> serde_json::Value {
        self.state.clone()
    }

    fn execute(&self, _: CustomCall<'_>) -> Result<(), CustomError> {
        Err(format!("its kind `{}` is not registered", self.kind).into())
    }
}

impl Serialize for Custom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SavedCustomThunk {
            kind: self.kind().to_owned(),
            state: self.save(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Custom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SavedCustomThunk::deserialize(deserializer).map(Self::new)
    }
}

type Loader = Box<dyn Fn(serde_json::Value) -> Result<Custom, CustomError> + Send + Sync>;

/// Constructs custom thunks by kind: from the saved state for a saved program, and from null for an
/// HLO custom call whose target is the kind.
#[derive(Default)]
pub struct Registry(HashMap<String, Loader>);

impl Registry {
    pub fn register<T: CustomThunk + 'static>(
        &mut self,
        kind: impl Into<String>,
        load: impl Fn(serde_json::Value) -> Result<T, CustomError> + Send + Sync + 'static,
    ) {
        self.0.insert(
            kind.into(),
            Box::new(move |state| load(state).map(Custom::new)),
        );
    }

    /// `None` if the kind is not registered.
    pub(crate) fn load(
        &self,
        thunk: &str,
        kind: &str,
        state: serde_json::Value,
    ) -> Option<Result<Custom, crate::Error>> {
        let loaded = self.0.get(kind)?(state);
        Some(loaded.map_err(|cause| crate::Error::Custom {
            thunk: thunk.to_owned(),
            kind: kind.to_owned(),
            cause,
        }))
    }
}
