//! Locates instructions that an XLA pass created without metadata.
//!
//! When a pass expands an operation, the last instruction of the expansion keeps the metadata. So
//! an instruction without any belongs to a user that is named after an operation which expands to
//! it, and to no other neighbour.

use std::cell::OnceCell;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use thunkscope_hlo::{ComputationId, InstrId, Module, Op};

/// Bounds the search from one instruction.
const MAX_VISIT_COUNT: usize = 32;

/// Substrings of the JAX primitives that XLA expands into several instructions.
const EXPANDED_PRIMITIVES: &[&str] = &[
    "conv_general",
    "dot_general",
    "reduce",
    "cum",
    "argm",
    "select_and",
    "sort",
    "top_k",
    "scatter",
    "gather",
    "fft",
    "cholesky",
    "triangular_solve",
];

/// The primitives whose expansion can contain `op`, for an `op` that can dominate a kernel's cost.
pub(super) fn get_origin_primitives(op: &Op) -> Option<&'static [&'static str]> {
    Some(match op {
        Op::Convolution(_) => &["conv_general"],
        Op::Dot(_) => &[
            "dot_general",
            "conv_general",
            "cholesky",
            "triangular_solve",
        ],
        Op::Sort { .. } | Op::TopK { .. } => &["sort", "top_k"],
        Op::Scatter(_) => &["scatter"],
        Op::Fft { .. } => &["fft"],
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::CustomCall(_) | Op::While { .. } => {
            EXPANDED_PRIMITIVES
        }
        _ => return None,
    })
}

/// The instruction that determines what `id` computes, or `None` if it only moves data.
pub(super) fn find_main_operation(module: &Module, id: InstrId) -> Option<InstrId> {
    match &module[id].op {
        Op::Fusion { computation, .. } => (module[*computation].instructions.iter())
            .filter_map(|&inner| find_main_operation(module, inner))
            .max_by_key(|&inner| get_origin_primitives(&module[inner].op).is_some()),
        Op::Convert | Op::Copy | Op::BitcastConvert => None,
        op => (op.is_elementwise() || get_origin_primitives(op).is_some()).then_some(id),
    }
}

struct UseGraph {
    users: Vec<Vec<InstrId>>,
    fusions: FxHashMap<ComputationId, InstrId>,
}

pub(super) struct OriginFinder<'a> {
    module: &'a Module,
    graph: OnceCell<UseGraph>,
}

impl<'a> OriginFinder<'a> {
    pub fn new(module: &'a Module) -> Self {
        Self {
            module,
            graph: OnceCell::new(),
        }
    }

    fn get_graph(&self) -> &UseGraph {
        let module = self.module;
        self.graph.get_or_init(|| UseGraph {
            users: module
                .compute_users()
                .iter()
                .map(|users| users.to_vec())
                .collect(),
            fusions: (module.instruction_ids())
                .filter_map(|id| match module[id].op {
                    Op::Fusion { computation, .. } => Some((computation, id)),
                    _ => None,
                })
                .collect(),
        })
    }

    /// The instruction with a location that ends the expansion which contains `id`.
    pub fn find_origin(&self, id: InstrId) -> Option<InstrId> {
        let module = self.module;
        if module.frames().is_empty() {
            return None;
        }
        let op = &module[id].op;
        let primitives = get_origin_primitives(op).unwrap_or(EXPANDED_PRIMITIVES);
        let mut pending = VecDeque::from(self.find_consumers(id));
        for _ in 0..MAX_VISIT_COUNT {
            let user = pending.pop_front()?;
            let instruction = &module[user];
            // A product or a second operation of the same kind is an operation of its own.
            if matches!(instruction.op, Op::Dot(_) | Op::Convolution(_))
                || (instruction.metadata.frame.is_some() && instruction.op.name() == op.name())
            {
                continue;
            }
            if instruction.metadata.frame.is_none() {
                pending.extend(self.find_consumers(user).into_iter().take(MAX_VISIT_COUNT));
                continue;
            }
            let op_name = instruction.metadata.op_name.as_deref().unwrap_or_default();
            let primitive = op_name.rsplit('/').next().unwrap_or_default();
            if primitives.iter().any(|it| primitive.contains(it)) {
                return Some(user);
            }
            // A fusion around the instruction may only carry the name of its loop.
            if matches!(instruction.op, Op::Fusion { .. }) {
                pending.extend(self.find_consumers(user).into_iter().take(MAX_VISIT_COUNT));
            }
        }
        None
    }

    /// The users of `id`. A fusion's parameter stands for the fusion, and a fusion uses its root.
    fn find_consumers(&self, id: InstrId) -> Vec<InstrId> {
        let (module, graph) = (self.module, self.get_graph());
        let enter_fusion = |&user: &InstrId| match module[user].op {
            Op::Fusion { computation, .. } => (module[user].operands.iter())
                .position(|&operand| operand == id)
                .map_or(user, |index| module[computation].parameters[index]),
            _ => user,
        };
        let parent = module[id].parent;
        let fusion = graph
            .fusions
            .get(&parent)
            .filter(|_| module[parent].root == id);
        let users = graph.users[id.index()].iter().map(enter_fusion);
        users.chain(fusion.copied()).collect()
    }
}
