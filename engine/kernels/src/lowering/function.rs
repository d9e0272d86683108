//! Computations that are applied to single elements: reducers, comparators and the like.

use std::cell::RefCell;
use std::rc::Rc;

use thunkscope_hlo::{ComputationId, InstrId, Module, Op};

use crate::Unsupported;
use crate::build::{Builder, Index};
use crate::ir::Value;
use crate::lowering::Lowering;
use crate::lowering::schedule::{Accumulator, Combiner};
use crate::scalar::Scalar;
use crate::tensor::{Tensor, emit_elements};
use crate::view::to_signed;

/// The formulas of a computation's results, over parameters that each call binds.
#[derive(Clone)]
pub(crate) struct ScalarFunction {
    arguments: Rc<RefCell<Vec<Vec<Value>>>>,
    pub results: Vec<Tensor>,
}

impl ScalarFunction {
    pub fn apply<'b>(&self, b: &'b Builder, arguments: &[Scalar<'b>]) -> Vec<Scalar<'b>> {
        self.apply_at(b, arguments, &[])
    }

    /// Applies an elementwise computation over arrays to their elements at one point.
    pub fn apply_at<'b>(
        &self,
        b: &'b Builder,
        arguments: &[Scalar<'b>],
        point: &[Index],
    ) -> Vec<Scalar<'b>> {
        let ids = |argument: &Scalar<'b>| argument.parts().map(|part| part.id).collect();
        self.arguments.replace(arguments.iter().map(ids).collect());
        b.with_new_call(|| emit_elements(&self.results, b, point, None))
    }
}

impl Lowering<'_> {
    pub fn lower_function(
        &mut self,
        computation: ComputationId,
    ) -> Result<ScalarFunction, Unsupported> {
        let module = self.module;
        let arguments: Rc<RefCell<Vec<Vec<Value>>>> = Rc::default();
        let mut numbers = 0..;
        let parameters = module[computation].parameters.iter().map(|&parameter| {
            let leaves =
                module[parameter]
                    .shape
                    .arrays()
                    .zip(&mut numbers)
                    .map(|(shape, number)| {
                        let (ty, arguments) = (shape.ty, arguments.clone());
                        Tensor::new(ty, &to_signed(&shape.dims), [], move |b, _, _| {
                            let parts: &Vec<Value> = &arguments.borrow()[number];
                            Scalar::from_parts(ty, &mut parts.iter().map(|&id| b.get_val(id)))
                        })
                    });
            leaves.collect()
        });
        let parameters: Vec<_> = parameters.collect();
        let results = self.lower_without_stages(computation, &parameters)?;
        Ok(ScalarFunction { arguments, results })
    }

    pub fn lower_combiner(&mut self, computation: ComputationId) -> Result<Combiner, Unsupported> {
        let module = self.module;
        let root = &module[module[computation].root];
        let results = match root.op {
            Op::Tuple => &root.operands[..],
            _ => &[module[computation].root],
        };
        let ops = results.iter().enumerate().map(|(number, &result)| {
            let instruction = &module[skip_float_convert(module, result)];
            let Op::Binary(op) = instruction.op else {
                return None;
            };
            let operands =
                [0, 1].map(|i| &module[skip_float_convert(module, instruction.operands[i])].op);
            let (accumulator, next) = (
                &Op::Parameter(number),
                &Op::Parameter(results.len() + number),
            );
            let is_simple = operands == [accumulator, next] || operands == [next, accumulator];
            (is_simple && Accumulator::new(op, module[result].array().ty).is_some()).then_some(op)
        });
        Ok(match ops.collect() {
            Some(ops) => Combiner::Unordered(ops),
            None => Combiner::Ordered(self.lower_function(computation)?),
        })
    }
}

/// XLA:CPU adds narrow floats as `f32`, with conversions around the operation.
fn skip_float_convert(module: &Module, id: InstrId) -> InstrId {
    let instruction = &module[id];
    let is_float = |id: InstrId| module[id].array().ty.is_float();
    match instruction.op {
        Op::Convert if is_float(id) && is_float(instruction.operands[0]) => instruction.operands[0],
        _ => id,
    }
}
