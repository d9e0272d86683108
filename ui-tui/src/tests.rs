//! Tests every view at two sizes, and the key bindings, on a seeded store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use thunkscope_model::{FrameId, ValueId};
use thunkscope_recorder::{Breakpoint, BufferSummary, Control, ControlError};
use thunkscope_traces::synthetic::{Simulation, ids};
use thunkscope_traces::{
    ModuleEntry, Retention, Store, TraceSession, Workbench, WorkbenchStage, synthetic,
};

use crate::app::App;
use crate::keys::BINDINGS;
use crate::screen;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (160, 48);
const ENTER: char = '\r';
const ESC: char = '\x1b';

#[derive(Default)]
struct MockControl {
    calls: Mutex<Vec<&'static str>>,
    breakpoints: Mutex<Vec<Breakpoint>>,
    rate: Mutex<Option<f64>>,
}

impl MockControl {
    fn record_call(&self, call: &'static str) {
        self.calls.lock().unwrap().push(call);
    }
}

impl Control for MockControl {
    fn pause(&self) {
        self.record_call("pause");
    }
    fn step(&self) {
        self.record_call("step");
    }
    fn resume(&self) {
        self.record_call("resume");
    }
    fn stop(&self) {
        self.record_call("stop");
    }
    fn breakpoints(&self) -> Vec<Breakpoint> {
        self.breakpoints.lock().unwrap().clone()
    }
    fn set_breakpoints(&self, breakpoints: Vec<Breakpoint>) -> Result<(), ControlError> {
        *self.breakpoints.lock().unwrap() = breakpoints;
        Ok(())
    }
    fn infeed_rate(&self) -> Option<f64> {
        *self.rate.lock().unwrap()
    }
    fn set_infeed_rate(&self, per_second: Option<f64>) -> Result<(), ControlError> {
        *self.rate.lock().unwrap() = per_second;
        Ok(())
    }
    fn inspect_buffer(&self, _: u16, value: ValueId) -> Result<BufferSummary, ControlError> {
        Ok(BufferSummary {
            shape: "f32[64,64]".into(),
            min: Some("-1.5".into()),
            max: Some("inf".into()),
            nan_count: value.raw().into(),
            first: ["0.25", "-1.5", "NaN"].map(String::from).into(),
        })
    }
    fn send_infeed(&self, _: u16, _: &[u8], _: Duration) -> Result<(), ControlError> {
        Err(ControlError::TimedOut)
    }
    fn receive_outfeed(&self, _: u16, _: Duration) -> Result<Vec<u8>, ControlError> {
        Err(ControlError::TimedOut)
    }
}

struct MockWorkbench(Mutex<WorkbenchStage>);

impl Workbench for MockWorkbench {
    fn get_state(&self) -> WorkbenchStage {
        self.0.lock().unwrap().clone()
    }

    fn list_modules(&self) -> Vec<ModuleEntry> {
        let module = |name: &str, bytes| ModuleEntry {
            name: name.into(),
            bytes,
            current: false,
        };
        vec![module("jit_train", 90_000), module("jit_init", 4_000)]
    }

    fn select_module(&self, module: &str) -> Result<(), String> {
        let module = module.into();
        *self.0.lock().unwrap() = WorkbenchStage::Loading { module };
        Ok(())
    }
}

/// A dashboard and its screen buffer, redrawn after each event as in the main loop.
struct TestDriver {
    app: App,
    control: Arc<MockControl>,
    screen: Buffer,
}

impl TestDriver {
    fn from_state(state: WorkbenchStage, (width, height): (u16, u16)) -> Self {
        let mut driver = Self {
            app: App::new(Arc::new(MockWorkbench(Mutex::new(state))), true),
            control: Arc::default(),
            screen: Buffer::empty(Rect::new(0, 0, width, height)),
        };
        driver.render_screen();
        driver
    }

    fn from_store(store: &Store, size: (u16, u16)) -> Self {
        let mock_control = Arc::<MockControl>::default();
        let (store, control) = (store.clone(), Some(mock_control.clone() as _));
        let mut driver =
            Self::from_state(WorkbenchStage::Ready(TraceSession { store, control }), size);
        driver.control = mock_control;
        driver
    }

