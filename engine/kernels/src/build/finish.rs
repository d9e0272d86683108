//! Finalizes a nest: eliminates dead code, renumbers the remaining values, and marks those that
//! vary between lanes.

use smallvec::SmallVec;

use super::{Builder, BuilderState};
use crate::ir::{
    Address, Axis, Block, Definition, Expr, Loop, LoopNest, NativeConversion, SlowPath, Statement,
    Value,
};

impl BuilderState {
    /// Returns the values that the value at `value_index` depends on.
    pub(super) fn get_dependencies(&self, value_index: usize) -> SmallVec<Value, 4> {
        match &self.values[value_index].expr {
            Expr::Bound => {
                let dependencies = self.bindings.get(&Value(value_index as u32));
                dependencies.into_iter().flatten().copied().collect()
            }
            expr => expr.operands(),
        }
    }

    /// Returns, per value, whether a store or one of `roots` depends on it.
    pub(super) fn compute_liveness(&self, roots: impl Iterator<Item = Value>) -> Vec<bool> {
        let mut worklist: Vec<_> = roots.collect();
        for (address, value, guard) in &self.stores {
            worklist.extend(address.values().chain([*value]).chain(*guard));
        }
        let mut live = vec![false; self.values.len()];
        while let Some(value) = worklist.pop() {
            if !std::mem::replace(&mut live[value.index()], true) {
                worklist.extend(self.get_dependencies(value.index()));
            }
        }
        live
    }
}

impl Builder {
    /// Returns the nest, or `None` if it has no stores. `is_vector` marks its last axis as a vector
    /// loop.
    pub fn finish(self, is_vector: bool) -> Option<LoopNest> {
        let state = self.state.into_inner();
        if state.stores.is_empty() {
            return None;
        }
        let is_vector = is_vector && !state.axes.is_empty();
        let mut renumberer = Renumberer {
            is_live: state.compute_liveness(std::iter::empty()),
            value_map: vec![None; state.values.len()],
            old_values: state.values,
            new_values: Vec::new(),
            is_in_vector_loop: false,
            work: 0,
        };
        let mut blocks = state.blocks.into_iter();
        let prologue = renumberer.copy_block(blocks.next()?, 1);
        let (mut axes, mut point_count) = (Vec::new(), 1u64);
        for (&(counter, extent), body) in state.axes.iter().zip(blocks) {
            renumberer.is_in_vector_loop = is_vector && axes.len() + 1 == state.axes.len();
            point_count = point_count.saturating_mul(extent);
            axes.push(Axis {
                counter: renumberer.bind_value(counter, renumberer.is_in_vector_loop),
                extent,
                body: renumberer.copy_block(body, point_count),
            });
        }
        let native_conversions = state.native_conversions.iter().filter_map(|conversion| {
            Some(NativeConversion {
                result: renumberer.value_map[conversion.result.index()]?,
                input: renumberer.value_map[conversion.input.index()]?,
                ..*conversion
            })
        });
        Some(LoopNest {
            native_conversions: native_conversions.collect(),
            values: renumberer.new_values,
            prologue,
            axes,
            is_vector,
            estimated_work: renumberer.work,
        })
    }
}

struct Renumberer {
    old_values: Vec<Definition>,
    is_live: Vec<bool>,
    value_map: Vec<Option<Value>>,
    new_values: Vec<Definition>,
    is_in_vector_loop: bool,
    work: u64,
}

impl Renumberer {
    fn define_value(&mut self, old: Value, expr: Expr, varying: bool) -> Value {
        let (value, ty) = (
            Value(self.new_values.len() as u32),
            self.old_values[old.index()].ty,
        );
        self.new_values.push(Definition {
            ty,
            expr,
            is_varying: varying,
        });
        self.value_map[old.index()] = Some(value);
        value
    }

    fn bind_value(&mut self, old: Value, varying: bool) -> Value {
        self.define_value(old, Expr::Bound, varying)
    }

