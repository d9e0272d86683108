//! A verified program with its graph.

use std::sync::Arc;

use thunkscope_hlo::limits::MAX_CALL_DEPTH;
use thunkscope_hlo::{InstrId, Literal, Module, Op};
use thunkscope_model::{
    AllocationId, AllocationInfo, IndexSlice, IndexVec, ProgramInfo, SequenceId, SequenceInfo,
    ThunkId, ValueId,
};

use crate::{Action, Error, Parts, Sequence, Thunk, Value, describe, verify};

/// Thunks are numbered in pre-order, and so are sequences.
#[derive(Clone, Debug)]
pub struct Program {
    /// Everything except the sequences, whose thunks are in `thunks`.
    pub(crate) parts: Parts,
    thunks: IndexVec<ThunkId, Thunk>,
    info: Arc<ProgramInfo>,
}

impl Program {
    /// Verifies the parts and derives the order among their thunks.
    pub fn new(mut parts: Parts) -> Result<Self, Error> {
        verify::verify_parts(&parts)?;
        let unvisited = std::mem::take(&mut parts.sequences)
            .into_iter()
            .map(Some)
            .collect();
        let mut tree = TreeBuilder {
            unvisited,
            thunks: IndexVec::new(),
            sequences: IndexVec::new(),
        };
        tree.add_sequence(SequenceId::ENTRY, None, 0)?;
        if let Some(orphan) = tree.unvisited.iter().flatten().next() {
            return Err(Error::Invalid(format!(
                "sequence {} is nested in no thunk",
                orphan.name
            )));
        }
        let info = Arc::new(describe::describe_program(
            &parts,
            &tree.thunks,
            &tree.sequences,
        ));
        Ok(Self {
            parts,
            thunks: tree.thunks,
            info,
        })
    }

    /// The program as data again, for example to add a thunk to it.
    pub fn to_parts(&self) -> Parts {
        let sequence = |info: &SequenceInfo| Sequence {
            name: info.name.clone(),
            thunks: info
                .thunks
                .iter()
                .map(|&id| self.thunks[id].clone())
                .collect(),
        };
        Parts {
            sequences: self.info.sequences.iter().map(sequence).collect(),
            ..self.parts.clone()
        }
    }

    /// The thunks, edges and source locations, as observers see them.
    pub fn info(&self) -> &Arc<ProgramInfo> {
        &self.info
    }

    /// Every thunk, nested ones included, by [`ThunkId`].
    #[inline]
    pub fn thunks(&self) -> &IndexSlice<ThunkId, [Thunk]> {
        &self.thunks
    }

    /// Visits a thunk and all that is nested in it, in every branch.
    pub fn visit(&self, root: ThunkId, visitor: &mut impl FnMut(ThunkId, &Thunk)) {
        visitor(root, &self.thunks[root]);
        for &child in &self.info.thunks[root].children {
            for &nested in &self.info.sequences[child].thunks {
                self.visit(nested, visitor);
            }
        }
    }

    /// The thunks that enclose `thunk`, innermost first.
    pub fn iter_ancestors(&self, thunk: ThunkId) -> impl Iterator<Item = ThunkId> {
        self.info.iter_ancestors(thunk)
    }

    pub fn module(&self) -> Option<&Module> {
        self.parts.module.as_deref()
    }

    pub fn allocations(&self) -> &IndexSlice<AllocationId, [AllocationInfo]> {
        &self.parts.allocations
    }

    #[inline]
    pub fn get_value(&self, id: ValueId) -> &Value {
        &self.parts.values[id]
    }

    pub fn parameters(&self) -> &[ValueId] {
        &self.parts.parameters
    }

    pub fn results(&self) -> &[ValueId] {
        &self.parts.results
    }

    pub fn partition_count(&self) -> u16 {
        self.parts.partitions
    }

    pub fn device_count(&self) -> u16 {
        self.parts.replicas * self.parts.partitions
    }

