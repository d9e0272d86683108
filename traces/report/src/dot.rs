//! Renders the thunk graph in Graphviz's DOT language.

use thunkscope_analysis::format_sequence_label;
use thunkscope_model::{EdgeReason, ProgramInfo, SequenceId, ThunkId};
use thunkscope_text as text;

enum DotItem {
    Sequence(SequenceId),
    Thunk(ThunkId),
    CloseCluster,
}

/// Nested sequences are clusters. Edges differ by reason in colour, line and label.
pub fn render_dot(program: &ProgramInfo) -> String {
    let mut lines = vec![
        format!("digraph \"{}\" {{", escape_label(&program.name)),
        "compound=true; node [shape=box, fontname=\"sans-serif\"]; edge [fontname=\"sans-serif\"];"
            .into(),
    ];
    let get_thunks = |sequence: SequenceId| {
        let sequence = program.sequences.get(sequence);
        sequence.map_or_default(|sequence| &sequence.thunks[..])
    };
    let get_items = |sequence| {
        get_thunks(sequence)
            .iter()
            .rev()
            .map(|&id| DotItem::Thunk(id))
    };
    let mut items: Vec<DotItem> = get_items(SequenceId::ENTRY).collect();
    while let Some(item) = items.pop() {
        match item {
            DotItem::Sequence(id) => {
                let label = escape_label(&format_sequence_label(program, id));
                lines.push(format!(
                    "subgraph cluster_{id} {{ label=\"{label}\"; style=rounded;"
                ));
                items.push(DotItem::CloseCluster);
                items.extend(get_items(id));
            }
            DotItem::Thunk(id) => {
                let thunk = &program.thunks[id];
                let source = text::get_thunk_frame(program, id).map(text::format_short_location);
                let subtitle = format!("{} {}", thunk.kind.name(), source.unwrap_or_default());
                lines.push(format!(
                    "t{id} [label=\"{}\\n{}\"];",
                    escape_label(&thunk.name),
                    escape_label(subtitle.trim_end())
                ));
                items.extend(
                    thunk
                        .children
                        .iter()
                        .rev()
                        .map(|&child| DotItem::Sequence(child)),
                );
            }
            DotItem::CloseCluster => lines.push("}".into()),
        }
    }
    for (id, thunk) in program.thunks.iter_enumerated() {
        for edge in &thunk.after {
            let (colour, style) = match edge.reason {
                EdgeReason::Data => ("black", "solid"),
                EdgeReason::Reuse => ("firebrick", "dashed"),
                EdgeReason::Token => ("royalblue", "dotted"),
                EdgeReason::Communicator => ("darkgreen", "bold"),
            };
            let label = if edge.reason.is_conflict() {
                edge.reason.name()
            } else {
                ""
            };
            lines.push(format!(
                "t{} -> t{id} [color={colour}, fontcolor={colour}, style={style}, label=\"{label}\"];",
                edge.from
            ));
        }
        for &child in &thunk.children {
            if let Some(first) = get_thunks(child).first() {
                lines.push(format!(
                    "t{id} -> t{first} [color=gray, arrowhead=odot, lhead=cluster_{child}];"
                ));
            }
        }
    }
    lines.push("}\n".into());
    lines.join("\n")
}

fn escape_label(text: &str) -> String {
    text::sanitize(text)
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}

#[cfg(test)]
mod tests {
    use thunkscope_analysis::testing::ProgramBuilder;

    use super::*;
    use crate::GraphReport;

    #[test]
    fn names_are_escaped_in_the_listing_and_in_dot() {
        let mut builder = ProgramBuilder::new();
        builder.add_thunk(1.0, &[]);
        builder.program.name = "\x1b[2J".into();
        builder.program.thunks[0].name = "a\"];\x07\\".into();
        let (listing, dot) = (
            GraphReport::from_program(&builder.program).render_text(80),
            render_dot(&builder.program),
        );
        assert!(!listing.contains(['\x1b', '\x07']), "{listing}");
        assert!(
            dot.contains("label=\"a\\\"];\u{fffd}\\\\\\ncustom\""),
            "{dot}"
        );
    }
}
