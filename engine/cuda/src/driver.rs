//! RAII wrappers for the CUDA driver's handles.
//!
//! Driver calls apply to the calling thread's context, so every entry point of this crate first
//! calls [`Context::bind`]. A handle may be dropped on any thread, since it binds its own context.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys;
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags, CUresult, CUstream_flags};
use thunkscope_backend::{DeviceError, DeviceResult};
use thunkscope_recorder::Priority;

/// An address in GPU memory.
pub type DeviceAddress = sys::CUdeviceptr;

/// Calls the driver, and names the function if it fails. Needs an `unsafe` block around it.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

/// As `call`, for a function that returns a value through its first argument.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut value = std::mem::zeroed();
        call!($function(&mut value $(, $argument)*)).map(|()| value)
    }};
}

fn check(function: &str, result: CUresult) -> DeviceResult {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let text = |describe: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = c"unknown".as_ptr();
        // SAFETY: on success the driver points `text` at a static string.
        unsafe {
            if describe(result, &mut text) == CUresult::CUDA_SUCCESS {
                CStr::from_ptr(text)
            } else {
                c"unknown"
            }
        }
        .to_string_lossy()
    };
    let hint = match result {
        CUresult::CUDA_ERROR_NO_DEVICE => "; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            "; remove the toolkit's stubs directory from LD_LIBRARY_PATH"
        }
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            "; after an update of the driver, restart the machine"
        }
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "; `nvidia-smi` shows what else uses the GPU",
        _ => "",
    };
    let (function, name, text) = (
        function.trim_end_matches("_v2"),
        text(sys::cuGetErrorName),
        text(sys::cuGetErrorString),
    );
    let message = format!("CUDA: {text} ({name} in {function}){hint}");
    Err(match result {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => DeviceError::OutOfMemory(message),
        _ => DeviceError::Other(message),
    })
}

/// Returns the newest CUDA version that the driver supports, as 1000 × major + 10 × minor.
pub fn get_version() -> DeviceResult<i32> {
    // SAFETY: the driver writes one integer.
    unsafe { get!(cuDriverGetVersion()) }
}

/// A GPU that is visible to the driver.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub ordinal: usize,
    pub name: String,
    /// The compute capability as one number: 90 for 9.0.
    pub architecture: i32,
    pub memory_bytes: usize,
    handle: sys::CUdevice,
}

impl Gpu {
    /// The driver library must already be loaded.
    pub(crate) fn list_all() -> DeviceResult<Vec<Self>> {
        // SAFETY: neither call reads host memory.
        let count = unsafe { call!(cuInit(0)).and_then(|()| get!(cuDeviceGetCount()))? };
        (0..count).map(Self::new).collect()
    }

    fn new(ordinal: i32) -> DeviceResult<Self> {
        let mut name = [0u8; 256];
        // SAFETY: the driver is initialized, and the name's buffer has the length that is passed.
        unsafe {
            let handle = get!(cuDeviceGet(ordinal))?;
            call!(cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as i32,
                handle
            ))?;
            let major = get!(cuDeviceGetAttribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                handle
            ))?;
            let minor = get!(cuDeviceGetAttribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                handle
            ))?;
            Ok(Self {
                ordinal: ordinal as usize,
                name: CStr::from_bytes_until_nul(&name)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                architecture: 10 * major + minor,
                memory_bytes: get!(cuDeviceTotalMem_v2(handle))?,
                handle,
            })
        }
    }
}

/// One of the driver's opaque pointers.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub T);

// SAFETY: the driver's calls may be made from any thread, with any of its handles.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// A GPU's primary context, shared by every logical device on that GPU.
pub struct Context {
    pub gpu: Gpu,
    handle: Handle<sys::CUcontext>,
}

impl Context {
    /// Leaves the context bound.
    pub fn new(gpu: &Gpu) -> DeviceResult<Arc<Self>> {
        // SAFETY: the GPU's handle came from the driver.
        let handle = Handle(unsafe { get!(cuDevicePrimaryCtxRetain(gpu.handle))? });
        let context = Self {
            gpu: gpu.clone(),
            handle,
        };
        context.bind()?;
        Ok(Arc::new(context))
    }

    pub fn bind(&self) -> DeviceResult {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.handle.0)) }
    }

    /// Binds the context and waits for all of its streams.
    pub fn synchronize(&self) -> DeviceResult {
        self.bind()?;
        // SAFETY: takes no arguments.
        unsafe { call!(cuCtxSynchronize()) }
    }

    /// Runs `release` in this context, then restores the thread's previous context. After a fault
    /// `release` can fail too, and the error is ignored because a destructor cannot report it.
    pub fn release<R>(&self, release: impl FnOnce() -> R) {
        // SAFETY: the driver writes one handle, which is passed back unchanged.
        unsafe {
            let previous = get!(cuCtxGetCurrent());
            if self.bind().is_ok() {
                release();
            }
            let _ = previous.and_then(|previous| call!(cuCtxSetCurrent(previous)));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context was retained once, and every resource created in it keeps this value
        // alive.
        let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.gpu.handle) };
    }
}

