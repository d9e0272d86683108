//! Operations across devices.

use super::{
    InstructionVerifier, VerifyResult, check_compatible, get_dimension_size, make_array_shape,
    make_scalar_shapes,
};
use crate::{Collective, CollectiveKind, GroupMode};

impl InstructionVerifier<'_> {
    pub(super) fn verify_collective(&self, collective: &Collective) -> VerifyResult {
        let operands = self.expect_variadic_arrays(1)?;
        let member_count = self.check_groups(collective)?;
        let require_uniform_size = || member_count.ok_or("its groups must all have one size");
        let mut results: Vec<_> = operands
            .iter()
            .map(|operand| operand.dims.clone())
            .collect();
        for (operand, dims) in operands.iter().zip(&mut results) {
            match collective.kind {
                // PyTorch/XLA threads a scalar through its collectives to order them.
                CollectiveKind::AllGather { .. }
                | CollectiveKind::ReduceScatter { .. }
                | CollectiveKind::AllToAll { dimension: Some(_) }
                    if operand.rank() == 0 && operands.len() > 1 => {}
                CollectiveKind::AllGather { dimension } => {
                    dims[dimension] =
                        get_dimension_size(operand, dimension)? * require_uniform_size()?
                }
                CollectiveKind::ReduceScatter { dimension, .. }
                | CollectiveKind::AllToAll {
                    dimension: Some(dimension),
                } => {
                    let (size, member_count) = (
                        get_dimension_size(operand, dimension)?,
                        require_uniform_size()?,
                    );
                    ensure!(
                        size % member_count == 0,
                        "dimension {dimension} of {operand} cannot be split {member_count} ways"
                    );
                    if matches!(collective.kind, CollectiveKind::ReduceScatter { .. }) {
                        dims[dimension] = size / member_count;
                    }
                }
                CollectiveKind::AllToAll { dimension: None } => {
                    ensure!(
                        operands.len() == require_uniform_size()?,
                        "it takes an operand for each of {} members",
                        require_uniform_size()?
                    );
                    check_compatible(operands[0], operand)?;
                }
                _ => {}
            }
        }
        match collective.kind {
            CollectiveKind::AllReduce { to_apply }
            | CollectiveKind::ReduceScatter { to_apply, .. } => {
                for &operand in &operands {
                    self.check_signature(
                        to_apply,
                        &make_scalar_shapes(&[operand, operand]),
                        &make_scalar_shapes(&[operand]),
                    )?;
                }
            }
            CollectiveKind::RaggedAllToAll => {
                return self.verify_ragged_all_to_all(require_uniform_size()?);
            }
            _ => {}
        }
        self.check_results(
            operands
                .iter()
                .zip(&results)
                .map(|(operand, dims)| make_array_shape(operand.ty, dims))
                .collect(),
        )
    }

    fn verify_ragged_all_to_all(&self, member_count: usize) -> VerifyResult {
        let [input, output, first, tables @ ..] = self.expect_array_operands::<6>()?;
        let rows_match = input.ty == output.ty
            && input.rank() > 0
            && input.dims.get(1..) == output.dims.get(1..);
        ensure!(rows_match, "the rows of {input} and {output} differ");
        ensure!(
            first.ty.is_integer() && first.element_count() % member_count == 0,
            "{first} cannot hold offsets for {member_count} members"
        );
        tables
            .iter()
            .try_for_each(|table| check_compatible(first, table))?;
        self.check_result_matches(output)
    }

    /// Checks that each device is in one group, and returns the group size if all groups have the
    /// same size.
    fn check_groups(&self, collective: &Collective) -> VerifyResult<Option<usize>> {
        let mode = collective.get_group_mode();
        let id_count = mode.count_ids(self.module.replica_count, self.module.partition_count);
        let groups = &collective.replica_groups;
        let listed_count = check_distinct_ids(groups.iter().flatten().copied(), id_count)?;
        let may_omit_ids = groups.is_empty() || collective.kind == CollectiveKind::Broadcast;
        ensure!(
            listed_count == id_count || may_omit_ids,
            "its groups hold {listed_count} of {id_count} ids"
        );
        ensure!(
            groups.iter().all(|group| !group.is_empty()),
            "one of its groups is empty"
        );
        if let CollectiveKind::Permute { pairs } = &collective.kind {
            ensure!(groups.is_empty(), "it takes pairs, not groups");
            check_distinct_ids(pairs.iter().map(|pair| pair.0), id_count)?;
            check_distinct_ids(pairs.iter().map(|pair| pair.1), id_count)?;
        }
        let size = groups.first().map_or(id_count, Vec::len);
        let devices_per_id = if mode == GroupMode::ReplicasWithPartitions {
            self.module.partition_count
        } else {
            1
        };
        Ok(groups
            .iter()
            .all(|group| group.len() == size)
            .then_some(size * devices_per_id))
    }
}

/// Checks that `ids` are distinct and below `id_count`, and returns how many there are.
fn check_distinct_ids(ids: impl Iterator<Item = usize>, id_count: usize) -> VerifyResult<usize> {
    let mut ids: Vec<usize> = ids.collect();
    ids.sort_unstable();
    ensure!(
        ids.last().is_none_or(|&last| last < id_count),
        "it names an id past the module's {id_count}"
    );
    ensure!(
        ids.array_windows().all(|[a, b]| a != b),
        "it names an id twice"
    );
    Ok(ids.len())
}
