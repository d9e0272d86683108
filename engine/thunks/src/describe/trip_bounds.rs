//! Finds counted loops, also where XLA recorded no `known_trip_count`, by evaluating the scalar
//! integer arithmetic of each condition and body symbolically.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use thunkscope_hlo::{BinaryOp, ComputationId, Direction, InstrId, Module, Op, Shape};
use thunkscope_model::{IndexSlice, ProgramInfo, ThunkId, ThunkKind, TripBound};

use crate::Thunk;

/// Further comparisons of one condition are ignored.
const MAX_COMPARISON_COUNT: usize = 8;

/// `offset` plus, if there is a `variable`, that element of the innermost loop's state.
#[derive(Clone, Copy, PartialEq)]
struct Affine {
    variable: Option<usize>,
    offset: i128,
}

#[derive(Clone, Copy)]
struct Comparison {
    direction: Direction,
    operands: [Affine; 2],
    /// The minimum and the maximum of the operands' type.
    range: (i128, i128),
}

#[derive(Clone)]
enum Term {
    Unknown,
    Integer(Affine),
    Tuple(Rc<[Term]>),
    /// True only if all `comparisons` are, and with `is_complete` whenever they all are.
    Conjunction {
        comparisons: Rc<[Comparison]>,
        is_complete: bool,
    },
}

impl Term {
    fn from_affine(variable: Option<usize>, offset: i128) -> Self {
        Self::Integer(Affine { variable, offset })
    }

    /// A state that is no tuple is its own element 0.
    fn get_element(&self, index: usize) -> Option<Affine> {
        match self {
            Self::Tuple(elements) => elements.get(index)?.as_affine(),
            _ => self.as_affine(),
        }
    }

    fn as_affine(&self) -> Option<Affine> {
        match *self {
            Self::Integer(affine) => Some(affine),
            _ => None,
        }
    }

    fn as_comparisons(&self) -> (&[Comparison], bool) {
        match self {
            Self::Conjunction {
                comparisons,
                is_complete,
            } => (comparisons, *is_complete),
            _ => (&[], false),
        }
    }
}

pub(super) fn fill_trip_bounds(
    module: Option<&Module>,
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    info: &mut ProgramInfo,
) {
    let has_uncounted_loop =
        (info.thunks.iter()).any(|it| it.kind == ThunkKind::While && it.trip_count.is_none());
    let mut bounds = FxHashMap::default();
    if let Some(module) = module.filter(|_| has_uncounted_loop) {
        evaluate_computation(module, module.entry(), &[], &mut bounds);
    }
    for (about, thunk) in info.thunks.iter_mut().zip(thunks) {
        let inferred = || *bounds.get(&thunk.instruction?)?;
        about.trip_bound = about.trip_count.map(TripBound::Exact).or_else(inferred);
    }
}

/// The minimum and the maximum of a scalar integer `shape`.
fn get_integer_range(shape: &Shape) -> Option<(i128, i128)> {
    let array = shape.as_array()?;
    array
        .ty
        .integer_range()
        .filter(|_| array.ty.is_integer() && array.element_count() == 1)
}

/// Returns the term of the root, and adds every loop that `computation` reaches to `bounds`.
fn evaluate_computation(
    module: &Module,
    computation: ComputationId,
    arguments: &[Term],
    bounds: &mut FxHashMap<InstrId, Option<TripBound>>,
) -> Term {
    let instructions = &module[computation].instructions;
    let first = instructions[0].index();
    let mut terms: Vec<Term> = Vec::with_capacity(instructions.len());
    for &id in instructions {
        let operands: Vec<Term> = (module[id].operands.iter())
            .map(|operand| terms[operand.index() - first].clone())
            .collect();
        terms.push(match &module[id].op {
            &Op::Parameter(index) => arguments.get(index).cloned().unwrap_or(Term::Unknown),
            &(Op::Fusion { computation, .. } | Op::Call { computation, .. }) => {
                evaluate_computation(module, computation, &operands, bounds)
            }
            Op::Conditional { branches } => {
                for (&branch, argument) in branches.iter().zip(operands[1..].chunks(1)) {
                    evaluate_computation(module, branch, argument, bounds);
                }
                Term::Unknown
            }
            &Op::While {
                condition, body, ..
            } => {
                let make_variable = |index| Term::from_affine(Some(index), 0);
                let state = [match &module[id].shape {
                    Shape::Tuple(shapes) => {
                        Term::Tuple((0..shapes.len()).map(make_variable).collect())
                    }
                    _ => make_variable(0),
                }];
                let predicate = evaluate_computation(module, condition, &state, bounds);
                let next = evaluate_computation(module, body, &state, bounds);
                bounds.insert(id, find_bound(&predicate, &operands[0], &next));
                Term::Unknown
            }
            _ => evaluate_operation(module, id, &operands).unwrap_or(Term::Unknown),
        });
    }
    terms.swap_remove(module[computation].root.index() - first)
}

