// Generated from traces/report/src/labels by `UPDATE_TYPES=1 cargo test -p thunkscope-web`.

export const ABSENT = "–";

export const DURATION_UNITS = {
  "step": 1000.0,
  "suffixes": [
    " ns",
    " µs",
    " ms",
    " s"
  ]
};

export const BYTE_UNITS = {
  "step": 1024.0,
  "suffixes": [
    " B",
    " KiB",
    " MiB",
    " GiB",
    " TiB"
  ]
};

export const COUNT_UNITS = {
  "step": 1000.0,
  "suffixes": [
    "",
    "k",
    "M",
    "G",
    "T"
  ]
};

export const PLURAL_SUFFIXES = [
  [
    "y",
    "ies"
  ],
  [
    "ch",
    "ches"
  ],
  [
    "",
    "s"
  ]
];

/** @type {Record<Api.TimeSource, string>} */
export const BASIS_LABELS = {
  "clock": "our clock",
  "estimate": "estimate",
  "prediction": "prediction",
  "structure": "structure",
  "xla-profile": "XLA's profile"
};

/** @type {Record<Api.CommandBufferOrigin, string>} */
export const COMMAND_BUFFER_ORIGIN_LABELS = {
  "default-rule": "by XLA's default rule",
  "dump": "from XLA's dump"
};

/** @type {Record<Api.Cause["on"], string>} */
export const CAUSE_LABELS = {
  "async": "async work",
  "communicator": "communicator",
  "data": "data",
  "empty-queue": "empty queue",
  "full-queue": "full queue",
  "rank": "another rank",
  "reuse": "reuse",
  "stream": "stream",
  "token": "token",
  "worker": "no free worker"
};

/** @type {Record<Api.Outcome["kind"], string>} */
export const OUTCOME_LABELS = {
  "deadlocked": "Deadlocked",
  "done": "Done",
  "failed": "Failed",
  "stopped": "Stopped",
  "timed-out": "Timed out"
};

/** @type {Record<Api.DiffScope, string>} */
export const DIFF_SCOPE_LABELS = {
  "branch": "Branches",
  "loop": "Loops",
  "operation": "Operations, in one run",
  "program": "One run"
};

/** @type {Record<Api.Direction, string>} */
export const DIRECTION_LABELS = {
  "infeed": "infeed",
  "outfeed": "outfeed"
};

/** @type {Record<Api.Direction, string>} */
export const QUEUE_WAIT_LABELS = {
  "infeed": "starved",
  "outfeed": "backed up"
};

/** @type {Record<Api.TrackGroupKind, string>} */
export const LANE_DEPTH_LABELS = {
  "device": "ready",
  "queue": "depth",
  "stream": "work",
  "worker": "ready"
};

/** @type {Record<Api.StreamPurpose, string>} */
export const PURPOSE_LABELS = {
  "async": "async operation",
  "chain": "parallel chain",
  "drainer": "drainer",
  "feeder": "feeder",
  "main": "run"
};

/** @type {Record<Api.StreamPurpose, string>} */
export const REQUESTER_LABELS = {
  "async": "XLA",
  "chain": "this engine",
  "drainer": "this engine",
  "feeder": "this engine",
  "main": "XLA"
};

/** @type {Record<Api.StreamPurpose, boolean>} */
export const IS_REQUIRED_BY_XLA = {
  "async": true,
  "chain": false,
  "drainer": false,
  "feeder": false,
  "main": true
};

/** @type {Api.StreamPurpose[]} */
export const PURPOSES = [
  "main",
  "async",
  "chain",
  "feeder",
  "drainer"
];

/** @type {Record<Api.SpanKind, Api.SpanFormat>} */
export const SPAN_FORMATS = {
  "blocked": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": true,
    "name": "blocked: {thunk}",
    "noun": null,
    "short_name": null
  },
  "dequeue": {
    "detail": null,
    "has_queue_subject": true,
    "is_wait": false,
    "name": "receive {queue}",
    "noun": "dequeue",
    "short_name": null
  },
  "device-execution": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": false,
    "name": "on device: {thunk}",
    "noun": null,
    "short_name": "{thunk}"
  },
  "enqueue": {
    "detail": null,
    "has_queue_subject": true,
    "is_wait": false,
    "name": "send {queue}",
    "noun": "enqueue",
    "short_name": null
  },
  "host-copy": {
    "detail": "{arg:bytes}",
    "has_queue_subject": false,
    "is_wait": false,
    "name": "copy between device and host",
    "noun": null,
    "short_name": null
  },
  "host-sync": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": true,
    "name": "host waits for device",
    "noun": null,
    "short_name": null
  },
  "host-wait": {
    "detail": null,
    "has_queue_subject": true,
    "is_wait": true,
    "name": "host waits on {queue}",
    "noun": null,
    "short_name": null
  },
  "iteration": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": false,
    "name": "iteration",
    "noun": "iteration",
    "short_name": null
  },
  "paused": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": true,
    "name": "paused",
    "noun": null,
    "short_name": null
  },
  "queue-wait": {
    "detail": "{arg:queue}",
    "has_queue_subject": false,
    "is_wait": true,
    "name": "wait on queue",
    "noun": null,
    "short_name": null
  },
  "rank-transfer": {
    "detail": "{arg:bytes}",
    "has_queue_subject": false,
    "is_wait": false,
    "name": "transfer between ranks",
    "noun": null,
    "short_name": null
  },
  "rank-wait": {
    "detail": "rank {arg}",
    "has_queue_subject": false,
    "is_wait": true,
    "name": "wait for other ranks",
    "noun": null,
    "short_name": null
  },
  "ready": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": true,
    "name": "wait for a worker: {thunk}",
    "noun": null,
    "short_name": null
  },
  "run": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": false,
    "name": "run",
    "noun": "run",
    "short_name": null
  },
  "stream-borrow": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": false,
    "name": "borrow stream: {thunk}",
    "noun": null,
    "short_name": "{borrower}"
  },
  "stream-wait": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": true,
    "name": "wait for a stream: {thunk}",
    "noun": null,
    "short_name": null
  },
  "thunk": {
    "detail": null,
    "has_queue_subject": false,
    "is_wait": false,
    "name": "{thunk}",
    "noun": null,
    "short_name": null
  }
};

/** @type {Partial<Record<Api.ThunkKind, string>>} */
export const THUNK_DETAILS = {
  "conditional": "{arg:branch}",
  "while": "{arg:trips}"
};

export const DETAIL_SEPARATOR = ": ";

export const AGGREGATE_TEMPLATE = "{spans}, mostly {label}";

export const BRANCH_TEMPLATE = "branch {arg}";

export const OUT_OF_RANGE = 4294967296;

export const OUT_OF_RANGE_LABEL = "out of range";

export const UNKNOWN_BORROWER = "borrows";
