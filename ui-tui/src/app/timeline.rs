//! Timeline navigation.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};
use thunkscope_model::ThunkId;
use thunkscope_traces::labels::SpanFormat;
use thunkscope_traces::views::{LaneSpan, SeekDirection, TimeWindow, Timeline, TimelineItem};
use thunkscope_traces::{query_span_detail, seek_span};

use super::{App, FrameContext};
use crate::keys::TimelineAction;
use crate::tab::Tab;
use crate::widgets::Target;

const ZOOM_FACTOR: f64 = 2.0;
/// The fraction of the window that one pan step moves.
const PAN_FRACTION: f64 = 0.25;
/// The minimum window duration.
const MIN_WINDOW_NS: f64 = 20.0;

/// A track group index and a row index within it; `None` is the group's depth chart.
pub type TimelineRow = (usize, Option<usize>);

/// The part of the timeline that is shown, and the cursor in it.
#[derive(Default)]
pub struct Viewport {
    /// Absent until the user zooms.
    length_ns: Option<f64>,
    /// Absent while the window ends at the current time.
    start_ns: Option<f64>,
    /// Absent until the user moves the cursor, which defaults to the middle of the window.
    cursor_ns: Option<f64>,
    pub row: usize,
    /// The rows of the last frame, which `row` indexes.
    pub rows: Vec<TimelineRow>,
    pub top_row: usize,
    /// The span of the last jump; the next frame selects its row.
    pub jump_target: Option<LaneSpan>,
    drag_column: Option<u16>,
    pub rendered: Option<RenderedTimeline>,
}

pub struct RenderedTimeline {
    pub timeline: Timeline,
    pub rows: Vec<TimelineRow>,
    /// The screen area in which spans are drawn.
    pub area: Rect,
    pub selected: Option<TimelineItem>,
}

impl RenderedTimeline {
    pub fn get_items(&self, row: usize) -> &[TimelineItem] {
        match self.rows.get(row) {
            Some(&(group_index, Some(row))) => &self.timeline.lanes[group_index].rows[row],
            _ => &[],
        }
    }
}

fn get_duration_ns(window: TimeWindow) -> f64 {
    window.end_ns - window.start_ns
}

impl Viewport {
    pub fn get_window(&self, context: &FrameContext, pixels: usize) -> TimeWindow {
        let recent = context.get_window(pixels);
        let length = self
            .length_ns
            .unwrap_or(get_duration_ns(recent))
            .max(MIN_WINDOW_NS);
        let latest_start = (recent.end_ns - length).max(context.status.start_ns);
        let start_ns = self.start_ns.unwrap_or(latest_start);
        TimeWindow {
            start_ns,
            end_ns: start_ns + length,
            ..recent
        }
    }

    pub fn get_cursor_ns(&self, window: TimeWindow) -> f64 {
        let inside = |ns: &f64| (window.start_ns..window.end_ns).contains(ns);
        let middle = window.start_ns.midpoint(window.end_ns);
        self.cursor_ns.filter(inside).unwrap_or(middle)
    }

    /// Makes the window track the current time, at the same zoom level.
    pub fn follow_latest(&mut self) {
        (self.start_ns, self.cursor_ns) = (None, None);
    }

    /// Sets the window, clamped to the recorded time range.
    fn set_window(&mut self, context: &FrameContext, start_ns: f64, length_ns: f64) {
        let (first, last) = (context.status.start_ns, context.status.end_ns);
        let length_ns = length_ns.min(last - first).max(MIN_WINDOW_NS);
        self.length_ns = Some(length_ns);
        self.start_ns = Some(start_ns.min(last - length_ns).max(first));
    }

    fn zoom_by(&mut self, context: &FrameContext, window: TimeWindow, steps: isize) {
        let cursor_ns = self.get_cursor_ns(window);
        let new_length =
            (get_duration_ns(window) * ZOOM_FACTOR.powi(steps as i32)).max(MIN_WINDOW_NS);
        let start =
            cursor_ns - (cursor_ns - window.start_ns) * new_length / get_duration_ns(window);
        self.cursor_ns = Some(cursor_ns);
        self.set_window(context, start, new_length);
    }

