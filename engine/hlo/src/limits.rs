//! The largest input that is accepted. docs/limits.md explains each.

/// Bytes in one text file.
pub const MAX_FILE_BYTES: u64 = 4 << 30;
/// Dimensions of one array, as in NumPy.
pub const MAX_RANK: usize = 64;
/// Nesting depth of tuples.
pub const MAX_TUPLE_DEPTH: usize = 32;
/// Nesting depth of calls between computations.
pub const MAX_CALL_DEPTH: usize = 128;
/// Bytes in one array or allocation. Sums and small products of sizes below it cannot overflow.
pub const MAX_ARRAY_BYTES: usize = 1 << 46;
/// Replicas times partitions.
pub const MAX_DEVICES: usize = u16::MAX as usize;
/// With every call inlined, a program may have this many times the values of its text, plus
/// [`MAX_ADDED_VALUES`]. A few lines could otherwise expand to any number.
pub const MAX_EXPANSION: usize = 4;
pub const MAX_ADDED_VALUES: usize = 1 << 20;
