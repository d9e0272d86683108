//! Compares a run's results with XLA's, and finds the reason for each mismatch.

mod dependencies;
mod equivalence;
mod message;
mod sensitivity;
#[cfg(test)]
mod tests;
mod tolerance;

use std::cell::OnceCell;
use std::collections::HashMap;

use thunkscope_hlo::{InstrId, Literal, Module, Op};
use thunkscope_recorder::{
    ComparisonOutcome, ElementMismatch, MismatchReason, MismatchStatus, ResultComparison,
    ResultMismatch,
};

use self::dependencies::Dependencies;
use self::equivalence::Ties;
pub use self::message::format_comparison;
use self::tolerance::Precision;
use crate::format_device_key;

/// The number of reruns on perturbed arguments.
const RERUN_COUNT: u64 = 4;

/// Arrays by device.
pub type DeviceArrays = Vec<Vec<Literal>>;

/// Executes the program again, to gather evidence about a mismatch. Each method returns `None` if
/// the run does not complete.
pub trait Evaluator {
    fn compute_results(&self, arguments: &DeviceArrays) -> Option<DeviceArrays>;
    /// The arrays that `instruction` of the entry computation produces.
    fn compute_instruction(
        &self,
        instruction: InstrId,
        arguments: &DeviceArrays,
    ) -> Option<DeviceArrays>;
}

pub struct ComparisonInputs<'a> {
    pub module: Option<&'a Module>,
    /// Whether XLA compiled the module for a GPU.
    pub is_gpu: bool,
    pub arguments: &'a DeviceArrays,
    pub actual: &'a DeviceArrays,
    /// XLA's results, with the shapes of `actual`, if they were recorded.
    pub expected: Option<&'a DeviceArrays>,
    /// Pytree paths by result index. They are ignored unless there is one for each result.
    pub result_paths: &'a [String],
    pub evaluator: &'a dyn Evaluator,
}

pub fn compare_results(inputs: &ComparisonInputs) -> ResultComparison {
    let arrays = inputs.actual.iter().flatten();
    let mut comparison = ResultComparison {
        outcome: ComparisonOutcome::NotCompared,
        result_count: arrays.filter(|array| array.element_count() > 0).count(),
        agreeing_count: 0,
        max_error: 0.0,
        mismatches: Vec::new(),
    };
    let mut comparator = Comparator {
        inputs,
        dependencies: OnceCell::new(),
        reruns: OnceCell::new(),
        argument_scale: OnceCell::new(),
        ties: HashMap::new(),
    };
    for (device, results) in inputs.expected.into_iter().flatten().enumerate() {
        for (index, expected) in results.iter().enumerate() {
            if expected.element_count() == 0 {
                continue;
            }
            match comparator.compare_result(device, index, expected) {
                Ok(max_error) => {
                    comparison.agreeing_count += 1;
                    comparison.max_error = comparison.max_error.max(max_error);
                }
                Err(mismatch) => comparison.mismatches.push(*mismatch),
            }
        }
    }
    let has_status = |status| comparison.mismatches.iter().any(|it| it.status == status);
    comparison.outcome = if has_status(MismatchStatus::Differs) {
        ComparisonOutcome::Differ
    } else if comparison.agreeing_count == 0 && !has_status(MismatchStatus::Equivalent) {
        ComparisonOutcome::NotCompared
    } else if has_status(MismatchStatus::NotComparable) {
        ComparisonOutcome::Partial
    } else {
        ComparisonOutcome::Agree
    };
    comparison
}

/// Computes each kind of evidence once, when a result first needs it.
struct Comparator<'a> {
    inputs: &'a ComparisonInputs<'a>,
    dependencies: OnceCell<Vec<Dependencies>>,
    reruns: OnceCell<Vec<DeviceArrays>>,
    argument_scale: OnceCell<f64>,
    /// By sort, then by device; `None` if the keys could not be computed.
    ties: HashMap<InstrId, Option<Vec<Ties>>>,
}

