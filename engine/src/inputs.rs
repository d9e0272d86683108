//! The sources of a run's arguments, infeed and elided constants. Real and synthetic values are
//! never mixed without a label that says so.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use thunkscope_arrays::{
    ModuleFiles, Npz, Parameter, SeededGenerator, SeedingObserver, StackedLeaf, XlaSnapshot,
};
use thunkscope_hlo::{ArrayShape, InstrId, Instruction, Literal};
use thunkscope_model::{INFEED, ThunkId, ThunkKind};
use thunkscope_recorder::InputOrigin;
use thunkscope_runtime::HostMemory;
use thunkscope_thunks::Program;

use crate::Error;
use crate::callback_replay::CallbackReplay;
use crate::comparison::ReferenceRun;
use crate::shapes::get_array_shapes;
use crate::shard_files::{ShardFiles, list_process_files};

/// Synthetic transfers repeat after this many, or sooner if they would exceed
/// `MAX_SEEDED_INFEED_BYTES`.
const MAX_SEEDED_TRANSFERS: usize = 251;
const MAX_SEEDED_INFEED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default)]
pub enum Infeed {
    #[default]
    Unspecified,
    File(PathBuf),
    /// Through [`thunkscope_recorder::Control::feed`].
    External,
}

/// The input files that the user specified, and those of the dump.
#[derive(Clone, Copy)]
pub struct InputFiles<'a> {
    pub inputs: Option<&'a Path>,
    pub infeed: &'a Infeed,
    pub module: &'a ModuleFiles,
}

/// The transfers of one feeder.
pub(crate) struct Feed {
    pub(crate) device: u16,
    pub(crate) target_thunk: Option<ThunkId>,
    pub(crate) leaves: Vec<StackedLeaf>,
    /// Whether the feed restarts after its last transfer.
    pub(crate) is_cyclic: bool,
}

pub struct Inputs {
    pub origin: InputOrigin,
    /// By device.
    pub(crate) arguments: Vec<Vec<Literal>>,
    /// XLA's results for these arguments.
    pub(crate) expected: Option<ReferenceRun>,
    pub(crate) feeds: Vec<Arc<Feed>>,
    pub(crate) external_infeed: bool,
    /// `None` if the user supplies the results of host callbacks through the infeed.
    pub(crate) callbacks: Option<CallbackReplay>,
}

struct RealInputs {
    label: String,
    arguments: Vec<Vec<Literal>>,
    expected: Option<ReferenceRun>,
}

impl Inputs {
    /// With no real inputs, this gives the program's elided constants seeded values too.
    pub fn gather(
        program: &mut Program,
        files: InputFiles,
        observer: SeedingObserver,
    ) -> Result<Self, Error> {
        check_available_memory(program)?;
        let real = load_real_inputs(program, files)?;
        let (feeds, unfed) = match files.infeed {
            Infeed::File(path) => (load_feeds(program, path)?, Vec::new()),
            Infeed::External => (Vec::new(), Vec::new()),
            Infeed::Unspecified => (Vec::new(), find_infeed_thunks(program)),
        };
        let mut inputs = match real {
            Some(real) => Self::from_real(program, real, &unfed)?,
            None => Self::generate_seeded(program, &unfed, observer)?,
        };
        inputs.feeds.extend(feeds);
        inputs.callbacks = load_callbacks(program, files)?;
        inputs.external_infeed = matches!(files.infeed, Infeed::External);
        Ok(inputs)
    }

    /// Has the run report no comparison with XLA's results.
    pub fn disable_comparison(&mut self) {
        self.expected = None;
    }

    fn from_real(program: &Program, real: RealInputs, unfed: &[ThunkId]) -> Result<Self, Error> {
        if let Some((_, constant)) = iter_elided_constants(program).next() {
            return Err(Error::Inputs(format!(
                "XLA left the data of {} out of this dump, so it cannot run on real inputs; dump again with --xla_dump_large_constants in XLA_FLAGS, or with `thunkscope capture`",
                constant.name
            )));
        }
        let users = &program.info().queues[INFEED].users;
        if let Some((thunk, shapes)) = users.iter().find(|(thunk, _)| unfed.contains(thunk)) {
            return Err(Error::MissingInfeed {
                thunk: program.thunks()[*thunk].name.clone(),
                shapes: shapes.clone(),
            });
        }
        Ok(Self {
            origin: InputOrigin {
                label: real.label,
                is_synthetic: false,
            },
            arguments: real.arguments,
            expected: real.expected,
            feeds: Vec::new(),
            external_infeed: false,
            callbacks: None,
        })
    }

