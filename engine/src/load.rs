//! Loads a verified program from text.

use std::path::PathBuf;
use std::sync::Arc;

use thunkscope_arrays::ModuleFiles;
use thunkscope_hlo::{Buffers, read_text};
use thunkscope_model::Platform;
use thunkscope_thunks::{Parts, Program, Registry, is_saved_program, lower_module};

use crate::Error;

/// Only XLA:GPU writes these, so they identify the platform of pasted HLO.
const GPU_MARKERS: [&str; 3] = ["\"operation_queue_id\"", "\"__cublas$", "\"__triton"];

/// Loads a module of a dump, an HLO file or a saved program.
pub fn load(files: &ModuleFiles, registry: &Registry) -> Result<Program, Error> {
    let _phase = tracing::info_span!("load", module = files.name).entered();
    let (text, origin) = (
        read_text(&files.program)?,
        files.program.display().to_string(),
    );
    if is_saved_program(&text) {
        return Program::load(&text, registry).map_err(|cause| Error::Saved {
            path: origin,
            cause,
        });
    }
    let assignment = files
        .assignment
        .as_ref()
        .map(|path| read_text(path).map(|text| (text, path.display().to_string())))
        .transpose()?;
    let mut parts = parse_and_lower(
        (&text, &origin),
        assignment
            .as_ref()
            .map(|(text, origin)| (&**text, &**origin)),
        registry,
    )?;
    if files.for_gpu {
        parts.compiled_for = Platform::Gpu;
    }
    // The file only refines the findings. If it does not match, the program reports that its
    // command buffers follow the default rule.
    if let Some(path) = find_thunk_sequence(files)
        && let Err(error) = parts.read_command_buffers(&read_text(&path)?)
    {
        tracing::warn!("ignoring {}: {error}", path.display());
    }
    Ok(Program::new(parts)?)
}

/// XLA:GPU's thunk sequence after its thunk passes, which it writes only if one changed something.
fn find_thunk_sequence(files: &ModuleFiles) -> Option<PathBuf> {
    let name = files.program.file_name()?.to_str()?;
    let (stem, _) = name.rsplit_once(".sm_").or(name.rsplit_once(".gpu_"))?;
    let name = format!("{stem}.thunk_sequence_after_thunk_passes.txt");
    Some(files.program.with_file_name(name)).filter(|path| files.for_gpu && path.is_file())
}

/// Loads HLO text. Without XLA's buffer assignment it gets this engine's schedule and buffers.
pub fn load_text(
    hlo: &str,
    assignment: Option<&str>,
    registry: &Registry,
) -> Result<Program, Error> {
    let _phase = tracing::info_span!("load").entered();
    Ok(Program::new(parse_and_lower(
        (hlo, "the HLO"),
        assignment.map(|text| (text, "the buffer assignment")),
        registry,
    )?)?)
}

/// Each text is paired with its name for error messages.
fn parse_and_lower(
    (text, origin): (&str, &str),
    assignment: Option<(&str, &str)>,
    registry: &Registry,
) -> Result<Parts, Error> {
    let module = thunkscope_hlo::parse(text, origin)?;
    let (module, buffers) = match assignment {
        Some((text, origin)) => {
            Buffers::from_xla(&module, text, origin).map(|buffers| (module, buffers))?
        }
        None => Buffers::assign(&module)?,
    };
    let compiled_for = if GPU_MARKERS.iter().any(|marker| text.contains(marker)) {
        Platform::Gpu
    } else {
        Platform::Cpu
    };
    Ok(Parts {
        schedule_is_inferred: assignment.is_none(),
        compiled_for,
        ..lower_module(Arc::new(module), &buffers, registry)?
    })
}
