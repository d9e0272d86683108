//! The tab bar at the top, and the key hints, messages and prompts at the bottom.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::app::{App, Page};
use crate::keys::{Action, BINDINGS, Binding, BindingScope, ControlAction};
use crate::tab::Tab;
use crate::theme;
use crate::widgets::styled_text::{justify_line, muted, plain, styled, truncate_line};

/// The width of the tab bar with every tab name shown.
const TABS_WIDTH: u16 = 80;

pub fn draw_tabs(app: &App, area: Rect, buf: &mut Buffer) -> Vec<(Rect, Tab)> {
    let mut x = area.x + 1;
    let spacing = if area.width > TABS_WIDTH + 20 { 3 } else { 1 };
    let draw_tab = |(number, tab): (u8, Tab)| {
        let is_current = tab == app.view_state.tab;
        let mut line = Line::from(muted(number.to_string()));
        if is_current {
            line.extend([
                plain(" "),
                styled(format!("{tab:?}"), theme::ACCENT.bold().underlined()),
            ]);
        } else if area.width >= TABS_WIDTH {
            line.push_span(plain(format!(" {tab:?}")));
        }
        let width = line.width() as u16;
        let tab_area = Rect { x, width, ..area }.intersection(area);
        buf.set_line(tab_area.x, tab_area.y, &line, tab_area.width);
        x += width + spacing;
        (tab_area, tab)
    };
    (1..).zip(Tab::ALL).map(draw_tab).collect()
}

fn render_hint(label: &str, message: &str) -> Line<'static> {
    let key = styled(format!(" {label}"), theme::ACCENT.bold());
    Line::from(vec![key, muted(format!(" {message} "))])
}

/// Whether `binding` has any effect in the current state.
fn is_applicable(binding: &Binding, app: &App) -> bool {
    let Some(context) = app.screen_state.context() else {
        return binding.scope == BindingScope::Global && app.last_frame.selected.is_some();
    };
    match binding.keys[0].1 {
        _ if !binding.scope.is_active(app.active_tab()) => false,
        Action::Open => app.last_frame.selected.is_some(),
        Action::Control(ControlAction::ScaleRate(_)) => {
            let infeed = context.snapshot.program().queues.first();
            context.is_live() && infeed.is_some_and(|queue| !queue.users.is_empty())
        }
        Action::ToggleFreeze | Action::Control(_) => context.is_live(),
        _ => true,
    }
}

pub fn render_footer(app: &App, width: usize) -> Line<'static> {
    if let Some(prompt) = &app.prompt {
        let label = styled(format!(" {}: ", prompt.label()), theme::ACCENT.bold());
        // Shows the end of a long input, where the user is typing.
        let available_width = width.saturating_sub(label.width() + 1);
        let hidden_count = prompt.text.chars().count().saturating_sub(available_width);
        let input = plain(prompt.text.chars().skip(hidden_count).collect::<String>());
        return vec![label, input, styled(" ", theme::PLAIN.reversed())].into();
    }
    if let Some((result, _)) = &app.message {
        let message = match result {
            Ok(message) => styled(format!(" {message}"), theme::SUCCESS),
            Err(reason) => styled(format!(" {reason}"), theme::ERROR.bold()),
        };
        return truncate_line(message.into(), width);
    }
    let right = Line::from_iter(
        render_hint("?", "help")
            .into_iter()
            .chain(render_hint("q", "quit")),
    );
    let mut left = match app.view_state.page_stack.is_empty() {
        true => Line::default(),
        false => render_hint("Esc", "back"),
    };
    let hinted = BINDINGS.iter().filter(|binding| !binding.hint.is_empty());
    for binding in
        hinted.filter(|binding| app.current_page() != Page::Help && is_applicable(binding, app))
    {
        let hint = render_hint(binding.label, binding.hint);
        if left.width() + hint.width() + right.width() >= width {
            break;
        }
        left.extend(hint);
    }
    justify_line(left, right, width)
}
