//! Lane operations, and legalization of the vector operations that a target lacks.

use thunkscope_kernels::ir::{Binary, Compare, Type, Unary};

use super::{Builder, MAX_LANES, Op, Ty, Val};

impl Builder {
    /// Broadcasts `value` to every lane. A `Bool` becomes a mask with lanes of type `mask`.
    pub(crate) fn splat(&mut self, value: Val, lanes: u8, mask: Type) -> Val {
        let ty = self.ty(value);
        if ty.lanes == lanes {
            return value;
        }
        let lane = self.convert_to_lane(value, mask);
        let ty = self.ty(lane).with_lanes(lanes);
        match self.get_constant(lane) {
            Some(bits) => self.constant(ty, bits),
            None => self.append_pure(ty, Op::Splat(lane)),
        }
    }

    fn convert_to_lane(&mut self, scalar: Val, mask: Type) -> Val {
        if self.ty(scalar) != Ty::BOOL {
            return scalar;
        }
        let [ones, zero] = [u64::MAX, 0].map(|bits| self.constant(Ty::from_scalar(mask), bits));
        self.select(scalar, ones, zero)
    }

    /// Builds an integer vector of small constants, one per lane.
    pub(crate) fn lane_constants(&mut self, ty: Ty, lane: impl Fn(u8) -> i8) -> Val {
        self.append_pure(
            ty,
            Op::LaneConstants(std::array::from_fn(|lane_index| lane(lane_index as u8))),
        )
    }

    /// Builds a mask in which the first `count` lanes are set.
    pub(crate) fn build_prefix_mask(&mut self, ty: Ty, count: u8) -> Val {
        if count == ty.lanes {
            return self.constant(ty.to_integer(), u64::MAX);
        }
        self.lane_constants(ty.to_integer(), |lane| -i8::from(lane < count))
    }

    /// Extracts `lane` of a vector. A scalar is returned unchanged.
    pub(crate) fn extract(&mut self, value: Val, lane: u8) -> Val {
        let ty = self.ty(value);
        match self.op(value) {
            _ if !ty.is_vector() => value,
            Op::Const(bits) => self.constant(ty.with_lanes(1), bits),
            Op::LaneConstants(table) => {
                self.constant(ty.with_lanes(1), table[usize::from(lane)] as u64)
            }
            Op::Splat(scalar) => scalar,
            Op::Insert(_, scalar, inserted_lane) if inserted_lane == lane => scalar,
            Op::Insert(rest, ..) => self.extract(rest, lane),
            _ => self.append_pure(ty.with_lanes(1), Op::Extract(value, lane)),
        }
    }

    /// Tests whether `lane` of `mask` is set. A `Bool` is returned unchanged.
    pub(crate) fn test_lane(&mut self, mask: Val, lane: u8) -> Val {
        if self.ty(mask) == Ty::BOOL {
            return mask;
        }
        let bits = self.extract(mask, lane);
        self.compare_imm(Compare::Ne, bits, 0)
    }

    /// Builds a vector whose first `count` lanes come from `build_lane`. The rest repeat lane 0.
    pub(crate) fn build_vector(
        &mut self,
        lanes: u8,
        count: u8,
        mut build_lane: impl FnMut(&mut Self, u8) -> Val,
    ) -> Val {
        let first = build_lane(self, 0);
        let mut vector = self.splat(first, lanes, Type::I32);
        for lane in 1..count {
            let scalar = build_lane(self, lane);
            vector = self.insert(vector, scalar, lane);
        }
        vector
    }

    /// `source` maps each result lane to an index into the concatenation of `a` and `b`.
    pub(crate) fn shuffle(&mut self, a: Val, b: Val, source: impl Fn(u8) -> u8) -> Val {
        let ty = self.ty(a);
        let mut pattern = [0; MAX_LANES];
        for lane in 0..ty.lanes {
            pattern[usize::from(lane)] = source(lane);
        }
        self.append_pure(ty, Op::Shuffle(a, b, pattern))
    }

    /// Rotates the lanes down by one, so that lane 0 becomes the last.
    pub(crate) fn rotate_lanes(&mut self, vector: Val) -> Val {
        let lanes = self.ty(vector).lanes;
        self.shuffle(vector, vector, |lane| (lane + 1) % lanes)
    }

