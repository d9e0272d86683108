//! The screens before a run exists: the module picker, the loading message and the load error.

use thunkscope_traces::{Workbench, text};

use crate::theme;
use crate::widgets::styled_text::{muted, plain, styled};
use crate::widgets::{Column, PanelContent, Size, Table, Target};

pub fn render_modules(workbench: &dyn Workbench, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("module", 20),
        Column::numeric("HLO text"),
        Column::text("", 5),
    ]);
    for module in workbench.list_modules() {
        let cells = [
            plain(&module.name),
            plain(text::format_bytes(module.bytes as f64)),
            styled(if module.current { "shown" } else { "" }, theme::SUCCESS),
        ];
        table.add_row(Some(Target::Module(module.name)), cells.map(Into::into));
    }
    let content = PanelContent::new("Modules").with_note("Enter runs one");
    let content = table.render_into(content, size.width);
    content.with_empty_message("There is no other module to pick.", size.width)
}

pub fn render_loading(module: &str, size: Size) -> PanelContent {
    let message = format!("Reading, lowering and compiling {module}…");
    PanelContent::new("Loading").with_empty_message(&message, size.width)
}

pub fn render_load_error(
    workbench: &dyn Workbench,
    module: &str,
    message: &str,
    size: Size,
) -> PanelContent {
    let mut content = PanelContent::new("Cannot load").with_note(module);
    // Line by line, because a syntax error underlines its source location.
    for line in message.lines() {
        content.add_paragraph(plain(line), size.width);
    }
    if workbench.list_modules().len() > 1 {
        content.add_blank_line();
        content.add_line(muted("m picks another module."));
    }
    content
}
