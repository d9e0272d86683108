//! The one-screen text report of a run, with the findings first.

use thunkscope_analysis::{TimeSource, compute_median_ns, find_stalls, get_analysis, is_copy};
use thunkscope_model::{Direction, ThunkKind};
use thunkscope_recorder::Outcome;
use thunkscope_store::{DurationSum, QueueTotals, Snapshot, TimeOrigin};
use thunkscope_text as text;

use crate::format_notices;
use crate::labels::Label;
use crate::sections::{AnalysisReport, RowLimits};
use crate::text_writer::TextWriter;

/// Serializes as the object that `run --json` prints.
pub struct RunReport {
    pub(super) snapshot: Snapshot,
}

impl RunReport {
    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        Self {
            snapshot: snapshot.clone(),
        }
    }

    pub fn render_text(&self, width: usize) -> String {
        self.render_with_limits(width, RowLimits::FULL)
    }

    /// Omits details, with a note, as needed to fit the report into `max_lines`.
    pub fn render_text_within(&self, width: usize, max_lines: usize) -> String {
        let mut text = self.render_text(width);
        for limits in RowLimits::REDUCED {
            if text.lines().count() > max_lines {
                text = self.render_with_limits(width, limits);
            }
        }
        text
    }

    fn render_with_limits(&self, width: usize, limits: RowLimits) -> String {
        let program = self.snapshot.program();
        let results = AnalysisReport::new(program, get_analysis(&self.snapshot));
        let mut writer = TextWriter::new(width);
        self.write_title(&mut writer);
        results.write_findings(&mut writer, limits, "No findings.");
        self.write_lines(&mut writer, limits);
        writer.write_blank_line();
        results.write_loops(&mut writer, limits, program);
        self.write_branches(&mut writer, limits);
        if limits.others > 0 {
            self.write_queues(&mut writer);
        }
        if limits.show_totals {
            results.write_order(&mut writer);
            self.write_profile(&mut writer, limits);
            results.write_memory(&mut writer);
        }
        if limits != RowLimits::FULL {
            writer.write_paragraph("", "Shortened to fit this window; `| less` shows the rest.");
        }
        writer.finish()
    }

    pub(super) fn collect_notes(&self) -> Vec<String> {
        let mut notes = format_notices(&self.snapshot);
        for note in &self.snapshot.totals().notes {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        notes
    }

    pub(super) fn iter_used_queues(&self) -> impl Iterator<Item = (Direction, &QueueTotals)> {
        self.snapshot.totals().queues.iter().filter_map(|totals| {
            let info = self.snapshot.program().queues.get(totals.queue)?;
            (!info.users.is_empty()).then_some((info.direction, totals))
        })
    }

    fn write_title(&self, writer: &mut TextWriter) {
        let snapshot = &self.snapshot;
        let (program, setup, runs) = (
            snapshot.program(),
            snapshot.setup(),
            &snapshot.totals().runs,
        );
        let time = match (compute_median_ns(&runs.seconds), runs.finished) {
            (None, _) => "no finished run".into(),
            (Some(ns), 1) => format!("1 run in {}", text::format_duration(ns)),
            (Some(ns), count) => {
                format!(
                    "{} runs, median {}",
                    text::format_count(count),
                    text::format_duration(ns)
                )
            }
        };
        let warmup = match (runs.finished, runs.warmup_count) {
            (0, _) => "",
            _ if snapshot.time_origin() == TimeOrigin::XlaProfile => "",
            (_, 0) => " (cold start)",
            _ => " (warm)",
        };
        let spans = snapshot.get_span_counts();
        let spans = match setup.traced {
            true => format!(
                "{}, {} lost",
                text::format_plural(spans.emitted as f64, "span"),
                text::format_count(spans.lost)
            ),
            false => "not traced".into(),
        };
        let devices = if program.devices > 1 {
            format!(" x {}", program.devices)
        } else {
            String::new()
        };
        writer.write_paragraph(
            "",
            &format!(
                "{} on {}{devices}: {time}{warmup}; {spans}",
                program.name, setup.device
            ),
        );
        let inputs = match setup.inputs.is_synthetic {
            true => format!(
                "MADE-UP INPUTS ({}): branches and trip counts may differ on real ones.",
                setup.inputs.label
            ),
            false => format!("Inputs: {}.", setup.inputs.label),
        };
        writer.write_paragraph(
            "",
            &format!(
                "{inputs} Loaded in {}.",
                text::format_duration(setup.load_s * 1e9)
            ),
        );
        self.collect_notes()
            .iter()
            .for_each(|note| writer.write_paragraph("", note));
        let Some(
            outcome @ (Outcome::Failed { message, .. }
            | Outcome::Deadlocked { message, .. }
            | Outcome::TimedOut { message, .. }
            | Outcome::Stopped { message, .. }),
        ) = runs.last_outcome()
        else {
            return;
        };
        let status = outcome.label();
        // The first finding repeats the message and adds advice.
        let is_explained =
            !find_stalls(snapshot).is_empty() && !get_analysis(snapshot).findings.is_empty();
        writer.write_paragraph(
            "",
            &if is_explained {
                format!("{status}.")
            } else {
                format!("{status}: {message}")
            },
        );
    }

    fn write_lines(&self, writer: &mut TextWriter, limits: RowLimits) {
        let (program, analysis) = (self.snapshot.program(), get_analysis(&self.snapshot));
        if analysis.time_source == TimeSource::Prediction || analysis.lines.is_empty() {
            return;
        }
        let has_estimate = analysis.lines.iter().any(|line| line.is_estimate);
        writer.write_heading(&format!(
            "Time in one run, by line [{}{}]",
            analysis.time_source.label(),
            if has_estimate {
                "; ~ is an estimate within fusions"
            } else {
                ""
            },
        ));
        let row = |ns, share, is_estimate, location: &str, description: &str| {
            vec![
                format!(
                    "{}{}",
                    if is_estimate { "~" } else { "" },
                    text::format_percent(share)
                ),
                text::format_duration(ns),
                location.into(),
                description.into(),
            ]
        };
        let lines = analysis.lines.iter().take(limits.lines).map(|line| {
            let code = line
                .frame
                .and_then(|frame| program.frames.get(frame)?.text.as_deref());
            let description = code.map_or(program.thunks[line.costliest].name.as_str(), str::trim);
            row(
                line.ns,
                line.share,
                line.is_estimate,
                &line.source,
                description,
            )
        });
        let scopes = analysis.scopes.iter().take(limits.others).map(|scope| {
            row(
                scope.ns,
                scope.share,
                scope.is_estimate,
                "named scope",
                &scope.scope,
            )
        });
        writer.write_table(">><<", &lines.chain(scopes).collect::<Vec<_>>());
        let top = &analysis.lines[0];
        let costliest = &program.thunks[top.costliest];
        if is_copy(costliest) && limits.others > 0 {
            // Nothing on the line itself says that it copies.
            let size = text::format_bytes(costliest.bytes_written as f64);
            let (name, line) = (&costliest.name, &top.source);
            writer.write_paragraph(
                "  ",
                &format!("The costliest thunk of {line} is {name}, which only copies {size}."),
            );
        } else if costliest.kind == ThunkKind::SmallLoop
            && analysis.time_source == TimeSource::Clock
        {
            writer.write_paragraph(
                "  ",
                "That loop is one kernel; --open-loops times the lines inside it.",
            );
        }
    }

    fn write_branches(&self, writer: &mut TextWriter, limits: RowLimits) {
        let branches = get_analysis(&self.snapshot).branches.iter();
        let taken = branches.filter(|summary| summary.counts.iter().any(|&count| count > 0));
        for (row, summary) in taken.take(limits.others).enumerate() {
            let mut counts: Vec<String> = summary
                .counts
                .iter()
                .take(8)
                .map(|&count| text::format_count(count))
                .collect();
            counts.extend((summary.counts.len() > 8).then(|| "...".into()));
            let mut line = format!(
                "{}: {}",
                text::format_thunk(self.snapshot.program(), summary.thunk),
                counts.join(" / ")
            );
            if summary.out_of_range > 0 {
                line += &format!(
                    ", {} out of range",
                    text::format_count(summary.out_of_range)
                );
            }
            if let Some(rate) = summary.flip_rate.filter(|&rate| rate > 0.0) {
                line += &format!(", flips {} of the time", text::format_percent(rate));
            }
            writer.write_item(if row == 0 { "Branches" } else { "" }, &line);
        }
    }

    fn write_queues(&self, writer: &mut TextWriter) {
        for (direction, label) in [
            (Direction::Infeed, "Infeed"),
            (Direction::Outfeed, "Outfeed"),
        ] {
            let queues = || {
                self.iter_used_queues()
                    .filter(|queue| queue.0 == direction)
                    .map(|queue| queue.1)
            };
            let used = queues().filter(|queue| queue.enqueued > 0 || queue.thunk_wait.count > 0);
            let Some(max_depth) = used.map(|queue| queue.max_depth).max() else {
                continue;
            };
            let total =
                |count: fn(&QueueTotals) -> u64| queues().map(count).fold(0, u64::saturating_add);
            let mut line = format!(
                "{} in, {} out, {} left",
                text::format_count(total(|queue| queue.enqueued)),
                text::format_count(total(|queue| queue.dequeued)),
                text::format_count(total(QueueTotals::depth)),
            );
            if let dropped @ 1.. = total(|queue| queue.dropped) {
                line += &format!(", {} dropped between runs", text::format_count(dropped));
            }
            if self.snapshot.setup().traced {
                let waits: DurationSum = queues().map(|queue| queue.thunk_wait).sum();
                line += &format!(
                    "; at most {max_depth} deep; the program waited {}",
                    text::format_duration(waits.ns)
                );
            }
            writer.write_item(label, &line);
        }
    }

    fn write_profile(&self, writer: &mut TextWriter, limits: RowLimits) {
        let (analysis, totals) = (get_analysis(&self.snapshot), self.snapshot.totals());
        let Some(profile_match) = &analysis.xla_profile else {
            return;
        };
        let used = if profile_match.used {
            ""
        } else {
            ", too few to use"
        };
        writer.write_item(
            "XLA",
            &format!(
                "{} of {} thunks matched its profile{used}",
                profile_match.matched, profile_match.thunks
            ),
        );
        // The spans are XLA's too, so there is nothing to compare.
        if self.snapshot.time_origin() == TimeOrigin::XlaProfile {
            return;
        }
        let program = self.snapshot.program();
        let mut compared_times: Vec<_> = program
            .thunks
            .indices()
            .zip(analysis.thunks.iter().zip(&totals.thunks))
            .filter(|&(id, _)| analysis.thunks[id].work_ns > 0.0)
            .filter(|&(id, _)| {
                matches!(program.thunks[id].children[..], [])
                    || program.thunks[id].kind == ThunkKind::SmallLoop
            })
            .filter_map(|(id, (thunk, totals))| {
                Some((id, thunk.xla_mean_ns?, totals.time.mean_ns()?))
            })
            .collect();
        compared_times.sort_by(|a, b| {
            analysis.thunks[b.0]
                .work_ns
                .total_cmp(&analysis.thunks[a.0].work_ns)
        });
        for (id, xla_ns, measured_ns) in compared_times.into_iter().take(limits.others) {
            let name = text::format_thunk(program, id);
            writer.write_item(
                "",
                &format!(
                    "{name}: {} in XLA, {} here",
                    text::format_duration(xla_ns),
                    text::format_duration(measured_ns)
                ),
            );
        }
    }
}
