//! Copy insertion: adds the copies without which an in-place update, a loop or a conditional would
//! overwrite a live value.
//!
//! Values that will share bytes form one *alias group*, identified by its first value. A pass over
//! each sequence tracks each group's live range there. An update stays in its operand's group if
//! the sequence may write that group and it is dead afterwards; otherwise it works on a copy. A
//! callee may write the groups that its caller could have updated at the call. At the end of a loop
//! body or a branch, each result must be in a target group: it is already there, or its own group
//! is first written after the target's last read, so that the two can be coalesced, or it is
//! copied.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::{ComputationBuilder, ModuleRewriter, set_callees};
use crate::buffers::ValueId;
use crate::buffers::dataflow::Dataflow;
use crate::buffers::in_place::{self, InPlaceUpdate};
use crate::{ComputationId, InstrId, Instruction, Module, Op, Shape};

type AliasGroup = ValueId;

/// The program point at the end of a sequence. Any other point is the id of its instruction.
const END: InstrId = InstrId(u32::MAX);

#[derive(Clone, Copy)]
struct GroupUsage {
    is_writable: bool,
    /// The first instruction that writes the group, if it is in this sequence.
    first_writer: Option<InstrId>,
    live_until: Option<InstrId>,
}

/// A sequence that has been rewritten up to its root.
struct PendingSequence {
    computation: ComputationId,
    builder: ComputationBuilder,
    root: InstrId,
    groups: FxHashMap<AliasGroup, GroupUsage>,
}

impl PendingSequence {
    /// Whether the instruction at `time` may write `group`.
    fn can_write(&self, group: AliasGroup, time: InstrId) -> bool {
        self.groups
            .get(&group)
            .is_some_and(|usage| usage.is_writable && usage.live_until <= Some(time))
    }
}

pub(super) fn insert_copies(module: &Module, dataflow: &Dataflow) -> Module {
    let mut inserter = CopyInserter {
        module,
        dataflow,
        rewriter: ModuleRewriter::new(module),
        groups: dataflow.value_ids().collect(),
    };
    let donated = module.aliases.iter().filter_map(|alias| {
        let parameter = module.parameters()[alias.parameter];
        let (subshape, first) = module[parameter]
            .shape
            .get_subshape(&alias.parameter_index)?;
        Some(&dataflow.get_values(parameter)[first..][..subshape.leaf_count()])
    });
    let donated: FxHashSet<AliasGroup> = donated.flatten().copied().collect();
    let entry = inserter.rewrite_sequence(module.entry, &|group| donated.contains(&group));
    let entry = inserter.finish_sequence(entry, &[]);
    inserter.rewriter.finish(entry)
}

struct CopyInserter<'a> {
    module: &'a Module,
    dataflow: &'a Dataflow,
    rewriter: ModuleRewriter<'a>,
    /// The alias group of each value, indexed by `ValueId`.
    groups: Vec<AliasGroup>,
}

