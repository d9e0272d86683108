//! The resources other than memory that thunks share.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use thunkscope_model::Slice;

/// Resources compare by identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// As in XLA, a token is identified by its slice, so two independent token chains can end up
    /// ordered.
    Token(Slice),
    /// The one communicator that every collective of a device writes.
    Communicator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ResourceUse {
    pub resource: Resource,
    pub access: Access,
}

impl ResourceUse {
    pub fn read(resource: Resource) -> Self {
        Self {
            resource,
            access: Access::Read,
        }
    }

    pub fn write(resource: Resource) -> Self {
        Self {
            resource,
            access: Access::Write,
        }
    }
}

/// A set of reads and writes. Two uses of a resource conflict unless both are reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConflictSet(BTreeSet<ResourceUse>);

impl ConflictSet {
    pub fn insert(&mut self, added: ResourceUse) {
        self.0.insert(added);
    }

    pub fn iter(&self) -> impl Iterator<Item = ResourceUse> + '_ {
        self.0.iter().copied()
    }

    /// The uses in this set that conflict with `other`.
    pub fn find_conflicts(&self, other: ResourceUse) -> impl Iterator<Item = ResourceUse> + '_ {
        let read = (other.access == Access::Write).then_some(ResourceUse::read(other.resource));
        read.into_iter()
            .chain([ResourceUse::write(other.resource)])
            .filter(|candidate| self.0.contains(candidate))
    }

    /// Whether any use in `others` conflicts with this set.
    pub fn conflicts_with(&self, others: impl IntoIterator<Item = ResourceUse>) -> bool {
        others
            .into_iter()
            .any(|other| self.find_conflicts(other).next().is_some())
    }
}

impl FromIterator<ResourceUse> for ConflictSet {
    fn from_iter<I: IntoIterator<Item = ResourceUse>>(uses: I) -> Self {
        Self(uses.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_of_a_resource_conflict_unless_both_are_reads() {
        let token = Resource::Token(Slice::default());
        let reads: ConflictSet = [ResourceUse::read(token)].into_iter().collect();
        let writes: ConflictSet = [ResourceUse::write(token)].into_iter().collect();
        assert!(!reads.conflicts_with(reads.iter()));
        assert!(reads.conflicts_with(writes.iter()));
        assert!(writes.conflicts_with(reads.iter()));
        assert!(writes.conflicts_with(writes.iter()));
        assert!(!writes.conflicts_with([ResourceUse::write(Resource::Communicator)]));
    }

    #[test]
    fn a_write_conflicts_with_both_uses_in_the_set() {
        let both = [
            ResourceUse::read(Resource::Communicator),
            ResourceUse::write(Resource::Communicator),
        ];
        let set: ConflictSet = both.into_iter().collect();
        assert_eq!(set.find_conflicts(both[1]).collect::<Vec<_>>(), both);
        assert_eq!(set.find_conflicts(both[0]).collect::<Vec<_>>(), [both[1]]);
    }
}
