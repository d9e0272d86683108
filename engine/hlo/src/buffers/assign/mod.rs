//! The engine's own schedule and buffer assignment, for HLO that comes with none from XLA.
//!
//! `flatten` gives each sequenced computation one caller, and runs `fuse` and `schedule` on those
//! that XLA has not scheduled. `copies` then makes it safe for every update and every loop to work
//! in place, and `allocate` packs the resulting alias groups by their live ranges.

mod allocate;
mod builder;
mod copies;
mod flatten;
mod fuse;
mod schedule;

use super::check::check_buffers;
use super::dataflow::Dataflow;
use super::{Buffers, in_place};
use crate::verify::verify_module;
use crate::{Error, Module};

impl Buffers {
    /// Rewrites `module` into an equivalent one, and assigns its buffers.
    pub fn assign(module: &Module) -> Result<(Module, Self), Error> {
        let make_error = |cause| {
            Error::new(format!(
                "cannot assign buffers to module {}: {cause}",
                module.name
            ))
        };
        let flat = flatten::flatten_module(module);
        let module = copies::insert_copies(&flat, &Dataflow::new(&flat)?);
        verify_module(&module).map_err(|(_, cause)| make_error(cause))?;
        let mut dataflow = Dataflow::new(&module)?;
        for (old, new) in in_place::find_updated_values(&module, &dataflow) {
            dataflow.union_groups(old, new);
        }
        let buffers = allocate::allocate_buffers(&module, dataflow).map_err(make_error)?;
        check_buffers(&module, &buffers).map_err(make_error)?;
        Ok((module, buffers))
    }
}