impl CopyInserter<'_> {
    fn get_groups(&self, id: InstrId) -> impl Iterator<Item = AliasGroup> {
        self.dataflow
            .get_values(id)
            .iter()
            .map(|value| self.groups[value.index()])
    }

    /// Rewrites computation `id`. `is_writable` selects the argument groups that it may write.
    fn rewrite_sequence(
        &mut self,
        id: ComputationId,
        is_writable: &dyn Fn(AliasGroup) -> bool,
    ) -> PendingSequence {
        let (module, dataflow) = (self.module, self.dataflow);
        let computation = &module[id];
        let (mut last_read, mut async_dones) = (FxHashMap::default(), FxHashMap::default());
        for &id in &computation.instructions {
            match module[id].op {
                Op::AsyncDone => drop(async_dones.insert(module[id].operands[0], id)),
                ref op if op.is_thunk() => last_read.extend(
                    module[id]
                        .operands
                        .iter()
                        .flat_map(|&operand| dataflow.get_values(operand))
                        .map(|&value| (value, id)),
                ),
                _ => {}
            }
        }
        last_read.extend(
            dataflow
                .get_values(computation.root)
                .iter()
                .map(|&value| (value, END)),
        );

        let mut sequence = PendingSequence {
            computation: id,
            builder: ComputationBuilder::with_capacity_for(computation),
            root: END,
            groups: FxHashMap::default(),
        };
        let to_local_index = |id: InstrId| (id.0 - computation.instructions[0].0) as usize;
        let mut new_ids = Vec::with_capacity(computation.instructions.len());
        for &id in &computation.instructions {
            let mut new = self
                .rewriter
                .clone_instruction(id, |operand| new_ids[to_local_index(operand)]);
            self.rewrite_instruction(id, &mut new, &mut sequence);
            let is_parameter = matches!(new.op, Op::Parameter(_));
            // An async operation's operands and results stay live until its done instruction.
            let live_until = match new.op {
                Op::AsyncStart { .. } => Some(async_dones.get(&id).copied().unwrap_or(END)),
                _ => new.op.is_thunk().then_some(id),
            };
            for value in dataflow.get_values(id) {
                let group = self.groups[value.index()];
                let is_constant = matches!(
                    module[dataflow.values[group.index()].defined_by].op,
                    Op::Constant(_)
                );
                let usage = sequence.groups.entry(group).or_insert_with(|| GroupUsage {
                    is_writable: if is_parameter {
                        is_writable(group)
                    } else {
                        !is_constant
                    },
                    first_writer: (!is_parameter).then_some(id),
                    live_until: None,
                });
                usage.live_until = usage
                    .live_until
                    .max(last_read.get(value).copied())
                    .max(live_until);
            }
            new_ids.push(sequence.builder.push(new));
        }
        sequence.root = new_ids[to_local_index(computation.root)];
        sequence
    }

    /// Rewrites an instruction's callees, copies the operands that it may not update, and assigns
    /// its results to alias groups.
    fn rewrite_instruction(
        &mut self,
        id: InstrId,
        new: &mut Instruction,
        caller: &mut PendingSequence,
    ) {
        let (module, dataflow) = (self.module, self.dataflow);
        let updates = match &module[id].op {
            Op::Call { computation, .. } | Op::AsyncStart { computation } => {
                let callee =
                    self.rewrite_sequence(*computation, &|group| caller.can_write(group, id));
                return set_callees(&mut new.op, [self.finish_sequence(callee, &[])]);
            }
            Op::Conditional { branches } => {
                return set_callees(&mut new.op, self.rewrite_conditional(id, branches, caller));
            }
            Op::While {
                condition, body, ..
            } => {
                let carry = dataflow.get_values(module[*body].parameters[0]);
                let changed = (0..carry.len())
                    .filter(|&leaf| carry[leaf] != dataflow.get_values(module[*body].root)[leaf]);
                let updates: Vec<InPlaceUpdate> = changed
                    .map(|leaf| InPlaceUpdate {
                        result_leaf: leaf,
                        operand: 0,
                        operand_leaf: leaf,
                    })
                    .collect();
                let writable_groups: FxHashSet<AliasGroup> = updates
                    .iter()
                    .map(|update| carry[update.operand_leaf])
                    .collect();
                let condition = self.rewrite_sequence(*condition, &|_| false);
                let body = self.rewrite_sequence(*body, &|group| writable_groups.contains(&group));
                set_callees(
                    &mut new.op,
                    [
                        self.finish_sequence(condition, &[]),
                        self.finish_sequence(body, carry),
                    ],
                );
                updates
            }
            _ => in_place::find_updates(module, id),
        };
        if !updates.is_empty() {
            self.apply_updates(id, &updates, new, caller);
        }
    }

    fn apply_updates(
        &mut self,
        id: InstrId,
        updates: &[InPlaceUpdate],
        new: &mut Instruction,
        sequence: &mut PendingSequence,
    ) {
        let operands = &self.module[id].operands;
        let mut reader_counts: FxHashMap<AliasGroup, usize> = FxHashMap::default();
        operands
            .iter()
            .flat_map(|&operand| self.get_groups(operand))
            .for_each(|group| *reader_counts.entry(group).or_default() += 1);
        let mut copied = vec![Vec::new(); operands.len()];
        for update in updates {
            let old = self.dataflow.get_values(operands[update.operand])[update.operand_leaf];
            let group = self.groups[old.index()];
            let reader_counts = reader_counts.entry(group).or_default();
            *reader_counts -= 1;
            if *reader_counts == 0 && sequence.can_write(group, id) {
                self.groups[self.dataflow.get_values(id)[update.result_leaf].index()] = group;
            } else if !self.is_token(old) {
                copied[update.operand].push(update.operand_leaf);
            }
        }
        for ((new, &old), copied) in new.operands.iter_mut().zip(operands).zip(&copied) {
            *new = sequence
                .builder
                .copy_leaves(*new, copied, &self.module[old].shape);
        }
    }

    /// Assigns each result to an argument's group if a branch returns it there and `caller` may
    /// write that group.
    fn rewrite_conditional(
        &mut self,
        id: InstrId,
        branches: &[ComputationId],
        caller: &PendingSequence,
    ) -> Vec<ComputationId> {
        let sequences: Vec<PendingSequence> = branches
            .iter()
            .map(|&branch| self.rewrite_sequence(branch, &|group| caller.can_write(group, id)))
            .collect();
        let (module, dataflow) = (self.module, self.dataflow);
        let is_new = |value: &ValueId| dataflow.values[value.index()].defined_by == id;
        let mut claimed_groups: FxHashSet<AliasGroup> = dataflow
            .get_values(id)
            .iter()
            .filter(|value| !is_new(value))
            .map(|value| self.groups[value.index()])
            .collect();
        for (leaf, result) in dataflow
            .get_values(id)
            .iter()
            .enumerate()
            .filter(|(_, value)| is_new(value))
        {
            let mut groups = branches
                .iter()
                .map(|&branch| self.groups[dataflow.get_values(module[branch].root)[leaf].index()]);
            self.groups[result.index()] = groups
                .find(|&group| caller.can_write(group, id) && claimed_groups.insert(group))
                .unwrap_or(*result);
        }
        let targets: Vec<AliasGroup> = self.get_groups(id).collect();
        sequences
            .into_iter()
            .map(|sequence| self.finish_sequence(sequence, &targets))
            .collect()
    }

    fn is_token(&self, value: ValueId) -> bool {
        self.dataflow.values[value.index()].shape == Shape::Token
    }

    /// Completes `sequence` with its results in the `targets` groups, unless `targets` is empty.
    fn finish_sequence(
        &mut self,
        mut sequence: PendingSequence,
        targets: &[AliasGroup],
    ) -> ComputationId {
        let computation = &self.module[sequence.computation];
        let mut merged = FxHashSet::default();
        let mut moved: Vec<(usize, AliasGroup)> = Vec::new();
        for (leaf, (group, &target)) in self.get_groups(computation.root).zip(targets).enumerate() {
            if group != target
                && !self.is_token(group)
                && !(self.can_merge(&sequence, group, target) && merged.insert(group))
            {
                moved.push((leaf, group));
            }
        }
        // A value in a group that one of these copies overwrites is first copied to a temporary.
        let overwritten: FxHashSet<AliasGroup> =
            moved.iter().map(|&(leaf, _)| targets[leaf]).collect();
        let saved = moved
            .iter()
            .filter(|(_, group)| overwritten.contains(group));
        let copied: Vec<usize> = saved.chain(&moved).map(|&(leaf, _)| leaf).collect();
        let root = sequence.builder.copy_leaves(
            sequence.root,
            &copied,
            &self.module[computation.root].shape,
        );
        self.rewriter.uniquify_names(&mut sequence.builder);
        self.rewriter
            .add_computation(&computation.name, sequence.builder, root)
    }

    fn can_merge(&self, sequence: &PendingSequence, group: AliasGroup, target: AliasGroup) -> bool {
        let usage = sequence.groups[&group];
        let Some(writer) = usage.first_writer.filter(|_| usage.is_writable) else {
            return false;
        };
        let live_until = sequence
            .groups
            .get(&target)
            .and_then(|usage| usage.live_until);
        live_until < Some(writer)
            || live_until == Some(writer) && self.can_overwrite_in_place(writer, target)
    }

    /// Whether instruction `id` can write its result over its operands that are in `group`.
    fn can_overwrite_in_place(&self, id: InstrId, group: AliasGroup) -> bool {
        let operands = self.module[id].operands.iter().enumerate();
        let mut group_operands = operands
            .filter(|&(_, &operand)| self.get_groups(operand).any(|other| other == group))
            .peekable();
        self.module[id].shape.as_array().is_some()
            && group_operands.peek().is_some()
            && group_operands.all(|(operand_index, _)| {
                in_place::can_overwrite_operand(self.module, id, operand_index)
            })
            && in_place::find_updates(self.module, id).is_empty()
    }
}
