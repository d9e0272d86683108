//! Seeded random programs over overlapping slices, with tokens, nested control flow and errors.
//! Parallel execution must match a serial reference model, and the graph must match the one from
//! pairwise conflict tests.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use thunkscope_engine::hlo::{ArrayShape, ElementType, Literal};
use thunkscope_engine::recorder::{
    AllocationId, AllocationKind, EdgeReason, IndexVec, Outcome, SequenceId, Slice, SpanKind,
    ThunkId, ValueId,
};
use thunkscope_engine::runtime::{RunOptions, StreamPool};
use thunkscope_engine::thunks::{
    Access, Action, ConflictSet, Parts, Program, Resource, ResourceUse, Thunk,
};

use crate::support::{
    get_error_message, make_closure_op, make_s32_literal, make_s32_shape, start_session,
};

const WORD_COUNT: usize = 48;

/// For each resource, the thunks that wrote it, in order.
type WriteLog = Arc<Mutex<HashMap<Resource, Vec<String>>>>;

/// What a leaf computes: every word of its results depends on every word of its operands.
fn hash_operands(salt: i32, operands: impl Iterator<Item = i32>, word: usize) -> i32 {
    operands.fold(salt ^ word as i32, |hash, value| {
        hash.wrapping_mul(31).wrapping_add(value).rotate_left(5)
    })
}

#[derive(Clone, Copy)]
enum LeafOp {
    Hash(i32),
    /// From -1 to 3, so that some are out of range.
    Index,
    Decrement,
    IsPositive,
    Set(i32),
    Fail,
}

impl LeafOp {
    fn compute(self, operands: &[i32], word: usize) -> Option<i32> {
        Some(match self {
            Self::Hash(salt) => hash_operands(salt, operands.iter().copied(), word),
            Self::Index => hash_operands(0, operands.iter().copied(), 0).rem_euclid(5) - 1,
            Self::Decrement => operands[0] - 1,
            Self::IsPositive => i32::from(operands[0] > 0),
            Self::Set(value) => value,
            Self::Fail => return None,
        })
    }
}

struct Generator {
    rng: Rng,
    parts: Parts,
    tokens: Vec<ValueId>,
    leaves: HashMap<String, LeafOp>,
    write_log: WriteLog,
    failures_per_mille: u32,
}

impl Generator {
    fn add_random_slice(&mut self, words: usize) -> ValueId {
        let slice = Slice {
            allocation: AllocationId::new(0),
            offset: 4 * self.rng.usize(0..=WORD_COUNT - words) as u64,
            size: 4 * words as u64,
        };
        self.parts
            .add_value("window", Some(make_s32_shape(&[words])), slice)
    }

    fn add_random_slices(&mut self, max_count: usize) -> Vec<ValueId> {
        let sizes: Vec<_> = (0..self.rng.usize(0..=max_count))
            .map(|_| self.rng.usize(0..5))
            .collect();
        sizes
            .into_iter()
            .map(|words| self.add_random_slice(words))
            .collect()
    }

    fn create_leaf(
        &mut self,
        leaf: LeafOp,
        operands: &[ValueId],
        results: &[ValueId],
        resources: Vec<ResourceUse>,
    ) -> Thunk {
        let name = format!("leaf{}", self.leaves.len());
        self.leaves.insert(name.clone(), leaf);
        let mut thunk = Thunk {
            resources,
            ..Thunk::new(&name, Action::Copy, operands, results)
        };
        let (write_log, written, should_yield) = (
            Arc::clone(&self.write_log),
            get_written_resources(&self.parts, &thunk),
            self.rng.u32(..4) == 0,
        );
        thunk.action = make_closure_op(move |call| {
            let operands: Vec<i32> = call.operands.iter().flat_map(Literal::to_vec).collect();
            if should_yield {
                std::thread::yield_now();
            }
            for resource in &written {
                write_log
                    .lock()
                    .unwrap()
                    .entry(*resource)
                    .or_default()
                    .push(name.clone());
            }
            leaf.compute(&operands, 0).ok_or("injected")?;
            for result in call.results {
                let words = (0..result.element_count())
                    .map(|word| f64::from(leaf.compute(&operands, word).unwrap()));
                *result = Literal::from_f64s(result.ty(), result.dims(), words);
            }
            Ok(())
        });
        thunk
    }

    fn generate_sequence(&mut self, depth: usize, last: Option<Thunk>) -> SequenceId {
        let mut thunks = self.generate_thunks(depth + 1, 6);
        thunks.extend(last);
        self.parts.add_sequence("nested", thunks)
    }

