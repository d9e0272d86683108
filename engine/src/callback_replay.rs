//! Replays the recorded results of host callbacks.
//!
//! Python knows only a callback's index, which all devices and several thunks can share, and
//! independent calls run in any order. So a call takes the unused record whose operands are nearest
//! to its own (they differ from XLA's by rounding), and the oldest of those with equal operands.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use thunkscope_arrays::{CallbackCall, CallbackLog};
use thunkscope_hlo::{ArrayShape, Literal};
use thunkscope_model::{INFEED, ThunkId};
use thunkscope_runtime::CallbackHandler;
use thunkscope_thunks::{Action, Program};

use crate::Error;
use crate::shapes::get_array_shapes;

/// Features of non-finite values. That of the largest `f64` is about 710.
const INFINITY_FEATURE: f64 = 800.0;
const NAN_FEATURE: f64 = 900.0;

/// The recorded calls of one callback that have equal operands.
struct CallGroup {
    operands: Vec<Literal>,
    projection: f64,
    /// In order of completion.
    outcomes: Vec<Result<Vec<u8>, String>>,
}

#[derive(Default)]
struct Cursor {
    /// By group.
    used_counts: Vec<usize>,
    /// The groups that have an unused outcome.
    available_groups: BTreeSet<usize>,
}

/// The recorded calls of one callback.
struct RecordedCallback {
    /// Sorted by projection.
    groups: Vec<CallGroup>,
    cursor: Mutex<Cursor>,
}

pub(crate) struct CallbackReplay {
    callbacks: Vec<RecordedCallback>,
    /// Indices into `callbacks`. A thunk with no recorded call is absent.
    callback_by_thunk: HashMap<ThunkId, usize>,
    /// Explains why a result may be missing.
    missing_reason: String,
}

impl CallbackReplay {
    /// For inputs other than the captured ones: every callback with results fails the run.
    pub(crate) fn without_records() -> Self {
        Self {
            callbacks: Vec::new(),
            callback_by_thunk: HashMap::new(),
            missing_reason: "`thunkscope capture` records callback results for the arguments of a \
                             function's first call, and a replay never calls Python"
                .into(),
        }
    }

    /// Reads one log for each process of the captured call.
    pub(crate) fn load(program: &Program, paths: &[&Path]) -> Result<Self, Error> {
        let mut replay = Self::without_records();
        if let Some(path) = paths.first() {
            replay.missing_reason = "the captured call did not finish, or this run has diverged \
                                     from it"
                .into();
            let mut calls_by_index = HashMap::<u32, Vec<CallbackCall>>::new();
            for path in paths {
                let log = CallbackLog::open(path)?;
                if let Some(reason) = log.truncation_reason {
                    replay.missing_reason = format!("recording stopped because {reason}");
                }
                for call in log.calls {
                    calls_by_index
                        .entry(call.callback_index)
                        .or_default()
                        .push(call);
                }
            }
            for (index, thunks) in group_thunks_by_index(program) {
                let Some(calls) = calls_by_index.remove(&index) else {
                    continue;
                };
                let callback = RecordedCallback::new(program, &thunks, calls).ok_or_else(|| {
                    Error::Inputs(format!(
                        "{}: the recorded calls of callback {index} do not match the shapes of {}",
                        path.display(),
                        program.thunks()[thunks[0]].name
                    ))
                })?;
                let entries = thunks.iter().map(|&thunk| (thunk, replay.callbacks.len()));
                replay.callback_by_thunk.extend(entries);
                replay.callbacks.push(callback);
            }
        }
        Ok(replay)
    }

    fn get_callback(&self, thunk: ThunkId) -> Option<&RecordedCallback> {
        Some(&self.callbacks[*self.callback_by_thunk.get(&thunk)?])
    }
}

impl CallbackHandler for CallbackReplay {
    fn reset(&self) {
        for callback in &self.callbacks {
            *callback.lock_cursor() = Cursor {
                used_counts: vec![0; callback.groups.len()],
                available_groups: (0..callback.groups.len()).collect(),
            };
        }
    }

    fn needs_operands(&self, thunk: ThunkId) -> bool {
        self.get_callback(thunk)
            .is_some_and(|callback| callback.groups.len() > 1)
    }

