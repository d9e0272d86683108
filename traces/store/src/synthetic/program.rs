//! A training loop that covers every feature: queues, a branch, parallel work, reuse, a small loop.

use thunkscope_model::{
    AllocationId, AllocationInfo, Direction, Edge, EdgeReason, Frame, FrameId, INFEED, OUTFEED,
    ProgramInfo, QueueInfo, SequenceId, SequenceInfo, Slice, ThunkId, ThunkInfo, ThunkKind,
    ValueId, ValueInfo, index_vec,
};

/// The program's thunks. Each writes the value with its own id.
pub mod ids {
    use thunkscope_model::ThunkId;

    pub const INIT: ThunkId = ThunkId::new(0);
    pub const TRAIN: ThunkId = ThunkId::new(1);
    pub const TEST: ThunkId = ThunkId::new(2);
    pub const BATCH: ThunkId = ThunkId::new(3);
    pub const FORWARD: ThunkId = ThunkId::new(4);
    pub const NORM: ThunkId = ThunkId::new(5);
    pub const UPDATE: ThunkId = ThunkId::new(6);
    pub const CLIP: ThunkId = ThunkId::new(7);
    pub const KEEP: ThunkId = ThunkId::new(8);
    pub const SCALE: ThunkId = ThunkId::new(9);
    pub const LOSS: ThunkId = ThunkId::new(10);
    pub const POLISH: ThunkId = ThunkId::new(11);
    pub const NEWTON: ThunkId = ThunkId::new(12);
    pub const NEWTON_TEST: ThunkId = ThunkId::new(13);
    pub const SIGN: ThunkId = ThunkId::new(14);
    pub const DOWN: ThunkId = ThunkId::new(15);
    pub const UP: ThunkId = ThunkId::new(16);
}

/// Where the counters of the loops and conditionals start.
pub(super) const COUNTERS: [(ThunkId, usize); 4] = [
    (ids::TRAIN, 0),
    (ids::CLIP, 2),
    (ids::NEWTON, 5),
    (ids::SIGN, 7),
];

const VALUE_BYTES: u64 = 16 << 10;

/// Each sequence's name and parent.
const SEQUENCES: [(&str, Option<ThunkId>); 10] = [
    ("main", None),
    ("train_test", Some(ids::TRAIN)),
    ("train_step", Some(ids::TRAIN)),
    ("keep", Some(ids::CLIP)),
    ("scale", Some(ids::CLIP)),
    ("polish", Some(ids::POLISH)),
    ("newton_test", Some(ids::NEWTON)),
    ("newton_step", Some(ids::NEWTON)),
    ("down", Some(ids::SIGN)),
    ("up", Some(ids::SIGN)),
];

/// Each thunk's name, kind, operation, sequence and line of Python.
#[rustfmt::skip]
const THUNKS: [(&str, ThunkKind, &str, u32, &str); 17] = [
    ("copy.1", ThunkKind::Copy, "copy", 0, "weights = params['w']"),
    ("while.2", ThunkKind::While, "while", 0, "state = lax.while_loop(unfinished, step, state)"),
    ("compare_fusion", ThunkKind::Kernel, "compare", 1, "return state.step < steps"),
    ("infeed.3", ThunkKind::Infeed, "infeed", 2, "batch, token = lax.infeed(token, shape)"),
    ("dot.4", ThunkKind::Dot, "dot", 2, "hidden = batch @ weights"),
    ("reduce_fusion", ThunkKind::Kernel, "reduce", 2, "norm = jnp.linalg.norm(batch)"),
    ("subtract_fusion", ThunkKind::Kernel, "subtract", 2, "update = weights - rate * hidden"),
    ("conditional.5", ThunkKind::Conditional, "conditional", 2, "update = lax.cond(norm > 1, scale, keep, update)"),
    ("copy.6", ThunkKind::Copy, "copy", 3, "return update"),
    ("divide_fusion", ThunkKind::Kernel, "divide", 4, "return update / norm"),
    ("outfeed.7", ThunkKind::Outfeed, "outfeed", 2, "token = lax.outfeed(token, loss)"),
    ("call.8", ThunkKind::SmallLoop, "call", 0, "root = polish(state.loss)"),
    ("while.9", ThunkKind::While, "while", 5, "return lax.while_loop(far, newton, x)"),
    ("abs_compare_fusion", ThunkKind::Kernel, "compare", 6, "return abs(f(x)) > 1e-6"),
    ("conditional.10", ThunkKind::Conditional, "conditional", 7, "return lax.cond(f(x) < 0, up, down, x)"),
    ("down_fusion", ThunkKind::Kernel, "subtract", 8, "return x - h"),
    ("up_fusion", ThunkKind::Kernel, "add", 9, "return x + h"),
];

const EDGES: [(ThunkId, ThunkId, EdgeReason); 8] = [
    (ids::INIT, ids::TRAIN, EdgeReason::Data),
    (ids::BATCH, ids::FORWARD, EdgeReason::Data),
    (ids::BATCH, ids::NORM, EdgeReason::Data),
    (ids::FORWARD, ids::UPDATE, EdgeReason::Data),
    (ids::NORM, ids::UPDATE, EdgeReason::Reuse),
    (ids::UPDATE, ids::CLIP, EdgeReason::Data),
    (ids::CLIP, ids::LOSS, EdgeReason::Token),
    (ids::TRAIN, ids::POLISH, EdgeReason::Data),
];

