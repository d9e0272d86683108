//! The portable back end: translates a function into Cranelift's IR.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    self as clif, AbiParam, BlockArg, Endianness, InstBuilder, MemFlagsData, Signature, Value,
    types,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, ModuleReloc};
use thunkscope_kernels::ir::{Binary, Compare, Element, Type, Unary};

use crate::CompileError;
use crate::lir::{Function, Label, MemoryRef, Op, Pointer, Ty, Val, ValueList};
use crate::machine_code::MachineCode;

const NO_TRAP: MemFlagsData = MemFlagsData::new().with_notrap();

pub(crate) fn compile(
    function: &Function,
    isa: &dyn TargetIsa,
    id: FuncId,
) -> Result<MachineCode, CompileError> {
    let mut context = Context::new();
    context.func.signature = build_signature(isa, function.params.iter().map(|_| types::I64));
    let mut builder_context = FunctionBuilderContext::new();
    let mut translator = Translator {
        function,
        isa,
        builder: FunctionBuilder::new(&mut context.func, &mut builder_context),
        values: vec![None; function.insts.len()],
        blocks: vec![None; function.labels.len()],
    };
    translator.translate_body();
    translator.builder.finalize(isa.frontend_config());
    let compiled = context
        .compile(isa, &mut ControlPlane::default())
        .map_err(|error| CompileError::new(format_args!("{:?}", error.inner)))?;
    let (bytes, relocations) = (
        compiled.code_buffer().to_vec(),
        compiled.buffer.relocs().to_vec(),
    );
    let relocations = relocations
        .iter()
        .map(|relocation| ModuleReloc::from_mach_reloc(relocation, &context.func, id));
    Ok(MachineCode {
        bytes,
        entry: 0,
        relocations: relocations.collect(),
    })
}

fn build_signature(isa: &dyn TargetIsa, params: impl Iterator<Item = clif::Type>) -> Signature {
    Signature {
        params: params.map(AbiParam::new).collect(),
        returns: vec![AbiParam::new(types::I64)],
        call_conv: isa.default_call_conv(),
    }
}

fn to_clif_type(ty: Ty) -> clif::Type {
    let lane = match ty.scalar {
        Type::Bool => types::I8,
        Type::I32 => types::I32,
        Type::I64 => types::I64,
        Type::F32 => types::F32,
        Type::F64 => types::F64,
    };
    lane.by(ty.lanes.into()).expect("a vector fills a register")
}

struct Translator<'a> {
    function: &'a Function,
    isa: &'a dyn TargetIsa,
    builder: FunctionBuilder<'a>,
    values: Vec<Option<Value>>,
    blocks: Vec<Option<clif::Block>>,
}

