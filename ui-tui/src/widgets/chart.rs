//! Adapts ratatui's chart widgets to panels, which consist of lines. A value above zero is always visible.

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::symbols::{bar, line, shade};
use ratatui::text::{Line, Span};
use ratatui::widgets::{LineGauge, Sparkline, SparklineBar, Widget};
use thunkscope_traces::text;
use thunkscope_traces::views::TimeWindow;

use super::styled_text::{justify_line, make_spaces, muted};
use crate::theme;

const SHADES: [&str; 5] = ["·", shade::LIGHT, shade::MEDIUM, shade::DARK, shade::FULL];
/// Makes a sparkline of one line show each quarter of its range as a shade.
const SHADE_SYMBOLS: bar::Set = bar::Set {
    empty: SHADES[0],
    one_quarter: SHADES[1],
    half: SHADES[2],
    three_quarters: SHADES[3],
    ..bar::NINE_LEVELS
};
const EIGHTHS_PER_LINE: usize = 8;

/// The width of a chart's y-axis labels and axis line.
pub const AXIS_WIDTH: usize = 7;

fn quantize_share(share: f64, level_count: usize) -> usize {
    ((share * level_count as f64).round() as usize)
        .clamp(usize::from(share > 0.0).min(level_count), level_count)
}

/// The values that fall in each of `width` columns.
fn split_into_columns<T>(values: &[T], width: usize) -> impl Iterator<Item = &[T]> {
    (0..width).map(move |column| {
        let from = column * values.len() / width;
        let to = ((column + 1) * values.len() / width).max(from + 1);
        values.get(from..to).unwrap_or_default()
    })
}

/// The mean in each of `width` columns.
pub fn compute_column_means(values: &[f32], width: usize) -> Vec<f64> {
    let mean = |part: &[f32]| f64::from(part.iter().sum::<f32>()) / part.len().max(1) as f64;
    split_into_columns(values, width).map(mean).collect()
}

pub fn find_max(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// Renders `widget` into a new buffer of `width` columns and `height` lines.
fn render_offscreen(widget: impl Widget, width: usize, height: usize) -> Buffer {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width as u16, height as u16));
    widget.render(buffer.area, &mut buffer);
    buffer
}

/// Joins adjacent `cells` of one style into spans. Default colors stay unset, so that they inherit.
fn collect_line(cells: &[Cell]) -> Line<'static> {
    let join_cells = |cells: &[Cell]| {
        let style = Style {
            fg: Some(cells[0].fg).filter(|&color| color != Color::Reset),
            ..Style::new().add_modifier(cells[0].modifier)
        };
        Span::styled(cells.iter().map(Cell::symbol).collect::<String>(), style)
    };
    cells
        .chunk_by(|a, b| a.style() == b.style())
        .map(join_cells)
        .collect()
}

/// Vertical bars in which `max_value` is `height` lines high.
pub fn build_sparkline(
    values: &[f64],
    max_value: f64,
    height: u16,
    style: Style,
) -> Sparkline<'static> {
    // The widget rounds down, which would hide small values.
    let level_count = usize::from(height) * EIGHTHS_PER_LINE;
    let levels = values
        .iter()
        .map(|value| quantize_share(value / max_value, level_count) as u64);
    Sparkline::default()
        .data(levels)
        .max(level_count as u64)
        .style(style)
}

/// A bar chart whose y-axis is labelled with its maximum. A column shows the largest of its values.
pub fn render_bar_chart(
    values: &[f64],
    (axis_max, axis_max_label): (f64, String),
    (width, height): (usize, usize),
    style: Style,
) -> Vec<Line<'static>> {
    let values: Vec<_> = split_into_columns(values, width.saturating_sub(AXIS_WIDTH))
        .map(find_max)
        .collect();
    let sparkline = build_sparkline(&values, axis_max, height as u16, style);
    let buffer = render_offscreen(sparkline, values.len(), height);
    (0..height)
        .map(|row| {
            let (label, tick) = match row {
                0 => (axis_max_label.as_str(), "┤"),
                _ if row + 1 == height => ("0", "┤"),
                _ => ("", "│"),
            };
            let label = muted(format!("{label:>0$}", AXIS_WIDTH - 1));
            let mut line = Line::from(vec![label, Span::styled(tick, theme::RULE)]);
            line.extend(collect_line(
                &buffer.content[row * values.len()..][..values.len()],
            ));
            line
        })
        .collect()
}

/// The times at both ends of a chart that starts after `indent` columns.
pub fn render_time_axis(window: TimeWindow, indent: usize, width: usize) -> Line<'static> {
    let [start, end] = [window.start_ns, window.end_ns].map(|ns| muted(text::format_duration(ns)));
    justify_line(vec![make_spaces(indent), start].into(), end.into(), width)
}

pub fn get_shade(share: f64) -> &'static str {
    SHADES[quantize_share(share, SHADES.len() - 1)]
}

/// Shares from 0 to 1 as shades.
pub fn render_strip(shares: &[f64], style: Style) -> Line<'static> {
    let bars = shares.iter().map(|&share| {
        let style = if share > 0.0 { style } else { theme::RULE };
        SparklineBar::from(quantize_share(share, SHADES.len() - 1) as u64).style(style)
    });
    let sparkline = Sparkline::default()
        .data(bars)
        .max(SHADES.len() as u64 - 1)
        .bar_set(SHADE_SYMBOLS);
    collect_line(&render_offscreen(sparkline, shares.len(), 1).content)
}

/// A horizontal bar for a share from 0 to 1.
pub fn render_meter(share: f64, width: usize, style: Style) -> Line<'static> {
    let halves = quantize_share(share, width * 2);
    // The gauge rounds down to whole cells, and leaves one cell of padding after its label.
    let ratio = ((halves as f64 + 0.5) / (width * 2) as f64).min(1.0);
    let gauge = LineGauge::default()
        .label("")
        .ratio(ratio)
        .filled_symbol(line::THICK_HORIZONTAL)
        .filled_style(style)
        .unfilled_symbol(" ");
    let cells = &mut render_offscreen(gauge, 1 + width, 1).content[1..];
    if halves % 2 == 1 {
        cells[halves / 2].set_symbol("╸").set_style(style);
    }
    collect_line(cells)
}

/// A percentage and its meter, [`SHARE_WIDTH`] wide.
pub fn render_share(share: f64, style: Style) -> Line<'static> {
    let mut line = Line::from(format!("{:>4} ", text::format_percent(share)));
    line.extend(render_meter(share, SHARE_WIDTH - 5, style));
    line
}

pub const SHARE_WIDTH: usize = 13;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_above_zero_is_visible_in_every_chart() {
        let values = [0.0, 0.001, 0.5, 1.0];
        let lines = render_bar_chart(
            &values,
            (1.0, "1".into()),
            (AXIS_WIDTH + 4, 2),
            theme::ACCENT,
        );
        let rows: Vec<_> = lines.iter().map(Line::to_string).collect();
        assert_eq!(rows, ["     1┤   █", "     0┤ ▁██"]);
        assert_eq!(render_strip(&values, theme::ACCENT).to_string(), "·░▒█");
        assert_eq!(
            values.map(|value| render_meter(value, 3, theme::ACCENT).to_string()),
            ["   ", "╸  ", "━╸ ", "━━━"]
        );
    }
}
