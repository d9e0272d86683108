//! The low-level IR between lowering and the back ends: one SSA function with explicit lanes, byte
//! addresses and jumps.
//!
//! Lowering decides everything that does not depend on the instruction set, so a back end
//! translates one [`Op`] at a time. It may rely on these invariants.
//! - Definitions precede their uses in [`Function::order`]. Only a loop jumps backward.
//! - A label is reached only by jumps and branches, never by fallthrough.
//! - There are no `Bool` vectors: a mask is an integer vector whose lanes are 0 or all ones.
//! - Every vector operation is supported by the [`Target`](crate::Target).

mod arithmetic;
mod builder;
mod dead_code;
mod division;
mod truth_table;
mod vectors;

pub(crate) use builder::{Builder, OpenLoop, ScopeId};
use smallvec::SmallVec;
use thunkscope_kernels::ir::{Binary, Compare, Conversion, Element, Type, Unary};

pub(crate) const MAX_LANES: usize = 8;

/// An instruction, and its result if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Val(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub u32);

/// An index into [`Function::lists`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueList(pub u32);

impl Val {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Label {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ty {
    pub scalar: Type,
    pub lanes: u8,
}

impl Ty {
    pub(crate) const BOOL: Self = Self::from_scalar(Type::Bool);
    pub(crate) const I32: Self = Self::from_scalar(Type::I32);
    pub(crate) const I64: Self = Self::from_scalar(Type::I64);

    pub(crate) const fn from_scalar(scalar: Type) -> Self {
        Self { scalar, lanes: 1 }
    }

    pub(crate) fn with_scalar(self, scalar: Type) -> Self {
        Self { scalar, ..self }
    }

    pub(crate) fn with_lanes(self, lanes: u8) -> Self {
        Self { lanes, ..self }
    }

    pub(crate) fn is_vector(self) -> bool {
        self.lanes > 1
    }

    /// Whether the lanes are 64 bits wide.
    pub(crate) fn is_wide(self) -> bool {
        self.scalar.bits() == 64
    }

    /// Whether a value of this type is held in a general-purpose register.
    pub(crate) fn is_gpr(self) -> bool {
        !self.is_vector() && !self.scalar.is_float()
    }

    pub(crate) fn lane_bytes(self) -> u32 {
        if self.is_wide() { 8 } else { 4 }
    }

    pub(crate) fn bytes(self) -> u32 {
        self.lane_bytes() * u32::from(self.lanes)
    }

    /// Returns the integer type with the same lane width and lane count.
    pub(crate) fn to_integer(self) -> Self {
        self.with_scalar(if self.is_wide() { Type::I64 } else { Type::I32 })
    }

    pub(crate) fn all_ones_mask(self) -> u64 {
        u64::MAX >> (64 - self.scalar.bits())
    }

    pub(crate) fn sign_bit(self) -> u64 {
        1 << (self.scalar.bits() - 1)
    }

    /// Interprets `bits`, a constant of this type, as a signed integer.
    pub(crate) fn sign_extend(self, bits: u64) -> i64 {
        match self.scalar {
            Type::I32 => i64::from(bits as i32),
            _ => bits as i64,
        }
    }
}

/// `base + index × scale + offset`, in bytes; the scale is 1, 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pointer {
    pub base: Val,
    pub index: Option<(Val, u8)>,
    pub offset: i32,
}

/// `count` consecutive elements in memory, which map to a value's first lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MemoryRef {
    pub pointer: Pointer,
    pub element: Element,
    pub count: u8,
}

impl MemoryRef {
    pub(crate) fn scalar(pointer: Pointer, element: Element) -> Self {
        Self {
            pointer,
            element,
            count: 1,
        }
    }

