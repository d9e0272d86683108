//! Builds a [`LoopNest`], optimizing during construction.
//!
//! Each new value is constant-folded if possible, deduplicated by value numbering, and otherwise
//! hoisted to the outermost open block that has all its operands.

mod bounds;
mod finish;
mod fold;
mod index;
pub(crate) mod math;
mod profile;
mod val;

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::build::math::narrow::NarrowFloat;
use crate::ir::{
    Address, Binary, Block, Buffer, CarriedValue, Conversion, Definition, Element, Expr, Loop,
    NativeConversion, SlowPath, SlowPathResult, Statement, Type, Value,
};

pub(crate) use index::{Index, LoopHint};
pub(crate) use profile::{AccessStep, AxisProfile, BodySize};
pub(crate) use val::{Operand, Val};

/// The condition under which an access may happen; `None` is always.
pub(crate) type Guard<'b> = Option<Val<'b>>;

/// State that all the nests of a kernel share.
#[derive(Default)]
pub(crate) struct KernelState {
    /// The contents of [`Buffer::Constants`].
    pub constants: Vec<u8>,
    constant_offsets: FxHashMap<Vec<u8>, u64>,
    /// The error for the first operation that has no lowering.
    pub first_error: Option<String>,
    /// Whether an index overflowed `I32`, which invalidates the nests.
    pub has_index_overflow: bool,
}

impl KernelState {
    /// Returns the offset of `bytes` in `constants`, appending them if they are new.
    pub fn intern_constant(&mut self, bytes: &[u8]) -> u64 {
        if let Some(&offset) = self.constant_offsets.get(bytes) {
            return offset;
        }
        let offset = self.constants.len().next_multiple_of(16);
        self.constants.resize(offset, 0);
        self.constants.extend_from_slice(bytes);
        self.constant_offsets.insert(bytes.to_vec(), offset as u64);
        offset as u64
    }
}

/// The key of a memoized result that spans more than one expression.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum MemoKey {
    /// An angle's remainder and quadrant.
    Angle(Value),
    /// An `I64` computed again in `I32`.
    LowHalf(Value),
    /// The `f32` that these bits of a narrow float encode.
    Widened(Value, NarrowFloat),
    /// An element of a tensor, as read within one [call](Builder::call_id).
    Element {
        tensor: u64,
        call_id: u32,
        point: Vec<Index>,
        guard: Option<Value>,
    },
}

/// How the iterations of a loop relate.
#[derive(Clone, Copy)]
pub(crate) enum LoopOrder<'a> {
    Serial,
    /// Lanes, whose accumulators are merged by these operations.
    Vector(&'a [Binary]),
}

pub(crate) struct Builder {
    state: RefCell<BuilderState>,
    kernel_state: Rc<RefCell<KernelState>>,
    index_type: Type,
}

#[derive(Default)]
struct BuilderState {
    values: Vec<Definition>,
    /// For each value, the index in `blocks` of the block that defines it.
    levels: Vec<usize>,
    /// For each value, see [`BuilderState::compute_upper_bound`].
    bounds: Vec<Option<i64>>,
    /// The open blocks, outermost first: the prologue, the axes, then loops and a slow path.
    blocks: Vec<Block>,
    axes: Vec<(Value, u64)>,
    value_numbers: FxHashMap<(Type, Expr), Value>,
    memoized: FxHashMap<MemoKey, SmallVec<Value, 2>>,
    /// The values that each [`Expr::Bound`] value keeps live.
    bindings: FxHashMap<Value, SmallVec<Value, 3>>,
    stores: Vec<(Address, Value, Option<Value>)>,
    native_conversions: Vec<NativeConversion>,
    slow_path: Option<OpenSlowPath>,
    index_info: index::IndexInfo,
    call_id: u32,
    call_count: u32,
}

struct OpenSlowPath {
    level: usize,
    /// The innermost level outside the block whose values it uses.
    outer_level: usize,
    /// The entries to remove from `value_numbers` when the block closes.
    keys: Vec<(Type, Expr)>,
}

impl BuilderState {
    fn define_value(&mut self, ty: Type, expr: Expr, level: usize) -> Value {
        let value = Value(self.values.len() as u32);
        if !matches!(expr, Expr::Const(_) | Expr::Bound) {
            self.blocks[level].push(Statement::Let(value));
        }
        self.bounds.push(self.compute_upper_bound(ty, &expr));
        let varying = false;
        self.values.push(Definition {
            ty,
            expr,
            is_varying: varying,
        });
        self.levels.push(level);
        value
    }

