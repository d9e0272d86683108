//! The loop IR: all that a back end has to translate.
//!
//! A [`LoopNest`] is structured code in SSA form over five scalar types. It arrives optimized:
//! constants are folded, equal values are merged, dead ones are removed, and each value is computed
//! in the outermost block that has its operands. A back end translates it statement by statement.
//!
//! A back end may rely on the following.
//! - A value is defined before its uses, and used only inside the block that defines it.
//! - No primitive traps. Where a result is unspecified, it may have any value.
//! - An access is in bounds and aligned to its element, unless its guard is false.
//! - Vector loops do not nest. Inside one, loop bounds are the same for every lane.

use smallvec::SmallVec;

/// The type of a [`Value`]. Integers have no sign; operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }
}

/// The memory representation of a value. Narrow integers load as [`Type::I32`], extended according
/// to their signedness, and store its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    U8,
    S8,
    U16,
    S16,
    I32,
    I64,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> u64 {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub fn ty(self) -> Type {
        match self {
            Self::U8 | Self::S8 | Self::U16 | Self::S16 | Self::I32 => Type::I32,
            Self::I64 => Type::I64,
            Self::F32 => Type::F32,
            Self::F64 => Type::F64,
        }
    }
}

/// An index into [`LoopNest::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A base address that a kernel is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Buffer {
    /// One of [`Kernel::arguments`](crate::Kernel::arguments).
    Argument(u32),
    /// The run's private bytes, aligned to 64, preserved between stages and shared by the workers.
    Scratch,
    /// [`Kernel::constants`](crate::Kernel::constants), aligned to 16 or more.
    Constants,
}

/// The element `offset + Σ value × stride` of a buffer, counted in units of `element`.
///
/// Terms are signed `I32` or `I64` values, each named once. The sum of the `I32` terms that are
/// [varying](Definition::is_varying) fits an `i32`, so a gather can use 32-bit indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub buffer: Buffer,
    pub element: Element,
    pub offset: i64,
    pub terms: SmallVec<(Value, i64), 3>,
}

/// The result has the operand's type, except for `Convert`, `ZeroExtend` and `Bitcast`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// `Bool` and integers.
    Not,
    /// Floats: flips the sign bit.
    Neg,
    /// Floats: clears the sign bit.
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    /// Between any two numeric types, with integers taken as signed. `I64` to `I32` drops the high
    /// bits. Float to integer truncates, and is unspecified for NaN and out of range.
    Convert,
    /// `I32` to `I64`.
    ZeroExtend,
    /// Between the integer and the float of one width.
    Bitcast,
}

/// Both operands and the result have one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Floats, or signed integers. An integer divisor is never 0, and the quotient never overflows.
    Div,
    /// The divisor is never 0.
    DivUnsigned,
    /// `I32` only: the high half of the unsigned product.
    MulHighUnsigned,
    /// `if a < b { a } else { b }` on floats (so `b` if either is NaN) or signed integers.
    Min,
    /// `if a > b { a } else { b }` on floats (so `b` if either is NaN) or signed integers.
    Max,
    /// `Bool` and integers, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// As for the other shifts, the result is unspecified unless the amount is below the width.
    ShiftLeft,
    ShiftRightSigned,
    ShiftRightUnsigned,
}

/// On floats or signed integers. With a NaN only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    /// Integers only.
    LtUnsigned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The bits, zero-extended; 0 or 1 for `Bool`. A constant has no [`Statement::Let`]: a back end
    /// materializes it at each use.
    Const(u64),
    /// Bound by an [`Axis`], a [`Loop`] or a [`SlowPath`], so it has no `Let` either.
    Bound,
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Compare(Compare, Value, Value),
    /// `a × b + c`, rounded once. Lowering has already made every fusion decision.
    Fma(Value, Value, Value),
    /// A `Bool`, the value if it holds and the value if not. Those two are never `Bool`.
    Select(Value, Value, Value),
    /// Yields zero bits, and accesses no memory, where the guard is false.
    Load {
        address: Address,
        guard: Option<Value>,
    },
}

impl Expr {
    /// The values that this reads.
    pub fn operands(&self) -> SmallVec<Value, 4> {
        match *self {
            Self::Const(_) | Self::Bound => SmallVec::new(),
            Self::Unary(_, a) => SmallVec::from([a]),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => SmallVec::from([a, b]),
            Self::Fma(a, b, c) | Self::Select(a, b, c) => SmallVec::from([a, b, c]),
            Self::Load { ref address, guard } => address.values().chain(guard).collect(),
        }
    }
}