    fn render_screen(&mut self) -> String {
        self.app.refresh();
        self.screen.reset();
        screen::draw_frame(&mut self.app, &mut self.screen);
        let rows = self
            .screen
            .content
            .chunks(self.screen.area.width.max(1).into());
        let rows = rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>());
        rows.map(|row| format!("{}\n", row.trim_end())).collect()
    }

    fn send_event(&mut self, event: Event) -> String {
        self.app.handle_event(&event);
        self.render_screen()
    }

    fn press_keys(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            self.send_event(Event::Key(KeyEvent::from(match key {
                ENTER => KeyCode::Enter,
                ESC => KeyCode::Esc,
                key => KeyCode::Char(key),
            })));
        }
        self.render_screen()
    }

    fn send_mouse(
        &mut self,
        kind: MouseEventKind,
        target_text: &str,
        modifiers: KeyModifiers,
    ) -> String {
        let screen = self.render_screen();
        let mut lines = screen.lines().enumerate();
        let (row, before) = lines
            .find_map(|(row, line)| Some((row, line.split_once(target_text)?.0)))
            .expect(&screen);
        self.send_event(Event::Mouse(MouseEvent {
            kind,
            column: before.chars().count() as u16,
            row: row as u16,
            modifiers,
        }))
    }

    fn click_text(&mut self, target_text: &str) -> String {
        self.send_mouse(
            MouseEventKind::Down(MouseButton::Left),
            target_text,
            KeyModifiers::NONE,
        )
    }

    fn get_window_ns(&self) -> f64 {
        let window = self
            .app
            .view_state
            .viewport
            .rendered
            .as_ref()
            .unwrap()
            .timeline
            .window;
        window.end_ns - window.start_ns
    }
}

#[track_caller]
fn assert_contains(screen: &str, expected: &str) {
    assert!(screen.contains(expected), "no {expected:?} in\n{screen}");
}

fn assert_screen_snapshots(
    name: &str,
    create_driver: impl Fn((u16, u16)) -> TestDriver,
    keys: &str,
) {
    for size in [SMALL, LARGE] {
        let name = format!("{name}-{}x{}", size.0, size.1);
        insta::assert_snapshot!(name, create_driver(size).press_keys(keys), keys);
    }
}

#[test]
fn views_match_snapshots() {
    let store = synthetic::make_running_store();
    for (name, keys) in [
        ("overview", ""),
        ("timeline", "2"),
        ("timeline-zoomed", "3jjjjjjt"),
        ("thunks", "3"),
        ("thunks-sorted", "3zoo"),
        ("detail", "3jjjjjj\r"),
        ("queues", "4"),
        ("branches", "5"),
        ("conflicts", "6"),
        ("streams", "7"),
        ("why", "8"),
        ("help", "?"),
    ] {
        assert_screen_snapshots(name, |size| TestDriver::from_store(&store, size), keys);
    }
}

#[test]
fn states_match_snapshots() {
    for (name, store, keys) in [
        ("empty", synthetic::make_empty_store(), ""),
        ("paused", synthetic::make_paused_store(), "i"),
        ("hung", synthetic::make_hung_store(), ""),
        ("failed", synthetic::make_failed_store(), ""),
        ("finished", synthetic::make_finished_store(), ""),
    ] {
        assert_screen_snapshots(name, |size| TestDriver::from_store(&store, size), keys);
    }
    assert_screen_snapshots(
        "modules",
        |size| TestDriver::from_state(WorkbenchStage::SelectingModule, size),
        "",
    );
    assert_screen_snapshots(
        "loading",
        |size| TestDriver::from_state(WorkbenchStage::SelectingModule, size),
        "j\r",
    );
    let failure = WorkbenchStage::LoadFailed {
        module: "jit_train".into(),
        message: "line 3: unknown operation\n  %x = f32[] frob()\n             ^^^^".into(),
    };
    assert_screen_snapshots(
        "load-failed",
        |size| TestDriver::from_state(failure.clone(), size),
        "",
    );
}