    fn pan_by(&mut self, context: &FrameContext, window: TimeWindow, by_ns: f64) {
        self.set_window(context, window.start_ns + by_ns, get_duration_ns(window));
        let offset_ns = self.start_ns.map_or(0.0, |start| start - window.start_ns);
        self.cursor_ns = Some(self.get_cursor_ns(window) + offset_ns);
    }

    /// Shows the interval from `start` to `end`, with `margin` times its length on each side.
    fn fit_interval(&mut self, context: &FrameContext, (start, end): (f64, f64), margin: f64) {
        let length = ((end - start) * (1.0 + 2.0 * margin)).max(MIN_WINDOW_NS);
        self.cursor_ns = Some(start.midpoint(end));
        self.set_window(context, start.midpoint(end) - length / 2.0, length);
    }

    /// Moves the cursor to `span`. Zooms only if the span would be too small to see.
    fn jump_to_span(&mut self, context: &FrameContext, window: Option<TimeWindow>, span: LaneSpan) {
        let (start, end) = (span.item.start_ns, span.item.end_ns);
        let middle = start.midpoint(end);
        match window.filter(|w| (end - start) * f64::from(w.pixels) > get_duration_ns(*w)) {
            Some(w) if (w.start_ns..w.end_ns).contains(&middle) => self.cursor_ns = Some(middle),
            Some(w) => {
                self.cursor_ns = Some(middle);
                self.set_window(
                    context,
                    middle - get_duration_ns(w) / 2.0,
                    get_duration_ns(w),
                );
            }
            None => self.fit_interval(context, (start, end), 2.0),
        }
        self.jump_target = Some(span);
    }

    fn select_neighbour(
        &mut self,
        context: &FrameContext,
        rendered: &RenderedTimeline,
        step: isize,
    ) {
        let window = rendered.timeline.window;
        let cursor_ns = self.get_cursor_ns(window);
        let visible_middle = |item: &TimelineItem| {
            let start = item.start_ns.max(window.start_ns);
            start.midpoint(item.end_ns.min(window.end_ns))
        };
        let others = rendered.get_items(self.row).iter();
        let others = others.filter(|&item| Some(item) != rendered.selected.as_ref());
        let mut middles = others.map(visible_middle);
        let next = match step {
            ..0 => middles.rfind(|&ns| ns < cursor_ns),
            _ => middles.find(|&ns| ns > cursor_ns),
        };
        match next {
            Some(ns) => self.cursor_ns = Some(ns),
            None => self.pan_by(
                context,
                window,
                step as f64 * PAN_FRACTION * get_duration_ns(window),
            ),
        }
    }

    fn apply_action(
        &mut self,
        context: &FrameContext,
        rendered: &RenderedTimeline,
        action: TimelineAction,
    ) -> Result<(), &'static str> {
        let (window, status) = (rendered.timeline.window, &context.status);
        let selected = rendered.selected.as_ref().ok_or("no span is selected");
        match action {
            TimelineAction::Zoom(steps) => self.zoom_by(context, window, steps),
            TimelineAction::Pan(step) => self.pan_by(
                context,
                window,
                step as f64 * PAN_FRACTION * get_duration_ns(window),
            ),
            TimelineAction::Fit => {
                self.fit_interval(context, (selected?.start_ns, selected?.end_ns), 0.05)
            }
            TimelineAction::FitAll => {
                self.fit_interval(context, (status.start_ns, status.end_ns), 0.0)
            }
            TimelineAction::LatestRun => {
                // The run in progress may have only just started.
                let timebase = context.snapshot.setup().timebase;
                let finished = context.snapshot.totals().runs.retained.last();
                let finished = finished.map(|run| [run.start_ticks, run.end_ticks]);
                let finished = finished.map(|ends| ends.map(|t| timebase.relative_ns(t)).into());
                let run = finished.or(status.latest_run_ns);
                self.fit_interval(context, run.ok_or("no run has started")?, 0.02);
            }
            TimelineAction::Row(step) => self.row = self.row.saturating_add_signed(step),
            TimelineAction::Neighbour(step) => self.select_neighbour(context, rendered, step),
            TimelineAction::SameThunk(step) => {
                let thunk = get_item_thunk(selected?);
                let seek = if step < 0 {
                    SeekDirection::Earlier
                } else {
                    SeekDirection::Later
                };
                let from = selected?.start_ns;
                let span = thunk.and_then(|thunk| seek_span(&context.snapshot, thunk, from, seek));
                self.jump_to_span(
                    context,
                    Some(window),
                    span.ok_or("no other span of it is kept there")?,
                );
            }
            TimelineAction::JumpToCause => {
                let detail = query_span_detail(&context.snapshot, selected?.span_ref());
                let span = detail.and_then(|d| d.blocker.and_then(|b| b.span).or(d.partner));
                self.jump_to_span(
                    context,
                    Some(window),
                    span.ok_or("no blocker of it is kept")?,
                );
            }
        }
        Ok(())
    }
}

