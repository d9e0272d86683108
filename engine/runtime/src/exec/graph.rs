//! Runs a sequence in dependency order. The task that enters it runs ready thunks one by one, and
//! spawns a helper task only before an expensive thunk or a wait.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use thunkscope_model::{SequenceId, ThunkId};
use thunkscope_recorder::{NO_THUNK, Record, SpanKind};

use super::{ExecResult, ExecutionTask, Worker, spawn_task};
use crate::execution_control::Halt;
use crate::plan::{GraphPlan, SequencePlan};
use crate::shared::SessionState;
use crate::sync::{Mutex, Waiters};

/// Ordered by position, so that the ready thunk that is earliest in XLA's schedule runs first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReadyNode {
    position: u32,
    ready_since: u64,
    /// The predecessor that finished last.
    last_predecessor: ThunkId,
}

struct GraphState {
    unfinished_predecessors: Vec<u32>,
    ready: BinaryHeap<Reverse<ReadyNode>>,
    /// The number of helper tasks, started or queued.
    helper_count: u32,
    is_helper_queued: bool,
    parent_waiters: Waiters,
}

struct GraphRun {
    sequence: SequenceId,
    start_ticks: u64,
    state: Mutex<GraphState>,
}

fn get_graph_plan(shared: &SessionState, sequence: SequenceId) -> &GraphPlan {
    match &shared.executable.plan.sequences[sequence] {
        SequencePlan::Graph(graph) | SequencePlan::SerialUnlessWaiting { graph, .. } => graph,
        _ => unreachable!("only a sequence with a graph is run as one"),
    }
}

/// Wakes the parent task when the last helper has ended, even by a panic.
struct HelperGuard(Arc<GraphRun>);

impl Drop for HelperGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.helper_count -= 1;
        let parent_waiters = if state.helper_count == 0 {
            state.parent_waiters.take()
        } else {
            Waiters::default()
        };
        drop(state);
        parent_waiters.wake();
    }
}

impl GraphRun {
    /// Queues one more task if any node is ready. The task borrows its stream only once a worker
    /// starts it; at the stream cap it exits immediately and leaves the work to the existing tasks.
    fn spawn_helper(self: &Arc<Self>, shared: &Arc<SessionState>, device: u16) {
        let mut state = self.state.lock();
        if state.ready.is_empty() || state.is_helper_queued {
            return;
        }
        state.is_helper_queued = true;
        state.helper_count += 1;
        drop(state);
        let helper = HelperGuard(Arc::clone(self));
        spawn_task(shared, device, move |task| {
            Box::pin(async move {
                let run = &helper.0;
                let first = {
                    let mut state = run.state.lock();
                    state.is_helper_queued = false;
                    state.ready.peek().map(|first| {
                        get_graph_plan(task.shared, run.sequence).nodes[first.0.position as usize]
                            .thunk
                    })
                };
                let Some(stream) =
                    first.and_then(|first| task.try_borrow_parallel_stream(Some(first)))
                else {
                    return Ok(());
                };
                task.switch_stream(&stream);
                let result = task.run_ready_nodes(run).await;
                task.release_stream(stream);
                result
            })
        });
    }
}

impl ExecutionTask<'_> {
    pub(super) async fn run_graph(&mut self, sequence: SequenceId) -> ExecResult {
        let nodes = &get_graph_plan(self.shared, sequence).nodes;
        let sources = (0..)
            .zip(nodes)
            .filter(|(_, node)| node.predecessor_count == 0);
        let ready: BinaryHeap<_> = sources
            .map(|(position, _)| {
                Reverse(ReadyNode {
                    position,
                    ready_since: self.timestamp,
                    last_predecessor: NO_THUNK,
                })
            })
            .collect();
        self.state
            .ready_count
            .fetch_add(ready.len() as u32, Ordering::Relaxed);
        let unfinished_predecessors = nodes.iter().map(|node| node.predecessor_count).collect();
        let state = GraphState {
            unfinished_predecessors,
            ready,
            helper_count: 0,
            is_helper_queued: false,
            parent_waiters: Waiters::default(),
        };
        let run = Arc::new(GraphRun {
            sequence,
            start_ticks: self.timestamp,
            state: Mutex::new(state),
        });
        let result = self.run_ready_nodes(&run).await;
        let join_helpers = poll_fn(|context| {
            let mut state = run.state.lock();
            if state.helper_count == 0 {
                return Poll::Ready(());
            }
            state.parent_waiters.register_waker(Some(context.waker()));
            Poll::Pending
        });
        join_helpers.await;
        self.advance_timestamp();
        if self.shared.control.is_halted() {
            Err(Halt)
        } else {
            result
        }
    }

    async fn run_ready_nodes(&mut self, run: &Arc<GraphRun>) -> ExecResult {
        let (shared, device) = (self.shared, self.device);
        let nodes = &get_graph_plan(shared, run.sequence).nodes;
        let mut finished: Option<usize> = None;
        loop {
            let next = {
                let mut state = run.state.lock();
                for (done, &position) in finished
                    .iter()
                    .flat_map(|&done| nodes[done].successors.iter().map(move |next| (done, next)))
                {
                    state.unfinished_predecessors[position as usize] -= 1;
                    if state.unfinished_predecessors[position as usize] == 0 {
                        state.ready.push(Reverse(ReadyNode {
                            position,
                            ready_since: self.timestamp,
                            last_predecessor: nodes[done].thunk,
                        }));
                        self.state.ready_count.fetch_add(1, Ordering::Relaxed);
                    }
                }
                state.ready.pop()
            };
            let Some(Reverse(ready)) = next else {
                return Ok(());
            };
            let node = &nodes[ready.position as usize];
            let ready_count = self.state.ready_count.fetch_sub(1, Ordering::Relaxed);
            self.timestamp = self.timestamp.max(ready.ready_since);
            if self.has_span(node.thunk) {
                self.record_wait_spans(node.thunk, run.start_ticks, ready, ready_count);
            }
            if node.is_expensive && shared.executable.options.threads > 1 {
                run.spawn_helper(shared, device);
            }
            let mut work = pin!(self.run_item(node.item));
            let work = poll_fn(|context| {
                let polled = work.as_mut().poll(context);
                if polled.is_pending() {
                    run.spawn_helper(shared, device);
                }
                polled
            });
            work.await?;
            finished = Some(ready.position as usize);
        }
    }

    fn record_wait_spans(
        &self,
        thunk: ThunkId,
        start_ticks: u64,
        ready: ReadyNode,
        ready_count: u32,
    ) {
        if ready.last_predecessor != NO_THUNK {
            Worker::with_current(|worker| {
                worker.push_record(Record::new(
                    SpanKind::Blocked,
                    thunk,
                    self.device,
                    start_ticks,
                    ready.ready_since,
                    ready.last_predecessor.raw().into(),
                ))
            });
        }
        if ready.ready_since < self.timestamp {
            self.record_span(
                SpanKind::Ready,
                thunk,
                ready.ready_since,
                ready_count.into(),
            );
        }
    }
}
