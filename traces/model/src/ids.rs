//! Ids: `u32` newtypes that index an [`IndexVec`](crate::IndexVec) of their own kind.

/// Defines an id type, with any further derives given as attributes.
#[macro_export]
macro_rules! define_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(u32);

        impl $name {
            /// # Panics
            /// If `index` exceeds `u32::MAX`.
            #[inline]
            pub const fn new(index: usize) -> Self {
                assert!(index <= u32::MAX as usize, "an id must fit in 32 bits");
                Self(index as u32)
            }

            #[inline]
            pub const fn from_raw(raw: u32) -> Self {
                Self(raw)
            }

            /// The number that records and generated code hold.
            #[inline]
            pub const fn raw(self) -> u32 {
                self.0
            }

            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl $crate::Idx for $name {
            #[inline]
            fn from_usize(index: usize) -> Self {
                Self::new(index)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }
    };
}

macro_rules! define_serializable_ids {
    ($($(#[$attribute:meta])* $name:ident;)*) => {$(
        define_id! {
            $(#[$attribute])*
            #[derive(serde::Serialize, serde::Deserialize, ts_rs::TS)]
            $name
        }
    )*};
}

define_serializable_ids! {
    /// A program of a trace.
    ProgramId;
    /// A thunk of a program, numbered in pre-order.
    ThunkId;
    SequenceId;
    AllocationId;
    ValueId;
    FrameId;
    QueueId;
}

impl SequenceId {
    pub const ENTRY: Self = Self::new(0);
}