    fn generate_thunks(&mut self, depth: usize, max_count: usize) -> Vec<Thunk> {
        let mut thunks = Vec::new();
        for _ in 0..self.rng.usize(0..=max_count) {
            let next = match self.rng.u32(if depth < 3 { 0..12 } else { 4..12 }) {
                0 => Thunk::new(
                    "call",
                    Action::Call {
                        body: self.generate_sequence(depth, None),
                        small: false,
                    },
                    &[],
                    &[],
                ),
                1 => {
                    let (operands, index) = (
                        self.add_random_slices(2),
                        self.parts.add_array("index", make_s32_shape(&[])),
                    );
                    thunks.push(self.create_leaf(LeafOp::Index, &operands, &[index], Vec::new()));
                    let branches = (0..3)
                        .map(|_| self.generate_sequence(depth, None))
                        .collect();
                    Thunk::new(
                        "conditional",
                        Action::Conditional { branches },
                        &[index],
                        &[],
                    )
                }
                2 | 3 => {
                    let remaining = self.parts.add_array("left", make_s32_shape(&[]));
                    let predicate = self
                        .parts
                        .add_array("predicate", ArrayShape::scalar(ElementType::Pred));
                    let trips = self.rng.i32(0..4);
                    thunks.push(self.create_leaf(
                        LeafOp::Set(trips),
                        &[],
                        &[remaining],
                        Vec::new(),
                    ));
                    let (test, step) = (
                        self.create_leaf(
                            LeafOp::IsPositive,
                            &[remaining],
                            &[predicate],
                            Vec::new(),
                        ),
                        self.create_leaf(LeafOp::Decrement, &[remaining], &[remaining], Vec::new()),
                    );
                    let (condition, body) = (
                        self.parts.add_sequence("condition", vec![test]),
                        self.generate_sequence(depth, Some(step)),
                    );
                    let trip_count = self.rng.bool().then_some(trips as u64);
                    Thunk::new(
                        "while",
                        Action::While {
                            condition,
                            body,
                            trip_count,
                        },
                        &[],
                        &[predicate],
                    )
                }
                4 | 5 => {
                    let words = self.rng.usize(0..6);
                    Thunk::new(
                        "copy",
                        Action::Copy,
                        &[self.add_random_slice(words)],
                        &[self.add_random_slice(words)],
                    )
                }
                _ => {
                    let (mut operands, mut results) =
                        (self.add_random_slices(2), self.add_random_slices(1));
                    for list in [&mut operands, &mut results] {
                        list.extend(
                            self.rng
                                .choice(&self.tokens)
                                .filter(|_| self.rng.u32(..4) == 0),
                        );
                    }
                    let communicator = (self.rng.u32(..8) == 0)
                        .then_some(ResourceUse::write(Resource::Communicator));
                    let leaf = if self.rng.u32(..1000) < self.failures_per_mille {
                        LeafOp::Fail
                    } else {
                        LeafOp::Hash(self.rng.i32(..))
                    };
                    self.create_leaf(
                        leaf,
                        &operands,
                        &results,
                        communicator.into_iter().collect(),
                    )
                }
            };
            thunks.push(next);
        }
        thunks
    }
}

fn get_written_resources(parts: &Parts, thunk: &Thunk) -> Vec<Resource> {
    let tokens = thunk
        .results
        .iter()
        .map(|&id| &parts.values[id])
        .filter(|value| value.shape.is_none());
    tokens
        .map(|token| Resource::Token(token.slice))
        .chain(thunk.resources.iter().map(|used| used.resource))
        .collect()
}

fn generate_program(seed: u64, max_thunks: usize, depth: usize) -> Generator {
    let mut parts = Parts::new("random");
    let memory = parts.add_parameter("memory", make_s32_shape(&[WORD_COUNT]));
    parts.results.push(memory);
    let token_slice = parts.add_allocation(0, AllocationKind::Temporary);
    let tokens = vec![
        parts.add_token("own"),
        parts.add_value("one", None, token_slice),
        parts.add_value("its alias", None, token_slice),
    ];
    let failures_per_mille = if seed.is_multiple_of(4) { 30 } else { 0 };
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        parts,
        tokens,
        leaves: HashMap::new(),
        write_log: WriteLog::default(),
        failures_per_mille,
    };
    *generator.parts.entry() = generator.generate_thunks(depth, max_thunks);
    generator
}

/// Runs the parts serially, independently of the engine.
struct ReferenceModel<'a> {
    generator: &'a Generator,
    /// By allocation; a predicate takes a whole word.
    memory: IndexVec<AllocationId, Vec<i32>>,
    write_log: HashMap<Resource, Vec<String>>,
    execution_count: usize,
}