impl Address {
    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.terms.iter().map(|&(value, _)| value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub ty: Type,
    pub expr: Expr,
    /// Whether this may differ between the lanes of the vector loop around it.
    pub is_varying: bool,
}

pub type Block = Vec<Statement>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Computes the value from its [`Definition`].
    Let(Value),
    /// Does nothing where the guard is false.
    Store {
        address: Address,
        value: Value,
        guard: Option<Value>,
    },
    Loop(Box<Loop>),
    SlowPath(Box<SlowPath>),
}

/// Runs `body` with `counter` in `0..trip_count`. `trip_count` may be 0 or negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub counter: Value,
    /// Of the counter's type, and usually a constant.
    pub trip_count: Value,
    /// Whether iterations may run at once, or in any order, as lanes. Each lane then has its own
    /// carried values, which are merged at the end. Running the loop serially is always correct
    /// too.
    pub is_vector: bool,
    pub carried: Vec<CarriedValue>,
    pub body: Block,
}

/// An accumulator of a [`Loop`]. All of a loop's accumulators take their next values at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CarriedValue {
    /// The value inside the body.
    pub current: Value,
    /// In a vector loop, the constant identity element of `merge`.
    pub initial: Value,
    pub next: Value,
    /// The value after the loop.
    pub result: Value,
    /// The operation that combines two lanes. Present exactly in vector loops.
    pub merge: Option<Binary>,
}

/// A slow path that is seldom needed, such as the sine of a huge angle.
///
/// The body stores nothing and is safe to run whatever the condition. Vector code runs it for all
/// lanes if any lane needs it, and then blends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SlowPath {
    pub condition: Value,
    pub body: Block,
    pub results: Vec<SlowPathResult>,
}

/// `result` is `slow`, from the body, where the condition holds, and otherwise `fast`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlowPathResult {
    pub result: Value,
    pub slow: Value,
    pub fast: Value,
}

/// One of a nest's independent outer loops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// `I32`, unless the nest's arrays are too large for that.
    pub counter: Value,
    /// At least 2.
    pub extent: u64,
    /// Runs for each value of the counter, before the next axis.
    pub body: Block,
}

/// `prologue; for axes[0] { body; for axes[1] { body; ... } }`.
///
/// The points of the axes are independent: any part of any axis may go to any worker, or each
/// point to a GPU thread. Only the innermost block (the last axis's, or the prologue if there are
/// no axes) stores, so the outer ones may be run again by each worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LoopNest {
    pub values: Vec<Definition>,
    pub prologue: Block,
    pub axes: Vec<Axis>,
    /// Whether the last axis is a vector loop. If so, no [`Loop`] inside it is one.
    pub is_vector: bool,
    /// The approximate number of primitives that one run executes, to decide whether to inline or
    /// split it.
    pub estimated_work: u64,
    /// Optional: a back end may ignore these.
    pub native_conversions: Vec<NativeConversion>,
}

/// Records that `result`, which is defined by primitives like any other value, also equals
/// `conversion` of `input`, except for a NaN's payload. Some processors have an instruction for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NativeConversion {
    pub result: Value,
    pub conversion: Conversion,
    pub input: Value,
}

/// Between an `F32` and an IEEE half, whose bits are zero-extended in an `I32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    FromHalf,
    /// Rounds to nearest, with ties to even.
    ToHalf,
}

/// How an address advances from one lane of a vector loop to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Uniform,
    /// By this many elements; 1 is contiguous.
    Strided(i64),
    Gathered,
}

impl LoopNest {
    pub fn get_definition(&self, value: Value) -> &Definition {
        &self.values[value.index()]
    }

    pub fn get_type(&self, value: Value) -> Type {
        self.get_definition(value).ty
    }

    /// The bits of `value`, if it is a constant.
    pub fn get_constant(&self, value: Value) -> Option<u64> {
        match self.get_definition(value).expr {
            Expr::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// Classifies an address inside the vector loop that `counter` counts.
    pub fn classify_access(&self, address: &Address, counter: Value) -> Access {
        let mut access = Access::Uniform;
        for &(value, stride) in &address.terms {
            if value == counter {
                access = Access::Strided(stride);
            } else if self.get_definition(value).is_varying {
                return Access::Gathered;
            }
        }
        access
    }
}
