//! The input line at the bottom, for a filter, a rate or a file name.

use std::path::{Path, PathBuf};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use thunkscope_traces::RECORDING_EXTENSION;

use super::{ActionResult, App, FrameContext};

#[derive(Clone, Copy, PartialEq, Eq)]
enum PromptKind {
    Filter,
    Rate,
    Save,
}

pub struct Prompt {
    kind: PromptKind,
    pub text: String,
}

impl Prompt {
    pub(super) fn for_filter(text: String) -> Self {
        let kind = PromptKind::Filter;
        Self { kind, text }
    }

    pub(super) fn for_rate() -> Self {
        let (kind, text) = (PromptKind::Rate, String::new());
        Self { kind, text }
    }

    /// Prefills a file name that does not exist yet.
    pub(super) fn for_save(context: &FrameContext) -> Self {
        let name = context
            .status
            .name
            .replace(|c: char| !c.is_alphanumeric(), "_");
        let mut names = (1..).map(|number| format!("{name:.40}-{number}.{RECORDING_EXTENSION}"));
        Self {
            kind: PromptKind::Save,
            text: names
                .find(|name| !Path::new(name).exists())
                .unwrap_or_default(),
        }
    }

    pub fn label(&self) -> &'static str {
        match self.kind {
            PromptKind::Filter => "filter",
            PromptKind::Rate => "transfers a second, or nothing for no limit",
            PromptKind::Save => "save a recording as",
        }
    }
}

/// Expands a leading `~/` in `text`, since no shell processes prompt input.
fn expand_home(text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    }
}

impl App {
    pub(super) fn handle_prompt_key(&mut self, key: &KeyEvent) {
        let Some(mut prompt) = self.prompt.take() else {
            return;
        };
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => prompt.text.clear(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = prompt.text.pop(),
            (KeyCode::Char(c), false) => prompt.text.push(c),
            _ => {}
        }
        if prompt.kind == PromptKind::Filter {
            self.view_state.thunk_query.filter.clone_from(&prompt.text);
        }
        let result = match (key.code, prompt.kind) {
            (KeyCode::Esc, _) | (KeyCode::Enter, PromptKind::Filter) => return,
            (KeyCode::Enter, PromptKind::Rate) => self.parse_and_set_rate(prompt.text.trim()),
            (KeyCode::Enter, PromptKind::Save) => self.start_saving(prompt.text.trim()),
            _ => return self.prompt = Some(prompt),
        };
        self.show_message(result);
    }

    /// Saves on another thread, since a long recording takes longer than a frame.
    fn start_saving(&mut self, name: &str) -> ActionResult {
        let context = self
            .screen_state
            .context()
            .ok_or("there is nothing to save")?;
        let path = expand_home(name);
        if name.is_empty() {
            return Err("not saved: a recording needs a name".into());
        } else if path.symlink_metadata().is_ok() {
            return Err(format!("not saved: {name} exists"));
        } else if self.pending_save.is_some() {
            return Err("not saved: another recording is still being written".into());
        }
        let (store, name) = (context.session.store.clone(), name.to_owned());
        let (sender, receiver) = std::sync::mpsc::channel();
        let result = format!("saving {name}");
        std::thread::Builder::new()
            .spawn(move || {
                sender.send(match store.save(&path) {
                    Ok(()) => Ok(format!("saved {name}")),
                    Err(error) => Err(format!("not saved: {error}")),
                })
            })
            .map_err(|error| format!("not saved: {error}"))?;
        self.pending_save = Some(receiver);
        Ok(result)
    }
}
