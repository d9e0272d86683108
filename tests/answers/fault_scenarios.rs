//! Programs with known sleeps, whose critical path and waits must match the injected delays.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_engine::recorder::clock::Timebase;
use thunkscope_engine::recorder::{
    INFEED, InputOrigin, OUTFEED, Outcome, Recorder, RunSetup, ThunkId,
};
use thunkscope_engine::runtime::{
    CompileOptions, Cpu, Executable, Handle, RunOptions, Session, StreamPool,
};
use thunkscope_engine::thunks::{CustomCall, CustomError, CustomThunk, Program, Registry};
use thunkscope_traces::analysis::get_analysis;
use thunkscope_traces::analysis::{Cause, FindingKind};
use thunkscope_traces::{Retention, Snapshot, Store};

/// Far enough apart that a busy machine does not change which is longer.
const SHORT: Duration = Duration::from_millis(10);
const LONG: Duration = Duration::from_millis(150);

/// Sleeps for the duration that the function returns for the device.
struct Sleep(fn(u16) -> Duration);

impl CustomThunk for Sleep {
    fn kind(&self) -> &str {
        "sleep"
    }

    fn execute(&self, call: CustomCall<'_>) -> Result<(), CustomError> {
        sleep(self.0(call.device));
        Ok(())
    }
}

struct FaultScenario {
    /// `short(x)`, `long(x)` and `long_on_rank_1(x)` stand for custom calls that sleep.
    hlo: &'static str,
    /// The only two values that share bytes.
    aliased_values: Option<[&'static str; 2]>,
    threads: usize,
    options: RunOptions,
    max_streams: Option<u32>,
    /// Starts the host endpoints of the queues.
    start_host_endpoints: fn(&Handle),
}

impl FaultScenario {
    fn new(hlo: &'static str) -> Self {
        Self {
            hlo,
            aliased_values: None,
            threads: 4,
            options: RunOptions::default(),
            max_streams: None,
            start_host_endpoints: |_| {},
        }
    }

    fn build_program(&self) -> Program {
        let mut registry = Registry::default();
        registry.register("short", |_| Ok(Sleep(|_| SHORT)));
        registry.register("long", |_| Ok(Sleep(|_| LONG)));
        registry.register("long_on_rank_1", |_| {
            Ok(Sleep(|rank| if rank == 1 { LONG } else { SHORT }))
        });
        let expand = |line: &str| {
            let call = ["short", "long", "long_on_rank_1"]
                .into_iter()
                .find_map(|name| Some((name, line.split_once(&format!(" {name}("))?)));
            call.map_or(line.into(), |(name, (result, operands))| {
                format!("{result} custom-call({operands}, custom_call_target=\"{name}\"")
            })
        };
        let hlo = self.hlo.lines().map(expand).collect::<Vec<_>>().join("\n");
        let mut parts = thunkscope_engine::load_text(&hlo, None, &registry)
            .unwrap()
            .to_parts();
        parts.remove_reuse();
        if let Some(names) = self.aliased_values {
            let [first, second] = names.map(|name| {
                parts
                    .values
                    .iter()
                    .position(|value| value.name == name)
                    .unwrap()
            });
            parts.values[second].slice = parts.values[first].slice;
        }
        Program::new(parts).unwrap()
    }

    fn run(self) -> ScenarioResult {
        let program = self.build_program();
        let setup = RunSetup {
            timebase: Timebase::starting_now(),
            device: "cpu".into(),
            device_timed: false,
            workers: self.threads as u32,
            inputs: InputOrigin::default(),
            open_loops: false,
            traced: true,
            queue_capacity: self.options.queue_capacity.map(|capacity| capacity as u32),
            max_streams: self.max_streams,
            load_s: 0.0,
        };
        let store = Store::new(Arc::clone(program.info()), setup, None, Retention::REPORT);
        let recorder = Arc::new(Recorder::new(Box::new(store.sink())).unwrap());
        let options = CompileOptions {
            threads: self.threads,
            ..CompileOptions::default()
        };
        let executable = Executable::compile(program, &Cpu, options).unwrap();
        let run = RunOptions {
            borrower: Some(StreamPool::new(self.max_streams.map(|cap| cap as usize))),
            ..self.options
        };
        let mut session = Session::new(executable, run, Some(recorder)).unwrap();
        (self.start_host_endpoints)(&session.handle());
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
        ScenarioResult(store.snapshot())
    }
}

struct ScenarioResult(Snapshot);

impl ScenarioResult {
    fn get_thunk_name(&self, thunk: ThunkId) -> &str {
        &self.0.program().thunks[thunk].name
    }

