//! Recognises a comparator that orders by keys, most significant first.
//!
//! The comparator is first evaluated symbolically. That maps the instruction sequences with which
//! JAX and XLA express a float's order back to a [`KeyOrder`], and leaves a Boolean formula over
//! key comparisons. The formula is then tested in three-valued logic, so its form does not matter.

use thunkscope_hlo::{
    BinaryOp, ComputationId, Direction, ElementType, Instruction, Module, Op, UnaryOp,
};

use super::sort::{TOTAL_ORDER, get_natural_order};
use crate::{KeyOrder, SortKey};

use std::cmp::Ordering;

/// A longer comparator is not one of JAX's, and the search below is quadratic.
const MAX_STEPS: usize = 2048;

/// A function of one of the two elements that are compared.
#[derive(Clone, Copy, PartialEq)]
struct SymbolicElement {
    operand: usize,
    is_left: bool,
    ty: ElementType,
    order: KeyOrder,
}

#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    Constant(Constant),
    Element(SymbolicElement),
    IsZero(SymbolicElement),
    IsNan(SymbolicElement),
    /// A float's bits as a signed integer. The next two variants are the steps that make them
    /// totally ordered.
    Bits(SymbolicElement),
    IsNegative(SymbolicElement),
    Flipped(SymbolicElement),
    /// An index into the formula.
    Predicate(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Constant {
    Zero,
    PositiveNan,
    MaxSigned,
    Other,
}

/// Operands are indices of earlier terms.
#[derive(Clone, Copy)]
enum Term {
    Literal(bool),
    /// True if the ordering of this key's left and right elements is one of those selected.
    Relation {
        key: usize,
        less: bool,
        equal: bool,
        greater: bool,
    },
    Select(usize, usize, usize),
}

const FALSE: usize = 0;
const TRUE: usize = 1;

struct Formula {
    terms: Vec<Term>,
    keys: Vec<(usize, KeyOrder)>,
    step_count: usize,
}

pub fn recognize_keys(module: &Module, comparator: ComputationId) -> Option<Vec<SortKey>> {
    let parameter = |(index, &id): (usize, _)| {
        let instruction: &Instruction = &module[id];
        let ty = instruction.shape.as_array()?.ty;
        let element = SymbolicElement {
            operand: index / 2,
            is_left: index % 2 == 0,
            ty,
            order: get_natural_order(ty)?,
        };
        Some(Symbol::Element(element))
    };
    let parameters: Vec<_> = module[comparator]
        .parameters
        .iter()
        .enumerate()
        .map(parameter)
        .collect();
    let mut formula = Formula {
        terms: vec![Term::Literal(false), Term::Literal(true)],
        keys: Vec::new(),
        step_count: 0,
    };
    match formula.evaluate(module, comparator, &parameters)? {
        Symbol::Predicate(root) => formula.rank_keys(root),
        _ => None,
    }
}

impl Formula {
    fn evaluate(
        &mut self,
        module: &Module,
        id: ComputationId,
        parameters: &[Option<Symbol>],
    ) -> Option<Symbol> {
        let computation = &module[id];
        let first = computation.instructions.first()?.index();
        let mut symbols: Vec<Option<Symbol>> = Vec::new();
        for &id in &computation.instructions {
            self.step_count += 1;
            if self.step_count > MAX_STEPS {
                return None;
            }
            let instruction = &module[id];
            let operands: Vec<_> = instruction
                .operands
                .iter()
                .map(|id| symbols[id.index() - first])
                .collect();
            symbols.push(match instruction.op {
                Op::Parameter(index) => *parameters.get(index)?,
                Op::Fusion { computation, .. } | Op::Call { computation, .. } => {
                    self.evaluate(module, computation, &operands)
                }
                _ => (operands.into_iter().collect::<Option<Vec<_>>>())
                    .and_then(|operands| self.evaluate_instruction(module, instruction, &operands)),
            });
        }
        symbols[computation.root.index() - first]
    }

    fn evaluate_instruction(
        &mut self,
        module: &Module,
        instruction: &Instruction,
        operands: &[Symbol],
    ) -> Option<Symbol> {
        use self::Constant::{MaxSigned, PositiveNan, Zero};
        use Symbol::{Bits, Flipped, IsNan, IsNegative, IsZero, Predicate};
        let ty = instruction
            .shape
            .as_array()
            .filter(|shape| shape.rank() == 0)?
            .ty;
        let is_float = |symbol: SymbolicElement| matches!(symbol.order, KeyOrder::Float { .. });
        let operand_type = |index: usize| {
            Some(
                module[*instruction.operands.get(index)?]
                    .shape
                    .as_array()?
                    .ty,
            )
        };
        Some(match (&instruction.op, operands) {
            (Op::Constant(Some(literal)), _) => {
                match (literal.get_integer(0), literal.get_f64(0)) {
                    (Some(value), _) if ty == ElementType::Pred => {
                        Predicate(if value == 0 { FALSE } else { TRUE })
                    }
                    (Some(value), _) if ty.is_signed() && value == ty.integer_range()?.1 => {
                        Symbol::Constant(MaxSigned)
                    }
                    _ if literal.bytes().iter().all(|&byte| byte == 0) => Symbol::Constant(Zero),
                    (_, value) if value.is_nan() && literal.bytes().last()? >> 7 == 0 => {
                        Symbol::Constant(PositiveNan)
                    }
                    _ => Symbol::Constant(Constant::Other),
                }
            }
            (Op::Copy, &[symbol]) => symbol,
            (Op::Convert, &[symbol @ Symbol::Element(x)]) if preserves_order(x.ty, ty) => symbol,
            (Op::Convert, &[symbol @ Symbol::Constant(Zero | PositiveNan)]) if ty.is_float() => {
                symbol
            }
            (Op::Bitcast | Op::BitcastConvert, &[Symbol::Element(x)])
                if operand_type(0)?.is_float() && ty.is_signed() =>
            {
                Bits(x)
            }
            (
                Op::Binary(BinaryOp::Xor),
                &[Bits(x), Symbol::Constant(MaxSigned)] | &[Symbol::Constant(MaxSigned), Bits(x)],
            ) => Flipped(x),
            (Op::Select, &[IsNegative(x), Flipped(y), Bits(z)]) if x == y && y == z => {
                Symbol::Element(x)
            }
            (Op::Select, &[IsZero(x), Symbol::Constant(Zero), Symbol::Element(y)])
                if has_same_source(x, y) =>
            {
                Symbol::Element(merge_special_values(y, true, false)?)
            }
            (Op::Select, &[IsNan(x), Symbol::Constant(PositiveNan), Symbol::Element(y)])
                if has_same_source(x, y) =>
            {
                Symbol::Element(merge_special_values(y, false, true)?)
            }
            (Op::Select, &[Predicate(condition), Predicate(then), Predicate(otherwise)]) => {
                self.select(condition, then, otherwise)
            }
            (Op::Unary(UnaryOp::Not), &[Predicate(a)]) => self.select(a, FALSE, TRUE),
            (Op::Binary(BinaryOp::And), &[Predicate(a), Predicate(b)]) => self.select(a, b, FALSE),
            (Op::Binary(BinaryOp::Or), &[Predicate(a), Predicate(b)]) => self.select(a, TRUE, b),
            (
                &Op::Compare {
                    direction,
                    total_order,
                },
                &[a, b],
            ) => {
                let is_partial_order = operand_type(0)?.is_float() && !total_order;
                match (direction, a, b) {
                    (Direction::Lt, Bits(x), Symbol::Constant(Zero)) => IsNegative(x),
                    (Direction::Eq, Symbol::Element(x), Symbol::Constant(Zero))
                        if is_partial_order =>
                    {
                        IsZero(x)
                    }
                    (Direction::Ne, Symbol::Element(x), Symbol::Element(y))
                        if is_partial_order && x == y =>
                    {
                        IsNan(x)
                    }
                    (Direction::Eq, Predicate(a), Predicate(b)) => {
                        let not_b = self.push_term(Term::Select(b, FALSE, TRUE));
                        self.select(a, b, not_b)
                    }
                    // A partial comparison leaves the position of NaN unspecified, so any is valid.
                    (_, Symbol::Element(x), Symbol::Element(y))
                        if is_partial_order && is_float(x) =>
                    {
                        self.add_relation(
                            direction,
                            merge_special_values(x, true, false)?,
                            merge_special_values(y, true, false)?,
                        )?
                    }
                    (_, Symbol::Element(x), Symbol::Element(y)) => {
                        self.add_relation(direction, x, y)?
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    fn push_term(&mut self, term: Term) -> usize {
        self.terms.push(term);
        self.terms.len() - 1
    }

    fn select(&mut self, condition: usize, then: usize, otherwise: usize) -> Symbol {
        Symbol::Predicate(self.push_term(Term::Select(condition, then, otherwise)))
    }

    fn add_relation(
        &mut self,
        direction: Direction,
        a: SymbolicElement,
        b: SymbolicElement,
    ) -> Option<Symbol> {
        if b != (SymbolicElement {
            is_left: !a.is_left,
            ..a
        }) {
            return None;
        }
        let key = (a.operand, a.order);
        if !self.keys.contains(&key) {
            self.keys.push(key);
        }
        let key = self.keys.iter().position(|&existing| existing == key)?;
        let less = matches!(direction, Direction::Lt | Direction::Le | Direction::Ne);
        let equal = matches!(direction, Direction::Eq | Direction::Le | Direction::Ge);
        let greater = matches!(direction, Direction::Gt | Direction::Ge | Direction::Ne);
        let (less, greater) = if a.is_left {
            (less, greater)
        } else {
            (greater, less)
        };
        Some(Symbol::Predicate(self.push_term(Term::Relation {
            key,
            less,
            equal,
            greater,
        })))
    }

    /// Evaluates the term `root` given the known key `orderings`. Returns `None` if it depends on
    /// the other keys.
    fn evaluate_term(&self, root: usize, orderings: &[Option<Ordering>]) -> Option<bool> {
        let mut values: Vec<Option<bool>> = Vec::with_capacity(root + 1);
        for &term in &self.terms[..=root] {
            values.push(match term {
                Term::Literal(value) => Some(value),
                Term::Relation {
                    key,
                    less,
                    equal,
                    greater,
                } => orderings[key].map(|ordering| match ordering {
                    Ordering::Less => less,
                    Ordering::Equal => equal,
                    Ordering::Greater => greater,
                }),
                Term::Select(condition, then, otherwise) => match values[condition] {
                    Some(condition) => values[if condition { then } else { otherwise }],
                    None => values[then].filter(|_| values[then] == values[otherwise]),
                },
            });
        }
        values[root]
    }

    /// Repeatedly finds the key that alone decides the result when the preceding keys are equal.
    fn rank_keys(&self, root: usize) -> Option<Vec<SortKey>> {
        let mut orderings = vec![None; self.keys.len()];
        let mut ranking = Vec::new();
        while self.evaluate_term(root, &orderings).is_none() {
            let (key, descending) = (0..orderings.len())
                .filter(|&key| orderings[key].is_none())
                .find_map(|key| {
                    let [less, greater] = [Ordering::Less, Ordering::Greater].map(|ordering| {
                        let mut orderings = orderings.clone();
                        orderings[key] = Some(ordering);
                        self.evaluate_term(root, &orderings)
                    });
                    (less? != greater?).then_some((key, greater?))
                })?;
            orderings[key] = Some(Ordering::Equal);
            let (operand, order) = self.keys[key];
            ranking.push(SortKey {
                operand,
                order,
                descending,
            });
        }
        Some(ranking)
    }
}

fn has_same_source(a: SymbolicElement, b: SymbolicElement) -> bool {
    (a.operand, a.is_left) == (b.operand, b.is_left)
}

/// Whether converting a value of original type `from` to `to` is lossless.
fn preserves_order(from: ElementType, to: ElementType) -> bool {
    let widens = matches!(to, ElementType::F32 | ElementType::F64) && from.bits() < to.bits();
    from == to || get_natural_order(from) == Some(TOTAL_ORDER) && widens
}

/// Returns `element` with an order in which both zeros (`zeros`) or all NaNs (`nans`) compare
/// equal.
fn merge_special_values(
    element: SymbolicElement,
    zeros: bool,
    nans: bool,
) -> Option<SymbolicElement> {
    let KeyOrder::Float {
        merge_zeros,
        flush_below,
        merge_nans_above,
    } = element.order
    else {
        return None;
    };
    let format = element.ty.float_format()?;
    let infinity = format.encode(f64::INFINITY);
    // Types with a narrower exponent are compared as `f32`, in which their subnormals are normal.
    let is_flushed = zeros && format.exponent_bits >= 8;
    let order = KeyOrder::Float {
        merge_zeros: merge_zeros || zeros,
        flush_below: flush_below.max(u64::from(is_flushed) << format.mantissa_bits),
        merge_nans_above: merge_nans_above.or(nans.then_some(infinity)),
    };
    Some(SymbolicElement { order, ..element })
}
