//! The CUDA back end: memory, launches and synchronisation under the executor that the CPU uses.
//!
//! Loop nests become CUDA C, which NVRTC compiles as one module. Products go to cuBLAS, and other
//! library calls go through the host. NVIDIA's libraries are loaded on first use, so the binary
//! starts without them.

mod blas;
mod cache;
mod compiled;
mod device;
mod driver;
mod emit;
mod libraries;
mod nvrtc;
mod program;
mod timeline;
mod transfer;

use std::sync::Arc;

use thunkscope_backend::{
    Backend, Capabilities, CompilationUnit, CompiledProgram, DeviceError, DeviceResult,
};
use thunkscope_kernels::Target;

pub use driver::Gpu;
pub use libraries::{LoadedLibrary, Version};

/// Runs programs on one GPU, or on it and the following GPUs if a program has several devices.
pub struct Cuda {
    /// All GPUs, the selected one first.
    gpus: Vec<Gpu>,
    nvrtc_version: Version,
}

impl Cuda {
    /// Fails unless GPU `ordinal` can run programs. The error names what is missing and how to
    /// install it.
    pub fn new(ordinal: usize) -> DeviceResult<Self> {
        let driver = libraries::load_driver()?.version;
        let mut gpus = Gpu::list_all()?;
        if ordinal >= gpus.len() {
            let count = gpus.len();
            return Err(DeviceError::Other(format!(
                "there is no cuda:{ordinal}: the driver shows {count} GPU{}, counted from 0; `thunkscope devices` lists them",
                if count == 1 { "" } else { "s" }
            )));
        }
        gpus.rotate_left(ordinal);
        Ok(Self {
            gpus,
            nvrtc_version: libraries::load_nvrtc(Some(driver))?.version,
        })
    }
}

impl Backend for Cuda {
    fn name(&self) -> String {
        format!("cuda:{} ({})", self.gpus[0].ordinal, self.gpus[0].name)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            kernel_target: Target::Gpu,
            compiles_loops: false,
            has_asynchronous_streams: true,
            has_device_clock: true,
        }
    }

    fn compile(
        &self,
        unit: &CompilationUnit,
        _threads: usize,
    ) -> DeviceResult<Box<dyn CompiledProgram>> {
        let program = Arc::new(program::CudaProgram::new(unit.kernels));
        if program.uses_cublas() {
            libraries::load_cublas(Some(libraries::load_driver()?.version))?;
        }
        Ok(Box::new(compiled::CompiledCudaProgram::new(
            program,
            self.gpus.clone(),
            self.nvrtc_version,
        )?))
    }
}

/// The libraries and GPUs that [`Cuda`] needs, as found on this machine. Each error says how to
/// install what is missing.
pub struct CudaProbe {
    pub driver: DeviceResult<LoadedLibrary>,
    pub nvrtc: DeviceResult<LoadedLibrary>,
    /// Needed only by programs with large matrix products.
    pub cublas: DeviceResult<LoadedLibrary>,
    /// Empty if there is no usable driver.
    pub gpus: DeviceResult<Vec<Gpu>>,
}

impl CudaProbe {
    pub fn run() -> Self {
        let driver = libraries::load_driver();
        let version = driver.as_ref().ok().map(|library| library.version);
        Self {
            nvrtc: libraries::load_nvrtc(version),
            cublas: libraries::load_cublas(version),
            gpus: if driver.is_ok() {
                Gpu::list_all()
            } else {
                Ok(Vec::new())
            },
            driver,
        }
    }

    /// The three libraries, by name.
    pub fn list_libraries(&self) -> [(&'static str, &DeviceResult<LoadedLibrary>); 3] {
        [
            ("driver", &self.driver),
            ("NVRTC", &self.nvrtc),
            ("cuBLAS", &self.cublas),
        ]
    }
}
