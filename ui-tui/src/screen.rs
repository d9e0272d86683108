//! One frame: the header, the page, the footer.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::Line;
use thunkscope_traces::query_overview;
use thunkscope_traces::text::sanitize;

use crate::app::{App, Page, ScreenState};
use crate::panels;
use crate::panels::{chrome, console, status};
use crate::tab::Tab;
use crate::widgets::styled_text::{muted, wrap_spans};
use crate::widgets::{RenderedFrame, draw_grid, make_cell};

const MIN_SIZE: (u16, u16) = (40, 12);

pub fn draw_frame(app: &mut App, buf: &mut Buffer) {
    let area = buf.area;
    let width = usize::from(area.width);
    if area.width < MIN_SIZE.0 || area.height < MIN_SIZE.1 {
        app.last_frame = RenderedFrame::default();
        let message = muted("This window is too small. q quits.");
        draw_lines(wrap_spans([message], width), area, buf);
    } else {
        let context = app.screen_state.context();
        let mut banner =
            context.map_or(Vec::new(), |context| status::render_banner(context, width));
        banner.truncate(usize::from(area.height / 6));
        if let Some(context) = context.filter(|_| app.active_tab() == Some(Tab::Overview)) {
            banner.push(status::render_run_info(context, width));
        }
        let heights = [1, 1, banner.len() as u16].map(Constraint::Length);
        let console = app.workbench.get_console();
        let console_height = console.map_or(0, |_| area.height / console::HEIGHT_DIVISOR);
        let lower_heights = [Constraint::Fill(1), console_height.into(), 1.into()];
        let [title, tabs, notices, body, output, footer] =
            Layout::vertical(heights.into_iter().chain(lower_heights)).areas(area);
        if let Some(console) = console {
            console::draw_console(console, output, buf);
        }
        draw_lines(
            vec![status::render_title(&app.screen_state, width)],
            title,
            buf,
        );
        draw_lines(banner, notices, buf);
        app.tab_areas = chrome::draw_tabs(app, tabs, buf);
        app.last_frame = draw_page(app, body, buf);
        draw_lines(vec![chrome::render_footer(app, width)], footer, buf);
    }
    for cell in &mut buf.content {
        // Panels sanitize their own text; this pass is a fallback for any that does not.
        if let std::borrow::Cow::Owned(_) = sanitize(cell.symbol()) {
            cell.set_char(char::REPLACEMENT_CHARACTER);
        }
        if !app.colour {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
    }
}

fn draw_lines(lines: Vec<Line>, area: Rect, buf: &mut Buffer) {
    for (row, line) in area.rows().zip(lines) {
        buf.set_line(row.x, row.y, &line, row.width);
    }
}

fn draw_page(app: &mut App, area: Rect, buf: &mut Buffer) -> RenderedFrame {
    let page = app.current_page();
    let (workbench, view_state) = (&*app.workbench, &mut app.view_state);
    let panes = view_state.panes.entry(page).or_default();
    let overview;
    let rows = match (page, &app.screen_state) {
        (Page::Help, _) => panels::help::build_grid(area),
        (Page::Modules, _) | (_, ScreenState::ModulePicker) => {
            vec![vec![make_cell(1, |size| {
                panels::startup::render_modules(workbench, size)
            })]]
        }
        (_, ScreenState::Loading(module)) => {
            vec![vec![make_cell(1, |size| {
                panels::startup::render_loading(module, size)
            })]]
        }
        (_, ScreenState::LoadFailed { module, message }) => {
            vec![vec![make_cell(1, |size| {
                panels::startup::render_load_error(workbench, module, message, size)
            })]]
        }
        (Page::Thunk(thunk), ScreenState::Ready(context)) => {
            let source = panels::code::load_source_file(
                context,
                thunk,
                workbench,
                &mut view_state.source_cache,
            );
            panels::detail::build_grid(context, thunk, source, area)
        }
        (Page::Tab(tab), ScreenState::Ready(context)) => match tab {
            Tab::Timeline => {
                return panels::timeline::draw_timeline(
                    context,
                    &mut view_state.viewport,
                    area,
                    buf,
                );
            }
            Tab::Thunks => {
                return panels::thunks::draw_table(
                    context,
                    &mut view_state.thunk_query,
                    panes,
                    area,
                    buf,
                );
            }
            Tab::Overview => {
                overview = query_overview(&context.snapshot, context.get_window(area.width.into()));
                panels::overview::build_grid(context, &overview, area)
            }
            Tab::Queues => panels::queues::build_grid(context),
            Tab::Branches => panels::branches::build_grid(context),
            Tab::Conflicts => panels::conflicts::build_grid(context),
            Tab::Streams => panels::streams::build_grid(context),
            Tab::Why => panels::why::build_grid(context, area),
        },
    };
    draw_grid(rows, panes, area, buf)
}
