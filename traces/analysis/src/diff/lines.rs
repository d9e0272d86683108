//! Tracks Python lines that an edit has moved.

use std::collections::{BTreeMap, BTreeSet};

use thunkscope_model::{ProgramInfo, ThunkId, ThunkKind};
use thunkscope_text as text;

/// `train.py:12`, or an empty string.
pub(super) fn format_source_line(program: &ProgramInfo, thunk: ThunkId) -> String {
    text::get_thunk_frame(program, thunk).map_or_default(text::format_short_location)
}

/// Maps source lines of the old program to those of the new one.
#[derive(Default)]
pub(super) struct LineMapping {
    old_to_new: BTreeMap<String, String>,
    target_lines: BTreeSet<String>,
}

impl LineMapping {
    /// A line is matched by its text, if the programs include it and it is unique. Then, if both
    /// sides have equally many unmatched lines with loops, or with conds, those are paired in
    /// order.
    pub fn from_programs(old: &ProgramInfo, new: &ProgramInfo) -> Self {
        let mut mapping = Self::default();
        let new_lines = index_lines_by_text(new);
        for (text, locations) in index_lines_by_text(old) {
            if let Some(new_locations) = new_lines.get(&text)
                && locations.len() == 1
                && new_locations.len() == 1
            {
                mapping.add_pairs(locations.into_iter().zip(new_locations.iter().cloned()));
            }
        }
        for kind in [ThunkKind::While, ThunkKind::Conditional] {
            let lines = |program: &ProgramInfo| -> Vec<String> {
                let mut seen = BTreeSet::new();
                let lines = program
                    .iter_thunks_of_kind(kind)
                    .map(|(id, _)| format_source_line(program, id));
                lines.filter(|line| seen.insert(line.clone())).collect()
            };
            let (mut removed, mut added) = (lines(old), lines(new));
            let before: BTreeSet<String> = removed
                .iter()
                .map(|line| mapping.map_line(line.clone()))
                .collect();
            let after: BTreeSet<String> = added.iter().cloned().collect();
            removed.retain(|line| !after.contains(&mapping.map_line(line.clone())));
            added.retain(|line| !before.contains(line));
            if removed.len() == added.len() {
                mapping.add_pairs(removed.into_iter().zip(added));
            }
        }
        mapping
    }

    fn add_pairs(&mut self, pairs: impl Iterator<Item = (String, String)>) {
        for (from, to) in pairs {
            self.target_lines.insert(to.clone());
            self.old_to_new.insert(from, to);
        }
    }

    pub fn map_line(&self, line: String) -> String {
        match self.old_to_new.get(&line) {
            Some(moved) => moved.clone(),
            // Another line now has this line number.
            None if self.target_lines.contains(&line) => format!("{line} (old)"),
            None => line,
        }
    }
}

fn index_lines_by_text(program: &ProgramInfo) -> BTreeMap<&str, BTreeSet<String>> {
    let mut lines: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for frame in &program.frames {
        if let Some(text) = &frame.text {
            lines
                .entry(text.trim())
                .or_default()
                .insert(text::format_short_location(frame));
        }
    }
    lines
}
