//! The key binding table, which input handling, the footer and the help page all read.

use crossterm::event::KeyCode::*;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::tab::Tab;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Help,
    Modules,
    Save,
    ShowTab(Tab),
    NextTab(isize),
    Open,
    Back,
    MoveLines(isize),
    MovePages(isize),
    MoveToEdge(isize),
    CyclePane(isize),
    ToggleFreeze,
    SeekTime(isize),
    ShowInTimeline,
    Inspect,
    Control(ControlAction),
    Table(TableAction),
    Timeline(TimelineAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlAction {
    PauseOrResume,
    Step,
    Stop,
    Breakpoint,
    ClearBreakpoints,
    PromptRate,
    ScaleRate(isize),
    NextDevice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableAction {
    Filter,
    NextSort,
    Reverse,
    Flatten,
    Expand(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineAction {
    Zoom(isize),
    Pan(isize),
    Fit,
    FitAll,
    LatestRun,
    Row(isize),
    Neighbour(isize),
    SameThunk(isize),
    JumpToCause,
}

/// The context in which a binding is active. The first two take precedence over the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BindingScope {
    Timeline,
    Thunks,
    Global,
    Time,
    Program,
}

impl BindingScope {
    pub fn title(self) -> &'static str {
        match self {
            Self::Timeline => "Timeline",
            Self::Thunks => "Thunks",
            Self::Global => "Moving about",
            Self::Time => "The view",
            Self::Program => "The running program",
        }
    }

    pub fn is_active(self, active_tab: Option<Tab>) -> bool {
        match self {
            Self::Timeline => active_tab == Some(Tab::Timeline),
            Self::Thunks => active_tab == Some(Tab::Thunks),
            _ => true,
        }
    }
}

pub struct Binding {
    pub scope: BindingScope,
    pub label: &'static str,
    /// The footer text; empty for a binding that only the help page lists.
    pub hint: &'static str,
    pub help: &'static str,
    pub keys: &'static [(KeyCode, Action)],
}

const fn make_binding(
    scope: BindingScope,
    (label, hint, help): (&'static str, &'static str, &'static str),
    keys: &'static [(KeyCode, Action)],
) -> Binding {
    Binding {
        scope,
        label,
        hint,
        help,
        keys,
    }
}

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = {
    use Action::{MoveToEdge, MoveLines, NextTab, MovePages, ShowTab, CyclePane, Control, Table, Timeline as Time, SeekTime};
    use ControlAction::*;
    use TableAction::*;
    use TimelineAction::*;
    use crate::tab::Tab as View;
    &[
        make_binding(BindingScope::Timeline, ("w s", "zoom", "zoom in and out at the cursor; so does Ctrl+wheel"),
            &[(Char('w'), Time(Zoom(-1))), (Char('s'), Time(Zoom(1)))]),
        make_binding(BindingScope::Timeline, ("a d", "pan", "pan"), &[(Char('a'), Time(Pan(-1))), (Char('d'), Time(Pan(1)))]),
        make_binding(BindingScope::Timeline, ("f", "fit", "fit the selected span"), &[(Char('f'), Time(Fit))]),
        make_binding(BindingScope::Timeline, ("0", "all", "show everything"), &[(Char('0'), Time(FitAll))]),
        make_binding(BindingScope::Timeline, ("9", "", "show the latest whole run"), &[(Char('9'), Time(LatestRun))]),
        make_binding(BindingScope::Timeline, ("arrows", "", "select a span; so do hjkl and a click"), &[
            (Left, Time(Neighbour(-1))), (Char('h'), Time(Neighbour(-1))),
            (Right, Time(Neighbour(1))), (Char('l'), Time(Neighbour(1))),
            (Up, Time(Row(-1))), (Char('k'), Time(Row(-1))), (PageUp, Time(Row(-10))),
            (Down, Time(Row(1))), (Char('j'), Time(Row(1))), (PageDown, Time(Row(10))),
        ]),
        make_binding(BindingScope::Timeline, (", .", "", "the thunk's previous and next span"),
            &[(Char(','), Time(SameThunk(-1))), (Char('.'), Time(SameThunk(1)))]),
        make_binding(BindingScope::Timeline, ("u", "blocker", "go to its blocker, or a transfer's other end"), &[(Char('u'), Time(JumpToCause))]),

        make_binding(BindingScope::Thunks, ("/", "filter", "filter by name, kind, scope or source"), &[(Char('/'), Table(Filter))]),
        make_binding(BindingScope::Thunks, ("o O", "sort", "sort by the next column; reverse"),
            &[(Char('o'), Table(NextSort)), (Char('O'), Table(Reverse))]),
        make_binding(BindingScope::Thunks, ("z", "flat", "one flat list, or the tree"), &[(Char('z'), Table(Flatten))]),
        make_binding(BindingScope::Thunks, ("← →", "", "fold and unfold; so do h and l"), &[
            (Left, Table(Expand(false))), (Char('h'), Table(Expand(false))),
            (Right, Table(Expand(true))), (Char('l'), Table(Expand(true))),
        ]),

        make_binding(BindingScope::Global, ("1-8 Tab", "", "switch views"), &[
            (Char('1'), ShowTab(View::Overview)), (Char('2'), ShowTab(View::Timeline)),
            (Char('3'), ShowTab(View::Thunks)), (Char('4'), ShowTab(View::Queues)),
            (Char('5'), ShowTab(View::Branches)), (Char('6'), ShowTab(View::Conflicts)),
            (Char('7'), ShowTab(View::Streams)), (Char('8'), ShowTab(View::Why)),
            (Tab, NextTab(1)), (BackTab, NextTab(-1)),
        ]),
        make_binding(BindingScope::Global, ("↑ ↓ k j", "", "move; also PgUp, PgDn, g, G and the wheel"), &[
            (Up, MoveLines(-1)), (Char('k'), MoveLines(-1)), (Down, MoveLines(1)), (Char('j'), MoveLines(1)),
            (PageUp, MovePages(-1)), (PageDown, MovePages(1)),
            (Home, MoveToEdge(-1)), (Char('g'), MoveToEdge(-1)), (End, MoveToEdge(1)), (Char('G'), MoveToEdge(1)),
        ]),
        make_binding(BindingScope::Global, ("← → h l", "", "the previous and next panel"),
            &[(Left, CyclePane(-1)), (Char('h'), CyclePane(-1)), (Right, CyclePane(1)), (Char('l'), CyclePane(1))]),
        make_binding(BindingScope::Global, ("Enter", "open", "open the selection; so does a second click"), &[(Enter, Action::Open)]),
        make_binding(BindingScope::Global, ("Esc", "", "go back"), &[(Esc, Action::Back), (Backspace, Action::Back)]),
        make_binding(BindingScope::Global, ("t", "", "show the selection in the timeline"), &[(Char('t'), Action::ShowInTimeline)]),
        make_binding(BindingScope::Global, ("m", "", "pick another module"), &[(Char('m'), Action::Modules)]),
        make_binding(BindingScope::Global, ("?", "", "this help"), &[(Char('?'), Action::Help), (F(1), Action::Help)]),
        make_binding(BindingScope::Global, ("q", "", "quit; so does Ctrl-C"), &[(Char('q'), Action::Quit)]),

        make_binding(BindingScope::Time, ("Space", "hold", "hold the view while the program goes on; follow again"), &[(Char(' '), Action::ToggleFreeze)]),
        make_binding(BindingScope::Program, ("p", "pause", "pause and resume"), &[(Char('p'), Control(PauseOrResume))]),
        make_binding(BindingScope::Program, ("n", "step", "run one thunk"), &[(Char('n'), Control(Step))]),
        make_binding(BindingScope::Program, ("b", "break", "break on the selected thunk or branch, or cease to"), &[(Char('b'), Control(Breakpoint))]),
        make_binding(BindingScope::Program, ("i", "", "open the thunk that it is paused before, with its buffers' values"), &[(Char('i'), Action::Inspect)]),
        make_binding(BindingScope::Program, ("B", "", "clear all breakpoints"), &[(Char('B'), Control(ClearBreakpoints))]),
        make_binding(BindingScope::Program, ("D", "", "show the next device's buffers while paused"), &[(Char('D'), Control(NextDevice))]),
        make_binding(BindingScope::Program, ("- +", "feed", "halve and double the infeed rate"),
            &[(Char('-'), Control(ScaleRate(-1))), (Char('+'), Control(ScaleRate(1))), (Char('='), Control(ScaleRate(1)))]),
        make_binding(BindingScope::Program, ("r", "", "type an infeed rate"), &[(Char('r'), Control(PromptRate))]),
        make_binding(BindingScope::Program, ("X", "", "stop it, and keep looking"), &[(Char('X'), Control(Stop))]),
        make_binding(BindingScope::Time, ("[ ]", "rewind", "go back and forward in time"), &[(Char('['), SeekTime(-1)), (Char(']'), SeekTime(1))]),
        make_binding(BindingScope::Time, ("S", "save", "save a recording"), &[(Char('S'), Action::Save)]),
    ]
};

/// `active_tab` is the tab with keyboard focus, or `None` if a detail page or overlay covers it.
pub fn find_action(key: &KeyEvent, active_tab: Option<Tab>) -> Option<Action> {
    if key
        .modifiers
        .intersects(KeyModifiers::CONTROL | KeyModifiers::ALT)
    {
        return None;
    }
    let bindings = BINDINGS.iter().filter(|b| b.scope.is_active(active_tab));
    let mut keys = bindings.flat_map(|binding| binding.keys);
    keys.find(|(code, _)| *code == key.code).map(|key| key.1)
}
