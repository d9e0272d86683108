//! The building blocks of panels. They do not depend on any query.

pub mod chart;
mod content;
mod grid;
pub mod styled_text;
pub mod table;

pub use content::{PanelContent, Target};
pub use grid::{GridCell, PaneStates, RenderedFrame, Size, draw_grid, make_cell};
pub use table::{Column, Table};