    fn generate_seeded(
        program: &mut Program,
        unfed: &[ThunkId],
        observer: SeedingObserver,
    ) -> Result<Self, Error> {
        let mut generator = SeededGenerator::for_module(program.module(), observer);
        let parameters = get_array_shapes(program, program.parameters());
        let arguments = (0..program.device_count())
            .map(|_| {
                parameters
                    .iter()
                    .map(|shape| generator.generate_weights(shape))
                    .collect()
            })
            .collect::<Result<_, _>>()?;
        let feeds = (0..program.device_count())
            .flat_map(|device| unfed.iter().map(move |&thunk| (device, thunk)))
            .map(|(device, thunk)| {
                generate_feed(program, &mut generator, device, thunk).map(Arc::new)
            })
            .collect::<Result<_, _>>()?;
        let constants: Vec<_> = iter_elided_constants(program)
            .map(|(id, constant)| Ok((id, generator.generate_weights(constant.array())?)))
            .collect::<Result<_, Error>>()?;
        let is_synthetic = !(parameters.is_empty() && constants.is_empty() && unfed.is_empty());
        for (id, literal) in constants {
            program.set_constant(id, literal);
        }
        let label = if is_synthetic {
            "seeded values"
        } else {
            "none needed"
        };
        Ok(Self {
            origin: InputOrigin {
                label: label.into(),
                is_synthetic,
            },
            arguments,
            expected: None,
            feeds,
            external_infeed: false,
            callbacks: None,
        })
    }
}

/// Checks that the inputs fit in memory, since a failure to allocate them would abort.
fn check_available_memory(program: &Program) -> Result<(), thunkscope_runtime::Error> {
    let transfers = find_infeed_thunks(program).into_iter();
    let transfers = transfers.flat_map(|thunk| get_infeed_shapes(program, thunk));
    let constants = iter_elided_constants(program).map(|(_, constant)| constant.array().clone());
    let arrays = get_array_shapes(program, program.parameters()).into_iter();
    let bytes = (arrays.chain(transfers).chain(constants))
        .fold(0_usize, |sum, shape| sum.saturating_add(shape.byte_size()));
    // One copy as generated or read, and one in the device's arena.
    let copies = 2 * usize::from(program.device_count());
    HostMemory::default().reserve(bytes.saturating_mul(copies))?;
    Ok(())
}

fn iter_elided_constants(program: &Program) -> impl Iterator<Item = (InstrId, &Instruction)> {
    let module = program.module().into_iter();
    module.flat_map(|module| module.elided_constants().map(move |id| (id, &module[id])))
}

/// Host callbacks consume the infeed too, but their results are never synthesized.
fn find_infeed_thunks(program: &Program) -> Vec<ThunkId> {
    iter_infeed_consumers(program)
        .filter(|&thunk| program.info().thunks[thunk].kind == ThunkKind::Infeed)
        .collect()
}

fn iter_infeed_consumers(program: &Program) -> impl Iterator<Item = ThunkId> {
    program.info().queues[INFEED]
        .users
        .iter()
        .map(|&(thunk, _)| thunk)
}

pub(crate) fn get_infeed_shapes(program: &Program, thunk: ThunkId) -> Vec<ArrayShape> {
    get_array_shapes(program, &program.thunks()[thunk].results)
}

/// A parameter can be bound by its name in Python or in the HLO.
fn describe_parameters(program: &Program) -> Vec<Parameter> {
    let python_names: std::collections::HashMap<&str, &str> = program
        .module()
        .into_iter()
        .flat_map(|module| {
            module.parameters().iter().filter_map(|&id| {
                Some((&*module[id].name, module[id].metadata.op_name.as_deref()?))
            })
        })
        .collect();
    let parameter = |value: &thunkscope_thunks::Value| {
        let unnumbered = value
            .name
            .rsplit_once('.')
            .map(|(name, _)| name)
            .filter(|name| *name != "param");
        let names = [
            python_names.get(&*value.name).copied(),
            Some(&value.name),
            unnumbered,
        ];
        Some(Parameter {
            names: names.into_iter().flatten().map(str::to_owned).collect(),
            shape: value.shape.clone()?,
        })
    };
    program
        .filter_arrays(program.parameters())
        .filter_map(parameter)
        .collect()
}