/// The update reuses the norm's buffer.
fn get_value_slice(value: ThunkId) -> Slice {
    let slot = if value == ids::UPDATE {
        ids::NORM
    } else {
        value
    };
    Slice {
        allocation: AllocationId::new(0),
        offset: u64::from(slot.raw()) * VALUE_BYTES,
        size: VALUE_BYTES,
    }
}

fn get_value(thunk: ThunkId) -> ValueId {
    ValueId::new(thunk.index())
}

fn make_thunk(id: ThunkId) -> ThunkInfo {
    let (name, kind, operation, sequence, _) = THUNKS[id.index()];
    let edges = || EDGES.iter().filter(move |(_, to, _)| *to == id);
    let edge = |&(from, to, reason): &(ThunkId, ThunkId, EdgeReason)| Edge {
        from,
        reason,
        bytes: (reason != EdgeReason::Token).then(|| get_value_slice(from)),
        values: Some((
            get_value(from),
            get_value(if reason == EdgeReason::Data { from } else { to }),
        )),
    };
    let children: Vec<SequenceId> = (0..)
        .map(SequenceId::new)
        .zip(SEQUENCES)
        .filter_map(|(child, (_, parent))| (parent == Some(id)).then_some(child))
        .collect();
    let in_small_loop = id > ids::POLISH;
    let bytes = match (children.is_empty(), in_small_loop) {
        (false, _) => 0,
        (true, true) => 4,
        (true, false) => VALUE_BYTES,
    };
    ThunkInfo {
        name: name.into(),
        kind,
        sequence: SequenceId::from_raw(sequence),
        children,
        after: edges().map(edge).collect(),
        needs: edges()
            .filter(|edge| edge.2 != EdgeReason::Reuse)
            .map(|edge| edge.0)
            .collect(),
        operation: operation.into(),
        op_name: format!("jit(train)/{}/{operation}", SEQUENCES[sequence as usize].0),
        source: Some(FrameId::new(id.index())),
        stack: vec![FrameId::new(id.index())],
        hlo: format!("%{name} = f32[64,64]{{1,0}} {operation}(%state)"),
        reads: edges()
            .filter(|edge| edge.2 == EdgeReason::Data)
            .map(|edge| get_value(edge.0))
            .collect(),
        writes: vec![get_value(id)],
        bytes_read: bytes,
        bytes_written: bytes,
        flops: match kind {
            ThunkKind::Dot => 2 * 64 * 64 * 64,
            ThunkKind::Kernel => bytes / 4,
            _ => 0,
        },
        in_small_loop,
        counters: COUNTERS
            .iter()
            .find(|(thunk, _)| *thunk == id)
            .map(|&(_, first)| first as u32),
        queues: match kind {
            ThunkKind::Infeed => vec![INFEED],
            ThunkKind::Outfeed => vec![OUTFEED],
            _ => Vec::new(),
        },
        ..ThunkInfo::default()
    }
}

pub fn make_program() -> ProgramInfo {
    let thunk_ids = || (0..THUNKS.len()).map(ThunkId::new);
    let sequence = |(id, (name, parent)): (u32, (&str, Option<ThunkId>))| SequenceInfo {
        name: name.into(),
        parent,
        thunks: thunk_ids()
            .filter(|&thunk| THUNKS[thunk.index()].3 == id)
            .collect(),
        serial_in_xla: None,
    };
    let value = |id: ThunkId| {
        let readers = EDGES
            .iter()
            .filter(|edge| (edge.0, edge.2) == (id, EdgeReason::Data));
        ValueInfo {
            name: THUNKS[id.index()].0.into(),
            shape: "f32[64,64]".into(),
            slice: get_value_slice(id),
            group: id.raw(),
            live: (id, readers.map(|edge| edge.1).max().unwrap_or(id)),
        }
    };
    let frame = |id: ThunkId| Frame {
        file: "examples/train.py".into(),
        line: 10 + 2 * id.raw(),
        function: SEQUENCES[THUNKS[id.index()].3 as usize].0.into(),
        text: Some(THUNKS[id.index()].4.into()),
    };
    let queue = |direction, thunk, shape: &str| QueueInfo {
        direction,
        users: vec![(thunk, shape.into())],
    };
    ProgramInfo {
        name: "jit_train".into(),
        devices: 1,
        thunks: thunk_ids().map(make_thunk).collect(),
        sequences: (0..).zip(SEQUENCES).map(sequence).collect(),
        allocations: index_vec![AllocationInfo {
            size: THUNKS.len() as u64 * VALUE_BYTES,
            ..AllocationInfo::default()
        }],
        values: thunk_ids().map(value).collect(),
        frames: thunk_ids().map(frame).collect(),
        queues: index_vec![
            queue(Direction::Infeed, ids::BATCH, "f32[64,64]"),
            queue(Direction::Outfeed, ids::LOSS, "f32[]"),
        ],
        counters: 10,
        ..ProgramInfo::default()
    }
}