    fn get_results(&self, thunk: ThunkId, operands: &[Literal]) -> Result<&[u8], String> {
        let reason = &self.missing_reason;
        let callback = self
            .get_callback(thunk)
            .ok_or_else(|| format!("is a host callback with no recorded results: {reason}"))?;
        match callback.take_outcome(operands) {
            Some(Ok(results)) => Ok(results),
            Some(Err(exception)) => Err(format!(
                "is a host callback that raised an exception in the captured call: {exception}"
            )),
            None => {
                let counts = callback.groups.iter().map(|group| group.outcomes.len());
                Err(format!(
                    "is a host callback with too few recorded results ({}): {reason}",
                    counts.sum::<usize>()
                ))
            }
        }
    }
}

impl RecordedCallback {
    /// Returns `None` if the byte counts of `calls` do not match the shapes of all `thunks`.
    fn new(program: &Program, thunks: &[ThunkId], calls: Vec<CallbackCall>) -> Option<Self> {
        let get_signature = |&thunk: &ThunkId| {
            let thunk = &program.thunks()[thunk];
            [&thunk.operands, &thunk.results].map(|values| {
                let shapes = get_array_shapes(program, values).into_iter();
                Vec::from_iter(shapes.map(|shape| ArrayShape::new(shape.ty, &shape.dims)))
            })
        };
        let signature = get_signature(thunks.first()?);
        if thunks.iter().any(|thunk| get_signature(thunk) != signature) {
            return None;
        }
        let [operand_shapes, result_shapes] = signature;
        let result_size: usize = result_shapes.iter().map(ArrayShape::byte_size).sum();
        let mut outcomes_by_operands = std::collections::BTreeMap::<_, Vec<_>>::new();
        for call in calls {
            if matches!(&call.outcome, Ok(results) if results.len() != result_size) {
                return None;
            }
            outcomes_by_operands
                .entry(call.operands)
                .or_default()
                .push(call.outcome);
        }
        let mut groups = Vec::new();
        for (bytes, outcomes) in outcomes_by_operands {
            let operands = match bytes.is_empty() {
                true => Vec::new(),
                false => decode_arrays(&operand_shapes, &bytes)?,
            };
            groups.push(CallGroup {
                projection: compute_projection(&operands),
                operands,
                outcomes,
            });
        }
        groups.sort_by(|a, b| a.projection.total_cmp(&b.projection));
        Some(Self {
            groups,
            cursor: Mutex::default(),
        })
    }

    fn lock_cursor(&self) -> MutexGuard<'_, Cursor> {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_outcome(&self, operands: &[Literal]) -> Option<&Result<Vec<u8>, String>> {
        let mut cursor = self.lock_cursor();
        let index = self.find_nearest_group(&cursor.available_groups, operands)?;
        let (outcomes, used_count) = (&self.groups[index].outcomes, cursor.used_counts[index]);
        cursor.used_counts[index] += 1;
        if used_count + 1 == outcomes.len() {
            cursor.available_groups.remove(&index);
        }
        Some(&outcomes[used_count])
    }

    /// Visits groups in order of the difference of projections, a lower bound of the distance.
    fn find_nearest_group(
        &self,
        available: &BTreeSet<usize>,
        operands: &[Literal],
    ) -> Option<usize> {
        let projection = compute_projection(operands);
        let get_bound = |index: usize| (self.groups[index].projection - projection).abs();
        let start = self
            .groups
            .partition_point(|group| group.projection < projection);
        let mut lower = available.range(..start).rev().copied().peekable();
        let mut upper = available.range(start..).copied().peekable();
        let mut nearest: Option<(f64, usize)> = None;
        loop {
            let upper_bound = upper
                .peek()
                .map_or(f64::INFINITY, |&index| get_bound(index));
            let next = lower
                .next_if(|&index| get_bound(index) < upper_bound)
                .or_else(|| upper.next());
            let best_distance = nearest.map_or(f64::INFINITY, |(distance, _)| distance);
            let Some(index) = next.filter(|&index| get_bound(index) <= best_distance) else {
                return nearest.map(|(_, index)| index);
            };
            let recorded = &self.groups[index].operands;
            if recorded == operands {
                return Some(index);
            }
            let pairs = list_features(recorded).zip(list_features(operands));
            let distance: f64 = pairs.map(|(a, b)| (a - b).abs()).sum();
            if distance < best_distance {
                nearest = Some((distance, index));
            }
        }
    }
}

