//! Sorting, filtering and collapsing of the thunk tree.

use thunkscope_traces::views::SortBy;

use super::{App, Prompt};
use crate::keys::TableAction;

/// In the order in which the sort key cycles through them.
const SORT_ORDERS: [SortBy; 8] = [
    SortBy::Schedule,
    SortBy::Total,
    SortBy::Own,
    SortBy::Count,
    SortBy::P50,
    SortBy::P99,
    SortBy::Wait,
    SortBy::Name,
];

impl App {
    pub(super) fn apply_table_action(&mut self, action: TableAction) {
        let query = &mut self.view_state.thunk_query;
        match action {
            TableAction::Filter => self.prompt = Some(Prompt::for_filter(query.filter.clone())),
            TableAction::NextSort => {
                let sort_index = SORT_ORDERS.iter().position(|&sort| sort == query.sort);
                query.sort = SORT_ORDERS
                    [sort_index.map_or(0, |sort_index| (sort_index + 1) % SORT_ORDERS.len())];
                query.reverse = false;
            }
            TableAction::Reverse => query.reverse = !query.reverse,
            TableAction::Flatten => query.flat = !query.flat,
            TableAction::Expand(true) => query.collapsed.retain(|&id| Some(id) != query.locate),
            TableAction::Expand(false) => {
                let Some((context, id)) = self.screen_state.context().zip(query.locate) else {
                    return;
                };
                let program = context.snapshot.program();
                let thunk = &program.thunks[id];
                if thunk.children.is_empty() || query.collapsed.contains(&id) {
                    query.locate = program.sequences[thunk.sequence].parent.or(Some(id));
                } else {
                    query.collapsed.push(id);
                }
            }
        }
        // After the order changes, the cursor moves to the first row, which is what the user sorted
        // for.
        if let TableAction::NextSort | TableAction::Reverse | TableAction::Filter = action {
            self.view_state.thunk_query.locate = None;
            self.panes_mut().cursor_mut(0).entry = 0;
        }
    }
}
