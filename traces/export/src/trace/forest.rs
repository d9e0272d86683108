//! Assigns each span its parent, from the static thunk tree and containment in time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use thunkscope_model::{Direction, ProgramInfo, ThunkKind};
use thunkscope_recorder::{LaneId, Record, SpanKind};
use thunkscope_traces::DurationSum;

use super::span_key::SpanKey;

pub type ThreadRecord = (LaneId, Record);
pub type NodeId = usize;

#[derive(Clone, Copy, Debug)]
pub enum NodeBody {
    Single(ThreadRecord),
    /// The aggregated spans of one key. With a count of zero it is a placeholder for a parent that
    /// ends later.
    Aggregate(DurationSum),
}

#[derive(Debug)]
pub struct Node {
    pub site: SpanKey,
    pub body: NodeBody,
    pub parent: Option<NodeId>,
    /// Single spans by start time, then aggregates.
    pub children: Vec<NodeId>,
}

impl Node {
    pub fn record(&self) -> Option<&Record> {
        match &self.body {
            NodeBody::Single((_, record)) => Some(record),
            NodeBody::Aggregate(_) => None,
        }
    }
}

pub struct SpanForest<'a> {
    program: &'a ProgramInfo,
    pub nodes: Vec<Node>,
    pub roots: Vec<NodeId>,
    /// The single spans of each key, sorted by device and then by start time.
    singles: FxHashMap<SpanKey, Vec<(u16, u64, NodeId)>>,
    aggregates: FxHashMap<SpanKey, NodeId>,
}

impl<'a> SpanForest<'a> {
    pub fn new(
        program: &'a ProgramInfo,
        mut spans: Vec<ThreadRecord>,
        aggregated: &[(SpanKey, DurationSum)],
    ) -> Self {
        let mut forest = Self {
            program,
            nodes: Vec::new(),
            roots: Vec::new(),
            singles: FxHashMap::default(),
            aggregates: FxHashMap::default(),
        };
        spans.sort_by_key(|(_, record)| (record.start, Reverse(record.end)));
        for span @ (_, record) in spans {
            if let Some(span_key) = SpanKey::from_record(&record) {
                let id = forest.add_node(span_key, NodeBody::Single(span));
                let singles = forest.singles.entry(span_key).or_default();
                singles.push((record.device, record.start, id));
            }
        }
        forest.singles.values_mut().for_each(|ids| ids.sort());
        for &(span_key, sum) in aggregated {
            let id = forest.add_node(span_key, NodeBody::Aggregate(sum));
            forest.aggregates.insert(span_key, id);
        }
        // Finding a parent may add an aggregate node, which then needs a parent too.
        let mut id = 0;
        while let Some(node) = forest.nodes.get(id) {
            let parent = match node.body {
                NodeBody::Single((_, record)) => forest.find_single_parent(node.site, &record, id),
                NodeBody::Aggregate(_) => forest.find_aggregate_parent(node.site),
            };
            forest.nodes[id].parent = parent;
            match parent {
                Some(parent) => forest.nodes[parent].children.push(id),
                None => forest.roots.push(id),
            }
            id += 1;
        }
        forest
    }

    /// Every node, each after its parent.
    pub fn list_top_down(&self) -> Vec<NodeId> {
        let mut order = self.roots.clone();
        let mut next = 0;
        while let Some(&id) = order.get(next) {
            order.extend(&self.nodes[id].children);
            next += 1;
        }
        order
    }

    pub fn is_aggregated(&self, span_key: SpanKey) -> bool {
        self.aggregates.contains_key(&span_key)
    }

    fn add_node(&mut self, span_key: SpanKey, body: NodeBody) -> NodeId {
        self.nodes.push(Node {
            site: span_key,
            body,
            parent: None,
            children: Vec::new(),
        });
        self.nodes.len() - 1
    }

    fn get_or_add_aggregate(&mut self, span_key: SpanKey) -> NodeId {
        if let Some(&id) = self.aggregates.get(&span_key) {
            return id;
        }
        let id = self.add_node(span_key, NodeBody::Aggregate(DurationSum::default()));
        self.aggregates.insert(span_key, id);
        id
    }

    fn get_device_spans(&self, span_key: SpanKey, device: u16) -> &[(u16, u64, NodeId)] {
        let spans = self.singles.get(&span_key).map_or_default(Vec::as_slice);
        let start_index = spans.partition_point(|span| span.0 < device);
        &spans[start_index..spans.partition_point(|span| span.0 <= device)]
    }

