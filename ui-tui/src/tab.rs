//! The dashboard's tabs.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tab {
    #[default]
    Overview,
    Timeline,
    Thunks,
    Queues,
    Branches,
    Conflicts,
    Streams,
    Why,
}

impl Tab {
    pub const ALL: [Self; 8] = [
        Self::Overview,
        Self::Timeline,
        Self::Thunks,
        Self::Queues,
        Self::Branches,
        Self::Conflicts,
        Self::Streams,
        Self::Why,
    ];
}
