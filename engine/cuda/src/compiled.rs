//! A program's cubins, from which each device is opened.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use thunkscope_backend::{CompiledProgram, Device, DeviceResult, ResourceRequirements};

use crate::device::CudaDevice;
use crate::program::CudaProgram;
use crate::{Gpu, Version, nvrtc};

/// A program with a cubin for each GPU architecture that it has been opened on.
pub struct CompiledCudaProgram {
    program: Arc<CudaProgram>,
    gpus: Vec<Gpu>,
    nvrtc_version: Version,
    cubins: Mutex<HashMap<i32, Arc<[u8]>>>,
}

impl CompiledCudaProgram {
    pub fn new(program: Arc<CudaProgram>, gpus: Vec<Gpu>, nvrtc: Version) -> DeviceResult<Self> {
        let compiled = Self {
            program,
            gpus,
            nvrtc_version: nvrtc,
            cubins: Mutex::default(),
        };
        compiled.get_cubin(&compiled.gpus[0])?;
        Ok(compiled)
    }

    fn get_cubin(&self, gpu: &Gpu) -> DeviceResult<Arc<[u8]>> {
        let mut cubins = self.cubins.lock();
        if let Some(cubin) = cubins.get(&gpu.architecture) {
            return Ok(Arc::clone(cubin));
        }
        let cubin = nvrtc::get_or_compile_cubin(
            &self.program.source,
            gpu.architecture,
            self.nvrtc_version,
        )?
        .into();
        Ok(Arc::clone(cubins.entry(gpu.architecture).or_insert(cubin)))
    }
}

impl CompiledProgram for CompiledCudaProgram {
    /// With more devices than GPUs, several devices share each GPU.
    fn open_device(
        &self,
        device: u16,
        requirements: ResourceRequirements,
    ) -> DeviceResult<Box<dyn Device>> {
        let gpu = &self.gpus[usize::from(device) % self.gpus.len()];
        // SAFETY: the cubin is NVRTC's whole output for this program's source.
        Ok(Box::new(unsafe {
            CudaDevice::new(
                gpu,
                &self.program,
                &self.get_cubin(gpu)?,
                requirements.arena_bytes,
            )?
        }))
    }
}