fn load_real_inputs(program: &Program, files: InputFiles) -> Result<Option<RealInputs>, Error> {
    let captured_arguments = list_captured_arguments(files.module);
    let results = get_array_shapes(program, program.results());
    Ok(Some(if let Some(path) = files.inputs {
        let label = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        RealInputs {
            label,
            arguments: ShardFiles::open(&[path])?.bind(
                program,
                "arg",
                &describe_parameters(program),
            )?,
            expected: None,
        }
    } else if !captured_arguments.is_empty() {
        let results: Vec<_> = results
            .into_iter()
            .map(|shape| Parameter {
                names: Vec::new(),
                shape,
            })
            .collect();
        let result_paths = list_process_files(files.module, |process| process.results.as_deref());
        let result_files = ShardFiles::open(&result_paths)?;
        let is_complete = result_files.list_missing_devices(program).is_empty();
        let expected = is_complete
            .then(|| result_files.bind(program, "out", &results))
            .transpose()?;
        RealInputs {
            label: "the captured first call".into(),
            arguments: ShardFiles::open(&captured_arguments)?.bind(
                program,
                "arg",
                &describe_parameters(program),
            )?,
            expected: Some(ReferenceRun::new(expected, files.module)),
        }
    } else if let Some(path) = files
        .module
        .snapshot
        .as_ref()
        .filter(|_| program.device_count() == 1)
    {
        let snapshot = XlaSnapshot::open(
            path,
            &get_array_shapes(program, program.parameters()),
            &results,
        )?;
        RealInputs {
            label: "XLA's snapshot".into(),
            arguments: vec![snapshot.arguments],
            expected: Some(ReferenceRun::new(
                snapshot.results.map(|results| vec![results]),
                files.module,
            )),
        }
    } else if program.parameters().is_empty() && !matches!(files.infeed, Infeed::Unspecified) {
        RealInputs {
            label: "the infeed".into(),
            arguments: vec![Vec::new(); program.device_count().into()],
            expected: None,
        }
    } else {
        return Ok(None);
    }))
}

/// Recorded callback results are valid only for the captured arguments.
fn load_callbacks(program: &Program, files: InputFiles) -> Result<Option<CallbackReplay>, Error> {
    Ok(match (files.infeed, files.inputs) {
        (Infeed::File(_) | Infeed::External, _) => None,
        (Infeed::Unspecified, None) if !list_captured_arguments(files.module).is_empty() => {
            let logs = list_process_files(files.module, |process| process.callbacks.as_deref());
            Some(CallbackReplay::load(program, &logs)?)
        }
        (Infeed::Unspecified, _) => Some(CallbackReplay::without_records()),
    })
}

fn list_captured_arguments(module: &ModuleFiles) -> Vec<&Path> {
    list_process_files(module, |process| process.inputs.as_deref())
}

fn load_feeds(program: &Program, path: &Path) -> Result<Vec<Arc<Feed>>, Error> {
    let file = Npz::open(path)?;
    let first = iter_infeed_consumers(program).next().ok_or_else(|| {
        Error::Inputs(format!(
            "{} was given as infeed, and the program takes none",
            path.display()
        ))
    })?;
    let mut feeds = Vec::new();
    for device in 0..program.device_count() {
        for target_thunk in iter_infeed_consumers(program).map(Some).chain([None]) {
            let prefix =
                target_thunk.map_or_default(|thunk| format!("{}/", program.thunks()[thunk].name));
            let types: Vec<_> = get_infeed_shapes(program, target_thunk.unwrap_or(first))
                .iter()
                .map(|shape| shape.ty)
                .collect();
            let leaves = file.read_stacked_leaves(&prefix, &types, device)?;
            if !leaves.is_empty() {
                feeds.push(Arc::new(Feed {
                    device,
                    target_thunk,
                    leaves,
                    is_cyclic: false,
                }));
            }
        }
    }
    if feeds.is_empty() {
        Err(file.make_missing_leaves_error().into())
    } else {
        Ok(feeds)
    }
}

fn generate_feed(
    program: &Program,
    generator: &mut SeededGenerator,
    device: u16,
    thunk: ThunkId,
) -> Result<Feed, Error> {
    let shapes = get_infeed_shapes(program, thunk);
    let bytes: usize = shapes.iter().map(ArrayShape::byte_size).sum();
    let transfer_count = (MAX_SEEDED_INFEED_BYTES / bytes.max(1)).clamp(1, MAX_SEEDED_TRANSFERS);
    let stack = |shape: &ArrayShape| {
        let arrays =
            (0..transfer_count).map(|_| generator.generate_data(shape).map(Literal::into_bytes));
        let bytes = arrays.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(StackedLeaf {
            ty: shape.ty,
            dims: shape.dims.to_vec(),
            transfer_count,
            bytes,
        })
    };
    Ok(Feed {
        device,
        target_thunk: Some(thunk),
        leaves: shapes.iter().map(stack).collect::<Result<_, Error>>()?,
        is_cyclic: true,
    })
}
