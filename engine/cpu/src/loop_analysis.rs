//! Analyses of loop IR blocks that guide lowering.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use thunkscope_kernels::ir::{Address, Block, Expr, LoopNest, Statement, Type, Value};

/// The blocks of a nest, outermost first.
pub(crate) fn iter_blocks(nest: &LoopNest) -> impl Iterator<Item = &Block> {
    std::iter::once(&nest.prologue).chain(nest.axes.iter().map(|axis| &axis.body))
}

/// Calls `visit` on each statement at any depth. Enters slow paths only with `include_slow_paths`.
pub(crate) fn visit_statements<'a>(
    block: &'a Block,
    include_slow_paths: bool,
    visit: &mut impl FnMut(&'a Statement),
) {
    for statement in block {
        visit(statement);
        match statement {
            Statement::Loop(inner) => visit_statements(&inner.body, include_slow_paths, visit),
            Statement::SlowPath(inner) if include_slow_paths => {
                visit_statements(&inner.body, include_slow_paths, visit)
            }
            _ => {}
        }
    }
}

/// The address that a statement loads from or stores to.
pub(crate) fn get_address<'a>(nest: &'a LoopNest, statement: &'a Statement) -> Option<&'a Address> {
    match statement {
        Statement::Let(value) => match &nest.get_definition(*value).expr {
            Expr::Load { address, .. } => Some(address),
            _ => None,
        },
        Statement::Store { address, .. } => Some(address),
        Statement::Loop(_) | Statement::SlowPath(_) => None,
    }
}

/// Every access of a nest, and whether it is a store.
pub(crate) fn collect_accesses(nest: &LoopNest) -> Vec<(&Address, bool)> {
    let mut accesses = Vec::new();
    for block in iter_blocks(nest) {
        visit_statements(block, true, &mut |statement| {
            accesses.extend(
                get_address(nest, statement)
                    .map(|at| (at, matches!(statement, Statement::Store { .. }))),
            );
        });
    }
    accesses
}

/// The operands of `statement`, excluding those of its nested blocks.
pub(crate) fn collect_operands(nest: &LoopNest, statement: &Statement) -> SmallVec<Value, 4> {
    match statement {
        Statement::Let(value) => nest.get_definition(*value).expr.operands(),
        Statement::Store {
            address,
            value,
            guard,
        } => address.values().chain([*value]).chain(*guard).collect(),
        Statement::Loop(inner) => inner
            .carried
            .iter()
            .flat_map(|entry| [entry.initial, entry.next])
            .chain([inner.trip_count])
            .collect(),
        Statement::SlowPath(slow_path) => slow_path
            .results
            .iter()
            .flat_map(|entry| [entry.slow, entry.fast])
            .chain([slow_path.condition])
            .collect(),
    }
}

/// The types of the values that become vectors in the body of the vector loop that `counter` counts.
pub(crate) fn collect_vector_types(
    nest: &LoopNest,
    counter: Value,
    body: &Block,
    carried: &[Value],
) -> Vec<Type> {
    let mut values = carried.to_vec();
    visit_statements(body, false, &mut |statement| {
        let mut operands = collect_operands(nest, statement);
        match statement {
            Statement::Let(value) => operands.push(*value),
            Statement::Store { value, .. } => values.push(*value),
            Statement::Loop(inner) => {
                operands.extend(inner.carried.iter().map(|entry| entry.current))
            }
            Statement::SlowPath(slow_path) => {
                values.extend(slow_path.results.iter().map(|entry| entry.result))
            }
        }
        // In an address, the counter stays a scalar.
        let is_access = get_address(nest, statement).is_some();
        operands.retain(|value| {
            nest.get_definition(*value).is_varying && !(is_access && *value == counter)
        });
        values.extend(operands);
    });
    values
        .into_iter()
        .map(|value| nest.get_type(value))
        .collect()
}

/// Returns a loop's trip count if `trips` is a constant.
pub(crate) fn get_constant_trip_count(nest: &LoopNest, trips: Value) -> Option<u64> {
    let bits = nest.get_constant(trips)?;
    Some(
        crate::lir::Ty::from_scalar(nest.get_type(trips))
            .sign_extend(bits)
            .max(0) as u64,
    )
}

/// Estimates the instruction count of `block` with every loop in it unrolled.
pub(crate) fn estimate_unrolled_size(nest: &LoopNest, block: &Block) -> u64 {
    let size = |statement: &Statement| match statement {
        Statement::Let(_) | Statement::Store { .. } => 1,
        Statement::Loop(inner) => {
            let trips = get_constant_trip_count(nest, inner.trip_count).unwrap_or(u64::MAX);
            let trips = if inner.is_vector {
                trips.div_ceil(4)
            } else {
                trips
            };
            trips.saturating_mul(estimate_unrolled_size(nest, &inner.body))
        }
        Statement::SlowPath(slow_path) => estimate_unrolled_size(nest, &slow_path.body),
    };
    block.iter().map(size).fold(0, u64::saturating_add)
}

/// Returns the maximum number of simultaneously live varying values in `block`, which has no loops.
pub(crate) fn compute_register_pressure(nest: &LoopNest, block: &Block) -> u32 {
    let mut live = FxHashMap::default();
    let mut max_live = 1;
    for statement in block.iter().rev() {
        match statement {
            Statement::Let(value) => drop(live.remove(value)),
            Statement::SlowPath(slow_path) => slow_path
                .results
                .iter()
                .for_each(|entry| _ = live.remove(&entry.result)),
            Statement::Store { .. } | Statement::Loop(_) => {}
        }
        for value in collect_operands(nest, statement) {
            let definition = nest.get_definition(value);
            if definition.is_varying
                && (definition.expr != Expr::Bound || get_address(nest, statement).is_none())
            {
                live.insert(value, ());
            }
        }
        max_live = max_live.max(live.len());
    }
    max_live as u32
}