macro_rules! release_with {
    ($($owner:ident: $function:ident($($field:tt).+);)*) => {$(
        impl Drop for $owner {
            fn drop(&mut self) {
                // SAFETY: this value is the handle's only owner.
                self.context.release(|| unsafe { sys::$function(self.$($field).+) });
            }
        }
    )*};
}

release_with! {
    DeviceMemory: cuMemFree_v2(address);
    PinnedMemory: cuMemFreeHost(start.0);
    Stream: cuStreamDestroy_v2(handle.0);
    Event: cuEventDestroy_v2(handle.0);
    Module: cuModuleUnload(handle.0);
}

/// GPU memory, aligned to 256 bytes. No enqueued work may still use it when it is dropped.
pub struct DeviceMemory {
    context: Arc<Context>,
    address: DeviceAddress,
    pub bytes: usize,
}

impl DeviceMemory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> DeviceResult<Self> {
        // SAFETY: the driver writes one address. It rejects a size of zero.
        let address = unsafe { get!(cuMemAlloc_v2(bytes.max(1))) }.map_err(|error| {
            let (mut free, mut total) = (0, 0);
            // SAFETY: the driver writes two sizes.
            let Ok(()) = (unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }) else { return error };
            let [requested, free, total] = [bytes, free, total].map(|bytes| bytes as f64 / f64::from(1 << 20));
            let gpu = context.gpu.ordinal;
            DeviceError::Other(format!("cuda:{gpu} cannot allocate {requested:.1} MiB with {free:.1} of {total:.1} MiB free. {error}"))
        })?;
        Ok(Self {
            context: Arc::clone(context),
            address,
            bytes,
        })
    }

    /// Returns the address of `bytes` bytes at `offset`. Panics if the range is out of bounds.
    pub fn get_address(&self, offset: usize, bytes: usize) -> DeviceAddress {
        assert!(
            offset <= self.bytes && bytes <= self.bytes - offset,
            "a verified range is inside its memory"
        );
        self.address + offset as DeviceAddress
    }

    /// Runs `work` after all earlier and before all later work of the context. The blocking copies
    /// may return before the GPU has finished, and are not ordered with this crate's streams.
    fn run_synchronized(&self, bytes: usize, work: impl FnOnce() -> DeviceResult) -> DeviceResult {
        if bytes == 0 {
            return Ok(());
        }
        self.context.synchronize()?;
        work()?;
        self.context.synchronize()
    }

    pub fn clear(&self) -> DeviceResult {
        // SAFETY: the range is this allocation.
        self.run_synchronized(self.bytes, || unsafe {
            call!(cuMemsetD8_v2(self.address, 0, self.bytes))
        })
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> DeviceResult {
        let to = self.get_address(offset, bytes.len());
        // SAFETY: both ranges are valid, and the host's is read before the call returns.
        self.run_synchronized(bytes.len(), || unsafe {
            call!(cuMemcpyHtoD_v2(to, bytes.as_ptr().cast(), bytes.len()))
        })
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> DeviceResult {
        let from = self.get_address(offset, bytes.len());
        // SAFETY: both ranges are valid, and the host's is written before the call returns.
        self.run_synchronized(bytes.len(), || unsafe {
            call!(cuMemcpyDtoH_v2(
                bytes.as_mut_ptr().cast(),
                from,
                bytes.len()
            ))
        })
    }
}

/// Page-locked host memory, which the GPU can copy to and from asynchronously.
pub struct PinnedMemory {
    context: Arc<Context>,
    start: Handle<*mut c_void>,
    bytes: usize,
}

impl PinnedMemory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> DeviceResult<Self> {
        // SAFETY: the driver writes one address, of `bytes` bytes. With no flags, they are cached.
        let start =
            unsafe { get!(cuMemHostAlloc(bytes, 0)).inspect(|start| start.write_bytes(0, bytes))? };
        Ok(Self {
            context: Arc::clone(context),
            start: Handle(start),
            bytes,
        })
    }

    /// No copy may be in flight.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialized and owned by `self`, and callers that start a copy wait
        // for it.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.bytes) }
    }
}

pub struct Stream {
    context: Arc<Context>,
    pub handle: Handle<sys::CUstream>,
}