impl Translator<'_> {
    fn translate_body(&mut self) {
        let entry = self.create_block(&self.function.params);
        self.builder.switch_to_block(entry);
        let mut is_cold = false;
        for &inst in &self.function.order {
            let op = self.function.op(inst);
            if let Op::Label(label) = op {
                is_cold = self.function.get_label(label).is_cold;
            }
            self.values[inst.index()] = if op.has_effect() {
                self.translate_effect(op, is_cold)
            } else {
                Some(self.translate_value(op, self.function.ty(inst)))
            };
        }
        self.builder.seal_all_blocks();
    }

    fn create_block(&mut self, params: &[Val]) -> clif::Block {
        let block = self.builder.create_block();
        for &param in params {
            let ty = to_clif_type(self.function.ty(param));
            self.values[param.index()] = Some(self.builder.append_block_param(block, ty));
        }
        block
    }

    fn get_or_create_block(&mut self, label: Label) -> clif::Block {
        if let Some(block) = self.blocks[label.index()] {
            return block;
        }
        let block = self.create_block(&self.function.get_label(label).params);
        *self.blocks[label.index()].insert(block)
    }

    fn switch_to_block(&mut self, block: clif::Block, is_cold: bool) {
        if is_cold {
            self.builder.set_cold_block(block);
        }
        self.builder.switch_to_block(block);
    }

    /// Constants are rematerialized at each use; Cranelift deduplicates them.
    fn get_value(&mut self, value: Val) -> Value {
        let ty = self.function.ty(value);
        match self.function.op(value) {
            Op::Const(bits) if ty.is_vector() => self.emit_vector_constant(ty, |_| bits),
            Op::LaneConstants(table) => self.emit_vector_constant(ty, |lane| table[lane] as u64),
            Op::Const(bits) => match ty.scalar {
                Type::F32 => self.builder.ins().f32const(Ieee32::with_bits(bits as u32)),
                Type::F64 => self.builder.ins().f64const(Ieee64::with_bits(bits)),
                _ => self.builder.ins().iconst(to_clif_type(ty), bits as i64),
            },
            _ => self.values[value.index()].expect("a value is defined before its uses"),
        }
    }

    fn get_values(&mut self, list: ValueList) -> Vec<Value> {
        self.function
            .get_list(list)
            .iter()
            .map(|&value| self.get_value(value))
            .collect()
    }

    fn emit_vector_constant(&mut self, ty: Ty, lane: impl Fn(usize) -> u64) -> Value {
        let bytes = (0..usize::from(ty.lanes)).flat_map(|position| {
            lane(position)
                .to_le_bytes()
                .into_iter()
                .take(ty.lane_bytes() as usize)
        });
        let constant = self.builder.func.dfg.constants.insert(bytes.collect());
        self.builder.ins().vconst(to_clif_type(ty), constant)
    }

    fn bitcast(&mut self, to: clif::Type, value: Value) -> Value {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.builder.ins().bitcast(to, flags, value)
    }

    fn emit_address(&mut self, pointer: Pointer) -> Value {
        let mut address = self.get_value(pointer.base);
        if let Some((index, scale)) = pointer.index {
            let index = self.get_value(index);
            let bytes = self
                .builder
                .ins()
                .ishl_imm_u(index, i64::from(scale.ilog2()));
            address = self.builder.ins().iadd(address, bytes);
        }
        self.builder
            .ins()
            .iadd_imm_s(address, i64::from(pointer.offset))
    }

    fn translate_effect(&mut self, op: Op, is_cold: bool) -> Option<Value> {
        match op {
            Op::Store(memory_ref, value) => self.store(memory_ref, value),
            // On x86-64 every store has release ordering, and Cranelift's atomic store adds a slow
            // fence.
            Op::StoreRelease(pointer, value) if cfg!(target_arch = "x86_64") => {
                self.store(MemoryRef::scalar(pointer, Element::I64), value);
            }
            Op::StoreRelease(pointer, value) => {
                let (value, address) = (self.get_value(value), self.emit_address(pointer));
                self.builder
                    .ins()
                    .atomic_store(MemFlagsData::trusted(), value, address);
            }
            Op::Call(list) => {
                let params = self.function.get_list(list)[1..]
                    .iter()
                    .map(|&arg| to_clif_type(self.function.ty(arg)));
                let signature = self
                    .builder
                    .import_signature(build_signature(self.isa, params));
                let values = self.get_values(list);
                let call = self
                    .builder
                    .ins()
                    .call_indirect(signature, values[0], &values[1..]);
                return Some(self.builder.inst_results(call)[0]);
            }
            Op::Label(label) => {
                let block = self.get_or_create_block(label);
                self.switch_to_block(block, is_cold);
            }
            Op::Jump(label, list) => {
                let args: Vec<BlockArg> =
                    self.get_values(list).into_iter().map(Into::into).collect();
                let block = self.get_or_create_block(label);
                self.builder.ins().jump(block, &args);
            }
            Op::Branch(condition, taken_if, label) => {
                let (condition, target_block, fallthrough_block) = (
                    self.get_value(condition),
                    self.get_or_create_block(label),
                    self.builder.create_block(),
                );
                let (on_true, on_false) = if taken_if {
                    (target_block, fallthrough_block)
                } else {
                    (fallthrough_block, target_block)
                };
                self.builder
                    .ins()
                    .brif(condition, on_true, &[], on_false, &[]);
                self.switch_to_block(fallthrough_block, is_cold);
            }
            Op::Return(value) => {
                let value = self.get_value(value);
                self.builder.ins().return_(&[value]);
            }
            _ => unreachable!("{op:?} has no effect"),
        }
        None
    }

    fn store(&mut self, memory_ref: MemoryRef, value: Val) {
        let (value, address) = (self.get_value(value), self.emit_address(memory_ref.pointer));
        let ins = self.builder.ins();
        match memory_ref.element.bytes() {
            1 => ins.istore8(NO_TRAP, value, address, 0),
            2 => ins.istore16(NO_TRAP, value, address, 0),
            _ => ins.store(NO_TRAP, value, address, 0),
        };
    }

    fn translate_value(&mut self, op: Op, ty: Ty) -> Value {
        let to = to_clif_type(ty);
        match op {
            Op::Unary(op, a) => self.translate_unary(op, ty, a),
            Op::Binary(op, a, b) => self.translate_binary(op, ty, a, b),
            Op::Compare(op, a, b) => {
                let is_float = self.function.ty(a).scalar.is_float();
                let [a, b] = [a, b].map(|operand| self.get_value(operand));
                let (int_code, float_code) = match op {
                    Compare::Eq => (IntCC::Equal, FloatCC::Equal),
                    Compare::Ne => (IntCC::NotEqual, FloatCC::NotEqual),
                    Compare::Lt => (IntCC::SignedLessThan, FloatCC::LessThan),
                    Compare::Le => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
                    Compare::LtUnsigned => (IntCC::UnsignedLessThan, FloatCC::LessThan),
                };
                let ins = self.builder.ins();
                if is_float {
                    ins.fcmp(float_code, a, b)
                } else {
                    ins.icmp(int_code, a, b)
                }
            }
            Op::Fma(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|operand| self.get_value(operand));
                self.builder.ins().fma(a, b, c)
            }
            Op::Select(condition, on_true, on_false) => {
                let [condition, on_true, on_false] =
                    [condition, on_true, on_false].map(|operand| self.get_value(operand));
                self.select(ty, condition, on_true, on_false)
            }
            Op::Splat(scalar) => {
                let scalar = self.get_value(scalar);
                self.builder.ins().splat(to, scalar)
            }
            Op::Extract(vector, lane) => {
                let vector = self.get_value(vector);
                self.builder.ins().extractlane(vector, lane)
            }
            Op::Insert(vector, scalar, lane) => {
                let [vector, scalar] = [vector, scalar].map(|operand| self.get_value(operand));
                self.builder.ins().insertlane(vector, scalar, lane)
            }
            Op::Shuffle(a, b, pattern) => {
                let size = ty.lane_bytes() as u8;
                let bytes =
                    (0..16).map(|byte: u8| pattern[usize::from(byte / size)] * size + byte % size);
                let mask = self.builder.func.dfg.immediates.push(bytes.collect());
                let [a, b] = [a, b].map(|operand| {
                    let operand = self.get_value(operand);
                    self.bitcast(types::I8X16, operand)
                });
                let shuffled = self.builder.ins().shuffle(a, b, mask);
                self.bitcast(to, shuffled)
            }
            Op::Any(mask) => {
                let mask = self.get_value(mask);
                self.builder.ins().vany_true(mask)
            }
            Op::Load(memory_ref) => {
                let address = self.emit_address(memory_ref.pointer);
                let ins = self.builder.ins();
                match memory_ref.element {
                    Element::U8 => ins.uload8(to, NO_TRAP, address, 0),
                    Element::S8 => ins.sload8(to, NO_TRAP, address, 0),
                    Element::U16 => ins.uload16(to, NO_TRAP, address, 0),
                    Element::S16 => ins.sload16(to, NO_TRAP, address, 0),
                    _ => ins.load(to, NO_TRAP, address, 0),
                }
            }
            Op::AtomicLoad(pointer) => {
                let address = self.emit_address(pointer);
                self.builder
                    .ins()
                    .atomic_load(to, MemFlagsData::trusted(), address)
            }
            _ => unreachable!("{op:?} is never generated for the portable target"),
        }
    }

    fn select(&mut self, ty: Ty, condition: Value, on_true: Value, on_false: Value) -> Value {
        if !ty.is_vector() {
            return self.builder.ins().select(condition, on_true, on_false);
        }
        let mask = self.bitcast(to_clif_type(ty), condition);
        self.builder.ins().bitselect(mask, on_true, on_false)
    }

    fn translate_unary(&mut self, op: Unary, ty: Ty, a: Val) -> Value {
        let (from, to, a) = (
            self.function.ty(a).scalar,
            to_clif_type(ty),
            self.get_value(a),
        );
        let ins = self.builder.ins();
        match op {
            Unary::Not => unreachable!("a negation is built as an exclusive or"),
            Unary::Neg => ins.fneg(a),
            Unary::Abs => ins.fabs(a),
            Unary::Sqrt => ins.sqrt(a),
            Unary::Floor => ins.floor(a),
            Unary::Ceil => ins.ceil(a),
            Unary::Trunc => ins.trunc(a),
            Unary::RoundEven => ins.nearest(a),
            Unary::ZeroExtend => ins.uextend(to, a),
            Unary::Bitcast => self.bitcast(to, a),
            Unary::Convert => match (from.is_float(), ty.scalar.is_float(), ty.is_wide()) {
                (false, false, true) => ins.sextend(to, a),
                (false, false, false) => ins.ireduce(to, a),
                (true, true, true) => ins.fpromote(to, a),
                (true, true, false) => ins.fdemote(to, a),
                (false, true, _) => ins.fcvt_from_sint(to, a),
                (true, false, _) => ins.fcvt_to_sint_sat(to, a),
            },
        }
    }

    fn translate_binary(&mut self, op: Binary, ty: Ty, a: Val, b: Val) -> Value {
        let is_shift = matches!(
            op,
            Binary::ShiftLeft | Binary::ShiftRightSigned | Binary::ShiftRightUnsigned
        );
        let b = match self.function.get_constant(b) {
            // Cranelift shifts every lane by one scalar.
            Some(amount) if is_shift => self.builder.ins().iconst(types::I32, amount as i64 & 63),
            _ => self.get_value(b),
        };
        let a = self.get_value(a);
        let ins = self.builder.ins();
        match (op, ty.scalar.is_float()) {
            (Binary::Add, true) => ins.fadd(a, b),
            (Binary::Sub, true) => ins.fsub(a, b),
            (Binary::Mul, true) => ins.fmul(a, b),
            (Binary::Div, true) => ins.fdiv(a, b),
            (Binary::Min | Binary::Max, true) => {
                let (less, greater) = if op == Binary::Min { (a, b) } else { (b, a) };
                let first = ins.fcmp(FloatCC::LessThan, less, greater);
                self.select(ty, first, a, b)
            }
            (Binary::Add, false) => ins.iadd(a, b),
            (Binary::Sub, false) => ins.isub(a, b),
            (Binary::Mul, false) => ins.imul(a, b),
            (Binary::Div, false) => ins.sdiv(a, b),
            (Binary::Min, false) => ins.smin(a, b),
            (Binary::Max, false) => ins.smax(a, b),
            (Binary::DivUnsigned, _) => ins.udiv(a, b),
            (Binary::MulHighUnsigned, _) => ins.umulhi(a, b),
            (Binary::And, _) => ins.band(a, b),
            (Binary::Or, _) => ins.bor(a, b),
            (Binary::Xor, _) => ins.bxor(a, b),
            (Binary::ShiftLeft, _) => ins.ishl(a, b),
            (Binary::ShiftRightSigned, _) => ins.sshr(a, b),
            (Binary::ShiftRightUnsigned, _) => ins.ushr(a, b),
        }
    }
}