impl Comparator<'_> {
    /// Returns the largest absolute error if the result agrees.
    fn compare_result(
        &mut self,
        device: usize,
        index: usize,
        expected: &Literal,
    ) -> Result<f64, Box<ResultMismatch>> {
        use MismatchReason::*;
        let actual = &self.inputs.actual[device][index];
        if actual.bytes() == expected.bytes() {
            return Ok(0.0);
        }
        let dependencies = self.get_dependencies(index);
        let precision =
            Precision::from_type(actual.ty()).map(|own| own.max(dependencies.precision));
        let errors = tolerance::compare_elements(actual, expected, precision);
        let Some(&first_index) = errors.mismatches.first() else {
            return Ok(errors.max_error);
        };
        let ties = dependencies
            .unstable_sort
            .map(|sort| self.get_ties(sort, device));
        let may_have_ties = ties.is_some_and(|ties| ties.is_none_or(|ties| !ties.is_empty()));
        let is_permuted = ties
            .flatten()
            .is_some_and(|ties| ties.is_equal_up_to_order(actual, expected));
        let is_flipped = |precision| equivalence::is_equal_up_to_signs(actual, expected, precision);

        let (status, reason) = if dependencies.stateful_random {
            (MismatchStatus::NotComparable, Some(StatefulRandom))
        } else if is_permuted {
            (MismatchStatus::Equivalent, Some(SortTies))
        } else if dependencies.vector_signs && precision.is_some_and(is_flipped) {
            (MismatchStatus::Equivalent, Some(VectorSigns))
        } else if self.is_sensitive(device, index, expected, &errors.mismatches) {
            let is_small = |precision: Precision| {
                errors.max_error <= precision.get_relative_tolerance() * self.get_argument_scale()
            };
            let is_negligible = |precision: Precision| {
                let magnitudes = (0..expected.element_count())
                    .map(|index| tolerance::get_magnitude(expected, index));
                errors.max_error
                    <= precision.get_relative_tolerance() * magnitudes.fold(0.0, f64::max)
            };
            match precision.filter(|&precision| is_small(precision)) {
                // Cancellation in some elements of an array whose other elements are significant.
                Some(precision) if is_negligible(precision) => return Ok(errors.max_error),
                Some(_) => (MismatchStatus::NotComparable, Some(RoundingNoise)),
                None => (MismatchStatus::NotComparable, Some(AmplifiedRounding)),
            }
        } else {
            (MismatchStatus::Differs, None)
        };
        let candidates = [
            (dependencies.vector_signs, VectorSigns),
            (dependencies.eigenvalue_order, EigenvalueOrder),
            (may_have_ties, SortTies),
        ];
        let depends_on = candidates
            .into_iter()
            .filter(|&(applies, candidate)| applies && reason != Some(candidate));
        let (paths, device_count) = (self.inputs.result_paths, self.inputs.actual.len());
        let has_paths = paths.len() == self.inputs.actual[device].len();
        let mismatch_errors = errors.mismatches.iter();
        let mismatch_errors = mismatch_errors.map(|&it| tolerance::get_error(actual, expected, it));
        Err(Box::new(ResultMismatch {
            key: format_device_key(&format!("out{index}"), device as u16, device_count as u16),
            path: paths
                .get(index)
                .filter(|path| has_paths && !path.is_empty())
                .cloned(),
            status,
            reason,
            depends_on: depends_on.map(|(_, candidate)| candidate).collect(),
            element_count: expected.element_count(),
            mismatch_count: errors.mismatches.len(),
            max_error: Some(mismatch_errors.fold(0.0, f64::max)).filter(|it| it.is_finite()),
            first_mismatch: ElementMismatch {
                index: unravel_index(first_index, expected.dims()),
                actual: actual.format_element(first_index),
                expected: expected.format_element(first_index),
            },
        }))
    }

    fn get_dependencies(&self, index: usize) -> Dependencies {
        let analyze = |module| dependencies::analyze_results(module, self.inputs.is_gpu);
        let dependencies = self
            .dependencies
            .get_or_init(|| self.inputs.module.map_or_default(analyze));
        dependencies.get(index).copied().unwrap_or_default()
    }

    fn get_ties(&mut self, sort: InstrId, device: usize) -> Option<&Ties> {
        let inputs = self.inputs;
        let ties = self.ties.entry(sort).or_insert_with(|| {
            let module = inputs
                .module
                .filter(|module| module[sort].parent == module.entry())?;
            let Op::Sort { dimension, .. } = module[sort].op else {
                return None;
            };
            let keys =
                Some(dependencies::find_sort_keys(module, sort)).filter(|it| !it.is_empty())?;
            let sorted = inputs
                .evaluator
                .compute_instruction(sort, inputs.arguments)?;
            let find_ties = |arrays: &Vec<Literal>| Ties::new(arrays, &keys, dimension);
            Some(sorted.iter().map(find_ties).collect())
        });
        ties.as_ref()?.get(device)
    }

    /// Whether reruns on perturbed arguments change the `mismatches` as much as XLA's result does.
    fn is_sensitive(
        &self,
        device: usize,
        index: usize,
        expected: &Literal,
        mismatches: &[usize],
    ) -> bool {
        let inputs = self.inputs;
        let rerun = |seed| {
            let perturb = |array| sensitivity::perturb_array(array, seed);
            let arguments = inputs.arguments.iter();
            let arguments =
                Vec::from_iter(arguments.map(|it| Vec::from_iter(it.iter().map(perturb))));
            let is_perturbed = arguments != *inputs.arguments;
            is_perturbed.then(|| inputs.evaluator.compute_results(&arguments))?
        };
        let reruns = self
            .reruns
            .get_or_init(|| (0..RERUN_COUNT).map_while(rerun).collect());
        let reruns = Vec::from_iter(reruns.iter().map(|results| &results[device][index]));
        let actual = &inputs.actual[device][index];
        sensitivity::is_explained_by_rounding(actual, expected, &reruns, mismatches)
    }

    /// The largest median magnitude of any float argument.
    fn get_argument_scale(&self) -> f64 {
        *self.argument_scale.get_or_init(|| {
            let arguments = self.inputs.arguments.iter().flatten();
            let floats = arguments.filter(|array| array.ty().component_type().is_float());
            floats
                .map(tolerance::get_median_magnitude)
                .fold(0.0, f64::max)
        })
    }
}

fn unravel_index(mut flat_index: usize, dims: &[usize]) -> Vec<usize> {
    let mut index = vec![0; dims.len()];
    for (coordinate, &size) in index.iter_mut().zip(dims).rev() {
        (*coordinate, flat_index) = (flat_index % size, flat_index / size);
    }
    index
}