impl ReferenceModel<'_> {
    fn get_words_mut(&mut self, id: ValueId) -> &mut [i32] {
        let slice = self.generator.parts.values[id].slice;
        &mut self.memory[slice.allocation][slice.offset as usize / 4..]
            [..(slice.size as usize).div_ceil(4)]
    }

    /// `None` on reaching a injected error.
    fn run_sequence(&mut self, sequence: SequenceId) -> Option<()> {
        for thunk in &self.generator.parts.sequences[sequence].thunks {
            self.execution_count += 1;
            let operands: Vec<i32> = thunk
                .operands
                .iter()
                .flat_map(|&id| self.get_words_mut(id).to_vec())
                .collect();
            match &thunk.action {
                Action::Copy => self
                    .get_words_mut(thunk.results[0])
                    .copy_from_slice(&operands),
                Action::Call { body, .. } => self.run_sequence(*body)?,
                Action::Conditional { branches } => self.run_sequence(
                    *branches
                        .get(operands[0] as usize)
                        .or(branches.last())
                        .unwrap(),
                )?,
                Action::While {
                    body,
                    trip_count: Some(trips),
                    ..
                } => (0..*trips).try_for_each(|_| self.run_sequence(*body))?,
                Action::While {
                    condition, body, ..
                } => loop {
                    self.run_sequence(*condition)?;
                    if self.get_words_mut(thunk.results[0]) == [0] {
                        break;
                    }
                    self.run_sequence(*body)?;
                },
                _ => {
                    let leaf = self.generator.leaves[&thunk.name];
                    leaf.compute(&operands, 0)?;
                    for resource in get_written_resources(&self.generator.parts, thunk) {
                        self.write_log
                            .entry(resource)
                            .or_default()
                            .push(thunk.name.clone());
                    }
                    for &result in &thunk.results {
                        for (number, word) in self.get_words_mut(result).iter_mut().enumerate() {
                            *word = leaf.compute(&operands, number)?;
                        }
                    }
                }
            }
        }
        Some(())
    }
}

#[test]
fn running_in_parallel_gives_the_serial_result() {
    let (mut failure_count, mut task_count) = (0, 0);
    for seed in 0..300 {
        let generator = generate_program(seed, 30, 0);
        let initial: Vec<i32> = (0..WORD_COUNT as i32).collect();
        let memory = std::iter::once(initial.clone())
            .chain(generator.parts.allocations.iter().skip(1).map(|_| vec![0]))
            .collect();
        let mut model = ReferenceModel {
            generator: &generator,
            memory,
            write_log: HashMap::new(),
            execution_count: 0,
        };
        let should_complete = model.run_sequence(SequenceId::ENTRY).is_some();

        let options = RunOptions {
            borrower: Some(StreamPool::new((seed % 5 == 1).then_some(2))),
            ..RunOptions::default()
        };
        let (mut session, log) =
            start_session(Program::new(generator.parts.clone()).unwrap(), 4, options);
        session
            .set_arguments(0, [&make_s32_literal(&[WORD_COUNT], &initial)])
            .unwrap();
        for repeat in 1..=2 {
            generator.write_log.lock().unwrap().clear();
            let outcome = session.run().unwrap().outcome;
            if should_complete {
                assert_eq!(outcome, Outcome::Done, "seed {seed}");
                assert_eq!(
                    session.results(0).unwrap()[0].to_vec::<i32>(),
                    model.memory[0],
                    "seed {seed}"
                );
                assert_eq!(
                    *generator.write_log.lock().unwrap(),
                    model.write_log,
                    "seed {seed}"
                );
                assert_eq!(
                    log.get_spans(SpanKind::Thunk).len(),
                    repeat * model.execution_count,
                    "seed {seed}"
                );
            } else {
                assert!(
                    get_error_message(&outcome).ends_with("failed: injected"),
                    "seed {seed}: {outcome:?}"
                );
                failure_count += 1;
            }
            let final_state = &session.handle().get_live_state().devices[0];
            assert!(
                final_state.open.is_empty()
                    && final_state.streams.is_empty()
                    && final_state.waits.is_empty(),
                "seed {seed}: {final_state:?}"
            );
        }
        task_count += log.get_spans(SpanKind::StreamBorrow).len() - 2;
    }
    assert!(
        failure_count > 20 && task_count > 20,
        "{failure_count} failures and {task_count} parallel tasks are too few to prove much"
    );
}

struct AccessSet {
    buffers: Vec<(Slice, Access)>,
    resources: ConflictSet,
}

