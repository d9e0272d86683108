//! The sentences that qualify every measurement of a snapshot.

use thunkscope_store::{RecordingNotice, Snapshot};
use thunkscope_text as text;

pub(crate) const INFERRED_SCHEDULE_NOTICE: &str =
    "The schedule and the buffers are thunkscope's, not XLA's: the HLO came without them.";

/// The caveats that apply to every metric, as full sentences. [`thunkscope_store::Totals::notes`] are
/// separate.
pub fn format_notices(snapshot: &Snapshot) -> Vec<String> {
    let (program, setup) = (snapshot.program(), snapshot.setup());
    let run_notices = [
        (program.schedule_is_inferred, INFERRED_SCHEDULE_NOTICE),
        (
            program.no_reuse,
            "Buffers were moved apart with --no-reuse, so they are not XLA's.",
        ),
        (
            !setup.traced,
            "Tracing is off: counts come from the program's counters, and there are no times.",
        ),
    ];
    let applicable = run_notices.into_iter().filter(|(applies, _)| *applies);
    let mut notices: Vec<String> = snapshot
        .provenance()
        .notices
        .iter()
        .map(format_recording_notice)
        .collect();
    notices.extend(applicable.map(|(_, notice)| notice.to_owned()));
    notices
}

fn format_recording_notice(notice: &RecordingNotice) -> String {
    match *notice {
        RecordingNotice::Truncated { duration_ns } => {
            let length = text::format_duration(duration_ns);
            format!("This recording was cut short; it holds the first {length}.")
        }
        RecordingNotice::Corrupted { chunk_count, first_offset, unreadable_span_count, are_totals_exact } => {
            let spans = text::format_count(unreadable_span_count);
            let effect = match (unreadable_span_count, are_totals_exact) {
                (0, _) => "no span is missing".into(),
                (_, false) => format!("{spans} spans are lost"),
                (_, true) => format!("{spans} spans are in its totals only"),
            };
            let chunks = text::format_plural(chunk_count as f64, "damaged chunk");
            format!("This recording has {chunks}, from byte {first_offset} on; {effect}.")
        }
        RecordingNotice::OneOfSeveral { program_count } => {
            format!("This is one of {program_count} programs in the recording.")
        }
        RecordingNotice::Partial { are_totals_exact } => match are_totals_exact {
            true => "This recording is partial: its totals are exact, but it holds only some of the single spans.",
            false => "This recording is partial and its totals cannot be read, so they count only the spans that it holds.",
        }
        .into(),
    }
}
