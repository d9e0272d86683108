//! Builds a function from structured control flow.
//!
//! Each loop and each branch arm is a scope with its own instruction list, which is appended to its
//! parent's when it closes. A pure value can therefore be hoisted out of an open loop: it goes to
//! the outermost scope that has its operands, and is reused (CSE) while that scope is open.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use thunkscope_kernels::ir::{Binary, Compare, Element};

use super::{Function, Inst, Label, LabelData, MemoryRef, Op, Pointer, Ty, Val, ValueList};
use crate::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ScopeId(u32);

struct Scope {
    parent: ScopeId,
    /// The scope's index in `open_scopes`, or `None` once it has closed.
    depth: Option<usize>,
}

struct OpenScope {
    id: ScopeId,
    /// The depth of the outermost scope to which a value may be hoisted from this one.
    hoist_limit: usize,
    is_cold: bool,
    code: Vec<Val>,
}

/// A loop whose body is being built.
#[derive(Clone, Copy)]
pub(crate) struct OpenLoop {
    header: Label,
    entry: ValueList,
    depth: usize,
}

pub(crate) struct Builder {
    pub target: Target,
    pub function: Function,
    scopes: Vec<Scope>,
    open_scopes: Vec<OpenScope>,
    /// The scope that defines each value.
    defining_scopes: Vec<ScopeId>,
    cse_cache: FxHashMap<(Ty, Op, u32), Val>,
    /// Incremented whenever memory may have changed. Equal loads within one epoch are reused.
    memory_epoch: u32,
}

impl Builder {
    pub(crate) fn new<const N: usize>(target: Target) -> (Self, [Val; N]) {
        let root = ScopeId(0);
        let mut builder = Self {
            target,
            function: Function::default(),
            scopes: vec![Scope {
                parent: root,
                depth: Some(0),
            }],
            open_scopes: vec![OpenScope {
                id: root,
                hoist_limit: 0,
                is_cold: false,
                code: Vec::new(),
            }],
            defining_scopes: Vec::new(),
            cse_cache: FxHashMap::default(),
            memory_epoch: 1,
        };
        let params = [(); N].map(|()| builder.define_value(Ty::I64, Op::Param, 0));
        builder.function.params = params.to_vec();
        (builder, params)
    }

    pub(crate) fn finish(mut self) -> Function {
        self.function.order = self.pop_scope();
        self.function.eliminate_dead_code();
        self.function
    }

    pub(crate) fn ty(&self, value: Val) -> Ty {
        self.function.ty(value)
    }

    pub(crate) fn op(&self, value: Val) -> Op {
        self.function.op(value)
    }

    pub(crate) fn get_constant(&self, value: Val) -> Option<u64> {
        self.function.get_constant(value)
    }

    pub(crate) fn get_current_scope(&self) -> ScopeId {
        self.open_scopes[self.get_current_depth()].id
    }

    fn get_current_depth(&self) -> usize {
        self.open_scopes.len() - 1
    }

    /// Returns the depth of the outermost open scope at whose end `value` is available.
    fn get_value_depth(&self, value: Val) -> usize {
        let mut scope = &self.scopes[self.defining_scopes[value.index()].0 as usize];
        loop {
            match scope.depth {
                Some(depth) => return depth,
                None => scope = &self.scopes[scope.parent.0 as usize],
            }
        }
    }

    fn define_value(&mut self, ty: Ty, op: Op, depth: usize) -> Val {
        self.function.insts.push(Inst { ty, op });
        self.defining_scopes.push(self.open_scopes[depth].id);
        Val(self.defining_scopes.len() as u32 - 1)
    }

    fn append_at(&mut self, ty: Ty, op: Op, depth: usize) -> Val {
        let value = self.define_value(ty, op, depth);
        if !matches!(op, Op::Const(_) | Op::LaneConstants(_)) {
            self.open_scopes[depth].code.push(value);
        }
        value
    }

    /// Appends an instruction to the current scope, without hoisting or CSE.
    pub(crate) fn append(&mut self, ty: Ty, op: Op) -> Val {
        if op.has_effect() {
            self.memory_epoch += 1;
        }
        self.append_at(ty, op, self.get_current_depth())
    }

    fn find_or_append(&mut self, key: (Ty, Op, u32), depth: usize) -> Val {
        if let Some(&value) = self.cse_cache.get(&key)
            && self.scopes[self.defining_scopes[value.index()].0 as usize]
                .depth
                .is_some()
        {
            return value;
        }
        let value = self.append_at(key.0, key.1, depth);
        self.cse_cache.insert(key, value);
        value
    }

    /// Appends a pure instruction without simplifying it, with hoisting and CSE.
    pub(super) fn append_pure(&mut self, ty: Ty, op: Op) -> Val {
        let operands = self.function.get_operands(op);
        let depth = match operands
            .iter()
            .map(|&operand| self.get_value_depth(operand))
            .max()
        {
            Some(depth) => depth.max(self.open_scopes[self.get_current_depth()].hoist_limit),
            None => 0,
        };
        self.find_or_append((ty, op, 0), depth)
    }