#[test]
fn frozen_view_is_unchanged_while_program_runs() {
    let store = synthetic::make_empty_store();
    let (mut simulation, mut sink) = (Simulation::new(1), store.sink());
    simulation.run(&mut sink, 50);
    let mut driver = TestDriver::from_store(&store, SMALL);
    let frozen_screen = driver.press_keys(" ");
    simulation.run(&mut sink, 50);
    assert_eq!(driver.render_screen(), frozen_screen);
    assert_contains(&driver.press_keys(" "), "2 runs");
    assert_contains(&driver.press_keys("[["), "View held");
    assert!(!driver.press_keys("]]]").contains("View held"));
}

#[test]
fn keys_control_the_program() {
    let mut driver = TestDriver::from_store(&synthetic::make_running_store(), SMALL);
    driver.press_keys("pnX");
    assert_eq!(
        *driver.control.calls.lock().unwrap(),
        ["pause", "step", "stop"]
    );
    assert_contains(&driver.press_keys("r 40/s \r+"), "feeding 80/s");
    assert_contains(&driver.press_keys("rfast\r"), "fast is not a number");
    driver.press_keys("r\r");
    assert_eq!(driver.control.infeed_rate(), None);

    let screen = driver.press_keys(" 5jjb");
    assert_contains(&screen, "● 1");
    assert!(!screen.contains("View held"));
    driver.press_keys("3jb");
    let expected = [(ids::CLIP, Some(1)), (ids::TRAIN, None)];
    let expected = expected.map(|(thunk, branch)| Breakpoint { thunk, branch });
    assert_eq!(driver.control.breakpoints(), expected);
    driver.press_keys("b");
    assert_eq!(driver.control.breakpoints(), expected[..1]);

    let mut driver = TestDriver::from_store(&synthetic::make_paused_store(), SMALL);
    driver.press_keys("p");
    assert_eq!(*driver.control.calls.lock().unwrap(), ["resume"]);
}

#[test]
fn thunk_tree_filters_and_collapses() {
    let mut driver = TestDriver::from_store(&synthetic::make_finished_store(), SMALL);
    assert_contains(&driver.press_keys("3jh"), "8 rows");
    assert_contains(&driver.press_keys("l"), "17 rows");
    assert_contains(&driver.press_keys("z/INFEED\r"), "1 row for \"INFEED\"");
    assert_contains(&driver.press_keys("/ nothing\r"), "No thunk matches");
    assert_contains(&driver.press_keys("\x1b"), "17 rows");
}

#[test]
fn the_mouse_switches_views_opens_thunks_and_zooms() {
    let mut driver = TestDriver::from_store(&synthetic::make_finished_store(), SMALL);
    driver.click_text("Thunks");
    driver.click_text("compare_fusion");
    assert_contains(&driver.click_text("compare_fusion"), "Esc back");
    driver.click_text("Timeline");
    let full_window_ns = driver.get_window_ns();
    driver.send_mouse(MouseEventKind::ScrollUp, "while.2", KeyModifiers::CONTROL);
    assert_eq!(driver.get_window_ns(), full_window_ns / 2.0);
    driver.press_keys(&"w".repeat(40));
    assert_eq!(driver.get_window_ns().round(), 20.0);
    driver.press_keys("0");
    assert_eq!(driver.get_window_ns(), full_window_ns);
}

#[test]
fn saving_writes_a_recording_and_never_replaces_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a b.tsr");
    let store = synthetic::make_running_store();
    let save = |driver: &mut TestDriver| {
        driver.press_keys("S");
        driver.send_event(Event::Key(KeyEvent::new(
            KeyCode::Char('u'),
            KeyModifiers::CONTROL,
        )));
        driver.press_keys(&format!("{}\r", path.display()))
    };
    save(&mut TestDriver::from_store(&store, SMALL));
    let spans = |store: &Store| store.snapshot().totals().spans;
    assert_eq!(spans(&Store::open(&path).unwrap()), spans(&store));
    assert_contains(&save(&mut TestDriver::from_store(&store, LARGE)), "exists");
}

