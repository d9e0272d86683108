//! Generates random nests that satisfy the IR's invariants and have fully specified results.

use fastrand::Rng;
use thunkscope_kernels::ir::{
    Address, Axis, Binary, Block, Buffer, CarriedValue, Compare, Definition, Element, Expr, Loop,
    LoopNest, SlowPath, SlowPathResult, Statement, Type, Unary, Value,
};
use thunkscope_kernels::{Argument, Cost, Kernel, Stage};

/// Generates a kernel in which every access has its own argument.
pub struct NestGenerator<'a> {
    rng: &'a mut Rng,
    types: Vec<Type>,
    values: Vec<Definition>,
    block: Block,
    visible: Vec<Value>,
    /// The counters and extents of the loops that enclose the current block.
    counters: Vec<(Value, i64)>,
    in_vector: bool,
    pub arguments: Vec<(Argument, Element)>,
}

impl<'a> NestGenerator<'a> {
    pub fn new(rng: &'a mut Rng, types: &[Type]) -> Self {
        let (values, block, visible, counters, arguments) = Default::default();
        Self {
            rng,
            types: types.to_vec(),
            values,
            block,
            visible,
            counters,
            in_vector: false,
            arguments,
        }
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn is_one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn choose_type(&mut self) -> Type {
        self.types[self.rng.usize(..self.types.len())]
    }

    fn define_value(&mut self, ty: Type, expr: Expr, varying: bool) -> Value {
        self.values.push(Definition {
            ty,
            expr,
            is_varying: varying,
        });
        Value(self.values.len() as u32 - 1)
    }

    fn is_any_varying(&self, values: impl IntoIterator<Item = Value>) -> bool {
        values
            .into_iter()
            .any(|value| self.values[value.index()].is_varying)
    }

    fn get_type(&self, value: Value) -> Type {
        self.values[value.index()].ty
    }

    pub fn emit_expr(&mut self, ty: Type, expr: Expr) -> Value {
        let varying = self.is_any_varying(expr.operands());
        let value = self.define_value(ty, expr, varying);
        self.block.push(Statement::Let(value));
        value
    }

    pub fn constant(&mut self, ty: Type, number: i64) -> Value {
        let bits = match ty {
            Type::F32 => (number as f32).to_bits().into(),
            Type::F64 => (number as f64).to_bits(),
            _ => number as u64 & (u64::MAX >> (64 - ty.bits())),
        };
        self.define_value(ty, Expr::Const(bits), false)
    }

    pub fn binary_imm(&mut self, op: Binary, a: Value, number: i64) -> Value {
        let b = self.constant(self.get_type(a), number);
        self.emit_expr(self.get_type(a), Expr::Binary(op, a, b))
    }

    /// Clamps `value` to [-100, 100], which also removes NaN.
    fn clamp_value(&mut self, value: Value) -> Value {
        let capped = self.binary_imm(Binary::Min, value, 100);
        self.binary_imm(Binary::Max, capped, -100)
    }

    /// Adds an argument large enough for `terms` (value, extent, stride), and returns the address.
    pub fn add_argument(
        &mut self,
        element: Element,
        terms: &[(Value, i64, i64)],
        is_result: bool,
    ) -> Address {
        let max_offset = |&(_, extent, stride): &(Value, i64, i64)| (extent - 1) * stride;
        let offset = -terms
            .iter()
            .map(max_offset)
            .filter(|&max_offset| max_offset < 0)
            .sum::<i64>();
        let length = terms
            .iter()
            .map(|term| max_offset(term).unsigned_abs())
            .sum::<u64>()
            + 1;
        self.arguments.push((
            Argument {
                bytes: length * element.bytes(),
                is_result,
            },
            element,
        ));
        let terms = terms
            .iter()
            .map(|&(value, _, stride)| (value, stride))
            .collect();
        Address {
            buffer: Buffer::Argument(self.arguments.len() as u32 - 1),
            element,
            offset,
            terms,
        }
    }

    fn generate_address(&mut self, ty: Type, is_result: bool, spacing: i64) -> Address {
        let element = match ty {
            Type::I32 if self.is_one_in(3) => {
                self.choose(&[Element::U8, Element::S8, Element::U16, Element::S16])
            }
            Type::I32 | Type::Bool => Element::I32,
            Type::I64 => Element::I64,
            Type::F32 => Element::F32,
            Type::F64 => Element::F64,
        };
        let mut order = self.counters.clone();
        order.reverse();
        if self.is_one_in(3) {
            self.rng.shuffle(&mut order);
        }
        order.retain(|_| is_result || self.rng.u32(..5) > 0);
        while self.is_one_in(6) && !self.counters.is_empty() {
            let index = self.generate_operand(self.types[0]);
            order.insert(
                self.rng.usize(..=order.len()),
                (self.binary_imm(Binary::And, index, 3), 4),
            );
        }
        let (mut terms, mut stride) = (Vec::new(), spacing * self.choose(&[1, 1, 1, 1, 2, 3]));
        for (value, extent) in order {
            terms.push((
                value,
                extent,
                if self.is_one_in(6) { -stride } else { stride },
            ));
            stride *= extent;
        }
        self.add_argument(element, &terms, is_result)
    }

    fn generate_guard(&mut self) -> Option<Value> {
        (!self.counters.is_empty() && self.is_one_in(5)).then(|| self.generate_operand(Type::Bool))
    }

    fn generate_operand(&mut self, ty: Type) -> Value {
        let candidates: Vec<Value> = self
            .visible
            .iter()
            .copied()
            .filter(|&value| self.get_type(value) == ty)
            .collect();
        match self.rng.u32(..10) {
            0 if ty != Type::Bool => {
                let number =
                    self.choose(&[0, 1, -1, 2, 3, 5, -7, 64, 1000, 1 << 31, 7_000_000_011]);
                self.constant(ty, number)
            }
            2.. if !candidates.is_empty() => self.choose(&candidates),
            _ if ty == Type::Bool => self.generate_comparison(),
            _ => {
                let (address, guard) = (self.generate_address(ty, false, 1), self.generate_guard());
                let value = self.emit_expr(ty, Expr::Load { address, guard });
                self.visible.push(value);
                value
            }
        }
    }

    fn generate_comparison(&mut self) -> Value {
        let ty = self.choose_type();
        let ops = [
            Compare::Eq,
            Compare::Ne,
            Compare::Lt,
            Compare::Le,
            Compare::LtUnsigned,
        ];
        let op = self.choose(&ops[..if ty.is_float() { 4 } else { 5 }]);
        let expr = Expr::Compare(op, self.generate_operand(ty), self.generate_operand(ty));
        self.emit_expr(Type::Bool, expr)
    }

    fn generate_conversion(&mut self, ty: Type) -> Expr {
        let from = self.choose_type();
        let source = self.generate_operand(from);
        let source = if from.is_float() {
            self.clamp_value(source)
        } else {
            source
        };
        match (from, ty) {
            (Type::I32, Type::I64) if self.rng.bool() => Expr::Unary(Unary::ZeroExtend, source),
            (Type::F32, Type::I32) | (Type::F64, Type::I64) if self.rng.bool() => {
                Expr::Unary(Unary::Bitcast, source)
            }
            (Type::I32, Type::F32) | (Type::I64, Type::F64) if self.rng.bool() => {
                let fraction = self.binary_imm(Binary::And, source, 0xf_ffff);
                let one = if ty == Type::F32 {
                    1f32.to_bits().into()
                } else {
                    1f64.to_bits()
                };
                Expr::Unary(
                    Unary::Bitcast,
                    self.binary_imm(Binary::Or, fraction, one as i64),
                )
            }
            _ => Expr::Unary(Unary::Convert, source),
        }
    }

    fn generate_expression(&mut self, ty: Type) -> Expr {
        use Binary::*;
        let (a, b) = (self.generate_operand(ty), self.generate_operand(ty));
        match (self.rng.u32(..10), ty.is_float()) {
            (0, _) if ty == Type::Bool => Expr::Unary(Unary::Not, a),
            _ if ty == Type::Bool => Expr::Binary(self.choose(&[And, Or, Xor]), a, b),
            (0, _) => Expr::Select(self.generate_operand(Type::Bool), a, b),
            (1, _) => self.generate_conversion(ty),
            (2 | 3, true) => Expr::Fma(a, b, self.generate_operand(ty)),
            (4 | 5, true) => {
                use Unary::*;
                Expr::Unary(
                    self.choose(&[Neg, Abs, Sqrt, Floor, Ceil, Trunc, RoundEven]),
                    a,
                )
            }
            (_, true) => Expr::Binary(self.choose(&[Add, Sub, Mul, Div, Min, Max]), a, b),
            (2 | 3, false) => {
                let amount = self.binary_imm(And, b, i64::from(ty.bits()) - 1);
                Expr::Binary(
                    self.choose(&[ShiftLeft, ShiftRightSigned, ShiftRightUnsigned]),
                    a,
                    amount,
                )
            }
            (4, false) => {
                // Never 0 or -1.
                let (mask, constant) = (
                    self.choose(&[0xc, 0xffc, -4]),
                    self.choose(&[2, 7, -3, 1000, -64, i32::MAX.into()]),
                );
                let masked = self.binary_imm(And, b, mask);
                let divisor = if self.rng.bool() {
                    self.binary_imm(Or, masked, 1)
                } else {
                    self.constant(ty, constant)
                };
                Expr::Binary(self.choose(&[Div, DivUnsigned]), a, divisor)
            }
            (5, false) if ty == Type::I32 => Expr::Binary(MulHighUnsigned, a, b),
            (5, false) => Expr::Unary(Unary::Not, a),
            (6, false) => {
                // The expansion of a signed remainder.
                let zero = self.constant(ty, 0);
                let negative = self.emit_expr(Type::Bool, Expr::Compare(Compare::Lt, a, zero));
                let negated = self.emit_expr(ty, Expr::Binary(Sub, zero, a));
                let magnitude = self.emit_expr(ty, Expr::Select(negative, negated, a));
                let low = self.binary_imm(And, magnitude, 1);
                Expr::Select(
                    negative,
                    self.emit_expr(ty, Expr::Binary(Sub, zero, low)),
                    low,
                )
            }
            (_, false) => Expr::Binary(self.choose(&[Add, Sub, Mul, Min, Max, And, Or, Xor]), a, b),
        }
    }

    fn generate_statements(&mut self, count: usize, nesting: u32) {
        for _ in 0..count {
            match self.rng.u32(..20) {
                0 if nesting > 0 => self.generate_inner_loop(nesting - 1),
                1 if nesting > 1 => self.generate_slow_path(),
                choice => {
                    let ty = if choice < 4 {
                        Type::Bool
                    } else {
                        self.choose_type()
                    };
                    let expr = self.generate_expression(ty);
                    let value = self.emit_expr(ty, expr);
                    self.visible.push(value);
                }
            }
        }
    }

    /// Generates a nested block, and returns it with the result of `finish_block`, which may append
    /// to it.
    fn generate_block<T>(
        &mut self,
        bound: &[Value],
        nesting: u32,
        finish_block: impl FnOnce(&mut Self) -> T,
    ) -> (Block, T) {
        let (outer, visible) = (std::mem::take(&mut self.block), self.visible.len());
        self.visible.extend(bound);
        let count = self.rng.usize(1..6);
        self.generate_statements(count, nesting);
        let result = finish_block(self);
        self.visible.truncate(visible);
        (std::mem::replace(&mut self.block, outer), result)
    }

    /// Generates a small integral value, so that sums are exact in any order.
    fn generate_summand(&mut self, ty: Type) -> Value {
        let value = self.generate_operand(ty);
        if !ty.is_float() {
            return value;
        }
        let value = self.clamp_value(value);
        self.emit_expr(ty, Expr::Unary(Unary::Floor, value))
    }

    fn generate_inner_loop(&mut self, nesting: u32) {
        let (outer_vector, trip_count) = (self.in_vector, self.choose(&[1, 2, 3, 5, 8, 19, 45]));
        let vector = !outer_vector && self.rng.bool();
        self.in_vector |= vector;
        let counter = self.define_value(self.types[0], Expr::Bound, vector);
        let mut carried = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            let ty = if self.is_one_in(5) {
                Type::Bool
            } else {
                self.choose_type()
            };
            let merge = if ty == Type::Bool {
                Binary::Or
            } else {
                Binary::Add
            };
            let initial = if vector {
                self.constant(ty, 0)
            } else {
                self.generate_operand(ty)
            };
            let current = self.define_value(ty, Expr::Bound, self.in_vector);
            let result = self.define_value(ty, Expr::Bound, outer_vector);
            carried.push(CarriedValue {
                current,
                initial,
                next: current,
                result,
                merge: vector.then_some(merge),
            });
        }
        let bound: Vec<_> = carried
            .iter()
            .filter(|_| !vector)
            .map(|carried_value| carried_value.current)
            .chain([counter])
            .collect();
        self.counters.push((counter, trip_count));
        let (body, ()) = self.generate_block(&bound, nesting, |generator| {
            for carried_value in &mut carried {
                let (ty, term) = (
                    generator.get_type(carried_value.current),
                    generator.generate_summand(generator.get_type(carried_value.current)),
                );
                carried_value.next = carried_value.merge.map_or(term, |merge| {
                    generator.emit_expr(ty, Expr::Binary(merge, carried_value.current, term))
                });
            }
        });
        self.counters.pop();
        self.in_vector = outer_vector;
        self.visible
            .extend(carried.iter().map(|carried_value| carried_value.result));
        let trip_count = self.constant(self.types[0], trip_count);
        self.block.push(Statement::Loop(Box::new(Loop {
            counter,
            trip_count,
            is_vector: vector,
            carried,
            body,
        })));
    }