    pub(crate) fn constant(&mut self, ty: Ty, bits: u64) -> Val {
        self.append_pure(ty, Op::Const(bits & ty.all_ones_mask()))
    }

    pub(crate) fn const_i64(&mut self, bits: u64) -> Val {
        self.constant(Ty::I64, bits)
    }

    /// Builds `base + Σ term × bytes + offset`. Terms that are invariant in the innermost loop are
    /// summed outside it.
    pub(crate) fn build_pointer(
        &mut self,
        mut base: Val,
        terms: &[(Val, i64)],
        mut offset: i64,
    ) -> Pointer {
        let mut variable_terms = SmallVec::<(Val, i64), 4>::new();
        for &(term, bytes) in terms {
            let (variable, constant) = self.split_constant(term);
            offset = offset.wrapping_add(constant.wrapping_mul(bytes));
            variable_terms.extend(variable.map(|variable| (variable, bytes)));
        }
        variable_terms.sort_by_key(|&(term, _)| self.get_value_depth(term));
        let short_offset = i32::try_from(offset)
            .ok()
            .filter(|short_offset| short_offset.unsigned_abs() < 1 << 30);
        if short_offset.is_none() {
            base = self.binary_imm(Binary::Add, base, offset);
        }
        let last = variable_terms.pop();
        for (term, bytes) in variable_terms {
            let byte_offset = self.binary_imm(Binary::Mul, term, bytes);
            base = self.binary(Binary::Add, base, byte_offset);
        }
        let index = last.map(|(term, bytes)| match bytes {
            1 | 2 | 4 | 8 => (term, bytes as u8),
            _ => (self.binary_imm(Binary::Mul, term, bytes), 1),
        });
        Pointer {
            base,
            index,
            offset: short_offset.unwrap_or(0),
        }
    }

    pub(crate) fn load(&mut self, memory_ref: MemoryRef, lanes: u8) -> Val {
        let ty = Ty {
            scalar: memory_ref.element.ty(),
            lanes,
        };
        self.find_or_append(
            (ty, Op::Load(memory_ref), self.memory_epoch),
            self.get_current_depth(),
        )
    }

    pub(crate) fn store(&mut self, memory_ref: MemoryRef, value: Val) {
        self.append(Ty::I64, Op::Store(memory_ref, value));
    }

    pub(crate) fn load_word(&mut self, base: Val, offset: usize) -> Val {
        let pointer = self.build_pointer(base, &[], offset as i64);
        self.load(MemoryRef::scalar(pointer, Element::I64), 1)
    }

    pub(crate) fn store_word(&mut self, base: Val, offset: usize, value: Val) {
        let pointer = self.build_pointer(base, &[], offset as i64);
        self.store(MemoryRef::scalar(pointer, Element::I64), value);
    }

    pub(crate) fn call(&mut self, callee: Val, args: &[Val]) -> Val {
        let list = self.create_list([&[callee], args].concat());
        self.append(Ty::I64, Op::Call(list))
    }

    pub(crate) fn return_word(&mut self, bits: u64) {
        let value = self.const_i64(bits);
        self.append(Ty::I64, Op::Return(value));
    }

    fn create_list(&mut self, values: Vec<Val>) -> ValueList {
        self.function.lists.push(values);
        ValueList(self.function.lists.len() as u32 - 1)
    }

    pub(crate) fn create_label(&mut self) -> Label {
        self.function.labels.push(LabelData::default());
        Label(self.function.labels.len() as u32 - 1)
    }

    pub(crate) fn bind_label(&mut self, label: Label) {
        self.function.labels[label.index()].is_cold =
            self.open_scopes[self.get_current_depth()].is_cold;
        self.append(Ty::I64, Op::Label(label));
    }

    /// Returns the edge, for [`Self::merge_values`].
    pub(crate) fn jump(&mut self, label: Label) -> ValueList {
        let edge = self.create_list(Vec::new());
        self.append(Ty::I64, Op::Jump(label, edge));
        edge
    }

    pub(crate) fn branch(&mut self, condition: Val, taken_if: bool, label: Label) {
        let (condition, negated) = self.strip_negation(condition);
        self.append(Ty::I64, Op::Branch(condition, taken_if != negated, label));
    }

    /// Returns the value at `label`, which has just been bound. `arms` has one value per incoming
    /// edge.
    pub(crate) fn merge_values(&mut self, label: Label, arms: &[(ValueList, Val)]) -> Val {
        let first = arms[0].1;
        if arms.iter().all(|&(_, value)| value == first) {
            return first;
        }
        self.add_label_param(label, arms)
    }

    /// Like [`Self::merge_values`], but always creates a parameter, so that the arguments' live
    /// ranges end at the jump.
    pub(crate) fn add_label_param(&mut self, label: Label, arms: &[(ValueList, Val)]) -> Val {
        for &(edge, value) in arms {
            self.function.lists[edge.0 as usize].push(value);
        }
        let param = self.define_value(self.ty(arms[0].1), Op::Param, self.get_current_depth());
        self.function.labels[label.index()].params.push(param);
        param
    }