    /// The values among `ids` that are arrays.
    #[inline]
    pub fn filter_arrays<'a>(
        &'a self,
        ids: &'a [ValueId],
    ) -> impl Iterator<Item = &'a Value> + Clone {
        ids.iter()
            .map(|&id| self.get_value(id))
            .filter(|value| value.shape.is_some())
    }

    /// A thunk's array operands, then its array results.
    pub fn get_thunk_arrays<'a>(&'a self, thunk: &'a Thunk) -> impl Iterator<Item = &'a Value> {
        self.filter_arrays(&thunk.operands)
            .chain(self.filter_arrays(&thunk.results))
    }

    /// Each constant, with its data unless XLA elided that.
    pub fn constants(&self) -> impl Iterator<Item = (&Value, Option<&Literal>)> {
        self.parts.constants.iter().map(|&(value, id)| {
            match self.module().map(|module| &module[id].op) {
                Some(Op::Constant(data)) => (self.get_value(value), data.as_deref()),
                _ => unreachable!("the verifier checks that a constant is one"),
            }
        })
    }

    /// Gives data to a constant that XLA elided.
    ///
    /// # Panics
    /// If the instruction is not a constant of the literal's type and dimensions.
    pub fn set_constant(&mut self, id: InstrId, literal: Literal) {
        Arc::make_mut(
            self.parts
                .module
                .as_mut()
                .expect("a constant is in a module"),
        )
        .set_constant(id, literal);
    }

    /// The channel of a collective thunk.
    pub fn get_channel_id(&self, thunk: ThunkId) -> Option<u64> {
        match &self.module()?[self.thunks[thunk].instruction?].op {
            Op::Collective(collective) => collective.channel_id,
            _ => None,
        }
    }

    /// Adds the text of the source lines that thunks refer to; `get_line` takes a file and a
    /// 1-based line number.
    pub fn attach_source_lines(&mut self, mut get_line: impl FnMut(&str, u32) -> Option<String>) {
        for frame in &mut Arc::make_mut(&mut self.info).frames {
            frame.text = get_line(&frame.file, frame.line);
        }
    }

    /// Adds each thunk's HLO, which is as large as the module and needed only for viewing.
    pub fn attach_hlo_text(&mut self) {
        let Some(module) = &self.parts.module else {
            return;
        };
        for (thunk_info, thunk) in Arc::make_mut(&mut self.info)
            .thunks
            .iter_mut()
            .zip(&self.thunks)
        {
            thunk_info.hlo = thunk
                .instruction
                .map_or_default(|id| module.format_instruction(id));
        }
    }
}

struct TreeBuilder {
    unvisited: IndexVec<SequenceId, Option<Sequence>>,
    thunks: IndexVec<ThunkId, Thunk>,
    sequences: IndexVec<SequenceId, SequenceInfo>,
}

impl TreeBuilder {
    fn add_sequence(
        &mut self,
        old_id: SequenceId,
        parent: Option<ThunkId>,
        depth: usize,
    ) -> Result<SequenceId, Error> {
        let make_error = |reason: String| {
            Error::Invalid(format!(
                "thunk {}: {reason}",
                parent.map_or_default(|id| self.thunks[id].name.as_str())
            ))
        };
        if depth > MAX_CALL_DEPTH {
            return Err(make_error(format!(
                "it is nested deeper than the limit of {MAX_CALL_DEPTH}"
            )));
        }
        let Some(sequence) = self.unvisited.get_mut(old_id).and_then(Option::take) else {
            return Err(make_error(format!(
                "sequence {old_id} does not exist, or is nested in another thunk too"
            )));
        };
        let id = self.sequences.push(SequenceInfo {
            name: sequence.name,
            parent,
            ..SequenceInfo::default()
        });
        for thunk in sequence.thunks {
            let thunk_index = self.thunks.push(thunk);
            self.sequences[id].thunks.push(thunk_index);
            let mut action = std::mem::replace(&mut self.thunks[thunk_index].action, Action::Copy);
            for nested in action.nested_sequences_mut() {
                *nested = self.add_sequence(*nested, Some(thunk_index), depth + 1)?;
            }
            self.thunks[thunk_index].action = action;
        }
        Ok(id)
    }
}