/// The host callbacks with results, by the `index` attribute of their custom call.
fn group_thunks_by_index(program: &Program) -> HashMap<u32, Vec<ThunkId>> {
    let get_index = |id: ThunkId| {
        let thunk = &program.thunks()[id];
        let instruction = thunk
            .instruction
            .filter(|_| matches!(thunk.action, Action::HostCallback))?;
        let index = program.module()?[instruction]
            .backend_config
            .get_integer(&["index"])?;
        u32::try_from(index).ok()
    };
    let mut thunks_by_index = HashMap::<_, Vec<_>>::new();
    for &(thunk, _) in &program.info().queues[INFEED].users {
        if let Some(index) = get_index(thunk) {
            thunks_by_index.entry(index).or_default().push(thunk);
        }
    }
    thunks_by_index
}

fn decode_arrays(shapes: &[ArrayShape], mut bytes: &[u8]) -> Option<Vec<Literal>> {
    let mut arrays = Vec::new();
    for shape in shapes {
        let data = bytes.split_off(..shape.byte_size())?;
        arrays.push(Literal::new(shape.ty, &shape.dims, data.to_vec()));
    }
    bytes.is_empty().then_some(arrays)
}

/// The coordinates of `arrays` in the space whose L1 distance ranks the records. Large floats are
/// on a logarithmic scale, so that their rounding does not outweigh a difference between integers.
fn list_features(arrays: &[Literal]) -> impl Iterator<Item = f64> {
    arrays.iter().flat_map(|array| {
        let is_integer = array.ty().is_integer();
        let component_count = 1 + usize::from(array.ty().is_complex());
        let components = (0..array.element_count()).flat_map(move |index| {
            <[f64; 2]>::from(array.get_complex(index))
                .into_iter()
                .take(component_count)
        });
        components.map(move |value| match value {
            _ if is_integer => value,
            _ if value.is_nan() => NAN_FEATURE,
            _ => value.asinh().clamp(-INFINITY_FEATURE, INFINITY_FEATURE),
        })
    })
}

/// A sum of the features, with weights of at most 1 that distinguish permutations.
fn compute_projection(arrays: &[Literal]) -> f64 {
    let mut weights = fastrand::Rng::with_seed(1);
    list_features(arrays)
        .map(|feature| feature * (1.0 - weights.f64() / 2.0))
        .sum()
}

#[cfg(test)]
mod tests {
    use thunkscope_hlo::ElementType;
    use thunkscope_thunks::Registry;

    use super::*;

    const HLO: &str = r#"ENTRY main {
        x = f32[2] parameter(0)
        ROOT y = u8[] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", backend_config={index = 3 : ui64}
    }"#;

    fn make_operand(values: [f32; 2]) -> Literal {
        Literal::from_slice(ElementType::F32, &[2], &values)
    }

    #[test]
    fn a_call_takes_the_oldest_unused_record_with_the_nearest_operands() {
        let program = crate::load_text(HLO, None, &Registry::default()).unwrap();
        let recorded = [
            [1.0, 0.0],
            [0.0, 1.0],
            [f32::NAN, 0.0],
            [1.0, 0.0],
            [1e30, 0.0],
            [2e-9, 0.0],
            [1e-9, 0.0],
        ];
        let calls = (0..).zip(recorded).map(|(result, operand)| CallbackCall {
            callback_index: 3,
            operands: make_operand(operand).into_bytes(),
            outcome: Ok(vec![result]),
        });
        let thunks = &group_thunks_by_index(&program)[&3];
        let mut replay = CallbackReplay::without_records();
        replay
            .callbacks
            .extend(RecordedCallback::new(&program, thunks, calls.collect()));
        replay.callback_by_thunk.insert(thunks[0], 0);
        let replayed = [
            [1.0001e30, 0.0],
            [1e-7, 0.9999],
            [2.001e-9, 0.0],
            [-f32::NAN, 0.0],
            [0.9999, 0.0],
            [1e-9, 0.0],
            [1.0, 0.0],
        ];
        for _ in 0..2 {
            replay.reset();
            let call = |operand| replay.get_results(thunks[0], &[make_operand(operand)]);
            let results = replayed.map(|operand| call(operand).unwrap()[0]);
            assert_eq!(results, [4, 1, 5, 2, 0, 6, 3]);
            assert!(
                call([1.0, 0.0])
                    .unwrap_err()
                    .contains("too few recorded results (7)")
            );
        }
    }
}