    pub(crate) fn insert(&mut self, vector: Val, scalar: Val, lane: u8) -> Val {
        let ty = self.ty(vector);
        let scalar = self.convert_to_lane(scalar, ty.scalar);
        self.append_pure(ty, Op::Insert(vector, scalar, lane))
    }

    /// Whether a mask is set in any of its first `count` lanes.
    pub(crate) fn any(&mut self, mask: Val, count: u8) -> Val {
        let ty = self.ty(mask);
        let active = self.build_prefix_mask(ty, count);
        let mask = self.binary(Binary::And, mask, active);
        self.append_pure(Ty::BOOL, Op::Any(mask))
    }

    /// Reduces all lanes to a scalar with `op`.
    pub(crate) fn reduce(&mut self, op: Binary, mut vector: Val) -> Val {
        let mut distance = self.ty(vector).lanes / 2;
        while distance > 0 {
            let other = self.shuffle(vector, vector, |lane| lane ^ distance);
            vector = self.binary(op, vector, other);
            distance /= 2;
        }
        self.extract(vector, 0)
    }

    /// Returns the number of lanes in a 128-bit block, within which shuffles are cheapest.
    fn count_lanes_per_block(&self, vector: Val) -> u8 {
        (16 / self.ty(vector).lane_bytes()) as u8
    }

    /// Interleaves `a` and `b` within each block. Returns the results for the lower and the upper
    /// halves.
    fn zip_blocks(&mut self, a: Val, b: Val) -> [Val; 2] {
        let (lanes, block) = (self.ty(a).lanes, self.count_lanes_per_block(a));
        [0, block / 2].map(|from| {
            self.shuffle(a, b, |lane| {
                lane % 2 * lanes + lane / block * block + from + lane % block / 2
            })
        })
    }

    /// Returns the first blocks of `a` and `b`, then their second blocks. A no-op for single-block
    /// vectors.
    fn exchange_blocks(&mut self, a: Val, b: Val) -> [Val; 2] {
        let (lanes, block) = (self.ty(a).lanes, self.count_lanes_per_block(a));
        if lanes == block {
            return [a, b];
        }
        [0, block].map(|from| self.shuffle(a, b, |lane| lane / block * lanes + from + lane % block))
    }

    /// Interleaves the lanes of `a` and `b` into two vectors.
    pub(crate) fn zip(&mut self, a: Val, b: Val) -> [Val; 2] {
        let [low, high] = self.zip_blocks(a, b);
        self.exchange_blocks(low, high)
    }

    /// Returns the even lanes of `a`, followed by the odd lanes of `b`.
    pub(crate) fn unzip(&mut self, a: Val, b: Val) -> Val {
        let (lanes, block) = (self.ty(a).lanes, self.count_lanes_per_block(a));
        let run = block / 2;
        let mixed = self.shuffle(a, b, |lane| {
            lane / run % 2 * (lanes + 1) + lane / block * block + lane % run * 2
        });
        if lanes == block {
            return mixed;
        }
        self.shuffle(mixed, mixed, |lane| {
            [0, 2, 1, 3][usize::from(lane / run)] * run + lane % run
        })
    }

    /// Transposes a square of vectors: lane `j` of row `i` becomes lane `i` of row `j`.
    pub(crate) fn transpose(&mut self, rows: &mut [Val]) {
        let block = usize::from(self.count_lanes_per_block(rows[0]));
        for group in rows.chunks_mut(block) {
            for _ in 0..block.ilog2() {
                let (upper, lower) = group.split_at(block / 2);
                let zipped: Vec<Val> = upper
                    .iter()
                    .zip(lower)
                    .flat_map(|(&a, &b)| self.zip_blocks(a, b))
                    .collect();
                group.copy_from_slice(&zipped);
            }
        }
        let (upper, lower) = rows.split_at_mut(block);
        for (a, b) in upper.iter_mut().zip(lower) {
            [*a, *b] = self.exchange_blocks(*a, *b);
        }
    }

    pub(super) fn legalize_vector_unary(&mut self, op: Unary, to: Ty, a: Val) -> Val {
        let from = self.ty(a);
        let is_i64_and_float =
            |int: Ty, float: Ty| int.scalar == Type::I64 && float.scalar.is_float();
        if op == Unary::Convert && (is_i64_and_float(from, to) || is_i64_and_float(to, from)) {
            return self.build_vector(to.lanes, to.lanes, |builder, lane| {
                let scalar = builder.extract(a, lane);
                builder.convert(to.scalar, scalar)
            });
        }
        self.append_pure(to, Op::Unary(op, a))
    }