impl App {
    /// Any action but a row change freezes the view, so that the inspected spans do not scroll
    /// away.
    pub(super) fn apply_timeline_action(&mut self, action: TimelineAction) {
        let viewport = &mut self.view_state.viewport;
        let Some((context, rendered)) = self
            .screen_state
            .context_mut()
            .zip(viewport.rendered.take())
        else {
            return;
        };
        if !matches!(action, TimelineAction::Row(_)) {
            context.freeze();
        }
        if let Err(reason) = viewport.apply_action(context, &rendered, action) {
            self.show_message(Err(reason.into()));
        }
    }

    pub(super) fn show_in_timeline(&mut self, target: Option<Target>) {
        let Some(context) = self.screen_state.context_mut() else {
            return;
        };
        let viewport = &mut self.view_state.viewport;
        if let Some(Target::Time(start, end)) = target {
            viewport.fit_interval(context, (start, end), 0.1);
        } else if let Some(thunk) = target.as_ref().and_then(Target::thunk) {
            let Some(span) = seek_span(
                &context.snapshot,
                thunk,
                context.status.now_ns,
                SeekDirection::Earlier,
            ) else {
                return self.show_message(Err("no span of this thunk is kept".into()));
            };
            viewport.jump_to_span(context, None, span);
        }
        if target.is_some() {
            context.freeze();
        }
        self.show_tab(Tab::Timeline);
    }

    pub(super) fn handle_timeline_mouse(&mut self, mouse: &MouseEvent) -> bool {
        let viewport = &mut self.view_state.viewport;
        let Some((context, rendered)) = self
            .screen_state
            .context_mut()
            .zip(viewport.rendered.as_ref())
        else {
            return false;
        };
        let (area, window) = (rendered.area, rendered.timeline.window);
        if !area.contains(Position::new(mouse.column, mouse.row)) {
            return false;
        }
        let column_ns = get_duration_ns(window) / f64::from(area.width);
        let pointer_ns = window.start_ns + (f64::from(mouse.column - area.x) + 0.5) * column_ns;
        let is_zooming = mouse.modifiers.contains(KeyModifiers::CONTROL);
        match mouse.kind {
            MouseEventKind::ScrollUp | MouseEventKind::ScrollDown => {
                let step = if mouse.kind == MouseEventKind::ScrollUp {
                    -1
                } else {
                    1
                };
                if !is_zooming {
                    viewport.row = viewport.row.saturating_add_signed(step);
                    return true;
                }
                viewport.cursor_ns = Some(pointer_ns);
                viewport.zoom_by(context, window, step);
            }
            MouseEventKind::Down(MouseButton::Left) => {
                viewport.cursor_ns = Some(pointer_ns);
                viewport.row = viewport.top_row + usize::from(mouse.row - area.y);
                viewport.drag_column = Some(mouse.column);
            }
            MouseEventKind::Drag(MouseButton::Left) => {
                let from = viewport.drag_column.replace(mouse.column);
                let columns = f64::from(from.unwrap_or(mouse.column)) - f64::from(mouse.column);
                let start = window.start_ns + columns * column_ns;
                viewport.set_window(context, start, get_duration_ns(window));
            }
            _ => return false,
        }
        context.freeze();
        true
    }
}

pub fn get_item_thunk(item: &TimelineItem) -> Option<ThunkId> {
    item.subject
        .filter(|_| !SpanFormat::for_kind(item.kind).has_queue_subject)
        .map(ThunkId::from_raw)
}
