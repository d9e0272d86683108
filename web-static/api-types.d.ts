// Generated from the Rust types by `UPDATE_TYPES=1 cargo test -p thunkscope-web`.

export as namespace Api;

export type AllocationId = number;

export type AllocationInfo = { size: number, kind: AllocationKind, };

export type AllocationKind = "parameter" | "output" | "constant" | "temporary";

/**
 * All analysis results for one program. Lists other than `thunks` have the most important entry
 * first.
 */
export type Analysis = { 
/**
 * The source of the times that weight the critical path, conflicts, what-ifs, lines and
 * scopes.
 */
basis: TimeSource, findings: Array<Finding>, thunks: Array<ThunkAnalysis>, 
/**
 * The counted loops that an unfinished run is in, outermost first.
 */
loop_progress: Array<LoopProgress>, critical_path: CriticalPath, 
/**
 * At most [`Analysis::MAX_CONFLICTS`]; `conflict_totals` covers them all.
 */
conflicts: Array<Conflict>, conflict_totals: Array<ConflictTotal>, what_if: Array<WhatIf>, loops: Array<LoopSummary>, branches: Array<BranchSummary>, lines: Array<LineTime>, scopes: Array<ScopeTime>, memory: MemoryPeak, xla_profile: ProfileMatch | null, };

export type Blocker = { thunk: ThunkId, reason: EdgeReason | null, 
/**
 * A description of the edge.
 */
description: string, 
/**
 * Absent if that span is not retained.
 */
span: LaneSpan | null, };

/**
 * The `arg` of a stream borrow or of the wait for one.
 */
export type BorrowInfo = { 
/**
 * Counts from zero on each device.
 */
stream: number, priority: Priority, purpose: StreamPurpose, };

/**
 * One branch, chosen `length` times in a row.
 */
export type BranchRun = { branch: number, length: number, };

export type BranchShare = { 
/**
 * The HLO computation.
 */
name: string, count: number, share: number, mean_ns: number | null, 
/**
 * The bytes copied in one execution.
 */
copied_bytes: number, 
/**
 * How often the branch was taken in each pixel of the window; an aggregate is distributed
 * evenly over its pixels.
 */
strip: Array<number>, };

/**
 * A conditional. Counts are totals, and all zero if there was no run.
 */
export type BranchSummary = { thunk: ThunkId, name: string, counts: number[], out_of_range: number, 
/**
 * The fraction of executions that take a different branch than the previous one; `None`
 * without spans.
 */
flip_rate: number | null, 
/**
 * The mean time of one execution of each branch, measured by this engine.
 */
mean_ns: Array<number | null>, 
/**
 * For one execution of each branch.
 */
copied_bytes: Array<number>, };

/**
 * One conditional. A list holds the 200 most frequently executed.
 */
export type BranchView = { thunk: ThunkId, name: string, source: string | null, choices: number, branches: Array<BranchShare>, out_of_range: number, 
/**
 * Absent if the conditional has no spans; so are the branch runs.
 */
flip_rate: number | null, first: Array<BranchRun>, 
/**
 * Oldest first.
 */
latest: Array<BranchRun>, };

/**
 * Pauses before `thunk`, or, with `branch`, when that conditional has chosen that branch.
 */
export type Breakpoint = { thunk: ThunkId, branch: number | null, };

/**
 * A summary of a value's current contents.
 */
export type BufferSummary = { shape: string, 
/**
 * Over the elements that are not NaN, as text because JSON has no infinity.
 */
min: string | null, max: string | null, nan_count: number, 
/**
 * The first elements, in logical order.
 */
first: Array<string>, };

export type BufferView = { 
/**
 * The argument for [`thunkscope_recorder::Control::inspect_buffer`].
 */
value: ValueId, info: ValueInfo, read: boolean, written: boolean, };

export type Cause = { "on": "data" } | { "on": "reuse" } | { "on": "token" } | { "on": "communicator" } | { "on": "empty-queue", queue: QueueId, } | { "on": "full-queue", queue: QueueId, } | { "on": "stream" } | { "on": "rank", last: number, } | { "on": "async" } | { "on": "worker" };

/**
 * A side that lacks the row has no value.
 */
export type Change = { metric: string, unit: Unit, basis: TimeSource, before: number | null, after: number | null, };

export type Command = { "do": "pause" } | { "do": "step" } | { "do": "resume" } | { "do": "stop" } | { "do": "set-breakpoints", breakpoints: Array<Breakpoint>, } | { "do": "set-infeed-rate", per_second: number | null, } | { "do": "pick", module: string, };