    fn define_counter(&mut self, ty: Type, extent: i64, level: usize) -> Value {
        let counter = self.define_value(ty, Expr::Bound, level);
        self.bounds[counter.index()] = Some(extent - 1);
        counter
    }

    /// Returns the outermost level at which an expression that reads `operands` can be defined.
    fn compute_level(&mut self, operands: impl IntoIterator<Item = Value>) -> usize {
        let mut level = self
            .slow_path
            .as_ref()
            .map_or(0, |slow_path| slow_path.level);
        for operand in operands {
            let operand_level = self.levels[operand.index()];
            level = level.max(operand_level);
            if let Some(slow_path) = self
                .slow_path
                .as_mut()
                .filter(|slow_path| operand_level < slow_path.level)
            {
                slow_path.outer_level = slow_path.outer_level.max(operand_level);
            }
        }
        level
    }

    fn intern_expr(&mut self, ty: Type, expr: Expr) -> Value {
        let key = (ty, expr);
        if let Some(&value) = self.value_numbers.get(&key) {
            return value;
        }
        let level = match key.1 {
            Expr::Const(_) => 0,
            ref expr => self.compute_level(expr.operands()),
        };
        let value = self.define_value(ty, key.1.clone(), level);
        if let Some(slow_path) = self.slow_path.as_mut().filter(|_| level > 0) {
            slow_path.keys.push(key.clone());
        }
        self.value_numbers.insert(key, value);
        value
    }

    fn get_innermost_level(&self) -> usize {
        self.blocks.len() - 1
    }

    fn open_block(&mut self) -> usize {
        self.blocks.push(Block::new());
        self.get_innermost_level()
    }

    fn close_block(&mut self) -> Block {
        self.blocks.pop().expect("a block is open")
    }
}

impl Builder {
    pub fn new(kernel_state: Rc<RefCell<KernelState>>, index_type: Type) -> Self {
        let mut state = BuilderState::default();
        state.open_block();
        Self {
            state: RefCell::new(state),
            kernel_state,
            index_type,
        }
    }

    pub fn index_type(&self) -> Type {
        self.index_type
    }

    /// Fails the whole kernel with `reason`. Building continues, so that formulas need not return
    /// errors.
    pub fn record_error(&self, reason: String) {
        self.kernel_state
            .borrow_mut()
            .first_error
            .get_or_insert(reason);
    }

    /// The id of the computation call being built; 0 outside any call.
    pub fn call_id(&self) -> u32 {
        self.state.borrow().call_id
    }

