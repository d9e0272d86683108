//! The dashboards' [`Control`], over a session's handle.

use std::io::Cursor;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use thunkscope_arrays::{Npz, write_npz};
use thunkscope_hlo::Literal;
use thunkscope_model::{Direction, INFEED, ValueId};
use thunkscope_recorder::{Breakpoint, BufferSummary, Control, ControlError};
use thunkscope_runtime::{Drainer, Feeder, Handle, Leaf, TransferError};

use crate::inputs::get_infeed_shapes;
use crate::{Error, ErrorFormatter, RateLimiter};

const PREVIEW_VALUE_COUNT: usize = 16;

pub(crate) struct SessionControl {
    handle: Handle,
    pub(crate) rate_limiter: RateLimiter,
    has_feeders: bool,
    /// By device; empty unless another process feeds or drains.
    feeders: Vec<Mutex<Feeder>>,
    drainers: Vec<Mutex<Drainer>>,
    format_error: ErrorFormatter,
}

impl SessionControl {
    pub(crate) fn new(
        handle: Handle,
        rate_limiter: RateLimiter,
        has_feeders: bool,
        external_infeed: bool,
        external_outfeed: bool,
        format_error: ErrorFormatter,
    ) -> Result<Self, Error> {
        let devices = |is_enabled: bool| {
            0..if is_enabled {
                handle.executable().program().device_count()
            } else {
                0
            }
        };
        let feeders = devices(external_infeed)
            .map(|device| handle.feeder(device).map(Mutex::new))
            .collect::<Result<_, _>>()?;
        let drainers = devices(external_outfeed)
            .map(|device| handle.drainer(device).map(Mutex::new))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            handle,
            rate_limiter,
            has_feeders,
            feeders,
            drainers,
            format_error,
        })
    }

    fn to_control_error(&self, error: impl Into<Error>) -> ControlError {
        ControlError::Rejected((self.format_error)(&error.into()))
    }

    /// Locks the external feeder or drainer of `device`, among the `endpoints` for `direction`.
    fn lock_endpoint<'a, T>(
        &self,
        endpoints: &'a [Mutex<T>],
        device: u16,
        direction: Direction,
    ) -> Result<std::sync::MutexGuard<'a, T>, ControlError> {
        match endpoints.get(usize::from(device)) {
            Some(endpoint) => endpoint.lock().map_err(make_rejection),
            None if endpoints.is_empty() => {
                Err(self.to_control_error(Error::QueueNotExternal(direction)))
            }
            None => Err(make_rejection(format!(
                "there is no device {device}; the program runs on {}",
                endpoints.len()
            ))),
        }
    }

    pub(crate) fn has_external_queue(&self) -> bool {
        !(self.feeders.is_empty() && self.drainers.is_empty())
    }
}

fn make_rejection(reason: impl ToString) -> ControlError {
    ControlError::Rejected(reason.to_string())
}

fn convert_transfer_error(error: TransferError) -> ControlError {
    match error {
        TransferError::TimedOut => ControlError::TimedOut,
        TransferError::Closed => make_rejection("the run has ended"),
        other => make_rejection(other),
    }
}

fn summarize_buffer(array: &Literal) -> BufferSummary {
    let elements = 0..array.element_count();
    let is_nan = |&index: &usize| {
        <[f64; 2]>::from(array.get_complex(index))
            .iter()
            .any(|part| part.is_nan())
    };
    let numbers = elements.clone().filter(|index| !is_nan(index));
    // Integers that round to one f64 still differ.
    let compare_elements = |&a: &usize, &b: &usize| {
        array
            .get_f64(a)
            .total_cmp(&array.get_f64(b))
            .then_with(|| array.get_integer(a).cmp(&array.get_integer(b)))
    };
    BufferSummary {
        shape: array.shape().to_string(),
        min: numbers
            .clone()
            .min_by(compare_elements)
            .map(|index| array.format_element(index)),
        max: numbers
            .max_by(compare_elements)
            .map(|index| array.format_element(index)),
        nan_count: elements.clone().filter(is_nan).count() as u64,
        first: elements
            .take(PREVIEW_VALUE_COUNT)
            .map(|index| array.format_element(index))
            .collect(),
    }
}

impl Control for SessionControl {
    fn pause(&self) {
        self.handle.pause();
    }

    fn step(&self) {
        self.handle.step();
    }

    fn resume(&self) {
        self.handle.resume();
    }

    fn stop(&self) {
        self.handle.stop();
    }

    fn breakpoints(&self) -> Vec<Breakpoint> {
        self.handle.breakpoints()
    }

    fn set_breakpoints(&self, breakpoints: Vec<Breakpoint>) -> Result<(), ControlError> {
        self.handle
            .set_breakpoints(breakpoints)
            .map_err(|error| self.to_control_error(error))
    }

    fn infeed_rate(&self) -> Option<f64> {
        self.rate_limiter.rate()
    }

    fn set_infeed_rate(&self, per_second: Option<f64>) -> Result<(), ControlError> {
        if !self.has_feeders {
            return Err(make_rejection("this run has no built-in feeder"));
        }
        if per_second.is_some_and(|rate| !rate.is_finite() || rate <= 0.0) {
            return Err(make_rejection("the rate must be a number above zero"));
        }
        self.rate_limiter.set_rate(per_second);
        Ok(())
    }

    fn inspect_buffer(&self, device: u16, value: ValueId) -> Result<BufferSummary, ControlError> {
        self.handle
            .read_value(device, value)
            .map(|array| summarize_buffer(&array))
            .map_err(make_rejection)
    }

    fn send_infeed(&self, device: u16, npz: &[u8], timeout: Duration) -> Result<(), ControlError> {
        let deadline = Instant::now().checked_add(timeout);
        let program = self.handle.executable().program();
        let consumer = program.info().queues[INFEED]
            .users
            .first()
            .ok_or_else(|| make_rejection("the program takes no infeed"))?;
        let types: Vec<_> = get_infeed_shapes(program, consumer.0)
            .iter()
            .map(|shape| shape.ty)
            .collect();
        let leaves = Npz::read(Cursor::new(npz), "the transfer")
            .and_then(|file| file.read_leaves("", &types, device))
            .map_err(make_rejection)?;
        let mut feeder = self.lock_endpoint(&self.feeders, device, Direction::Infeed)?;
        feeder.set_deadline(deadline);
        feeder
            .send(&leaves.iter().map(Leaf::from).collect::<Vec<_>>())
            .map(drop)
            .map_err(convert_transfer_error)
    }

    fn receive_outfeed(&self, device: u16, timeout: Duration) -> Result<Vec<u8>, ControlError> {
        let deadline = Instant::now().checked_add(timeout);
        let mut drainer = self.lock_endpoint(&self.drainers, device, Direction::Outfeed)?;
        drainer.set_deadline(deadline);
        let transfer = drainer.receive().map_err(convert_transfer_error)?;
        let mut file = Cursor::new(Vec::new());
        write_npz(
            &mut file,
            transfer
                .leaves
                .iter()
                .enumerate()
                .map(|(number, leaf)| (format!("leaf{number}"), leaf)),
        )
        .map_err(make_rejection)?;
        Ok(file.into_inner())
    }
}