export type CommandBufferOrigin = "dump" | "default-rule";

/**
 * An edge that is not a data dependency.
 */
export type Conflict = { 
/**
 * The thunk that waits.
 */
thunk: ThunkId, edge: Edge, 
/**
 * This edge's share of the time that all conflicts with its reason add to the critical path.
 */
added_ns: number, 
/**
 * How long the edge delays `thunk` after its inputs are ready, on or off the critical path.
 */
delay_ns: number, 
/**
 * Text that names both thunks and the values, bytes or resource that they share.
 */
description: string, };

export type ConflictRow = { conflict: Conflict, earlier_name: string, earlier_source: string | null, later_name: string, later_source: string | null, 
/**
 * `4.0 KiB at 128 in allocation 7`, `token` or `communicator`.
 */
shared: string, };

export type ConflictTotal = { reason: EdgeReason, edges: number, 
/**
 * The reduction of the critical path if these edges are removed.
 */
added_ns: number, };

export type ConflictsView = { totals: Array<ConflictTotal>, 
/**
 * By the time that they add to the critical path.
 */
ranked: Array<ConflictRow>, };

export type ControlState = { breakpoints: Array<Breakpoint>, infeed_rate: number | null, };

export type CriticalPath = { path_ns: number, 
/**
 * The sum of all thunks' times.
 */
work_ns: number, 
/**
 * `work_ns / path_ns`: the maximum speedup from running thunks concurrently.
 */
parallelism: number, 
/**
 * In the program's pre-order, so a loop comes before the steps inside it.
 */
steps: Array<PathStep>, };

/**
 * One entry for each pixel of a window; `None` before anything is known and after the end.
 */
export type DepthSeries = { min: Array<number | null>, max: Array<number | null>, };

export type Diff = { 
/**
 * The programs' names.
 */
before: string, after: string, 
/**
 * Caveats, such as that the inputs were synthetic.
 */
notes: Array<string>, 
/**
 * By scope, and in each the largest change first. Rows with no change are here too.
 */
rows: Array<DiffRow>, };

export type DiffRow = { scope: DiffScope, 
/**
 * `train.py:12`; empty for the program, and for thunks with no location.
 */
source: string, 
/**
 * `loop`, `loop 2` for the second on its line, `cond`, or JAX's name for the operation.
 */
what: string, changes: Array<Change>, };

export type DiffScope = "program" | "loop" | "branch" | "operation";

export type Direction = "infeed" | "outfeed";

/**
 * The count and total duration of a set of spans.
 */
export type DurationSum = { count: number, ns: number, };

/**
 * A thunk must follow thunk `from`.
 */
export type Edge = { from: ThunkId, reason: EdgeReason, 
/**
 * The byte range that both thunks access, for `data` and `reuse`.
 */
bytes: Slice | null, 
/**
 * The values that the earlier and the later thunk store there, or the tokens. Absent for the
 * communicator.
 */
values: [ValueId, ValueId] | null, };

export type EdgeReason = "data" | "token" | "communicator" | "reuse";

export type EdgeView = { 
/**
 * The thunk at the other end.
 */
other: ThunkId, other_name: string, edge: Edge, description: string, 
/**
 * The waits of the later thunk in which the earlier one was the last to finish.
 */
blocked: DurationSum, };

export type Finding = { kind: FindingKind, 
/**
 * One or two sentences: the line, the evidence and what to try.
 */
message: string, 
/**
 * The thunk's name in the HLO.
 */
thunk: string | null, thunk_id: ThunkId | null, 
/**
 * `path/to/file.py:12`.
 */
source: string | null, 
/**
 * The fraction of the run that is affected, from 0 to 1, by which findings are ranked.
 */
share: number, 
/**
 * The source of the evidence.
 */
basis: TimeSource, };

export type FindingKind = "hang" | "refused-transfer" | "dispatch-bound" | "copy-bound" | "host-sync" | "host-callback" | "buffer-reuse" | "communicator-order" | "token-order" | "serial-in-xla" | "queue-starved" | "queue-backed-up" | "stream-starved" | "constant-predicate" | "straggler";

export type Frame = { file: string, line: number, 
/**
 * Empty in dumps that do not name it.
 */
function: string, 
/**
 * The text of the line, if the file was available.
 */
text: string | null, };

export type FrameId = number;

export type HistogramBucket = { from_ns: number, to_ns: number, count: number, };

export type Hold = { held: number, at_ns: number, };

/**
 * Where a run's inputs came from.
 */
