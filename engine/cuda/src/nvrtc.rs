//! Compiles CUDA C to machine code for one architecture.

use std::ffi::{CString, c_char};

use cudarc::nvrtc::{result, sys};
use thunkscope_backend::{DeviceError, DeviceResult};

use crate::Version;
use crate::cache::KernelCache;

/// How many lines of the compiler's log go into an error.
const MAX_LOG_LINES: usize = 12;

/// Returns a cubin rather than PTX, so that a driver older than NVRTC within one major version can
/// load it.
pub fn get_or_compile_cubin(
    source: &str,
    architecture: i32,
    version: Version,
) -> DeviceResult<Vec<u8>> {
    // Lowering has already chosen its FMAs, and some of its polynomials depend on other operations
    // staying unfused.
    let options = [
        format!("--gpu-architecture=sm_{architecture}"),
        "--fmad=false".into(),
    ];
    let key = format!("NVRTC {version} {}\n{source}", options.join(" "));
    let cache = KernelCache::for_current_user();
    if let Some(cubin) = cache.as_ref().and_then(|cache| cache.get(&key)) {
        return Ok(cubin);
    }
    let cubin = compile_source(source, &options).map_err(|cause| {
        DeviceError::Other(format!(
            "NVRTC {version} cannot compile this program's kernels for sm_{architecture}: {cause}"
        ))
    })?;
    // A cache write error (a full or read-only disk) only causes a recompilation.
    let _ = cache.map(|cache| cache.put(&key, &cubin));
    Ok(cubin)
}

struct NvrtcProgram(sys::nvrtcProgram);

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: this value is the program's only owner.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

fn compile_source(source: &str, options: &[String]) -> Result<Vec<u8>, String> {
    let describe = |error: result::NvrtcError| format!("{:?}", error.0);
    let source = CString::new(source).expect("generated code has no zero byte");
    let program =
        NvrtcProgram(result::create_program(&source, Some(c"kernels.cu")).map_err(describe)?);
    // SAFETY: the program is alive.
    if let Err(error) = unsafe { result::compile_program(program.0, options) } {
        let log = program
            .read_output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)
            .unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log
            .trim_end_matches('\0')
            .lines()
            .take(MAX_LOG_LINES)
            .collect();
        return Err(format!("{}\n{}", describe(error), lines.join("\n")));
    }
    program
        .read_output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
        .map_err(describe)
}

impl NvrtcProgram {
    /// Reads an output through the pair of functions that give its size and its bytes.
    fn read_output(
        &self,
        size: unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult,
        read: unsafe fn(sys::nvrtcProgram, *mut c_char) -> sys::nvrtcResult,
    ) -> Result<Vec<u8>, result::NvrtcError> {
        let mut length = 0;
        // SAFETY: the program is alive, and the buffer has the size that NVRTC asked for.
        unsafe {
            size(self.0, &mut length).result()?;
            let mut bytes = vec![0u8; length];
            read(self.0, bytes.as_mut_ptr().cast())
                .result()
                .map(|()| bytes)
        }
    }
}