    /// Builds `body` under a new call id, since its tensors have different values than in the
    /// previous call.
    pub fn with_new_call<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = {
            let state = &mut *self.state.borrow_mut();
            state.call_count += 1;
            std::mem::replace(&mut state.call_id, state.call_count)
        };
        let result = body();
        self.state.borrow_mut().call_id = outer;
        result
    }

    pub fn get_val(&self, id: Value) -> Val<'_> {
        Val { builder: self, id }
    }

    fn emit_expr(&self, ty: Type, expr: Expr) -> Val<'_> {
        match fold::simplify_expr(self, ty, &expr) {
            Some(simpler) => simpler,
            None => self.get_val(self.state.borrow_mut().intern_expr(ty, expr)),
        }
    }

    pub fn const_bits(&self, ty: Type, bits: u64) -> Val<'_> {
        let bits = bits & (u64::MAX >> (64 - ty.bits()));
        self.get_val(self.state.borrow_mut().intern_expr(ty, Expr::Const(bits)))
    }

    pub fn const_int(&self, ty: Type, value: i64) -> Val<'_> {
        match ty.is_float() {
            true => self.const_float(ty, value as f64),
            false => self.const_bits(ty, value as u64),
        }
    }

    pub fn const_float(&self, ty: Type, value: f64) -> Val<'_> {
        match ty {
            Type::F32 => self.const_bits(ty, (value as f32).to_bits().into()),
            Type::F64 => self.const_bits(ty, value.to_bits()),
            _ => unreachable!("{value} is not of type {ty:?}"),
        }
    }

    pub fn const_bool(&self, value: bool) -> Val<'_> {
        self.const_bits(Type::Bool, value.into())
    }

    /// Runs `compute` once for each `key`.
    pub fn memoize<'b>(
        &'b self,
        key: MemoKey,
        compute: impl FnOnce() -> SmallVec<Val<'b>, 2>,
    ) -> SmallVec<Val<'b>, 2> {
        if let Some(cached) = self.state.borrow().memoized.get(&key) {
            return cached.iter().map(|&id| self.get_val(id)).collect();
        }
        let results = compute();
        let mut state = self.state.borrow_mut();
        if state.slow_path.is_none() {
            state
                .memoized
                .insert(key, results.iter().map(|result| result.id).collect());
        }
        results
    }

    /// Records that `result` equals `conversion` applied to `input`.
    pub fn add_native_conversion(&self, result: Val<'_>, conversion: Conversion, input: Val<'_>) {
        if result.as_constant().is_none() && input.id < result.id {
            let (result, input) = (result.id, input.id);
            self.state
                .borrow_mut()
                .native_conversions
                .push(NativeConversion {
                    result,
                    conversion,
                    input,
                });
        }
    }

    /// Loads from memory that is not written before this load, so the load may be hoisted and
    /// deduplicated.
    pub fn load<'b>(&'b self, address: Address, guard: Guard<'b>) -> Val<'b> {
        let guard = guard.map(|guard| guard.id);
        self.emit_expr(address.element.ty(), Expr::Load { address, guard })
    }

    /// Reads memory that this nest also writes.
    pub fn load_in_order<'b>(&'b self, address: Address, guard: Guard<'b>) -> Val<'b> {
        let guard = guard.filter(|guard| guard.as_constant() != Some(1));
        let (ty, guard) = (address.element.ty(), guard.map(|guard| guard.id));
        let mut state = self.state.borrow_mut();
        let level = state.get_innermost_level();
        self.get_val(state.define_value(ty, Expr::Load { address, guard }, level))
    }

    /// Loads element `entry_index` of the constant `table`.
    pub fn load_from_table<'b>(
        &'b self,
        table: &[u8],
        element: Element,
        entry_index: Val<'b>,
    ) -> Val<'b> {
        let offset = self.kernel_state.borrow_mut().intern_constant(table) / element.bytes();
        let last = (table.len() as u64 / element.bytes()) as i64 - 1;
        let index = Index::from_value(entry_index, last) + offset as i64;
        self.load(
            self.compute_address(Buffer::Constants, element, &index),
            None,
        )
    }

    pub fn store(&self, address: Address, value: Val<'_>, guard: Guard<'_>) {
        debug_assert_eq!(address.element.ty(), value.ty());
        let guard = match guard.map(|guard| (guard.id, guard.as_constant())) {
            Some((_, Some(0))) => return,
            Some((id, None)) => Some(id),
            _ => None,
        };
        let value = value.id;
        let mut state = self.state.borrow_mut();
        state.stores.push((address.clone(), value, guard));
        let level = state.get_innermost_level();
        state.blocks[level].push(Statement::Store {
            address,
            value,
            guard,
        });
    }

    /// Opens the next parallel loop, which stays open until the nest is finished, and returns its
    /// index.
    pub fn open_axis(&self, extent: i64) -> Index {
        if extent == 1 {
            return Index::ZERO;
        }
        let counter = {
            let mut state = self.state.borrow_mut();
            let level = state.open_block();
            let counter = state.define_counter(self.index_type, extent, level);
            state.axes.push((counter, extent as u64));
            counter
        };
        Index::from_value(self.get_val(counter), extent - 1)
    }

    /// Folds `body` over `0..trip_count`, starting from `initial`.
    pub fn emit_loop<'b>(
        &'b self,
        trip_count: i64,
        order: LoopOrder<'_>,
        initial: &[Val<'b>],
        body: impl FnOnce(Index, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        match trip_count {
            ..=0 => return initial.to_vec(),
            1 => return body(Index::ZERO, initial),
            _ => {}
        }
        self.build_loop(None, trip_count, order, initial, body)
    }

    /// Like [`Self::emit_loop`], but serial and with a run-time `trip_count` in
    /// `0..=max_trip_count`. `body` must not store.
    pub fn emit_dynamic_loop<'b>(
        &'b self,
        trip_count: Val<'b>,
        max_trip_count: i64,
        initial: &[Val<'b>],
        body: impl FnOnce(Index, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        self.build_loop(
            Some(trip_count.id),
            max_trip_count,
            LoopOrder::Serial,
            initial,
            body,
        )
    }

    fn build_loop<'b>(
        &'b self,
        dynamic_trip_count: Option<Value>,
        trip_count: i64,
        order: LoopOrder<'_>,
        initial: &[Val<'b>],
        body: impl FnOnce(Index, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let bind =
            |ty, level| self.get_val(self.state.borrow_mut().define_value(ty, Expr::Bound, level));
        let level = self.state.borrow_mut().open_block();
        let counter = self
            .state
            .borrow_mut()
            .define_counter(self.index_type, trip_count, level);
        let counter = self.get_val(counter);
        let current: Vec<_> = initial.iter().map(|v| bind(v.ty(), level)).collect();
        let next = body(Index::from_value(counter, trip_count - 1), &current);
        let results: Vec<_> = initial.iter().map(|v| bind(v.ty(), level - 1)).collect();
        let trip_count =
            dynamic_trip_count.unwrap_or_else(|| self.const_int(self.index_type, trip_count).id);

        let mut state = self.state.borrow_mut();
        state.compute_level(initial.iter().chain(&next).map(|value| value.id));
        let carried = (0..initial.len()).map(|i| CarriedValue {
            current: current[i].id,
            initial: initial[i].id,
            next: next[i].id,
            result: results[i].id,
            merge: match order {
                LoopOrder::Serial => None,
                LoopOrder::Vector(merges) => Some(merges[i]),
            },
        });
        let carried: Vec<_> = carried.collect();
        for carried_value in &carried {
            let dependencies = [
                carried_value.initial,
                carried_value.next,
                carried_value.current,
            ]
            .into_iter();
            state.bindings.insert(
                carried_value.result,
                dependencies.chain(dynamic_trip_count).collect(),
            );
            let dependencies = SmallVec::from([carried_value.result]);
            state.bindings.insert(carried_value.current, dependencies);
        }
        let body = state.close_block();
        state.blocks[level - 1].push(Statement::Loop(Box::new(Loop {
            counter: counter.id,
            trip_count,
            is_vector: matches!(order, LoopOrder::Vector(_)),
            carried,
            body,
        })));
        results
    }

    /// Emits a loop with no carried values.
    pub fn emit_for_each(&self, trip_count: i64, order: LoopOrder<'_>, body: impl FnOnce(Index)) {
        self.emit_loop(trip_count, order, &[], |index, _| {
            body(index);
            Vec::new()
        });
    }

    /// Returns `fast`, or the results of `body` where `condition` holds. Slow paths do not nest.
    pub fn emit_slow_path<'b, const N: usize>(
        &'b self,
        condition: Val<'b>,
        fast: [Val<'b>; N],
        body: impl FnOnce() -> [Val<'b>; N],
    ) -> [Val<'b>; N] {
        if condition.as_constant() == Some(0) {
            return fast;
        }
        {
            let mut state = self.state.borrow_mut();
            debug_assert!(state.slow_path.is_none());
            let level = state.open_block();
            state.slow_path = Some(OpenSlowPath {
                level,
                outer_level: 0,
                keys: Vec::new(),
            });
        }
        let slow = body();
        let mut state = self.state.borrow_mut();
        state.compute_level(slow.iter().chain(&fast).chain([&condition]).map(|v| v.id));
        let open = state.slow_path.take().expect("a slow path is open");
        for key in &open.keys {
            state.value_numbers.remove(key);
        }
        let body = state.close_block();
        let results: [SlowPathResult; N] = std::array::from_fn(|i| {
            let (slow, fast) = (slow[i].id, fast[i].id);
            let ty = state.values[fast.index()].ty;
            let result = state.define_value(ty, Expr::Bound, open.outer_level);
            let dependencies = SmallVec::from([condition.id, slow, fast]);
            state.bindings.insert(result, dependencies);
            SlowPathResult { result, slow, fast }
        });
        state.blocks[open.outer_level].push(Statement::SlowPath(Box::new(SlowPath {
            condition: condition.id,
            body,
            results: results.to_vec(),
        })));
        results.map(|output| self.get_val(output.result))
    }
}

/// Returns the conjunction of `guard` and `condition`.
pub(crate) fn and_guard<'b>(guard: Guard<'b>, condition: Val<'b>) -> Guard<'b> {
    let combined = guard.map_or(condition, |guard| guard & condition);
    (combined.as_constant() != Some(1)).then_some(combined)
}