    pub(crate) fn bytes(self) -> u32 {
        self.element.bytes() as u32 * u32::from(self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// The same bits in every lane. Like `LaneConstants` and `Param`, it is not in
    /// `Function::order`.
    Const(u64),
    /// A small constant for each lane.
    LaneConstants([i8; MAX_LANES]),
    /// A parameter of the function or of a label.
    Param,
    /// Never `Not`. A `Bitcast` of a vector may change the number of lanes and even the size; added
    /// bits are unspecified.
    Unary(Unary, Val),
    /// `MulHighUnsigned` also takes a scalar `I64`.
    Binary(Binary, Val, Val),
    /// On integer vectors, only `Eq` and `Lt`.
    Compare(Compare, Val, Val),
    Fma(Val, Val, Val),
    /// For vectors, the mask's lanes are as wide as the operands'.
    Select(Val, Val, Val),
    /// The unsigned products of the low halves of 64-bit lanes.
    MulHalves(Val, Val),
    /// Converts to or from a 16-bit float.
    ConvertHalf(Conversion, Val),
    /// Converts to a 16-bit float and back.
    RoundToHalf(Val),
    Splat(Val),
    Extract(Val, u8),
    /// A vector, a scalar and the lane that it replaces.
    Insert(Val, Val, u8),
    /// The pattern holds each lane's source index into the concatenation of both operands.
    Shuffle(Val, Val, [u8; MAX_LANES]),
    /// Whether any lane of a mask is set.
    Any(Val),
    Load(MemoryRef),
    /// Loads the lanes that are set in the mask and zeroes the others, without accessing their
    /// memory.
    MaskedLoad(Pointer, Val),
    Store(MemoryRef, Val),
    /// Reads a word that another thread writes.
    AtomicLoad(Pointer),
    /// Stores a word with release ordering: a thread that reads it also sees all earlier stores.
    StoreRelease(Pointer, Val),
    Clock,
    /// Calls the list's first value with the rest as arguments, all in general-purpose registers,
    /// using the C calling convention.
    Call(ValueList),
    Label(Label),
    /// The list holds the arguments for the label's parameters.
    Jump(Label, ValueList),
    /// Jumps to a label without parameters if the value equals the `bool`, and otherwise falls
    /// through.
    Branch(Val, bool, Label),
    Return(Val),
}

impl Op {
    /// Whether the operation must run even if its result is unused.
    pub(crate) fn has_effect(self) -> bool {
        matches!(
            self,
            Self::Store(..)
                | Self::StoreRelease(..)
                | Self::Call(_)
                | Self::Label(_)
                | Self::Jump(..)
                | Self::Branch(..)
                | Self::Return(_)
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Inst {
    pub ty: Ty,
    pub op: Op,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LabelData {
    pub params: Vec<Val>,
    /// Whether the code from this label to the next is rarely executed.
    pub is_cold: bool,
}

/// A function that takes 64-bit integers and returns one.
#[derive(Debug, Default)]
pub(crate) struct Function {
    pub params: Vec<Val>,
    pub insts: Vec<Inst>,
    pub order: Vec<Val>,
    pub labels: Vec<LabelData>,
    pub lists: Vec<Vec<Val>>,
}

impl Function {
    pub(crate) fn op(&self, value: Val) -> Op {
        self.insts[value.index()].op
    }

    pub(crate) fn ty(&self, value: Val) -> Ty {
        self.insts[value.index()].ty
    }

    pub(crate) fn get_list(&self, list: ValueList) -> &[Val] {
        &self.lists[list.0 as usize]
    }

    pub(crate) fn get_label(&self, label: Label) -> &LabelData {
        &self.labels[label.index()]
    }

    pub(crate) fn get_constant(&self, value: Val) -> Option<u64> {
        match self.op(value) {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    pub(crate) fn get_operands(&self, op: Op) -> SmallVec<Val, 4> {
        let with_pointer_operands = |pointer: Pointer, other: Option<Val>| {
            let index = pointer.index.map(|(index, _)| index);
            [Some(pointer.base), index, other]
                .into_iter()
                .flatten()
                .collect()
        };
        match op {
            Op::Const(_) | Op::LaneConstants(_) | Op::Param | Op::Clock | Op::Label(_) => {
                SmallVec::new()
            }
            Op::Unary(_, a)
            | Op::ConvertHalf(_, a)
            | Op::RoundToHalf(a)
            | Op::Splat(a)
            | Op::Extract(a, _)
            | Op::Any(a)
            | Op::Branch(a, ..)
            | Op::Return(a) => SmallVec::from([a]),
            Op::Binary(_, a, b)
            | Op::Compare(_, a, b)
            | Op::MulHalves(a, b)
            | Op::Insert(a, b, _)
            | Op::Shuffle(a, b, _) => SmallVec::from([a, b]),
            Op::Fma(a, b, c) | Op::Select(a, b, c) => SmallVec::from([a, b, c]),
            Op::Load(memory_ref) => with_pointer_operands(memory_ref.pointer, None),
            Op::AtomicLoad(pointer) => with_pointer_operands(pointer, None),
            Op::Store(memory_ref, a) => with_pointer_operands(memory_ref.pointer, Some(a)),
            Op::MaskedLoad(pointer, a) | Op::StoreRelease(pointer, a) => {
                with_pointer_operands(pointer, Some(a))
            }
            Op::Call(list) | Op::Jump(_, list) => self.get_list(list).into(),
        }
    }
}