    fn remap_value(&mut self, value: &mut Value) {
        *value = match (
            self.value_map[value.index()],
            &self.old_values[value.index()].expr,
        ) {
            (Some(new), _) => new,
            (None, &Expr::Const(bits)) => self.define_value(*value, Expr::Const(bits), false),
            (None, expr) => unreachable!("{expr:?} is used before it is defined"),
        };
    }

    fn remap_access(&mut self, address: &mut Address, guard: &mut Option<Value>) {
        let terms = address.terms.iter_mut().map(|term| &mut term.0);
        terms.chain(guard).for_each(|value| self.remap_value(value));
    }

    fn is_any_varying(&self, values: impl IntoIterator<Item = Value>) -> bool {
        values
            .into_iter()
            .any(|v| self.new_values[v.index()].is_varying)
    }

    /// Copies a block that executes `execution_count` times.
    fn copy_block(&mut self, mut block: Block, execution_count: u64) -> Block {
        block.retain_mut(|statement| match statement {
            Statement::Let(value) => self.copy_definition(value),
            Statement::Store {
                address,
                value,
                guard,
            } => {
                self.remap_access(address, guard);
                self.remap_value(value);
                true
            }
            Statement::Loop(inner) => self.copy_loop(inner, execution_count),
            Statement::SlowPath(slow_path) => self.copy_slow_path(slow_path),
        });
        let work = execution_count.saturating_mul(block.len() as u64);
        self.work = self.work.saturating_add(work);
        block
    }

    fn copy_definition(&mut self, value: &mut Value) -> bool {
        if !self.is_live[value.index()] {
            return false;
        }
        let mut expr = std::mem::replace(&mut self.old_values[value.index()].expr, Expr::Bound);
        match &mut expr {
            Expr::Const(_) | Expr::Bound => {}
            Expr::Unary(_, a) => self.remap_value(a),
            Expr::Binary(_, a, b) | Expr::Compare(_, a, b) => {
                [a, b].into_iter().for_each(|value| self.remap_value(value));
            }
            Expr::Fma(a, b, c) | Expr::Select(a, b, c) => {
                [a, b, c]
                    .into_iter()
                    .for_each(|value| self.remap_value(value));
            }
            Expr::Load { address, guard } => self.remap_access(address, guard),
        }
        let varying = self.is_any_varying(expr.operands());
        *value = self.define_value(*value, expr, varying);
        true
    }

    fn copy_loop(&mut self, inner: &mut Loop, execution_count: u64) -> bool {
        inner
            .carried
            .retain(|carried| self.is_live[carried.result.index()]);
        let outer_vector = self.is_in_vector_loop;
        self.is_in_vector_loop |= inner.is_vector;
        self.remap_value(&mut inner.trip_count);
        let trip_count = match self.new_values[inner.trip_count.index()].expr {
            Expr::Const(trip_count) => trip_count,
            _ => 1,
        };
        inner.counter = self.bind_value(inner.counter, inner.is_vector);
        for carried in &mut inner.carried {
            self.remap_value(&mut carried.initial);
            carried.current = self.bind_value(carried.current, self.is_in_vector_loop);
        }
        inner.body = self.copy_block(
            std::mem::take(&mut inner.body),
            execution_count.saturating_mul(trip_count),
        );
        self.is_in_vector_loop = outer_vector;
        for carried in &mut inner.carried {
            self.remap_value(&mut carried.next);
            carried.result = self.bind_value(carried.result, outer_vector);
        }
        !(inner.carried.is_empty() && inner.body.is_empty())
    }

    fn copy_slow_path(&mut self, slow_path: &mut SlowPath) -> bool {
        slow_path
            .results
            .retain(|output| self.is_live[output.result.index()]);
        if slow_path.results.is_empty() {
            return false;
        }
        self.remap_value(&mut slow_path.condition);
        slow_path.body = self.copy_block(std::mem::take(&mut slow_path.body), 0);
        for output in &mut slow_path.results {
            self.remap_value(&mut output.slow);
            self.remap_value(&mut output.fast);
            let varying = self.is_any_varying([slow_path.condition, output.slow, output.fast]);
            output.result = self.bind_value(output.result, varying);
        }
        true
    }
}
