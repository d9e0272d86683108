//! Keys that control the running program.

use thunkscope_model::{INFEED, ValueId};
use thunkscope_recorder::{Breakpoint, BufferSummary, Control, ControlError};
use thunkscope_traces::views::Phase;

use super::{ActionResult, App, FrameContext, Prompt};
use crate::keys::ControlAction;
use crate::widgets::{Target, styled_text};

impl App {
    fn get_live_control(&self) -> Result<(&FrameContext, &dyn Control), String> {
        let context = self.screen_state.context().ok_or("no program is running")?;
        let control = context.control().ok_or("a recording cannot be steered")?;
        match context.is_live() {
            true => Ok((context, control)),
            false => Err("the program has ended".into()),
        }
    }

    pub(super) fn handle_control_action(&mut self, action: ControlAction) {
        if let Some(context) = self.screen_state.context_mut() {
            match action {
                // A frozen view would not show the effect of these actions.
                ControlAction::PauseOrResume
                | ControlAction::Step
                | ControlAction::Stop
                | ControlAction::Breakpoint
                    if context.is_live() =>
                {
                    context.follow_latest();
                    self.view_state.viewport.follow_latest();
                }
                ControlAction::NextDevice => {
                    let next = u32::from(context.inspected_device()) + 1;
                    context.device = Some((next % context.status.devices.max(1)) as u16);
                }
                _ => {}
            }
        }
        match self.apply_control_action(action) {
            Ok(_) if action == ControlAction::PromptRate => self.prompt = Some(Prompt::for_rate()),
            Ok(result) if result.is_empty() => {}
            result => self.show_message(result),
        }
    }

    fn apply_control_action(&self, action: ControlAction) -> ActionResult {
        let (context, control) = self.get_live_control()?;
        match action {
            ControlAction::PauseOrResume if context.status.phase == Phase::Paused => {
                control.resume()
            }
            ControlAction::PauseOrResume => {
                control.pause();
                if context.status.phase == Phase::Hung {
                    return Ok("it will pause before the next thunk".into());
                }
            }
            ControlAction::Step => control.step(),
            ControlAction::Stop => control.stop(),
            ControlAction::Breakpoint => {
                return toggle_breakpoint(context, control, self.get_target());
            }
            ControlAction::ClearBreakpoints => {
                let cleared = control.set_breakpoints(Vec::new());
                cleared.map_err(|error| error.to_string())?;
                return Ok("breakpoints cleared".into());
            }
            ControlAction::PromptRate => {}
            ControlAction::ScaleRate(doublings) => {
                let rate = control
                    .infeed_rate()
                    .unwrap_or_else(|| measure_infeed_rate(context));
                return set_rate(control, Some(rate * 2f64.powi(doublings as i32)));
            }
            ControlAction::NextDevice => {
                return Ok(format!("buffers of device {}", context.inspected_device()));
            }
        }
        Ok(String::new())
    }

    pub(super) fn parse_and_set_rate(&self, text: &str) -> ActionResult {
        let (_, control) = self.get_live_control()?;
        let rate = match text.trim_end_matches("/s").trim() {
            "" => None,
            number => Some(
                number
                    .parse()
                    .map_err(|_| format!("{text} is not a number"))?,
            ),
        };
        set_rate(control, rate)
    }
}

impl FrameContext {
    /// Summarizes the buffer of `value` at this pause. Reading a large buffer takes longer than a
    /// frame, so the result is cached.
    pub fn inspect_buffer(&self, value: ValueId) -> Result<BufferSummary, ControlError> {
        let control = self
            .control()
            .ok_or(ControlError::Rejected("a recording holds no values".into()))?;
        let device = self.inspected_device();
        let mut cache = self.buffer_cache.borrow_mut();
        let summary = cache.entry((device, value));
        summary
            .or_insert_with(|| control.inspect_buffer(device, value))
            .clone()
    }

    pub fn inspected_device(&self) -> u16 {
        let paused = self.status.pause.map(|pause| pause.device);
        self.device.or(paused).unwrap_or(0)
    }
}

/// The initial rate for halving and doubling when the feeder has no rate limit.
fn measure_infeed_rate(context: &FrameContext) -> f64 {
    let infeed = context.snapshot.totals().queues.get(INFEED.index());
    let seconds = (context.status.now_ns - context.status.start_ns) / 1e9;
    (infeed.map_or(0, |queue| queue.dequeued) as f64 / seconds.max(1e-3)).max(1.0)
}

fn set_rate(control: &dyn Control, rate: Option<f64>) -> ActionResult {
    let result = control.set_infeed_rate(rate);
    result.map_err(|error| error.to_string())?;
    Ok(match rate {
        Some(rate) => format!("feeding {}", styled_text::format_per_second(rate)),
        None => "feeding as fast as transfers are taken".into(),
    })
}

fn toggle_breakpoint(
    context: &FrameContext,
    control: &dyn Control,
    target: Option<Target>,
) -> ActionResult {
    let (thunk, branch) = match target {
        Some(Target::Thunk(thunk)) => (thunk, None),
        Some(Target::Branch(thunk, branch)) => (thunk, Some(branch)),
        _ => return Err("select a thunk or a branch to break on".into()),
    };
    let breakpoint = Breakpoint { thunk, branch };
    let mut breakpoints = control.breakpoints();
    let was_set = breakpoints.contains(&breakpoint);
    match was_set {
        true => breakpoints.retain(|other| *other != breakpoint),
        false => breakpoints.push(breakpoint),
    }
    control
        .set_breakpoints(breakpoints)
        .map_err(|e| e.to_string())?;
    let name = format_breakpoint(context, breakpoint);
    Ok(match was_set {
        true => format!("no longer breaking on {name}"),
        false => format!("breaking on {name}"),
    })
}

pub fn format_breakpoint(context: &FrameContext, breakpoint: Breakpoint) -> String {
    let name = context.get_thunk_name(breakpoint.thunk);
    match breakpoint.branch {
        Some(branch) => format!("branch {branch} of {name}"),
        None => name.into(),
    }
}
