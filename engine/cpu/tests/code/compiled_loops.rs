use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use thunkscope_backend::{CompilationUnit, Frame, KernelId, LoopOutcome, Step, StepOp};
use thunkscope_cpu::{Target, compile_for_target};
use thunkscope_kernels::Kernel;
use thunkscope_kernels::ir::{Binary, Element};
use thunkscope_model::{IndexSlice, ThunkId};
use thunkscope_recorder::{MAX_OVERRUN_RECORDS, Record, SpanKind, WriteCursor, clock};

use crate::arena::{Arena, ReverseOrderWorkers, get_seed_range};
use crate::random_loop::{
    ARENA_BYTES, CONSTANT_BYTES, LoopGenerator, WRITABLE_BYTES, shift_offsets,
};
use crate::reference::{ReferenceInterpreter, Trace};

const DEVICE: u16 = 3;

/// The length of the tables of open spans and of counters.
const TABLE_LEN: usize = 4096;

/// The runtime's side of a run.
struct MockRuntime {
    /// A thread buffer with a capacity of three records.
    thread_buffer: Vec<Record>,
    cursor: WriteCursor,
    records: Vec<Record>,
    open_spans: Vec<AtomicU64>,
    counters: Vec<AtomicU64>,
    safepoint_thunks: Vec<ThunkId>,
    stop_at: Option<usize>,
    /// The offset of the arena's first byte from the base that the frame passes.
    arena_offset: usize,
}

impl MockRuntime {
    fn new(stop_at: Option<usize>) -> Self {
        let table = || (0..TABLE_LEN).map(|_| AtomicU64::new(0)).collect();
        let mut thread_buffer = vec![Record::default(); 3 + MAX_OVERRUN_RECORDS];
        let cursor = WriteCursor {
            next: thread_buffer.as_mut_ptr().into(),
            limit: thread_buffer.as_mut_ptr().wrapping_add(3).into(),
        };
        Self {
            thread_buffer,
            cursor,
            records: Vec::new(),
            open_spans: table(),
            counters: table(),
            safepoint_thunks: Vec::new(),
            stop_at,
            arena_offset: 0,
        }
    }

    fn drain_records(&mut self) {
        let start = self.thread_buffer.as_mut_ptr();
        let written =
            (self.cursor.next.swap(start, Relaxed).addr() - start.addr()) / size_of::<Record>();
        self.records.extend(&self.thread_buffer[..written]);
    }

    unsafe extern "C" fn handle_safepoint(frame: *mut Frame<'_>, thunk: ThunkId) -> bool {
        // SAFETY: `compile_and_run` created the frame, with this runtime as its context.
        let runtime = unsafe { &mut *(*frame).context.cast::<Self>() };
        runtime.drain_records();
        runtime.safepoint_thunks.push(thunk);
        runtime.stop_at == Some(runtime.safepoint_thunks.len())
    }

    fn compile_and_run(
        &mut self,
        target: Target,
        kernels: &IndexSlice<KernelId, [Kernel]>,
        steps: &[Step],
        arena: &mut Arena,
    ) -> LoopOutcome {
        let constants = arena.as_bytes_mut()[WRITABLE_BYTES..][..CONSTANT_BYTES].to_vec();
        let unit = CompilationUnit {
            kernels,
            standalone: &[],
            compiled_loops: &[shift_offsets(steps, self.arena_offset)],
            constants: &[(self.arena_offset + WRITABLE_BYTES, &constants)],
        };
        let code = compile_for_target(target, &unit, 2).unwrap();
        let interrupt_flag = AtomicU64::new(if self.stop_at.is_some() { u64::MAX } else { 0 });
        let mut frame = Frame {
            base: arena
                .as_bytes_mut()
                .as_mut_ptr()
                .wrapping_sub(self.arena_offset),
            scratch: std::ptr::null_mut(),
            tick: clock::now(),
            cursor: &self.cursor,
            device_tag: Record::pack_tag(SpanKind::Thunk, 0, DEVICE),
            open_spans: self.open_spans.as_ptr(),
            counters: self.counters.as_ptr(),
            interrupt_flag: &interrupt_flag,
            safepoint: Self::handle_safepoint,
            context: std::ptr::from_mut(self).cast(),
            workers: &ReverseOrderWorkers,
        };
        // SAFETY: the generated steps stay within the arena and the tables, and use no scratch.
        let outcome = unsafe { code.run_compiled_loop(0, &mut frame) };
        self.drain_records();
        assert!(
            self.records
                .last()
                .is_none_or(|last| last.end == frame.tick)
        );
        outcome
    }

    fn list_open_thunks(&self) -> Vec<usize> {
        (0..TABLE_LEN)
            .filter(|&thunk| self.open_spans[thunk].load(Relaxed) != 0)
            .collect()
    }