#[test]
fn command_buffers_and_estimated_lines_are_labelled() {
    let mut program = synthetic::make_program();
    let entry = program.sequences[0].thunks.clone();
    program.set_command_buffers(vec![entry], thunkscope_recorder::CommandBufferOrigin::Dump);
    let make_share = |frame| thunkscope_recorder::SourceShare {
        source: Some(frame),
        op_name: String::new(),
        share: 0.5,
    };
    program.thunks[0].source_shares =
        vec![make_share(FrameId::new(0)), make_share(FrameId::new(1))];
    let store = Store::new(
        Arc::new(program),
        synthetic::make_setup(),
        None,
        Retention::VIEWING,
    );
    Simulation::new(1).run(&mut store.sink(), 5);
    let mut user = TestDriver::from_store(&store, LARGE);
    assert_contains(&user.press_keys("8"), "~ is an estimate");
    assert_contains(
        &user.press_keys("3j\r"),
        "In command buffer 0, one launch for 17 thunks",
    );
}

#[test]
fn escapes_in_names_are_sanitized_and_no_color_disables_colors() {
    let control_characters = "\x1b[2J\u{9b}\u{202e}\n名";
    let mut program = synthetic::make_program();
    program.name = control_characters.into();
    for thunk in &mut program.thunks {
        for text in [&mut thunk.name, &mut thunk.hlo, &mut thunk.op_name] {
            text.insert_str(0, control_characters);
        }
    }
    program
        .frames
        .iter_mut()
        .for_each(|frame| frame.file += control_characters);
    let store = Store::new(
        Arc::new(program),
        synthetic::make_setup(),
        None,
        Retention::VIEWING,
    );
    Simulation::new(1).run(&mut store.sink(), 5);
    let mut driver = TestDriver::from_store(&store, LARGE);
    driver.app.colour = false;
    for key in "12345678 3\r".chars() {
        let screen = driver.press_keys(&key.to_string());
        assert!(!screen.contains(['\x1b', '\u{9b}', '\u{202e}']));
        assert_eq!(screen.lines().count(), usize::from(LARGE.1));
        assert!(
            driver
                .screen
                .content
                .iter()
                .all(|cell| cell.fg == Color::Reset)
        );
    }
}

#[test]
fn random_keys_and_clicks_at_any_size_never_panic() {
    let keys = BINDINGS.iter().flat_map(|binding| binding.keys);
    // `S` would write a file, and `m` would switch to another module.
    let keys: Vec<_> = keys
        .map(|key| key.0)
        .filter(|key| !matches!(key, KeyCode::Char('S' | 'm')))
        .collect();
    let left = MouseButton::Left;
    let kinds = [
        MouseEventKind::Down(left),
        MouseEventKind::Drag(left),
        MouseEventKind::ScrollUp,
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for store in [
        synthetic::make_empty_store(),
        synthetic::make_hung_store(),
        synthetic::make_paused_store(),
    ] {
        let mut driver = TestDriver::from_store(&store, SMALL);
        for step in 0..500 {
            if step % 10 == 0 {
                driver
                    .screen
                    .resize(Rect::new(0, 0, random.u16(20..140), random.u16(4..40)));
                driver.render_screen();
            }
            driver.send_event(match random.u8(..5) {
                0 => Event::Mouse(MouseEvent {
                    kind: random.choice(kinds).unwrap(),
                    column: random.u16(..140),
                    row: random.u16(..40),
                    modifiers: random
                        .choice([KeyModifiers::NONE, KeyModifiers::CONTROL])
                        .unwrap(),
                }),
                _ if driver.app.prompt.is_some() => Event::Key(KeyCode::Esc.into()),
                _ => Event::Key(keys[random.usize(..keys.len())].into()),
            });
        }
        driver.screen.resize(Rect::new(0, 0, SMALL.0, SMALL.1));
        assert_contains(&driver.press_keys("\x1b1"), "Findings");
    }
}
