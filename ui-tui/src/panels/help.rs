//! The help page: key bindings and the symbol legend.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{Grid, WIDE_LAYOUT_WIDTH};
use crate::keys::{BINDINGS, BindingScope};
use crate::theme;
use crate::widgets::styled_text::{make_spaces, pad_line, plain, styled, wrap_spans};
use crate::widgets::{PanelContent, Size, make_cell};

const LABEL_WIDTH: usize = 10;

fn add_help_entry(content: &mut PanelContent, label: Span<'static>, description: &str, size: Size) {
    let mut margin = pad_line(label, LABEL_WIDTH);
    for line in wrap_spans([plain(description)], size.width - LABEL_WIDTH) {
        margin.extend(line);
        content.add_line(std::mem::replace(
            &mut margin,
            make_spaces(LABEL_WIDTH).into(),
        ));
    }
}

fn render_bindings(scope: BindingScope, size: Size) -> PanelContent {
    let mut content = PanelContent::new(scope.title());
    for binding in BINDINGS.iter().filter(|binding| binding.scope == scope) {
        add_help_entry(
            &mut content,
            styled(binding.label, theme::STRONG),
            binding.help,
            size,
        );
    }
    content
}

fn render_legend(size: Size) -> PanelContent {
    let mut content = PanelContent::new("Marks");
    for (mark, style, meaning) in [
        (
            theme::CRITICAL_MARK,
            theme::CRITICAL,
            "on the critical path; underlined in the timeline",
        ),
        (theme::BREAKPOINT_MARK, theme::ERROR, "a breakpoint"),
        (
            "░▒▓█",
            theme::ACCENT,
            "spans too short to draw apart; denser is busier",
        ),
        ("╌╌╌╌", theme::WARNING, "a wait"),
        ("✗", theme::ERROR, "a span that failed"),
        ("▸", theme::PLAIN, "a span that has not ended"),
    ] {
        add_help_entry(&mut content, styled(mark, style), meaning, size);
    }
    content
}

pub fn build_grid(area: Rect) -> Grid<'static> {
    let general = |size| {
        [
            BindingScope::Global,
            BindingScope::Time,
            BindingScope::Program,
        ]
        .map(|s| render_bindings(s, size))
    };
    let tab_specific = |size| {
        [
            render_bindings(BindingScope::Timeline, size),
            render_bindings(BindingScope::Thunks, size),
            render_legend(size),
        ]
    };
    vec![match area.width >= WIDE_LAYOUT_WIDTH {
        true => vec![
            make_cell(1, move |size| {
                PanelContent::new("Help").with_sections(general(size))
            }),
            make_cell(1, move |size| {
                PanelContent::new("In one view").with_sections(tab_specific(size))
            }),
        ],
        false => vec![make_cell(1, move |size| {
            PanelContent::new("Help")
                .with_sections(general(size).into_iter().chain(tab_specific(size)))
        })],
    }]
}