impl Stream {
    pub fn new(context: &Arc<Context>, priority: Priority) -> DeviceResult<Self> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the driver writes two integers, then one handle.
        let handle = unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let priority_value = match priority {
                Priority::Lowest => least,
                Priority::Default => 0,
                Priority::Highest => greatest,
            };
            get!(cuStreamCreateWithPriority(
                CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
                priority_value
            ))?
        };
        Ok(Self {
            context: Arc::clone(context),
            handle: Handle(handle),
        })
    }

    pub fn synchronize(&self) -> DeviceResult {
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.handle.0)) }
    }

    pub fn record_event(&self, event: &Event) -> DeviceResult {
        // SAFETY: both are alive.
        unsafe { call!(cuEventRecord(event.handle.0, self.handle.0)) }
    }

    /// Makes the stream wait for the current recording of `event`. Later recordings have no effect
    /// on the wait.
    pub fn wait_event(&self, event: &Event) -> DeviceResult {
        // SAFETY: both are alive.
        unsafe { call!(cuStreamWaitEvent(self.handle.0, event.handle.0, 0)) }
    }

    /// The ranges must not overlap.
    pub fn copy(&self, from: DeviceAddress, to: DeviceAddress, bytes: usize) -> DeviceResult {
        // SAFETY: no host memory is involved.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle.0)) }
    }

    /// # Safety
    /// `from` must not be modified or freed until the stream has completed the copy.
    pub unsafe fn upload(
        &self,
        from: &PinnedMemory,
        to: DeviceAddress,
        bytes: usize,
    ) -> DeviceResult {
        assert!(bytes <= from.bytes);
        // SAFETY: the range is in bounds, and the caller keeps `from` alive.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.start.0, bytes, self.handle.0)) }
    }

    /// # Safety
    /// `to` must not be accessed or freed until the stream has completed the copy.
    pub unsafe fn download(
        &self,
        from: DeviceAddress,
        to: &PinnedMemory,
        bytes: usize,
    ) -> DeviceResult {
        assert!(bytes <= to.bytes);
        // SAFETY: the range is in bounds, and the caller keeps `to` alive.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.start.0, from, bytes, self.handle.0)) }
    }

    /// # Safety
    /// The module of `function` must be loaded, and `function` must take exactly `arguments.len()`
    /// addresses.
    pub unsafe fn launch(
        &self,
        function: FunctionHandle,
        blocks: u32,
        threads: u32,
        arguments: &mut [DeviceAddress],
    ) -> DeviceResult {
        let mut parameters: Vec<*mut c_void> = arguments
            .iter_mut()
            .map(|address| std::ptr::from_mut(address).cast())
            .collect();
        // SAFETY: the driver copies the parameters before it returns.
        unsafe {
            call!(cuLaunchKernel(
                function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.handle.0,
                parameters.as_mut_ptr(),
                null_mut()
            ))
        }
    }
}

/// A CUDA event. One that was never recorded counts as complete.
pub struct Event {
    context: Arc<Context>,
    handle: Handle<sys::CUevent>,
}

impl Event {
    pub fn new(context: &Arc<Context>) -> DeviceResult<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn with_timing(context: &Arc<Context>) -> DeviceResult<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with_flags(context: &Arc<Context>, flags: CUevent_flags) -> DeviceResult<Self> {
        // SAFETY: the driver writes one handle.
        let handle = Handle(unsafe { get!(cuEventCreate(flags as u32))? });
        Ok(Self {
            context: Arc::clone(context),
            handle,
        })
    }

    pub fn is_complete(&self) -> DeviceResult<bool> {
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.handle.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        }
    }

    pub fn synchronize(&self) -> DeviceResult {
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.handle.0)) }
    }

    /// Both events must have timing enabled and be complete.
    pub fn elapsed_ns_since(&self, earlier: &Self) -> DeviceResult<f64> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        // cudarc binds only this function's second version, which drivers before CUDA 12.8 lack.
        static ELAPSED: LazyLock<Option<Elapsed>> = LazyLock::new(|| {
            // SAFETY: the driver is loaded, and both versions have this signature.
            let find = |name: &[u8]| unsafe { sys::culib().get::<Elapsed>(name).ok() };
            find(b"cuEventElapsedTime_v2")
                .or_else(|| find(b"cuEventElapsedTime"))
                .as_deref()
                .copied()
        });
        let mut ms = 0.0;
        // SAFETY: both events are alive, and the driver writes one float.
        let result = ELAPSED.map_or(CUresult::CUDA_ERROR_NOT_FOUND, |elapsed| unsafe {
            elapsed(&mut ms, earlier.handle.0, self.handle.0)
        });
        check("cuEventElapsedTime", result).map(|()| f64::from(ms) * 1e6)
    }
}

pub type FunctionHandle = Handle<sys::CUfunction>;

pub struct Module {
    context: Arc<Context>,
    handle: Handle<sys::CUmodule>,
}

impl Module {
    /// # Safety
    /// `cubin` must be NVRTC's complete output, since the driver is not passed its length.
    pub unsafe fn load(context: &Arc<Context>, cubin: &[u8]) -> DeviceResult<Self> {
        // SAFETY: the caller guarantees that `cubin` is complete.
        let handle = Handle(unsafe { get!(cuModuleLoadData(cubin.as_ptr().cast()))? });
        Ok(Self {
            context: Arc::clone(context),
            handle,
        })
    }

    /// Also loads the function's code, which a lazy driver would otherwise do at its first launch.
    pub fn get_function(&self, name: &str) -> DeviceResult<FunctionHandle> {
        let name = CString::new(name).expect("generated names are identifiers");
        // SAFETY: the module is loaded, and the driver writes one handle.
        unsafe { get!(cuModuleGetFunction(self.handle.0, name.as_ptr())).map(Handle) }
    }
}
