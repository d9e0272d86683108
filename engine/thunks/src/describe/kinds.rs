//! A thunk's kind in XLA's terms, and the name of its operation.

use thunkscope_hlo::{FusionKind, InstrId, Module, Op};
use thunkscope_model::ThunkKind;

use crate::{Action, Resource, Thunk};

type Instruction<'a> = Option<(&'a Module, InstrId)>;

pub(super) fn classify_thunk(thunk: &Thunk, instruction: Instruction) -> ThunkKind {
    match &thunk.action {
        Action::Kernel
            if thunk
                .resources
                .iter()
                .any(|used| used.resource == Resource::Communicator) =>
        {
            ThunkKind::Collective
        }
        Action::Kernel => match instruction.map(|(module, id)| &module[id].op) {
            Some(Op::Copy) => ThunkKind::Copy,
            Some(Op::Dot(_)) => ThunkKind::Dot,
            Some(Op::Convolution(_)) => ThunkKind::Convolution,
            Some(Op::Fft { .. }) => ThunkKind::Fft,
            Some(Op::Sort { .. }) => ThunkKind::Sort,
            Some(Op::TopK { .. }) => ThunkKind::Topk,
            Some(Op::CustomCall(call)) if call.target.ends_with("TopK") => ThunkKind::Topk,
            Some(Op::CustomCall(_)) => ThunkKind::CustomCall,
            Some(Op::Fusion {
                kind: FusionKind::Custom,
                ..
            }) => ThunkKind::LibraryFusion,
            _ => ThunkKind::Kernel,
        },
        Action::Copy => ThunkKind::Copy,
        Action::PartitionId => ThunkKind::PartitionId,
        Action::ReplicaId => ThunkKind::ReplicaId,
        Action::Infeed => ThunkKind::Infeed,
        Action::Outfeed => ThunkKind::Outfeed,
        Action::HostCallback => ThunkKind::HostCallback,
        Action::Call { small: true, .. } => ThunkKind::SmallLoop,
        Action::Call { .. } => ThunkKind::Call,
        Action::Conditional { .. } => ThunkKind::Conditional,
        Action::While { .. } => ThunkKind::While,
        Action::AsyncStart { .. } => ThunkKind::AsyncStart,
        Action::AsyncDone { .. } => ThunkKind::AsyncDone,
        Action::Custom(_) => ThunkKind::Custom,
    }
}

/// Returns `None` if the operation's name is that of the thunk's kind.
pub(super) fn get_operation_name<'a>(
    thunk: &'a Thunk,
    instruction: Instruction<'a>,
) -> Option<&'a str> {
    match &thunk.action {
        Action::Custom(custom) => Some(custom.kind()),
        Action::Kernel | Action::HostCallback => {
            let (module, mut id) = instruction?;
            loop {
                id = match (&module[id].op, module[id].operands.first()) {
                    (Op::Fusion { computation, .. }, _) => module[*computation].root,
                    (Op::Bitcast | Op::Tuple | Op::GetTupleElement(_), Some(&operand)) => operand,
                    (Op::CustomCall(call), _) => return Some(&call.target),
                    (op, _) => return Some(op.name()),
                };
            }
        }
        _ => None,
    }
}