    /// The critical path, without the copies and arithmetic that loops need.
    fn get_critical_path(&self) -> Vec<&str> {
        let steps = get_analysis(&self.0).critical_path.steps.iter();
        steps
            .filter(|step| {
                step.ns >= SHORT.as_nanos() as f64 / 2.0
                    && !self.get_thunk_name(step.thunk).contains("copy")
            })
            .map(|step| self.get_thunk_name(step.thunk))
            .collect()
    }

    /// The cause of a thunk's wait, and its last blocker.
    fn get_wait(&self, name: &str) -> (Option<Cause>, Option<&str>) {
        let id = self
            .0
            .program()
            .thunks
            .iter()
            .position(|thunk| thunk.name == name)
            .expect(name);
        let wait = get_analysis(&self.0).thunks[id].wait.as_ref().unwrap();
        (
            wait.cause,
            wait.last_blocker.map(|edge| self.get_thunk_name(edge.from)),
        )
    }

    fn get_finding_kinds(&self) -> Vec<FindingKind> {
        get_analysis(&self.0)
            .findings
            .iter()
            .map(|finding| finding.kind)
            .collect()
    }
}

#[test]
fn critical_path_enters_the_loop_and_branch_with_long_sleeps() {
    let result = FaultScenario::new(
        "
        taken {
          x = f32[] parameter(0)
          ROOT in_branch = f32[] long(x)
        }
        untaken {
          x = f32[] parameter(0)
          ROOT never = f32[] long(x)
        }
        test {
          carry = (s32[], f32[]) parameter(0)
          i = s32[] get-tuple-element(carry), index=0
          two = s32[] constant(2)
          ROOT more = pred[] compare(i, two), direction=LT
        }
        body {
          carry = (s32[], f32[]) parameter(0)
          i = s32[] get-tuple-element(carry), index=0
          x = f32[] get-tuple-element(carry), index=1
          one = s32[] constant(1)
          yes = pred[] constant(true)
          next = s32[] add(i, one)
          beside_branch = f32[] short(x)
          choice = f32[] conditional(yes, x, x), true_computation=taken, false_computation=untaken
          joined = f32[] short(beside_branch, choice)
          ROOT out = (s32[], f32[]) tuple(next, joined)
        }
        ENTRY main {
          zero = s32[] constant(0)
          x = f32[] constant(0)
          beside_loop = f32[] long(x)
          first = f32[] short(x)
          start = (s32[], f32[]) tuple(zero, first)
          loop = (s32[], f32[]) while(start), condition=test, body=body
          y = f32[] get-tuple-element(loop), index=1
          ROOT last = f32[] short(beside_loop, y)
        }",
    )
    .run();
    assert_eq!(
        result.get_critical_path(),
        ["first", "loop", "choice", "in_branch", "joined", "last"]
    );
    assert_eq!(
        result.get_wait("joined"),
        (Some(Cause::Data), Some("choice"))
    );
    assert_eq!(result.get_wait("last"), (Some(Cause::Data), Some("loop")));
}

const TWO_CHAINS: &str = "
    HloModule chains, is_scheduled=true
    ENTRY main {
      x = f32[] constant(0)
      a1 = f32[] long(x)
      a2 = f32[] short(a1)
      b1 = f32[] long(x)
      b2 = f32[] short(b1)
      ROOT both = (f32[], f32[]) tuple(a2, b2)
    }";

#[test]
fn a_shared_buffer_serializes_independent_sleeps() {
    let result = FaultScenario {
        aliased_values: Some(["a1", "b1"]),
        ..FaultScenario::new(TWO_CHAINS)
    }
    .run();
    assert_eq!(result.get_critical_path(), ["a1", "a2", "b1", "b2"]);
    assert_eq!(result.get_wait("b1"), (Some(Cause::Reuse), Some("a2")));
    // The buffers are not XLA's, and XLA would run four thunks serially with any buffers.
    assert_eq!(result.get_finding_kinds(), []);
    let conflict = &get_analysis(&result.0).conflicts[0];
    assert!(conflict.added_ns >= (LONG + SHORT).as_nanos() as f64 * 0.99);
    assert!(
        conflict
            .description
            .contains("a1 (f32[]) and b1 (f32[]) are unrelated but share bytes 0..4"),
        "{conflict:?}"
    );
}

#[test]
fn with_one_worker_the_second_chain_waits_for_it() {
    let result = FaultScenario {
        threads: 1,
        ..FaultScenario::new(TWO_CHAINS)
    }
    .run();
    assert_eq!(result.get_wait("b1"), (Some(Cause::Worker), None));
    assert_eq!(result.get_wait("b2"), (Some(Cause::Data), Some("b1")));
    assert_eq!(result.get_critical_path().len(), 2);
}

#[test]
fn a_late_feeder_starves_the_infeed_and_its_token_blocks_the_outfeed() {
    let hlo = "
        ENTRY main {
          x = f32[] constant(0)
          start = token[] after-all()
          take = (f32[], token[]) infeed(start)
          taken = token[] get-tuple-element(take), index=1
          value = f32[] short(x)
          ROOT give = token[] outfeed(value, taken), outfeed_shape=f32[]
        }";
    let start_host_endpoints = |handle: &Handle| {
        let mut feeder = handle.feeder(0).unwrap();
        std::thread::spawn(move || {
            sleep(2 * LONG);
            feeder
                .send(&[(&Literal::zeros(ElementType::F32, &[])).into()])
                .unwrap()
        });
    };
    let result = FaultScenario {
        start_host_endpoints,
        ..FaultScenario::new(hlo)
    }
    .run();
    assert_eq!(
        result.get_wait("take"),
        (Some(Cause::EmptyQueue { queue: INFEED }), None)
    );
    assert_eq!(result.get_wait("give"), (Some(Cause::Token), Some("take")));
    assert_eq!(result.get_critical_path()[0], "take");
    assert_eq!(result.get_finding_kinds(), [FindingKind::QueueStarved]);
}

#[test]
fn a_late_drainer_backs_up_the_outfeed() {
    let hlo = "
        ENTRY main {
          x = f32[] constant(0)
          start = token[] after-all()
          fits = token[] outfeed(x, start), outfeed_shape=f32[]
          ROOT overflows = token[] outfeed(x, fits), outfeed_shape=f32[]
        }";
    let start_host_endpoints = |handle: &Handle| {
        let mut drainer = handle.drainer(0).unwrap();
        std::thread::spawn(move || {
            sleep(2 * LONG);
            drainer.receive().unwrap();
        });
    };
    let options = RunOptions {
        queue_capacity: Some(1),
        ..RunOptions::default()
    };
    let result = FaultScenario {
        start_host_endpoints,
        options,
        ..FaultScenario::new(hlo)
    }
    .run();
    assert_eq!(
        result.get_wait("overflows").0,
        Some(Cause::FullQueue { queue: OUTFEED })
    );
    assert_eq!(result.get_finding_kinds(), [FindingKind::QueueBackedUp]);
}

#[test]
fn a_slow_rank_delays_one_collective_and_the_communicator_the_next() {
    let result = FaultScenario::new(
        "
        HloModule ranks, is_scheduled=true, replica_count=2
        sum {
          a = f32[] parameter(0)
          b = f32[] parameter(1)
          ROOT c = f32[] add(a, b)
        }
        ENTRY main {
          x = f32[] constant(0)
          work = f32[] long_on_rank_1(x)
          first = f32[] all-reduce(work), replica_groups={}, to_apply=sum
          second = f32[] all-reduce(x), replica_groups={}, to_apply=sum
          ROOT both = (f32[], f32[]) tuple(first, second)
        }",
    )
    .run();
    assert_eq!(
        result.get_wait("first"),
        (Some(Cause::Rank { last: 1 }), Some("work"))
    );
    assert_eq!(
        result.get_wait("second"),
        (Some(Cause::Communicator), Some("first"))
    );
    assert_eq!(result.get_finding_kinds(), [FindingKind::Straggler]);
}

#[test]
fn at_the_cap_a_second_async_operation_waits_for_a_stream() {
    let hlo = "
        HloModule streams, is_scheduled=true
        slow {
          x = f32[] parameter(0)
          ROOT holder = f32[] long(x)
        }
        quick {
          x = f32[] parameter(0)
          ROOT follower = f32[] short(x)
        }
        ENTRY main {
          x = f32[] constant(0)
          start1 = ((f32[]), f32[], s32[]) async-start(x), calls=slow
          start2 = ((f32[]), f32[], s32[]) async-start(x), calls=quick
          done1 = f32[] async-done(start1)
          done2 = f32[] async-done(start2)
          ROOT both = (f32[], f32[]) tuple(done1, done2)
        }";
    let [capped, uncontended] = [2, 3].map(|cap| {
        let max_streams = Some(cap);
        FaultScenario {
            max_streams,
            ..FaultScenario::new(hlo)
        }
        .run()
    });
    assert_eq!(capped.get_wait("start2").0, Some(Cause::Stream));
    assert!(
        capped
            .get_finding_kinds()
            .contains(&FindingKind::StreamStarved)
    );
    assert!(
        !uncontended
            .get_finding_kinds()
            .contains(&FindingKind::StreamStarved)
    );
}
