//! Binds arrays whose shards are spread over the files of several processes.

use std::path::Path;

use thunkscope_arrays::{ModuleFiles, Npz, Parameter};
use thunkscope_hlo::Literal;
use thunkscope_thunks::Program;

use crate::Error;

/// One kind of array file, from each process that wrote one.
pub(crate) struct ShardFiles(Vec<Npz>);

impl ShardFiles {
    pub(crate) fn open(paths: &[&Path]) -> Result<Self, Error> {
        let files = paths.iter().map(|path| Npz::open(path));
        Ok(Self(files.collect::<Result<_, _>>()?))
    }

    fn find_file(&self, device: u16) -> Option<&Npz> {
        self.0.iter().find(|file| file.covers_device(device))
    }

    pub(crate) fn list_missing_devices(&self, program: &Program) -> Vec<u16> {
        let devices = 0..program.device_count();
        devices
            .filter(|&device| self.find_file(device).is_none())
            .collect()
    }

    /// Returns the arrays by device, or an error that names the devices that no file covers.
    pub(crate) fn bind(
        &self,
        program: &Program,
        prefix: &str,
        parameters: &[Parameter],
    ) -> Result<Vec<Vec<Literal>>, Error> {
        let bind_device = |device| match self.find_file(device) {
            Some(file) => Ok(file.bind_parameters(prefix, parameters, device)?),
            None if parameters.is_empty() => Ok(Vec::new()),
            None => {
                let missing = self.list_missing_devices(program);
                let indices = Vec::from_iter(missing.iter().map(u16::to_string)).join(", ");
                Err(Error::Inputs(format!(
                    "the arguments are incomplete: the program runs on {} devices, and the shards \
                     of {} {indices} are missing. Under jax.distributed each process saves only \
                     its own shards, so capture all processes into one directory, or give \
                     --inputs a file with the shards of all devices",
                    program.device_count(),
                    if missing.len() == 1 {
                        "device"
                    } else {
                        "devices"
                    },
                )))
            }
        };
        (0..program.device_count()).map(bind_device).collect()
    }
}

/// The file that `select` returns for `module`, and for each of its peers.
pub(crate) fn list_process_files<'a>(
    module: &'a ModuleFiles,
    select: impl FnMut(&'a ModuleFiles) -> Option<&'a Path>,
) -> Vec<&'a Path> {
    let processes = std::iter::once(module).chain(&module.peers);
    processes.filter_map(select).collect()
}