fn collect_accesses(program: &Program, root: ThunkId) -> AccessSet {
    let mut accesses = AccessSet {
        buffers: Vec::new(),
        resources: ConflictSet::default(),
    };
    program.visit(root, &mut |_, thunk| {
        thunk
            .resources
            .iter()
            .for_each(|&used| accesses.resources.insert(used));
        for (ids, access) in [
            (&thunk.operands, Access::Read),
            (&thunk.results, Access::Write),
        ] {
            for value in ids.iter().map(|&id| program.get_value(id)) {
                match value.shape {
                    Some(_) => accesses.buffers.push((value.slice, access)),
                    None => accesses.resources.insert(ResourceUse {
                        resource: Resource::Token(value.slice),
                        access,
                    }),
                }
            }
        }
    });
    accesses
}

fn has_conflict(a: &AccessSet, b: &AccessSet) -> bool {
    let slices_conflict = |(x, p): &(Slice, Access), (y, q): &(Slice, Access)| {
        x.conflicts_with(y) && (*p, *q) != (Access::Read, Access::Read)
    };
    a.resources.conflicts_with(b.resources.iter())
        || a.buffers
            .iter()
            .any(|x| b.buffers.iter().any(|y| slices_conflict(x, y)))
}

#[test]
fn graph_is_the_transitive_reduction_of_pairwise_conflicts() {
    // The long flat programs span more than one block of the transitive reduction.
    for (seed, max_thunks, depth) in
        (0..200)
            .map(|seed| (seed, 40, 0))
            .chain([(1, 1500, 3), (2, 1500, 3), (3, 1500, 3)])
    {
        let program = Program::new(generate_program(seed, max_thunks, depth).parts).unwrap();
        for sequence in &program.info().sequences {
            let accesses: Vec<_> = sequence
                .thunks
                .iter()
                .map(|&thunk| collect_accesses(&program, thunk))
                .collect();
            let mut ancestors: Vec<Vec<bool>> = Vec::new();
            for (later, &thunk) in sequence.thunks.iter().enumerate() {
                let (mut reached, mut expected) = (vec![false; later], BTreeSet::new());
                for earlier in (0..later).rev() {
                    if !reached[earlier] && has_conflict(&accesses[earlier], &accesses[later]) {
                        expected.insert(sequence.thunks[earlier]);
                        reached[earlier] = true;
                        reached
                            .iter_mut()
                            .zip(&ancestors[earlier])
                            .for_each(|(own, inherited)| *own |= inherited);
                    }
                }
                ancestors.push(reached);
                let after = &program.info().thunks[thunk].after;
                assert_eq!(
                    after.iter().map(|edge| edge.from).collect::<BTreeSet<_>>(),
                    expected,
                    "seed {seed}, thunk {thunk}"
                );
            }
        }
    }
}

#[test]
fn each_edge_keeps_its_reason() {
    let mut parts = Parts::new("reasons");
    let shared = parts.add_allocation(16, AllocationKind::Temporary);
    let first = parts.add_value("first", Some(make_s32_shape(&[4])), shared);
    let second = parts.add_value(
        "second",
        Some(make_s32_shape(&[2])),
        Slice {
            offset: 8,
            size: 8,
            ..shared
        },
    );
    let token = parts.add_token("token");
    let thunk = |name: &str, operands: &[ValueId], results: &[ValueId]| {
        Thunk::new(name, make_closure_op(|_| Ok(())), operands, results)
    };
    let collective = |name, operands| Thunk {
        resources: vec![ResourceUse::write(Resource::Communicator)],
        ..thunk(name, operands, &[])
    };
    *parts.entry() = vec![
        thunk("write", &[], &[first]),
        thunk("read", &[first], &[]),
        thunk("overwrite", &[], &[second, token]),
        collective("take the token", &[token]),
        collective("follow", &[]),
    ];
    let edges = |parts: &Parts| {
        let program = Program::new(parts.clone()).unwrap();
        program
            .info()
            .thunks
            .iter()
            .flat_map(|thunk| &thunk.after)
            .map(|edge| (edge.from, edge.reason, edge.bytes))
            .collect::<Vec<_>>()
    };
    let reuse = (
        ThunkId::new(1),
        EdgeReason::Reuse,
        Some(parts.values[second].slice),
    );
    assert_eq!(
        edges(&parts),
        [
            (ThunkId::new(0), EdgeReason::Data, Some(shared)),
            reuse,
            (ThunkId::new(2), EdgeReason::Token, None),
            (ThunkId::new(3), EdgeReason::Communicator, None)
        ]
    );
    parts.remove_reuse();
    assert_eq!(
        edges(&parts).iter().map(|edge| edge.1).collect::<Vec<_>>(),
        [
            EdgeReason::Data,
            EdgeReason::Token,
            EdgeReason::Communicator
        ]
    );
}