    fn generate_slow_path(&mut self) {
        let types = [self.choose_type(), self.choose_type()];
        let (condition, fast_value) = (
            self.generate_operand(Type::Bool),
            types.map(|ty| self.generate_operand(ty)),
        );
        let (body, slow_value) = self.generate_block(&[], 1, |generator| {
            types.map(|ty| generator.generate_operand(ty))
        });
        let choice = |(fast_value, slow_value): (Value, Value)| {
            let result = self.define_value(
                self.get_type(fast_value),
                Expr::Bound,
                self.is_any_varying([condition, fast_value, slow_value]),
            );
            self.visible.push(result);
            SlowPathResult {
                result,
                slow: slow_value,
                fast: fast_value,
            }
        };
        let results = fast_value.into_iter().zip(slow_value).map(choice).collect();
        self.block.push(Statement::SlowPath(Box::new(SlowPath {
            condition,
            body,
            results,
        })));
    }

    pub fn store(&mut self, address: Address, mut value: Value, guard: Option<Value>) {
        let ty = self.get_type(value);
        if ty.is_float() {
            // A NaN's bits are not specified.
            let (nan, sentinel) = (
                self.emit_expr(Type::Bool, Expr::Compare(Compare::Ne, value, value)),
                self.constant(ty, 7),
            );
            value = self.emit_expr(ty, Expr::Select(nan, sentinel, value));
        }
        self.block.push(Statement::Store {
            address,
            value,
            guard,
        });
    }

