//! Keyboard and mouse input.

use crossterm::event::{
    Event, KeyCode, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;
use thunkscope_model::ThunkId;

use super::{App, Page, Prompt};
use crate::keys;
use crate::keys::Action;
use crate::tab::Tab;
use crate::widgets::Target;

/// The number of entries that one wheel notch scrolls.
const WHEEL_STEP: isize = 3;

impl App {
    /// Returns whether the screen may have changed.
    pub fn handle_event(&mut self, event: &Event) -> bool {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.message = None;
                if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL {
                    self.should_quit = true;
                } else if self.prompt.is_some() {
                    self.handle_prompt_key(key);
                } else if let Some(action) = keys::find_action(key, self.active_tab()) {
                    self.apply_action(action);
                }
                true
            }
            Event::Mouse(mouse) => self.prompt.is_none() && self.handle_mouse(mouse),
            Event::Resize(..) => true,
            _ => false,
        }
    }

    fn apply_action(&mut self, action: Action) {
        let focus = self.panes_mut().focus;
        match action {
            Action::Quit => self.should_quit = true,
            Action::Help => self.toggle_page(Page::Help),
            Action::Modules => self.toggle_page(Page::Modules),
            Action::Save => self.prompt = self.screen_state.context().map(Prompt::for_save),
            Action::ShowTab(tab) => self.show_tab(tab),
            Action::NextTab(step) => {
                let next =
                    (self.view_state.tab as isize + step).rem_euclid(Tab::ALL.len() as isize);
                self.show_tab(Tab::ALL[next as usize]);
            }
            Action::Open => self.open_selection(),
            Action::Back => {
                if self.view_state.page_stack.pop().is_none() {
                    self.view_state.thunk_query.filter.clear();
                }
            }
            Action::MoveLines(step) => self.move_cursor(focus, step),
            Action::MovePages(step) => {
                let visible_count = self
                    .last_frame
                    .panes
                    .get(focus)
                    .map(|pane| pane.entries.len());
                self.move_cursor(focus, step * visible_count.unwrap_or(1) as isize);
            }
            Action::MoveToEdge(step) => self.move_cursor(focus, step * i32::MAX as isize),
            Action::CyclePane(step) => {
                let pane_count = self.last_frame.panes.len().max(1) as isize;
                self.panes_mut().focus = (focus as isize + step).rem_euclid(pane_count) as usize;
            }
            Action::ToggleFreeze => self.toggle_freeze(),
            Action::SeekTime(steps) => {
                if let Some(scene) = self.screen_state.context_mut() {
                    scene.seek_by_steps(steps);
                    self.view_state.viewport.follow_latest();
                }
            }
            Action::ShowInTimeline => self.show_in_timeline(self.get_target()),
            Action::Inspect => match self
                .screen_state
                .context()
                .and_then(|scene| scene.status.pause)
            {
                Some(pause) => {
                    self.open_thunk(pause.thunk);
                    self.view_state.inspector_page = Some(self.current_page());
                }
                None => self.show_message(Err("the program is not paused".into())),
            },
            Action::Control(control_action) => self.handle_control_action(control_action),
            Action::Table(action) => self.apply_table_action(action),
            Action::Timeline(action) => self.apply_timeline_action(action),
        }
    }

    /// The selected target, or else the thunk whose detail page is shown.
    pub(super) fn get_target(&self) -> Option<Target> {
        self.last_frame
            .selected
            .clone()
            .or(match self.current_page() {
                Page::Thunk(thunk) => Some(Target::Thunk(thunk)),
                _ => None,
            })
    }

    pub(super) fn show_tab(&mut self, tab: Tab) {
        self.view_state.tab = tab;
        self.view_state.page_stack.clear();
    }

    fn toggle_page(&mut self, page: Page) {
        if self
            .view_state
            .page_stack
            .pop_if(|top| *top == page)
            .is_none()
            && self.current_page() != page
        {
            self.view_state.page_stack.push(page);
        }
    }

    fn toggle_freeze(&mut self) {
        let Some(scene) = self.screen_state.context_mut() else {
            return;
        };
        if scene.frozen_at_ns.is_some() {
            self.view_state.viewport.follow_latest();
            scene.follow_latest();
        } else {
            scene.freeze();
        }
    }

    fn open_selection(&mut self) {
        match self.last_frame.selected.clone() {
            Some(Target::Module(name)) => match self.workbench.select_module(&name) {
                Ok(()) => self.view_state.page_stack.clear(),
                Err(reason) => self.show_message(Err(reason)),
            },
            Some(Target::Thunk(thunk) | Target::Branch(thunk, _)) => self.open_thunk(thunk),
            time @ Some(Target::Time(..)) => self.show_in_timeline(time),
            None => {}
        }
    }

    fn open_thunk(&mut self, thunk: ThunkId) {
        if self.current_page() != Page::Thunk(thunk) {
            self.view_state.panes.remove(&Page::Thunk(thunk));
            self.view_state.page_stack.push(Page::Thunk(thunk));
        }
    }

    /// The next frame clamps a cursor that is out of range.
    fn move_cursor(&mut self, pane: usize, step: isize) {
        let cursor = self.panes_mut().cursor_mut(pane);
        cursor.entry = cursor.entry.saturating_add_signed(step);
        if self.active_tab() == Some(Tab::Thunks) && pane == 0 {
            self.view_state.thunk_query.locate = None;
        }
    }

    fn handle_mouse(&mut self, mouse: &MouseEvent) -> bool {
        let position = Position::new(mouse.column, mouse.row);
        let is_click = mouse.kind == MouseEventKind::Down(MouseButton::Left);
        let tab = self
            .tab_areas
            .iter()
            .find(|(area, _)| area.contains(position));
        if let Some(&(_, tab)) = tab.filter(|_| is_click) {
            self.show_tab(tab);
            return true;
        }
        if self.active_tab() == Some(Tab::Timeline) {
            return self.handle_timeline_mouse(mouse);
        }
        let mut panes = self.last_frame.panes.iter().enumerate();
        let Some((pane_index, pane)) = panes.find(|(_, pane)| pane.area.contains(position)) else {
            return false;
        };
        let entry = pane
            .entries
            .iter()
            .find(|(area, _)| area.contains(position));
        let entry = entry.map(|&(_, entry)| entry as isize);
        let cursor = self.panes_mut().cursor_mut(pane_index).entry as isize;
        match mouse.kind {
            MouseEventKind::ScrollUp => self.scroll_pane(pane_index, -WHEEL_STEP),
            MouseEventKind::ScrollDown => self.scroll_pane(pane_index, WHEEL_STEP),
            _ if !is_click => return false,
            _ if self.panes_mut().focus == pane_index && entry == Some(cursor) => {
                self.open_selection();
                return true;
            }
            _ => self.move_cursor(pane_index, entry.unwrap_or(cursor) - cursor),
        }
        self.panes_mut().focus = pane_index;
        true
    }

    fn scroll_pane(&mut self, pane: usize, step: isize) {
        let cursor = self.panes_mut().cursor_mut(pane);
        cursor.top_entry = cursor.top_entry.saturating_add_signed(step);
        self.move_cursor(pane, step);
    }
}