export type InputOrigin = { 
/**
 * A user-facing label: `inputs.npz`, `XLA's snapshot`, `seeded values`.
 */
label: string, 
/**
 * Whether the inputs are synthetic. Every view and export must say so when they are.
 */
made_up: boolean, };

/**
 * An item of [`Timeline::lanes`], by its indexes.
 */
export type ItemIndex = { lane: number, row: number, item: number, };

export type Iteration = { 
/**
 * Counts from zero in each execution of the loop.
 */
number: number, device: number, start_ns: number, end_ns: number, 
/**
 * Whether every span inside the iteration is retained.
 */
whole: boolean, };

/**
 * An individual span and the track group that it is drawn in.
 */
export type LaneSpan = { 
/**
 * A [`TrackGroup::key`].
 */
lane: string, item: TimelineItem, 
/**
 * As [`crate::labels::format_item_label`] gives it.
 */
label: string, };

export type LineTime = { 
/**
 * Absent for the thunks that have no location.
 */
frame: FrameId | null, 
/**
 * `train.py:12`.
 */
source: string, ns: number, 
/**
 * The fraction of all work.
 */
share: number, thunks: number, costliest: ThunkId, 
/**
 * `ns` includes part of a fusion that was divided among its lines by estimated cost.
 */
is_estimate: boolean, };

/**
 * From the end of a blocker or an enqueue, to the start of the thunk or the dequeue.
 */
export type Link = { from: ItemIndex, to: ItemIndex, 
/**
 * The edge's reason; absent for a transfer.
 */
reason: EdgeReason | null, };

export type LoopProgress = { thunk: ThunkId, 
/**
 * Counts from 1 in the loop's current execution.
 */
iteration: number, bound: TripBound, message: string, };

/**
 * A while loop. Per-iteration metrics include nested loops, and branches weighted by their
 * frequency.
 */
export type LoopSummary = { thunk: ThunkId, 
/**
 * Total iterations, or one execution's `known_trip_count` if there was no run.
 */
iterations: number | null, trips_per_execution: number | null, thunks_per_iteration: number, bytes_per_iteration: number, copied_bytes_per_iteration: number, flops_per_iteration: number, 
/**
 * The number of XLA:GPU host synchronisations.
 */
syncs_per_iteration: number, 
/**
 * Measured by this engine.
 */
ns_per_iteration: number | null, 
/**
 * XLA:CPU compiles it into one kernel.
 */
one_kernel: boolean, };

/**
 * One while.
 */
export type LoopView = { thunk: ThunkId, name: string, source: string | null, executions: number, trips: number, 
/**
 * The minimum and maximum trips of one execution.
 */
trip_range: [number, number] | null, 
/**
 * The mean duration of one iteration.
 */
mean_ns: number | null, p50_ns: number | null, p99_ns: number | null, slowest: Array<Iteration>, summary: LoopSummary | null, };

/**
 * The point in XLA's schedule with the most live bytes.
 */
export type MemoryPeak = { allocated_bytes: number, peak_bytes: number, thunk: ThunkId | null, 
/**
 * One value for each buffer that is live at the peak, largest first.
 */
values: Array<ValueId>, };

/**
 * One module of a dump.
 */
export type ModuleEntry = { 
/**
 * The name that `--module` and [`Workbench::select_module`] take.
 */
name: string, 
/**
 * The size of its HLO text.
 */
bytes: number, 
/**
 * Whether this module is being loaded or shown.
 */
current: boolean, };

export type OpenSpan = { thunk: ThunkId, device: number, start_ns: number, };

export type OpenWait = { thunk: ThunkId | null, device: number, start_ns: number, cause: WaitCause, };

export type Outcome = { "kind": "done" } | { "kind": "failed", message: string, thunk: ThunkId | null, } | { "kind": "deadlocked", message: string, thunk: ThunkId | null, } | { "kind": "timed-out", message: string, thunk: ThunkId | null, } | { "kind": "stopped", message: string, thunk: ThunkId | null, };

/**
 * The first screen. Lists hold only the top entries, and queues have no transfer log.
 */
export type Overview = { status: Status, window: TimeWindow, findings: Array<Finding>, 
/**
 * Sorted by self time.
 */
costliest: Array<ThunkRow>, queues: Array<QueueView>, branches: Array<BranchView>, conflicts: ConflictsView, streams: StreamsView, 
/**
 * Spans per second, for each pixel.
 */
span_rate: Array<number>, };

export type PackedHead = { 
/**
 * The timeline without the rows of its track groups.
 */
timeline: Timeline, 
/**
 * For each track group, the number of items in each row.
 */
rows: Array<Array<number>>, 
/**
 * The span kinds, indexed by discriminant.
 */
kinds: Array<SpanKind>, };