    pub(super) fn legalize_vector_binary(&mut self, op: Binary, a: Val, b: Val) -> Val {
        let ty = self.ty(a);
        if self
            .target
            .has_vector_binary(op, ty.scalar, self.get_constant(b).is_some())
        {
            return self.append_pure(ty, Op::Binary(op, a, b));
        }
        match op {
            Binary::Min | Binary::Max => {
                let less = self.compare(Compare::Lt, a, b);
                if op == Binary::Min {
                    self.select(less, a, b)
                } else {
                    self.select(less, b, a)
                }
            }
            Binary::ShiftRightSigned if ty.is_wide() => {
                let negative = self.compare_imm(Compare::Lt, a, 0);
                let flipped = self.binary(Binary::Xor, a, negative);
                let shifted = self.binary(Binary::ShiftRightUnsigned, flipped, b);
                self.binary(Binary::Xor, shifted, negative)
            }
            Binary::Mul if self.target.has_half_multiply() => self.multiply_wide(a, b),
            Binary::MulHighUnsigned if self.target.has_half_multiply() => self.multiply_high(a, b),
            _ => self.scalarize_binary(op, a, b, ty.lanes),
        }
    }

    /// Computes only the first `count` lanes.
    pub(super) fn scalarize_binary(&mut self, op: Binary, a: Val, b: Val, count: u8) -> Val {
        self.build_vector(self.ty(a).lanes, count, |builder, lane| {
            let [a, b] = [a, b].map(|operand| builder.extract(operand, lane));
            builder.binary(op, a, b)
        })
    }

    fn multiply_wide(&mut self, a: Val, b: Val) -> Val {
        let ty = self.ty(a);
        let [a_high, b_high] = [a, b].map(|x| self.binary_imm(Binary::ShiftRightUnsigned, x, 32));
        let [low, left, right] = [(a, b), (a_high, b), (a, b_high)]
            .map(|(x, y)| self.append_pure(ty, Op::MulHalves(x, y)));
        let middle = self.binary(Binary::Add, left, right);
        let middle = self.binary_imm(Binary::ShiftLeft, middle, 32);
        self.binary(Binary::Add, low, middle)
    }

    fn multiply_high(&mut self, a: Val, b: Val) -> Val {
        let ty = self.ty(a);
        let pairs = Ty::I64.with_lanes(ty.lanes / 2);
        let even = [a, b].map(|x| match self.get_constant(x) {
            Some(bits) => self.constant(pairs, bits << 32 | bits),
            None => self.bitcast(pairs, x),
        });
        let odd = even.map(|x| self.binary_imm(Binary::ShiftRightUnsigned, x, 32));
        let [even, odd] = [even, odd].map(|[x, y]| self.append_pure(pairs, Op::MulHalves(x, y)));
        let even = self.binary_imm(Binary::ShiftRightUnsigned, even, 32);
        let [even, odd] = [even, odd].map(|x| self.bitcast(ty, x));
        self.shuffle(even, odd, |lane| lane + lane % 2 * ty.lanes)
    }

    pub(super) fn compare_integer_vectors(&mut self, op: Compare, a: Val, b: Val) -> Val {
        let ty = self.ty(a);
        let opposite = match op {
            Compare::Eq | Compare::Lt => return self.append_pure(ty, Op::Compare(op, a, b)),
            Compare::LtUnsigned => {
                let [a, b] = [a, b].map(|x| self.binary_imm(Binary::Xor, x, ty.sign_bit() as i64));
                return self.compare(Compare::Lt, a, b);
            }
            Compare::Ne => self.compare(Compare::Eq, a, b),
            Compare::Le => self.compare(Compare::Lt, b, a),
        };
        self.not(opposite)
    }

    pub(super) fn legalize_vector_select(
        &mut self,
        condition: Val,
        on_true: Val,
        on_false: Val,
    ) -> Val {
        let ty = self.ty(on_true);
        let mask = self.splat(condition, ty.lanes, ty.to_integer().scalar);
        let mask = self.convert(ty.to_integer().scalar, mask);
        if self.get_constant(on_false) == Some(0) {
            let bits = self.bitcast(ty.to_integer(), on_true);
            let masked = self.binary(Binary::And, mask, bits);
            return self.bitcast(ty, masked);
        }
        self.append_pure(ty, Op::Select(mask, on_true, on_false))
    }
}
