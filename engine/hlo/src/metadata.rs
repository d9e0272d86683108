//! An instruction's metadata, and the Python frames that it names.

use std::sync::Arc;

use crate::FrameId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    /// JAX's name stack, such as `jit(f)/while/body/add`; for a parameter, the argument's name.
    pub op_name: Option<Arc<str>>,
    /// The innermost frame. Older dumps have only that one.
    pub frame: Option<FrameId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub file: Arc<str>,
    /// Empty in older dumps.
    pub function: Arc<str>,
    pub line: u32,
    /// From 0, which also stands for unknown.
    pub column: u32,
    pub caller: Option<FrameId>,
}

/// Directories that hold installed packages.
const PACKAGE_DIRECTORIES: [&str; 2] = ["site-packages", "dist-packages"];

/// Libraries that are not user code even when run from a checkout, where the package is in a
/// directory of the same name.
pub const LIBRARIES: &[&str] = &[
    "jax",
    "flax",
    "optax",
    "diffrax",
    "equinox",
    "numpyro",
    "haiku",
    "lineax",
    "optimistix",
    "jaxtyping",
    "chex",
    "keras",
    "blackjax",
];

impl Frame {
    /// Whether the file belongs to Python, to an installed package or to a well-known library.
    pub fn is_library(&self) -> bool {
        let components: Vec<&str> = self.file.split(['/', '\\']).collect();
        self.file.starts_with("<frozen ")
            || components
                .iter()
                .any(|component| PACKAGE_DIRECTORIES.contains(component))
            || components.array_windows().any(|&[outer, inner]| {
                LIBRARIES.contains(&outer) && (inner == outer || inner == "_src")
                    || outer == "lib" && inner.starts_with("python3")
            })
    }
}