    /// Asserts that the records match `expected`, with equal ticks wherever no clock read
    /// intervenes.
    fn assert_trace(&self, expected: &Trace, context: &str) {
        let counters: Vec<u64> = self
            .counters
            .iter()
            .map(|counter| counter.load(Relaxed))
            .collect();
        assert!(
            counters == expected.counters,
            "counters differ for {context}"
        );
        assert_eq!(self.records.len(), expected.spans.len(), "{context}");
        let mut ticks = std::collections::BTreeMap::new();
        for (record, &(kind, thunk, arg, reads)) in self.records.iter().zip(&expected.spans) {
            assert_eq!(
                *record,
                Record::new(kind, thunk, DEVICE, record.start, record.end, arg),
                "{context}"
            );
            for (read, tick) in reads.into_iter().zip([record.start, record.end]) {
                assert_eq!(*ticks.entry(read).or_insert(tick), tick, "{context}");
            }
        }
        assert!(ticks.values().is_sorted(), "{context}");
    }
}

fn check_against_reference(
    loop_generator: &mut LoopGenerator,
    steps: &[Step],
    arena_offset: usize,
    context: &str,
) {
    let bytes: Vec<u8> = std::iter::repeat_with(|| loop_generator.rng.u8(..))
        .take(ARENA_BYTES)
        .collect();
    let trace = Trace {
        spans: Vec::new(),
        counters: vec![0; TABLE_LEN],
    };
    let mut reference = ReferenceInterpreter {
        kernels: &loop_generator.kernels,
        arena: Arena::from_bytes(&bytes),
        trace,
        clock_reads: 0,
    };
    reference.run_steps(steps);
    for &target in Target::list_available() {
        let (mut runtime, mut arena, context) = (
            MockRuntime {
                arena_offset,
                ..MockRuntime::new(None)
            },
            Arena::from_bytes(&bytes),
            format!("{context} on {target:?}"),
        );
        assert_eq!(
            runtime.compile_and_run(target, &loop_generator.kernels, steps, &mut arena),
            LoopOutcome::Finished
        );
        assert_eq!(
            arena.find_first_difference(&mut reference.arena),
            None,
            "{context}"
        );
        runtime.assert_trace(&reference.trace, &context);
        assert_eq!(runtime.list_open_thunks(), [0; 0], "{context}");
    }
}

#[test]
fn random_compiled_loops_match_the_reference() {
    for seed in get_seed_range(200) {
        let mut loop_generator = LoopGenerator::new(seed);
        let steps = loop_generator.generate_steps(seed % 3 == 0, 3);
        // Offsets of 2³⁰ or more are not encoded as displacements. One arena offset puts that
        // boundary among the values.
        let arena_offset = [0, 0, 0, (1 << 30) - 24, 5 << 30][seed as usize % 5];
        check_against_reference(
            &mut loop_generator,
            &steps,
            arena_offset,
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_thread_buffer() {
    let mut loop_generator = LoopGenerator::new(0);
    let mut steps = vec![loop_generator.create_step(
        true,
        StepOp::Copy {
            from: 0,
            to: 8,
            bytes: 4,
        },
    )];
    for _ in 0..MAX_OVERRUN_RECORDS / 2 + 20 {
        let counters = loop_generator.allocate_counters(2);
        steps = vec![loop_generator.create_step(
            true,
            StepOp::While {
                predicate: 0,
                trip_count: Some(1),
                condition: Vec::new(),
                body: steps,
                first_counter: counters,
            },
        )];
    }
    check_against_reference(&mut loop_generator, &steps, 0, "deep nesting");
}

#[test]
fn infinite_loop_stops_at_safepoint_and_leaves_spans_open() {
    for (&target, has_span) in Target::list_available()
        .iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        let mut loop_generator = LoopGenerator::new(0);
        let advance = loop_generator.add_scalar_kernel(4, (4, Element::I32), |generator, value| {
            generator.binary_imm(Binary::Add, value, 1)
        });
        let body = vec![loop_generator.create_step(has_span, advance)];
        let infinite_loop = loop_generator.create_step(
            has_span,
            StepOp::While {
                predicate: 0,
                trip_count: None,
                condition: Vec::new(),
                body,
                first_counter: 0,
            },
        );
        let steps = [loop_generator.create_step(
            true,
            StepOp::Call {
                steps: vec![infinite_loop],
            },
        )];
        let (mut runtime, mut arena) = (
            MockRuntime::new(Some(6)),
            Arena::from_bytes(&[0; ARENA_BYTES]),
        );
        arena.as_bytes_mut()[0] = 1;
        assert_eq!(
            runtime.compile_and_run(target, &loop_generator.kernels, &steps, &mut arena),
            LoopOutcome::Stopped
        );
        let (expected_safepoints, expected_open, trips) = if has_span {
            ([2, 1, 0, 0, 0, 0], vec![1, 2], 3)
        } else {
            ([2, 1, 1, 1, 1, 1], vec![2], 5)
        };
        assert_eq!(
            (&runtime.safepoint_thunks[..], runtime.list_open_thunks()),
            (&expected_safepoints.map(ThunkId::new)[..], expected_open)
        );
        assert_eq!(
            (arena.as_bytes_mut()[4], runtime.counters[1].load(Relaxed)),
            (trips, trips.into())
        );
    }
}