export type PathStep = { thunk: ThunkId, 
/**
 * The number of enclosing steps.
 */
depth: number, 
/**
 * The step's contribution to the path, including nested steps.
 */
ns: number, 
/**
 * The reason of the edge from the previous step in the same sequence.
 */
reason: EdgeReason | null, };

/**
 * The run is paused before `thunk`.
 */
export type Pause = { thunk: ThunkId, device: number, 
/**
 * The breakpoint that caused the pause, if any.
 */
breakpoint: Breakpoint | null, };

export type Phase = "empty" | "running" | "paused" | "hung" | "finished" | "failed";

export type Platform = "cpu" | "gpu";

export type Priority = "lowest" | "default" | "highest";

/**
 * How much of XLA's profile belongs to this program.
 */
export type ProfileMatch = { matched: number, 
/**
 * Thunks that XLA's profiler could have seen: those that ran, outside small loops.
 */
thunks: number, 
/**
 * Names in the profile that no thunk has.
 */
unknown: number, 
/**
 * Whether enough thunks matched for the analysis to use the profile's times.
 */
used: boolean, };

export type ProgramInfo = { name: string, compiled_for: Platform, 
/**
 * Whether this engine computed the schedule and the buffer assignment, because the HLO lacked
 * XLA's.
 */
own_schedule: boolean, 
/**
 * Whether buffer reuse was removed, so that no value aliases an unrelated one.
 */
no_reuse: boolean, devices: number, 
/**
 * In pre-order: a thunk, then all that is nested in it, then its next sibling.
 */
thunks: Array<ThunkInfo>, 
/**
 * The first is the entry sequence.
 */
sequences: Array<SequenceInfo>, allocations: Array<AllocationInfo>, values: Array<ValueInfo>, frames: Array<Frame>, 
/**
 * The infeed and the outfeed. Each device has one of each.
 */
queues: Array<QueueInfo>, 
/**
 * How many [counters](ThunkInfo::counters) each device keeps.
 */
counters: number, 
/**
 * The origin of [`ThunkInfo::command_buffer`]. Absent for a program compiled for the CPU.
 */
command_buffer_origin: CommandBufferOrigin | null, };

export type QueueId = number;

/**
 * The program's endpoint of a queue.
 */
export type QueueInfo = { direction: Direction, 
/**
 * Each thunk that uses the queue, with the shape that it transfers.
 */
users: Array<[ThunkId, string]>, };

/**
 * One queue of one device. Queues that the program does not use are left out.
 */
export type QueueView = { queue: QueueId, device: number, 
/**
 * `infeed`, or `infeed 2` among several devices.
 */
name: string, direction: Direction, capacity: number | null, depth: number, max_depth: number, mean_depth: number, series: DepthSeries, enqueued: number, dequeued: number, 
/**
 * Transfers that one run left in the queue, and that were discarded before the next.
 */
dropped: number, 
/**
 * Feeders or drainers that have not finished.
 */
host_ends: number, in_queue_mean_ns: number | null, in_queue_p99_ns: number | null, 
/**
 * The consumer's waits on an empty queue. A wait in progress is included in the time, but not
 * yet in the count.
 */
starved: DurationSum, 
/**
 * The producer's waits on a full queue.
 */
blocked: DurationSum, 
/**
 * The fraction of the runs' time in which the program waited on this queue, from 0 to 1.
 */
program_wait_share: number, 
/**
 * The current waits on this queue.
 */
waits: Array<OpenWait>, 
/**
 * The first and the latest transfers, by number.
 */
ledger: Array<TransferRow>, refused: Array<RejectedTransfer>, };

export type RejectedTransfer = { number: number, at_ns: number, message: string, };

/**
 * A `jax.named_scope`, with the scopes inside it.
 */
export type ScopeTime = { 
/**
 * `encoder/attention`.
 */
scope: string, ns: number, 
/**
 * The fraction of all work.
 */
share: number, thunks: number, 
/**
 * As in [`LineTime`].
 */
is_estimate: boolean, };

export type SeekDirection = "earlier" | "later";

export type SequenceId = number;

export type SequenceInfo = { 
/**
 * The HLO computation.
 */
name: string, parent: ThunkId | null, 
/**
 * In the order of XLA's schedule.
 */
thunks: Array<ThunkId>, 
/**
 * Why XLA:CPU would run the sequence serially, if it would.
 */
serial_in_xla: SerialReason | null, };

export type SerialReason = "chain" | "few-thunks" | "small-buffers";

