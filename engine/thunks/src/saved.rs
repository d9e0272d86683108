//! Saved programs: JSON that holds the thunks, their slices and the HLO text of their kernels.
//!
//! Nothing compiled and nothing derived is saved, so a later release can lower and order the
//! thunks in its own way. Instructions go by name, which no change to the parser renumbers.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use thunkscope_hlo::{InstrId, Module, Shape};
use thunkscope_model::{AllocationId, AllocationInfo, IndexVec, Platform, Slice, ValueId};

use crate::{Action, Error, Parts, Program, Registry, Sequence, Thunk, Value};

pub const FORMAT_VERSION: u64 = 1;

/// Parsed first, so that a newer file is rejected by its version and not by a field.
#[derive(Deserialize)]
struct Header {
    thunkscope_program: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedProgram {
    thunkscope_program: u64,
    name: String,
    compiled_for: Platform,
    #[serde(rename = "own_schedule")]
    schedule_is_inferred: bool,
    no_reuse: bool,
    #[serde(default)]
    has_dumped_command_buffers: bool,
    replicas: u16,
    partitions: u16,
    allocations: IndexVec<AllocationId, AllocationInfo>,
    values: Vec<SavedValue>,
    parameters: Vec<ValueId>,
    results: Vec<ValueId>,
    constants: Vec<(ValueId, InstructionName)>,
    sequences: Vec<SavedSequence>,
    hlo: Option<String>,
}

/// The computation's name and the instruction's.
type InstructionName = (String, String);

#[derive(Serialize, Deserialize)]
struct SavedValue {
    name: String,
    shape: String,
    slice: Slice,
    group: u32,
}

#[derive(Serialize, Deserialize)]
struct SavedSequence {
    name: String,
    thunks: Vec<SavedThunk>,
}

#[derive(Serialize, Deserialize)]
struct SavedThunk {
    #[serde(flatten)]
    thunk: Thunk,
    instruction: Option<InstructionName>,
}

/// Distinguishes a saved program from HLO text, which never starts with a brace.
pub fn is_saved_program(text: &str) -> bool {
    strip_bom(text).trim_start().starts_with('{')
}

/// Some editors put a byte-order mark before the text.
fn strip_bom(text: &str) -> &str {
    text.trim_prefix('\u{feff}')
}

impl Program {
    pub fn save(&self, writer: impl Write) -> std::io::Result<()> {
        let parts = self.to_parts();
        let name_of = |id: InstrId| {
            self.module().map(|module| {
                (
                    module[module[id].parent].name.to_string(),
                    module[id].name.to_string(),
                )
            })
        };
        let value = |Value {
                         name,
                         shape,
                         slice,
                         group,
                     }| SavedValue {
            name,
            shape: format!("{:#}", shape.map_or(Shape::Token, Shape::from)),
            slice,
            group,
        };
        let thunk = |thunk: Thunk| SavedThunk {
            instruction: thunk.instruction.and_then(name_of),
            thunk,
        };
        let file = SavedProgram {
            thunkscope_program: FORMAT_VERSION,
            name: parts.name,
            compiled_for: parts.compiled_for,
            schedule_is_inferred: parts.schedule_is_inferred,
            no_reuse: parts.no_reuse,
            has_dumped_command_buffers: parts.has_dumped_command_buffers,
            replicas: parts.replicas,
            partitions: parts.partitions,
            allocations: parts.allocations,
            values: parts.values.into_iter().map(value).collect(),
            parameters: parts.parameters,
            results: parts.results,
            constants: parts
                .constants
                .into_iter()
                .filter_map(|(value, id)| Some((value, name_of(id)?)))
                .collect(),
            sequences: parts
                .sequences
                .into_iter()
                .map(|Sequence { name, thunks }| SavedSequence {
                    name,
                    thunks: thunks.into_iter().map(thunk).collect(),
                })
                .collect(),
            hlo: self.module().map(Module::to_string),
        };
        Ok(serde_json::to_writer(writer, &file)?)
    }

    /// Reads and verifies a saved program. A thunk of a kind that `registry` lacks is rejected.
    pub fn load(text: &str, registry: &Registry) -> Result<Self, Error> {
        let text = strip_bom(text);
        let Header {
            thunkscope_program: version,
        } = serde_json::from_str(text).map_err(Error::Syntax)?;
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat(version));
        }
        let file: SavedProgram = serde_json::from_str(text).map_err(Error::Syntax)?;
        let module = file
            .hlo
            .map(|text| thunkscope_hlo::parse(&text, "the saved HLO"))
            .transpose()?
            .map(Arc::new);
        let names = InstructionIndex::from_module(module.as_deref());
        let sequence = |SavedSequence { name, thunks }| {
            let thunks = thunks
                .into_iter()
                .map(|saved| restore_thunk(saved, &names, registry));
            Ok::<_, Error>(Sequence {
                name,
                thunks: thunks.collect::<Result<_, _>>()?,
            })
        };
        Self::new(Parts {
            name: file.name,
            compiled_for: file.compiled_for,
            schedule_is_inferred: file.schedule_is_inferred,
            no_reuse: file.no_reuse,
            has_dumped_command_buffers: file.has_dumped_command_buffers,
            replicas: file.replicas,
            partitions: file.partitions,
            allocations: file.allocations,
            values: file
                .values
                .into_iter()
                .map(restore_value)
                .collect::<Result<_, _>>()?,
            parameters: file.parameters,
            results: file.results,
            constants: file
                .constants
                .into_iter()
                .map(|(value, name)| Ok((value, names.find_instruction(&name)?)))
                .collect::<Result<_, Error>>()?,
            sequences: file
                .sequences
                .into_iter()
                .map(sequence)
                .collect::<Result<_, _>>()?,
            module: module.clone(),
        })
    }
}

struct InstructionIndex<'a>(FxHashMap<(&'a str, &'a str), InstrId>);

impl<'a> InstructionIndex<'a> {
    fn from_module(module: Option<&'a Module>) -> Self {
        let named = |module: &'a Module| {
            module
                .instruction_ids()
                .map(|id| ((&*module[module[id].parent].name, &*module[id].name), id))
        };
        Self(module.into_iter().flat_map(named).collect())
    }

    fn find_instruction(&self, (computation, name): &InstructionName) -> Result<InstrId, Error> {
        let found = self.0.get(&(computation, name)).copied();
        found.ok_or_else(|| {
            Error::Invalid(format!(
                "the saved HLO has no instruction {name} in {computation}"
            ))
        })
    }
}

fn restore_value(
    SavedValue {
        name,
        shape,
        slice,
        group,
    }: SavedValue,
) -> Result<Value, Error> {
    let shape = match thunkscope_hlo::parse_shape(&shape)? {
        Shape::Token => None,
        other => Some(
            other
                .as_array()
                .cloned()
                .ok_or_else(|| Error::Invalid(format!("value {name}: it is a tuple")))?,
        ),
    };
    Ok(Value {
        name,
        shape,
        slice,
        group,
    })
}

fn restore_thunk(
    SavedThunk {
        mut thunk,
        instruction,
    }: SavedThunk,
    names: &InstructionIndex,
    registry: &Registry,
) -> Result<Thunk, Error> {
    thunk.instruction = instruction
        .map(|name| names.find_instruction(&name))
        .transpose()?;
    if let Action::Custom(saved) = &mut thunk.action {
        let unknown = || Error::UnknownKind {
            thunk: thunk.name.clone(),
            kind: saved.kind().to_owned(),
        };
        *saved = registry
            .load(&thunk.name, saved.kind(), saved.save())
            .ok_or_else(unknown)??;
    }
    Ok(thunk)
}
