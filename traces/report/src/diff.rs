//! Renders a diff as text.

use thunkscope_analysis::TimeSource;
use thunkscope_analysis::diff::{Change, Diff, DiffRow, DiffScope, Unit};
use thunkscope_text as text;

use crate::labels::Label;
use crate::text_writer::TextWriter;

/// Rows of each scope in the text. The JSON has them all.
const MAX_ROWS_PER_SCOPE: usize = 6;
/// The text omits times whose relative change is smaller.
const TIME_NOISE_THRESHOLD: f64 = 0.1;

fn is_notable(change: &Change) -> bool {
    change.compute_growth().abs()
        > if change.unit == Unit::Ns {
            TIME_NOISE_THRESHOLD
        } else {
            0.0
        }
}

fn format_cells(change: &Change) -> [String; 3] {
    let format_value = |value: Option<f64>| match (value, change.unit) {
        (None, _) => "-".into(),
        (Some(value), Unit::Count) => text::format_mean(value),
        (Some(value), Unit::Bytes) => text::format_bytes(value),
        (Some(value), Unit::Ns) => text::format_duration(value),
        (Some(value), Unit::Share) => text::format_percent(value),
    };
    let growth = match (change.compute_growth(), change.after) {
        (0.0, _) => String::new(),
        (_, None) => "gone".into(),
        _ if change.unit == Unit::Share => String::new(),
        (f64::INFINITY, _) => "new".into(),
        (growth @ 1.0.., _) => format!("{}x", text::format_mean(growth + 1.0)),
        (growth @ ..=-0.9, _) if growth > -1.0 => {
            format!("1/{}", text::format_mean(1.0 / (growth + 1.0)))
        }
        (growth, _) if growth.abs() < 0.01 => {
            format!("{:+.1}%", growth * 100.0)
        }
        (growth, _) => format!("{:+.0}%", growth * 100.0),
    };
    [
        format_value(change.before),
        format_value(change.after),
        growth,
    ]
}

fn format_title(row: &DiffRow) -> String {
    format!("{} {}", row.source, row.label).trim().to_owned()
}

/// Describes one entry of [`Diff::find_regressions`].
pub fn format_regression(row: &DiffRow, change: &Change) -> String {
    let [before, after, growth] = format_cells(change);
    let (title, metric) = (format_title(row), &change.metric);
    text::sanitize(&format!(
        "{title}: {metric} went from {before} to {after} ({growth})"
    ))
    .into()
}

pub fn render_diff(diff: &Diff, width: usize) -> String {
    let mut writer = TextWriter::new(width);
    writer.write_paragraph("", &format!("{} to {}", diff.before, diff.after));
    diff.notes
        .iter()
        .for_each(|note| writer.write_paragraph("", note));
    let changed = |row: &&DiffRow| row.changes.iter().any(is_notable);
    if !diff.rows.iter().any(|row| changed(&row)) {
        writer.write_heading("Nothing changed.");
    }
    for rows in diff.rows.chunk_by(|a, b| a.scope == b.scope) {
        let is_program_scope = rows[0].scope == DiffScope::Program;
        let shown: Vec<&DiffRow> = rows
            .iter()
            .filter(|row| is_program_scope || changed(row))
            .collect();
        let mut table = Vec::new();
        for row in shown.iter().take(MAX_ROWS_PER_SCOPE) {
            let mut title = if is_program_scope {
                String::new()
            } else {
                format_title(row)
            };
            for change in row
                .changes
                .iter()
                .filter(|change| is_program_scope || is_notable(change))
            {
                let [before, after, growth] = format_cells(change);
                table.push(vec![
                    std::mem::take(&mut title),
                    match change.time_source {
                        TimeSource::Estimate => format!("{} (estimate)", change.metric),
                        _ => change.metric.clone(),
                    },
                    before,
                    "->".into(),
                    after,
                    growth,
                ]);
            }
        }
        if table.is_empty() {
            continue;
        }
        writer.write_heading(rows[0].scope.label());
        writer.write_table("<<><>>", &table);
        if shown.len() > MAX_ROWS_PER_SCOPE {
            writer.write_paragraph(
                "  ",
                &format!(
                    "and {} more; --json has them all",
                    shown.len() - MAX_ROWS_PER_SCOPE
                ),
            );
        }
    }
    writer.finish()
}
