//! What an instruction is lowered to: stages over its arguments and private scratch.

use crate::ir::{Buffer, LoopNest};

/// The code for one instruction. It holds no names, so equal kernels can share compiled code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The operands' array leaves, then the result's, each depth first with tokens left out.
    pub arguments: Vec<Argument>,
    /// The size of [`Buffer::Scratch`], which need not be cleared.
    pub scratch_bytes: u64,
    /// The contents of [`Buffer::Constants`].
    pub constants: Vec<u8>,
    /// Each stage starts when the previous one has finished. The list may be empty.
    pub stages: Vec<Stage>,
    pub cost: Cost,
}

/// The device type that a kernel is lowered for. Either form runs on any device; only its speed
/// differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu,
    /// Thousands of slow threads, and no library but for products, transforms and factorisations.
    Gpu,
}

/// An array that a kernel is given, aligned to its element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// No stage accesses past this size.
    pub bytes: u64,
    pub is_result: bool,
}

/// The cost of one execution of an instruction, estimated from its shapes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cost {
    /// Of a sliced operand, only the window counts.
    pub bytes_read: u64,
    /// Of an update in place, only the window counts.
    pub bytes_written: u64,
    pub flops: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Loops(LoopNest),
    Library(LibraryCall),
    Exchange(Exchange),
    RngStateUpdate(RngStateUpdate),
}

/// Reads and advances the state of XLA's stateful random operations.
///
/// The runtime keeps a 128-bit counter for each device, which starts each run at
/// [`RngStateUpdate::INITIAL_STATE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RngStateUpdate {
    /// The scratch offset at which the counter is stored, little-endian, before it is advanced.
    pub offset: u64,
    pub increment: u64,
}

impl RngStateUpdate {
    /// As in XLA.
    pub const INITIAL_STATE: u128 = 0x701_2395;
}

/// A range of bytes in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferSlice {
    pub buffer: Buffer,
    pub offset: u64,
    pub bytes: u64,
}

/// A library call on arrays that already have the types and layouts that its plan requires.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LibraryCall {
    pub call: thunkscope_library::Call,
    pub operands: Vec<BufferSlice>,
    pub results: Vec<BufferSlice>,
}

/// The only collective primitive: each device publishes `send` and copies the `send` of its
/// sources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Exchange {
    /// Must stay unchanged until every device of the group has copied it.
    pub send: BufferSlice,
    /// The scratch offset at which the sources' bytes are stored, contiguously.
    pub receive_offset: u64,
    /// The scratch offset at which the device's own index is stored, as a `u32`.
    pub device_offset: u64,
    /// By device number, which is `replica × partitions + partition`.
    pub devices: Vec<ExchangePeers>,
}

/// One device's peers in an [`Exchange`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExchangePeers {
    /// The devices in the rendezvous, including this one. Every member has the same list.
    pub group: Vec<u32>,
    /// The members whose bytes this device receives, in order.
    pub sources: Vec<u32>,
}

/// How two arguments share bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    SameStart,
    Partial,
}

/// Which results share bytes with which operands. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Aliasing {
    /// `(argument, later argument, overlap)`, sorted.
    pairs: Vec<(u32, u32, Overlap)>,
}

impl Aliasing {
    /// From each argument's allocation and byte range, in the order of [`Kernel::arguments`].
    pub fn from_slices(slices: impl IntoIterator<Item = (u32, std::ops::Range<u64>)>) -> Self {
        let mut slices: Vec<_> = slices
            .into_iter()
            .zip(0u32..)
            .filter(|((_, range), _)| !range.is_empty())
            .map(|((allocation, range), argument)| (allocation, range.start, range.end, argument))
            .collect();
        slices.sort_unstable();
        let mut pairs = Vec::new();
        for (index, &(allocation, start, end, a)) in slices.iter().enumerate() {
            let later = slices[index + 1..].iter();
            for &(_, other, _, b) in later.take_while(|s| s.0 == allocation && s.1 < end) {
                let overlap = if start == other {
                    Overlap::SameStart
                } else {
                    Overlap::Partial
                };
                pairs.push((a.min(b), a.max(b), overlap));
            }
        }
        pairs.sort_unstable_by_key(|&(a, b, _)| (a, b));
        Self { pairs }
    }

    /// How two different arguments overlap, if they do.
    pub fn get_overlap(&self, a: u32, b: u32) -> Option<Overlap> {
        let key = (a.min(b), a.max(b));
        let found = self.pairs.binary_search_by_key(&key, |&(a, b, _)| (a, b));
        found.ok().map(|index| self.pairs[index].2)
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub(crate) fn is_aliased(&self, buffer: Buffer) -> bool {
        let is_buffer = |argument| buffer == Buffer::Argument(argument);
        self.pairs
            .iter()
            .any(|&(a, b, _)| is_buffer(a) || is_buffer(b))
    }

    /// Each pair of overlapping arguments, the earlier one first.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (u32, u32, Overlap)> {
        self.pairs.iter().copied()
    }
}

/// Why an instruction cannot be lowered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);
