//! Dense indices into a module's tables.

/// Declares a dense index.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }

            pub(crate) fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("the limits on input keep ids within 32 bits"))
            }
        }
    };
}
pub(crate) use id;

id! {
    /// Dense over a module, in text order: a computation's instructions are consecutive, and an
    /// operand comes before its users. Printing and parsing again keeps every id.
    InstrId
}
id! {
    /// Dense over a module. A callee comes before its callers, so there is no recursion.
    ComputationId
}

id! {
    /// Dense over a module. A caller's frame comes before its callees'.
    FrameId
}