    fn generate_stores(&mut self, count: usize) {
        for _ in 0..count {
            let ty = self.choose_type();
            let (value, other, guard) = (
                self.generate_operand(ty),
                self.generate_operand(ty),
                self.generate_guard(),
            );
            if ty.is_float() || !self.is_one_in(4) {
                let address = self.generate_address(ty, true, 1);
                self.store(address, value, guard);
                continue;
            }
            let address = self.generate_address(ty, true, 2);
            self.arguments.last_mut().unwrap().0.bytes += address.element.bytes();
            self.store(address.clone(), value, None);
            self.store(
                Address {
                    offset: address.offset + 1,
                    ..address
                },
                other,
                None,
            );
        }
    }

    /// The first of `types` is the counter type, and must be an integer.
    pub fn generate_kernel(
        mut self,
        extents: &[u64],
        size: usize,
        nesting: u32,
    ) -> (Kernel, Vec<Element>) {
        let vector = !extents.is_empty() && !self.is_one_in(4);
        let (mut blocks, mut counters) = (Vec::new(), Vec::new());
        for (axis_index, &extent) in extents.iter().enumerate() {
            let count = self.rng.usize(..3);
            self.generate_statements(count, nesting);
            blocks.push(std::mem::take(&mut self.block));
            self.in_vector = vector && axis_index + 1 == extents.len();
            let counter = self.define_value(self.types[0], Expr::Bound, self.in_vector);
            self.counters.push((counter, extent as i64));
            self.visible.push(counter);
            counters.push(counter);
        }
        self.generate_statements(size, nesting);
        self.generate_stores(1 + size / 4);
        blocks.push(std::mem::take(&mut self.block));
        self.block = blocks.remove(0);
        let axes =
            counters
                .into_iter()
                .zip(extents)
                .zip(blocks)
                .map(|((counter, &extent), body)| Axis {
                    counter,
                    extent,
                    body,
                });
        // The work estimate only affects inlining and splitting, so any value is valid.
        let work = if self.is_one_in(3) { 1 << 30 } else { 1 };
        self.finish(axes.collect(), vector, work)
    }

    pub fn finish(self, axes: Vec<Axis>, vector: bool, work: u64) -> (Kernel, Vec<Element>) {
        let nest = LoopNest {
            values: self.values,
            prologue: self.block,
            axes,
            is_vector: vector,
            estimated_work: work,
            native_conversions: Vec::new(),
        };
        let (arguments, elements) = self.arguments.into_iter().unzip();
        let stages = vec![Stage::Loops(nest)];
        (
            Kernel {
                arguments,
                scratch_bytes: 0,
                constants: Vec::new(),
                stages,
                cost: Cost::default(),
            },
            elements,
        )
    }
}