export type SessionState = { 
/**
 * The store's id, which differs for each loaded program.
 */
store: number, 
/**
 * Changes when the result of any query may have changed.
 */
revision: number, status: Status, 
/**
 * Absent for a recording.
 */
steering: ControlState | null, };

/**
 * A byte range of an allocation.
 */
export type Slice = { allocation: AllocationId, offset: number, size: number, };

/**
 * Metrics sort in descending order, names and the schedule in ascending order.
 */
export type SortBy = "schedule" | "name" | "count" | "total" | "own" | "p50" | "p99" | "wait";

/**
 * The instructions of a fusion that come from one Python line.
 */
export type SourceShare = { source: FrameId | null, 
/**
 * The `op_name` of the costliest instruction.
 */
op_name: string, 
/**
 * The fraction of the fusion's estimated cost, from 0 to 1.
 */
share: number, };

/**
 * `emitted` is the sum of the others.
 */
export type SpanCounts = { emitted: number, 
/**
 * Spans available individually, here or in the recording that is being written.
 */
kept: number, 
/**
 * Spans that are only in the totals and the summary.
 */
folded: number, 
/**
 * Spans that are counted nowhere, because they were in corrupt chunks of a recording.
 */
lost: number, };

export type SpanDetail = { span: LaneSpan, 
/**
 * The predecessor that finished last before it.
 */
blocker: Blocker | null, 
/**
 * How long it was ready and waited for a worker.
 */
ready_ns: number | null, 
/**
 * An enqueue's dequeue and the reverse; a launch's execution on the device and the reverse.
 */
partner: LaneSpan | null, };

/**
 * How the spans of one kind are named.
 */
export type SpanFormat = { 
/**
 * The template of the name. Exported spans carry it, so its spelling must not change.
 */
name: string, 
/**
 * Replaces `name` in a timeline, where the lane already identifies the kind.
 */
short_name: string | null, 
/**
 * Replaces `name` in a timeline with this noun and the span's argument, or with a count.
 */
noun: string | null, 
/**
 * The template of a suffix for one span that has ended without an error.
 */
detail: string | null, 
/**
 * The subject is a queue, not a thunk.
 */
has_queue_subject: boolean, is_wait: boolean, };

/**
 * The kind of a record, which determines the meaning of its `subject` and `arg`.
 *
 * A thunk never runs twice at once on a device, so a span's parent is the span of its thunk's
 * parent, on the same device, that contains it in time. The discriminants are part of the file
 * format.
 */
export type SpanKind = "thunk" | "iteration" | "run" | "blocked" | "ready" | "queue-wait" | "enqueue" | "dequeue" | "host-wait" | "stream-borrow" | "stream-wait" | "rank-wait" | "rank-transfer" | "device-execution" | "host-copy" | "host-sync" | "paused";

/**
 * Identifies an individual span by the fields of its [`TimelineItem`].
 */
export type SpanRef = { kind: SpanKind, subject: number | null, device: number, start_ns: number, };

export type StageState = { "is": "choosing" } | { "is": "loading", module: string, } | { "is": "load-failed", module: string, message: string, } | { "is": "ready" } & SessionState;

/**
 * One wait in a stalled run.
 */
export type Stall = { device: number, thunk: ThunkId | null, waited_ns: number, 
/**
 * Names the waiter, what it waits for, the duration, and whether the wait can still end.
 */
message: string, 
/**
 * No producer, consumer or rank remains that could end the wait.
 */
hopeless: boolean, };

export type Status = { name: string, phase: Phase, 
/**
 * The file, if this is a recording.
 */
recording: string | null, device: string, devices: number, workers: number, inputs: InputOrigin, 
/**
 * Caveats for the reader: a schedule that is not XLA's, a truncated or corrupt recording.
 */
notices: Array<string>, 
/**
 * The start of the first run or span.
 */
start_ns: number, 
/**
 * The timestamp that the totals describe.
 */
now_ns: number, 
/**
 * The latest known timestamp; later than `now_ns` when an earlier checkpoint is shown.
 */
end_ns: number, 
/**
 * The end of the latest span, which does not advance while the program is paused or hung.
 */
last_span_ns: number, runs_finished: number, 
/**
 * Over about the last second.
 */
runs_per_s: number, spans_per_s: number, last_run_s: number | null, 
/**
 * The start and end of the run in progress, or else of the last one.
 */
latest_run_ns: [number, number] | null, 
/**
 * The outcome of the last run that finished.
 */
outcome: Outcome | null, spans: SpanCounts, pause: Pause | null, 
/**
 * Outermost first on each device.
 */
open: Array<OpenSpan>, waits: Array<OpenWait>, stalls: Array<Stall>, };