fn evaluate_operation(module: &Module, id: InstrId, operands: &[Term]) -> Option<Term> {
    let shape = &module[id].shape;
    Some(match (&module[id].op, operands) {
        (Op::Constant(Some(literal)), _) => {
            get_integer_range(shape)?;
            Term::from_affine(None, literal.get_integer(0)?)
        }
        (Op::Tuple, _) => Term::Tuple(operands.into()),
        (&Op::GetTupleElement(index), [Term::Tuple(elements)]) => elements.get(index)?.clone(),
        (Op::Copy | Op::Reshape | Op::OptBarrier, [operand]) => operand.clone(),
        (Op::Bitcast | Op::Convert, [operand])
            if shape.as_array()?.ty == module.get_operand(id, 0).shape.as_array()?.ty =>
        {
            operand.clone()
        }
        (Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)), [left, right]) => {
            get_integer_range(shape)?;
            let (left, right) = (left.as_affine()?, right.as_affine()?);
            let offset = match (op, left.variable, right.variable) {
                (BinaryOp::Add, None, _) | (BinaryOp::Add, _, None) => {
                    left.offset.checked_add(right.offset)?
                }
                (_, _, None) => left.offset.checked_sub(right.offset)?,
                _ => return None,
            };
            // Larger values have wrapped around in every integer type.
            (offset.unsigned_abs() <= u64::MAX.into()).then_some(())?;
            Term::from_affine(left.variable.or(right.variable), offset)
        }
        (&Op::Compare { direction, .. }, [left, right]) => Term::Conjunction {
            comparisons: Rc::new([Comparison {
                direction,
                operands: [left.as_affine()?, right.as_affine()?],
                range: get_integer_range(&module.get_operand(id, 0).shape)?,
            }]),
            is_complete: true,
        },
        (Op::Binary(BinaryOp::And), [left, right]) => {
            let comparisons = left
                .as_comparisons()
                .0
                .iter()
                .chain(right.as_comparisons().0);
            Term::Conjunction {
                comparisons: comparisons.take(MAX_COMPARISON_COUNT).copied().collect(),
                is_complete: false,
            }
        }
        _ => return None,
    })
}

/// The tightest bound of a loop whose state starts as `initial` and becomes `next` in the body.
fn find_bound(predicate: &Term, initial: &Term, next: &Term) -> Option<TripBound> {
    let (comparisons, is_complete) = predicate.as_comparisons();
    let bounds = comparisons.iter().filter_map(|comparison| {
        match find_comparison_bound(comparison, initial, next)? {
            TripBound::Exact(count) if !is_complete => Some(TripBound::AtMost(count)),
            bound => Some(bound),
        }
    });
    bounds.min()
}

fn find_comparison_bound(
    comparison: &Comparison,
    initial: &Term,
    next: &Term,
) -> Option<TripBound> {
    let get_step = |operand: Affine| match operand.variable {
        Some(index) => (next.get_element(index))
            .filter(|next| next.variable == Some(index))
            .map(|next| next.offset),
        None => Some(0),
    };
    let get_start = |operand: Affine| match operand.variable {
        Some(index) => (initial.get_element(index))
            .filter(|initial| initial.variable.is_none())
            .map(|initial| initial.offset + operand.offset),
        None => Some(operand.offset),
    };
    let [left, right] = comparison.operands;
    let (counter, limit, step, is_counter_left) = match (get_step(left)?, get_step(right)?) {
        (0, 0) => return None,
        (step, 0) => (left, right, step, true),
        (0, step) => (right, left, step, false),
        _ => return None,
    };
    // The counter must move towards the limit.
    let is_left_rising = (step > 0) == is_counter_left;
    let is_inclusive = match (comparison.direction, is_left_rising) {
        (Direction::Lt, true) | (Direction::Gt, false) | (Direction::Ne, _) => false,
        (Direction::Le, true) | (Direction::Ge, false) => true,
        _ => return None,
    };
    let needs_equality = comparison.direction == Direction::Ne;
    let (Some(start), Some(limit)) = (get_start(counter), get_start(limit)) else {
        let reaches_limit = step.abs() == 1 && !is_inclusive && !needs_equality;
        return reaches_limit.then_some(TripBound::Dynamic);
    };
    let distance = (limit - start) * step.signum() + i128::from(is_inclusive);
    let count = (distance.max(0) + step.abs() - 1) / step.abs();
    let end = start + count * step;
    let range = comparison.range.0..=comparison.range.1;
    let terminates = [start, limit, end].iter().all(|it| range.contains(it))
        && (!needs_equality || end == limit);
    terminates.then_some(TripBound::Exact(count.try_into().ok()?))
}