    fn push_scope(&mut self, hoist: bool) {
        let (id, depth) = (ScopeId(self.scopes.len() as u32), self.open_scopes.len());
        let hoist_limit = if hoist {
            self.open_scopes[depth - 1].hoist_limit
        } else {
            depth
        };
        self.scopes.push(Scope {
            parent: self.get_current_scope(),
            depth: Some(depth),
        });
        let is_cold = self.open_scopes[depth - 1].is_cold;
        self.open_scopes.push(OpenScope {
            id,
            hoist_limit,
            is_cold,
            code: Vec::new(),
        });
        self.memory_epoch += 1;
    }

    fn pop_scope(&mut self) -> Vec<Val> {
        let scope = self.open_scopes.pop().expect("a scope is open");
        self.scopes[scope.id.0 as usize].depth = None;
        self.memory_epoch += 1;
        scope.code
    }

    /// Closes an arm that already ends in a jump.
    pub(crate) fn pop_scope_into_parent(&mut self) {
        let code = self.pop_scope();
        let depth = self.get_current_depth();
        self.open_scopes[depth].code.extend(code);
    }

    /// Starts code that may be skipped. It must end with [`Self::close_arm`].
    pub(crate) fn open_arm(&mut self) {
        self.push_scope(false);
    }

    pub(crate) fn close_arm(&mut self, join: Label) -> ValueList {
        let edge = self.jump(join);
        self.pop_scope_into_parent();
        edge
    }

    /// Starts an arm that runs only if `condition` is true. Returns the join label and the edge
    /// that bypasses the arm.
    pub(crate) fn open_if(&mut self, condition: Val, is_cold: bool) -> (Label, ValueList) {
        let (arm, join) = (self.create_label(), self.create_label());
        self.branch(condition, true, arm);
        let bypass = self.jump(join);
        self.open_arm();
        let depth = self.get_current_depth();
        self.open_scopes[depth].is_cold |= is_cold;
        self.bind_label(arm);
        (join, bypass)
    }

    pub(crate) fn close_if(&mut self, join: Label) -> ValueList {
        let edge = self.close_arm(join);
        self.bind_label(join);
        edge
    }

    /// Opens a loop. With `hoist`, loop-invariant values are computed before it.
    pub(crate) fn open_loop(&mut self, hoist: bool) -> OpenLoop {
        let (header, entry) = (self.create_label(), self.create_list(Vec::new()));
        self.push_scope(hoist);
        OpenLoop {
            header,
            entry,
            depth: self.get_current_depth(),
        }
    }

    /// Adds a loop-carried value to `open_loop`, starting at `initial`. Returns the header's
    /// parameter.
    pub(crate) fn add_loop_param(&mut self, open_loop: OpenLoop, initial: Val) -> Val {
        let param = self.define_value(self.ty(initial), Op::Param, open_loop.depth);
        self.function.labels[open_loop.header.index()]
            .params
            .push(param);
        self.function.lists[open_loop.entry.0 as usize].push(initial);
        param
    }

    /// Loads from `memory_ref` in the preheader of `open_loop`.
    pub(crate) fn load_in_preheader(
        &mut self,
        open_loop: OpenLoop,
        memory_ref: MemoryRef,
        lanes: u8,
    ) -> Val {
        let ty = Ty {
            scalar: memory_ref.element.ty(),
            lanes,
        };
        self.append_at(ty, Op::Load(memory_ref), open_loop.depth - 1)
    }

    /// Emits the back edge, passing `next` as the loop-carried values. The loop exits only through
    /// branches.
    pub(crate) fn close_loop(&mut self, open_loop: OpenLoop, next: Vec<Val>) {
        let back_edge = self.create_list(next);
        self.append(Ty::I64, Op::Jump(open_loop.header, back_edge));
        let code = self.pop_scope();
        self.append(Ty::I64, Op::Jump(open_loop.header, open_loop.entry));
        self.bind_label(open_loop.header);
        let depth = self.get_current_depth();
        self.open_scopes[depth].code.extend(code);
    }

    /// Closes a loop whose first carried value is `counter`, repeating while `counter + step <
    /// end`. Values defined in the body remain usable.
    pub(crate) fn close_counted_loop(
        &mut self,
        open_loop: OpenLoop,
        counter: Val,
        step: u64,
        end: Val,
        next: &[Val],
    ) {
        let exit = self.create_label();
        // Bypasses CSE with an equal sum in the body, so that the result can reuse the counter's
        // register.
        let step = self.const_i64(step);
        let counter = self.append(Ty::I64, Op::Binary(Binary::Add, counter, step));
        let should_continue = self.compare(Compare::Lt, counter, end);
        self.branch(should_continue, false, exit);
        self.close_loop(open_loop, [&[counter], next].concat());
        self.bind_label(exit);
    }
}