export type StreamHolder = { borrow: BorrowInfo, thunk: ThunkId | null, 
/**
 * The thunk's name, or `run`, `feeder` or `drainer`.
 */
name: string, start_ns: number, pending: number, };

/**
 * What a stream is borrowed for.
 */
export type StreamPurpose = "main" | "async" | "chain" | "feeder" | "drainer";

export type StreamTotals = { device: number, stream: number, priority: Priority, purpose: StreamPurpose, 
/**
 * Borrows that have ended.
 */
held: DurationSum, 
/**
 * Waits at the cap on streams that ended with this stream.
 */
waited: DurationSum, };

export type StreamView = { device: number, stream: number, 
/**
 * `stream 1`, or `stream 2.1` among several devices.
 */
name: string, holder: StreamHolder | null, 
/**
 * Over all of `uses`.
 */
held: DurationSum, waited: DurationSum, uses: Array<StreamTotals>, 
/**
 * The fraction of each pixel in which the stream was borrowed, from 0 to 1.
 */
busy: Array<number>, };

export type StreamsView = { cap: number | null, 
/**
 * The peak number of streams borrowed at once on one device.
 */
peak: number, streams: Array<StreamView>, 
/**
 * The current waits at the stream cap.
 */
waits: Array<OpenWait>, };

export type ThunkAnalysis = { 
/**
 * Executions in one run, also for thunks with no spans. Without a run, an unknown trip count
 * is taken as 20 and branches as equally likely.
 */
executions: number, 
/**
 * The thunk's self time plus that of all nested thunks.
 */
work_ns: number, on_critical_path: boolean, 
/**
 * `None` if the thunk has no spans.
 */
wait: WaitSplit | null, 
/**
 * The mean time of one execution in XLA's profile.
 */
xla_mean_ns: number | null, };

export type ThunkDetail = { row: ThunkRow, 
/**
 * With its HLO, bytes and flops.
 */
info: ThunkInfo, 
/**
 * Outermost first.
 */
ancestors: Array<ThunkId>, min_ns: number | null, mean_ns: number | null, max_ns: number | null, 
/**
 * The buckets that are not empty; each is about an eighth wider than the one before.
 */
histogram: Array<HistogramBucket>, first_at_ns: number | null, slowest_at_ns: number | null, 
/**
 * Empty if there is one device.
 */
by_device: Array<DurationSum>, wait: WaitSplit | null, 
/**
 * An explanation of the thunk's waits.
 */
why: string | null, extras: WaitTotals, predecessors: Array<EdgeView>, successors: Array<EdgeView>, buffers: Array<BufferView>, source: Frame | null, 
/**
 * Innermost first.
 */
stack: Array<Frame>, branches: BranchView | null, looping: LoopView | null, };

/**
 * A thunk of a program, numbered in pre-order.
 */
export type ThunkId = number;

export type ThunkInfo = { 
/**
 * As in the HLO. A sort shares its name with the copies before it.
 */
name: string, kind: ThunkKind, 
/**
 * The sequence that holds this thunk.
 */
sequence: SequenceId, 
/**
 * The sequences nested in it; see [`ThunkKind`].
 */
children: Array<SequenceId>, 
/**
 * Edges from earlier thunks of its sequence, after transitive reduction.
 */
after: Array<Edge>, 
/**
 * The thunks of its sequence that it would still depend on without buffer reuse.
 */
needs: Array<ThunkId>, 
/**
 * The HLO opcode, a custom call's target, or for a fusion the opcode of its root.
 */
operation: string, 
/**
 * JAX's name for the operation, with its named scopes: `jit(f)/while/body/attention/tanh`.
 */
op_name: string, 
/**
 * The frame in the user's code.
 */
source: FrameId | null, 
/**
 * The thunk has no location of its own; `source` is its operand's, its user's or its loop's.
 */
source_inherited: boolean, 
/**
 * The whole Python stack, innermost first, library frames included.
 */
stack: Array<FrameId>, 
/**
 * The instruction, and a fusion's body, without constant data.
 */
hlo: string, 
/**
 * The values that the thunk reads, excluding those of nested thunks.
 */
reads: Array<ValueId>, writes: Array<ValueId>, 
/**
 * Bytes that one execution moves; an in-place update counts only its window.
 */
bytes_read: number, bytes_written: number, 
/**
 * An estimate of the arithmetic in one execution.
 */
flops: number, 
/**
 * A while's `known_trip_count`; its condition then never runs.
 */
trip_count: number | null, 
/**
 * XLA runs it as part of one kernel: it is nested in a [`ThunkKind::SmallLoop`].
 */
in_small_loop: boolean, 
/**
 * The index of the thunk's first counter; counters are kept even when it has no spans. A
 * conditional has one per branch, then one for out-of-range indices; a while has its
 * executions, then its trips.
 */
counters: number | null, 
/**
 * The queues that the thunk enqueues to or dequeues from.
 */
queues: Array<QueueId>, 
/**
 * The index of the XLA:GPU command buffer that contains it. The host launches a command
 * buffer once for all its thunks, whose ids are consecutive.
 */
command_buffer: number | null, 
/**
 * A fusion's estimated cost by Python line, largest first. Empty if all of it is `source`'s.
 */
source_shares: Array<SourceShare>, 
/**
 * For a while that provably terminates, with or without a `trip_count`.
 */
trip_bound: TripBound | null, };