    /// The last span with `span_key` that starts by the midpoint of `inner`. Adjacent spans share
    /// their endpoints, so only the midpoint distinguishes them.
    fn find_latest_started(&self, span_key: SpanKey, inner: &Record) -> Option<NodeId> {
        let midpoint = inner.start.midpoint(inner.end);
        let spans = self.get_device_spans(span_key, inner.device);
        let started = spans.partition_point(|span| span.1 <= midpoint);
        spans[..started].last().map(|span| span.2)
    }

    fn find_enclosing(&self, span_key: SpanKey, inner: &Record) -> Option<NodeId> {
        let midpoint = inner.start.midpoint(inner.end);
        self.find_latest_started(span_key, inner)
            .filter(|&id| self.nodes[id].record().is_some_and(|r| midpoint <= r.end))
    }

    fn find_single_parent(
        &mut self,
        span_key: SpanKey,
        record: &Record,
        id: NodeId,
    ) -> Option<NodeId> {
        let mut parent_key = span_key.get_parent(self.program)?;
        if span_key.get_thunk(self.program).is_none() {
            // Host-side queue spans, and stream spans without a thunk, may lie outside every run.
            return self
                .find_transferring_thunk(span_key, record)
                .or_else(|| self.find_enclosing(SpanKey::RUN, record))
                .or_else(|| self.aggregates.get(&SpanKey::RUN).copied());
        }
        if span_key.kind == SpanKind::DeviceExecution {
            return Some(self.find_launch(span_key, record, id, parent_key));
        }
        if parent_key.kind == SpanKind::Iteration {
            if let Some(iteration) = self.find_enclosing(parent_key, record) {
                return Some(iteration);
            }
            // A loop's final condition check belongs to no iteration.
            parent_key = SpanKey::new(SpanKind::Thunk, parent_key.subject);
        }
        let is_async_start =
            parent_key.get_thunk(self.program).map(|t| t.kind) == Some(ThunkKind::AsyncStart);
        let found = match is_async_start {
            true => self.find_latest_started(parent_key, record),
            false => self.find_enclosing(parent_key, record),
        };
        Some(found.unwrap_or_else(|| self.get_or_add_aggregate(parent_key)))
    }

    fn find_transferring_thunk(&self, span_key: SpanKey, record: &Record) -> Option<NodeId> {
        let queue = self.program.queues.get(span_key.subject as usize);
        let queue = queue.filter(|_| span_key.has_queue_subject())?;
        let program_side_kind = match queue.direction {
            Direction::Infeed => SpanKind::Dequeue,
            Direction::Outfeed => SpanKind::Enqueue,
        };
        let mut users = queue
            .users
            .iter()
            .filter(|_| span_key.kind == program_side_kind);
        users
            .find_map(|&(user, _)| self.find_enclosing(SpanKey::new(SpanKind::Thunk, user), record))
    }

    /// Launches run ahead of the device, so if none is missing they are paired with executions by
    /// index.
    fn find_launch(
        &mut self,
        span_key: SpanKey,
        record: &Record,
        id: NodeId,
        thunk: SpanKey,
    ) -> NodeId {
        let executions = self.get_device_spans(span_key, record.device);
        let launches = self.get_device_spans(thunk, record.device);
        let by_order = executions
            .binary_search(&(record.device, record.start, id))
            .ok()
            .filter(|_| executions.len() == launches.len())
            .map(|nth| launches[nth].2);
        let found = by_order.or_else(|| self.find_latest_started(thunk, record));
        found.unwrap_or_else(|| self.get_or_add_aggregate(thunk))
    }

    /// An aggregate covers the whole segment, so a single span is its parent only if no other span
    /// has that span's key.
    fn find_aggregate_parent(&mut self, span_key: SpanKey) -> Option<NodeId> {
        let mut parent_key = span_key;
        loop {
            parent_key = parent_key.get_parent(self.program)?;
            if let Some(&aggregate) = self.aggregates.get(&parent_key) {
                return Some(aggregate);
            }
            match self.singles.get(&parent_key).map(Vec::as_slice) {
                _ if parent_key.kind == SpanKind::Iteration => {}
                None => return Some(self.get_or_add_aggregate(parent_key)),
                Some([(_, _, only)]) => return Some(*only),
                Some(_) => {}
            }
        }
    }
}