export type ThunkKind = "kernel" | "copy" | "dot" | "convolution" | "fft" | "sort" | "topk" | "custom-call" | "library-fusion" | "collective" | "partition-id" | "replica-id" | "infeed" | "outfeed" | "host-callback" | "call" | "small-loop" | "conditional" | "while" | "async-start" | "async-done" | "custom";

export type ThunkQuery = { sort: SortBy, reverse: boolean, 
/**
 * Terms that must all appear, case-insensitively, in the name, kind, operation, scope or
 * source.
 */
filter: string, 
/**
 * One list of all thunks. Otherwise siblings are sorted under their parent, and the ancestors
 * of a match stay.
 */
flat: boolean, 
/**
 * Thunks whose nested thunks are left out, unless there is a filter.
 */
collapsed: Array<ThunkId>, offset: number, 
/**
 * All rows if absent.
 */
limit: number | null, 
/**
 * A thunk to look for; see [`ThunkTable::position`].
 */
locate: ThunkId | null, };

export type ThunkRow = { thunk: ThunkId, name: string, kind: ThunkKind, operation: string, 
/**
 * `train.py:12`.
 */
source: string | null, 
/**
 * How many thunks enclose it.
 */
depth: number, 
/**
 * The thunk's role in its parent: `condition`, `body`, `branch 1`.
 */
role: string | null, has_children: boolean, count: number, 
/**
 * Absent if it has no spans. A loop that is still open counts its iterations so far.
 */
total_ns: number | null, 
/**
 * Self time: the total minus that of the directly nested thunks.
 */
own_ns: number | null, 
/**
 * `own_ns` as a fraction of the self time of all thunks.
 */
share: number, p50_ns: number | null, p99_ns: number | null, 
/**
 * Blocked, ready and stalled together.
 */
wait_ns: number | null, cause: Cause | null, critical: boolean, 
/**
 * The mean time of one execution in XLA's profile.
 */
xla_mean_ns: number | null, };

export type ThunkTable = { 
/**
 * Rows before `offset` and `limit` were applied.
 */
total_rows: number, 
/**
 * The index of [`ThunkQuery::locate`] among those rows.
 */
position: number | null, rows: Array<ThunkRow>, };

/**
 * The source of a metric.
 */
export type TimeSource = "structure" | "clock" | "xla-profile" | "prediction" | "estimate";

/**
 * A time range and the number of pixel columns that it is drawn in.
 */
export type TimeWindow = { start_ns: number, end_ns: number, pixels: number, };

export type Timeline = { 
/**
 * The requested window, normalized.
 */
window: TimeWindow, 
/**
 * The track groups of devices, workers, streams and queues. A group persists once it has had a
 * span, in the window or not.
 */
lanes: Array<TrackGroup>, 
/**
 * Links between individual spans that are both drawn; omitted when there would be too many.
 */
links: Array<Link>, 
/**
 * The ranges of the window in which some spans exist only as aggregates, so zooming in shows
 * no more.
 */
summary_only: Array<[number, number]>, };

/**
 * One span, or with `count` above one an aggregate of spans too short to draw separately. In an
 * aggregate, the fields from `kind` on describe the spans that took the most time.
 */
export type TimelineItem = { start_ns: number, end_ns: number, count: number, 
/**
 * The fraction of the item's length that its spans cover, from 0 to 1.
 */
busy: number, kind: SpanKind, 
/**
 * The thunk, or for a transfer or a host's wait the queue.
 */
subject: number | null, device: number, 
/**
 * The branch taken, a trip count, or the number of an iteration, run or transfer; otherwise as
 * [`SpanKind`] defines `arg`. Meaningless in an aggregate.
 */
arg: number, 
/**
 * Its thunk is on the critical path.
 */
critical: boolean, failed: boolean, 
/**
 * It has not ended, or had not when the run was stopped.
 */
open: boolean, };

export type TrackGroup = { 
/**
 * Stable across queries: `device-0`, `worker-2`, `stream-0-1`, `queue-0-1`.
 */
key: string, name: string, kind: TrackGroupKind, 
/**
 * Outermost first. A row's items are in chronological order, and its individual spans do not
 * overlap.
 */
rows: Array<Array<TimelineItem>>, 
/**
 * A queue's transfers, a stream's pending work or a device's ready thunks.
 */
depth: DepthSeries | null, };

export type TrackGroupKind = "device" | "worker" | "stream" | "queue";

export type TransferRow = { number: number, shape: string | null, 
/**
 * A thunk's name, or a thread's such as `feeder 0`.
 */
producer: string | null, 
/**
 * Absent while the transfer is in the queue; `dropped` if no run ever took it.
 */
consumer: string | null, thunk: ThunkId | null, 
/**
 * The end of its enqueue and the start of its dequeue.
 */
entered_ns: number | null, left_ns: number | null, };

/**
 * The number of iterations in one execution of a counted loop.
 */
export type TripBound = { "exact": number } | { "at-most": number } | "dynamic";

export type Unit = "count" | "bytes" | "ns" | "share";

export type ValueId = number;

/**
 * An array or a token, with its buffer slice.
 */
export type ValueInfo = { 
/**
 * The instruction that defines it, with its index in a tuple: `while.6{1}`.
 */
name: string, 
/**
 * As in `f32[4,32]`.
 */
shape: string, slice: Slice, 
/**
 * Values of one group must alias, as a loop's carry does. Reuse is aliasing between groups.
 */
group: number, 
/**
 * The live range of the value's group: its first and last thunk, in pre-order.
 */
live: [ThunkId, ThunkId], };

export type WaitCause = { "on": "empty-queue", queue: QueueId, } | { "on": "full-queue", queue: QueueId, } | { "on": "stream" } | { "on": "ranks", arrived: Array<number>, missing: Array<number>, } | { "on": "async", start: ThunkId, };

/**
 * A thunk's time from the start of its sequence until its own end, in totals over all executions.
 */
export type WaitSplit = { 
/**
 * Time until the last predecessor finished.
 */
blocked_ns: number, 
/**
 * Time from the end of the last predecessor until the thunk started.
 */
ready_ns: number, 
/**
 * Time inside the thunk's span spent waiting on a queue, a stream, other ranks or async work.
 */
stalled_ns: number, running_ns: number, 
/**
 * The edge from the predecessor that finished last, most of the time.
 */
last_blocker: Edge | null, 
/**
 * The last cause of waiting, ignoring waits that are small relative to the others.
 */
cause: Cause | null, 
/**
 * The sequence ran serially, so `blocked_ns` and `ready_ns` are derived from the graph and the
 * measured times of the preceding thunks.
 */
derived: boolean, };

/**
 * A thunk's totals other than execution time: one entry for each [`SpanKind`] whose subject is a
 * thunk.
 */
export type WaitTotals = { 
/**
 * Executions that ended with an error.
 */
failed: number, 
/**
 * The host's spans, where the thunk's time is the device's.
 */
launch: DurationSum, blocked: DurationSum, 
/**
 * `blocked` by the predecessor that finished last.
 */
blockers: Array<[ThunkId, DurationSum]>, ready: DurationSum, queue_wait: DurationSum, 
/**
 * `queue_wait` by queue.
 */
queue_waits: Array<[QueueId, DurationSum]>, stream_wait: DurationSum, stream_held: DurationSum, rank_wait: DurationSum, 
/**
 * `rank_wait` by the rank that arrived last.
 */
last_ranks: Array<[number, DurationSum]>, rank_transfer: DurationSum, rank_transfer_bytes: number, host_sync: DurationSum, host_copy: DurationSum, host_copy_bytes: number, };

/**
 * A prediction, from scheduling the graph with each thunk's mean time.
 */
export type WhatIf = { no_reuse: boolean, workers: number, predicted_ns: number, 
/**
 * The same model's prediction for the actual run.
 */
baseline_ns: number, 
/**
 * The options of the actual run: `--threads 2`.
 */
baseline_options: string, 
/**
 * `baseline_ns` over `predicted_ns`.
 */
speedup: number, 
/**
 * The options that measure it: `--no-reuse --threads 8`.
 */
options: string, };

export type WorkbenchState = { modules: Array<ModuleEntry>, stage: StageState, };
