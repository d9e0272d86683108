//! One logical device: an arena on a GPU, and the streams that use it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use thunkscope_backend::{Device, DeviceResult, KernelLaunch, LaunchContext, PendingDownload};
use thunkscope_kernels::BufferSlice;
use thunkscope_kernels::ir::Buffer;
use thunkscope_library::HostCall;
use thunkscope_recorder::{SpanKind, clock};

use crate::Gpu;
use crate::blas::Blas;
use crate::driver::{Context, DeviceAddress, DeviceMemory, Event, FunctionHandle, Module, Stream};
use crate::emit::{MAX_PARAMETERS, TranslationUnit};
use crate::program::{BufferOffset, CudaProgram, StageStep};
use crate::timeline::{GpuClock, Timeline};
use crate::transfer::{SMALL_SLOT_BYTES, TransferManager};

pub struct CudaDevice {
    context: Arc<Context>,
    program: Arc<CudaProgram>,
    functions: Vec<FunctionHandle>,
    _module: Module,
    arena: DeviceMemory,
    constants: DeviceMemory,
    blas: Option<Mutex<Blas>>,
    /// Keyed by the stream pool's stream id.
    streams: Mutex<HashMap<u32, Arc<StreamState>>>,
    events: Mutex<HashMap<u32, Event>>,
    transfers: Arc<TransferManager>,
    clock: GpuClock,
}

/// A stream with its timeline and private memory.
struct StreamState {
    stream: Stream,
    timeline: Mutex<Timeline>,
    scratch: Mutex<Option<DeviceMemory>>,
    argument_table: Mutex<Option<DeviceMemory>>,
}

impl CudaDevice {
    /// # Safety
    /// `cubin` must be NVRTC's complete output for the source of `program`.
    pub unsafe fn new(
        gpu: &Gpu,
        program: &Arc<CudaProgram>,
        cubin: &[u8],
        arena_bytes: usize,
    ) -> DeviceResult<Self> {
        let context = Context::new(gpu)?;
        let (arena, constants) = (
            DeviceMemory::new(&context, arena_bytes)?,
            DeviceMemory::new(&context, program.constants.len())?,
        );
        arena.clear()?;
        constants.write(0, &program.constants)?;
        // SAFETY: the caller guarantees that `cubin` is complete.
        let module = unsafe { Module::load(&context, cubin)? };
        Ok(Self {
            program: Arc::clone(program),
            functions: (0..program.function_count)
                .map(|index| module.get_function(&TranslationUnit::format_function_name(index)))
                .collect::<Result<_, _>>()?,
            _module: module,
            arena,
            constants,
            blas: program
                .uses_cublas()
                .then(|| Blas::new(&context).map(Mutex::new))
                .transpose()?,
            streams: Mutex::default(),
            events: Mutex::default(),
            transfers: TransferManager::new(&context)?,
            clock: GpuClock::new(&context)?,
            context,
        })
    }

    /// Binds the CUDA context, and returns the stream of `launch_context`, creating it on first
    /// use.
    fn bind_stream(&self, launch_context: &LaunchContext) -> DeviceResult<Arc<StreamState>> {
        self.context.bind()?;
        Ok(Arc::clone(
            match self.streams.lock().entry(launch_context.stream) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Arc::new(StreamState {
                    stream: Stream::new(&self.context, launch_context.priority)?,
                    timeline: Mutex::default(),
                    scratch: Mutex::default(),
                    argument_table: Mutex::default(),
                })),
            },
        ))
    }

    /// Enqueues a thunk's `work`, between two timing events if the thunk is traced.
    fn enqueue_timed(
        &self,
        launch_context: &mut LaunchContext,
        work: impl FnOnce(&mut LaunchContext, &StreamState) -> DeviceResult,
    ) -> DeviceResult {
        let stream_state = self.bind_stream(launch_context)?;
        if !launch_context.traced {
            return work(launch_context, &stream_state);
        }
        let pending = stream_state.timeline.lock().begin_work(
            launch_context,
            &stream_state.stream,
            &self.clock,
        )?;
        work(launch_context, &stream_state)?;
        stream_state
            .timeline
            .lock()
            .end_work(&stream_state.stream, pending)
    }

    /// Grows `memory`, one of the stream's private allocations, to at least `bytes`, and returns
    /// its address.
    fn reserve_memory(
        &self,
        stream_state: &StreamState,
        memory: &Mutex<Option<DeviceMemory>>,
        bytes: usize,
    ) -> DeviceResult<DeviceAddress> {
        let mut memory = memory.lock();
        if memory.as_ref().map_or(0, |memory| memory.bytes) < bytes {
            if memory.is_some() {
                stream_state.stream.synchronize()?;
                *memory = None;
            }
            *memory = Some(DeviceMemory::new(
                &self.context,
                bytes.next_multiple_of(1 << 20),
            )?);
        }
        Ok(memory
            .as_ref()
            .map_or(0, |memory| memory.get_address(0, bytes)))
    }

    fn run_steps(
        &self,
        launch_context: &mut LaunchContext,
        stream_state: &StreamState,
        launch: &KernelLaunch,
    ) -> DeviceResult {
        let kernel = &self.program.kernels[launch.kernel];
        let scratch = match launch.scratch_offset {
            Some(offset) => self.arena.get_address(offset, kernel.scratch_bytes),
            None => {
                self.reserve_memory(stream_state, &stream_state.scratch, kernel.scratch_bytes)?
            }
        };
        let address = |(buffer, offset): BufferOffset| {
            offset
                + match buffer {
                    Buffer::Argument(index) => {
                        self.arena.get_address(launch.args[index as usize], 0)
                    }
                    Buffer::Scratch => scratch,
                    Buffer::Constants => self.constants.get_address(kernel.constants_offset, 0),
                }
        };
        for step in &kernel.steps[launch.stages.clone()] {
            match step {
                StageStep::Launch {
                    function,
                    grid,
                    buffers,
                } => {
                    let mut arguments: Vec<_> =
                        buffers.iter().map(|&buffer| address((buffer, 0))).collect();
                    if arguments.len() > MAX_PARAMETERS {
                        let bytes: Vec<_> = arguments
                            .iter()
                            .flat_map(|address| address.to_le_bytes())
                            .collect();
                        arguments = vec![self.reserve_memory(
                            stream_state,
                            &stream_state.argument_table,
                            bytes.len(),
                        )?];
                        self.transfers
                            .upload(&stream_state.stream, &bytes, arguments[0])?;
                    }
                    // SAFETY: `self` keeps the module loaded, and the function was generated for
                    // these buffers.
                    unsafe {
                        stream_state.stream.launch(
                            self.functions[*function],
                            grid.block_count,
                            grid.threads_per_block,
                            &mut arguments,
                        )?
                    };
                }
                StageStep::Gemm(product, buffers) => {
                    let blas = self
                        .blas
                        .as_ref()
                        .expect("a program with products has cuBLAS");
                    blas.lock()
                        .multiply(&stream_state.stream, product, buffers.map(address))?;
                }
                StageStep::OnHost {
                    call,
                    host_call,
                    slices,
                    operand_count: operands,
                    download_count: read,
                } => {
                    let range = |slice: &BufferSlice| {
                        let start = address((slice.buffer, slice.offset));
                        start..start + slice.bytes
                    };
                    let ranges: Vec<_> = slices.iter().map(range).collect();
                    let call = host_call.get_or_init(|| HostCall::new(call));
                    self.run_on_host(
                        launch_context,
                        stream_state,
                        call,
                        &ranges,
                        *read,
                        *operands,
                    )?;
                }
                StageStep::Runtime => unreachable!("the executor runs this stage itself"),
            }
        }
        Ok(())
    }

    /// Downloads the first `download_count` ranges, runs `call`, and uploads the ranges from
    /// `first_result` on.
    fn run_on_host(
        &self,
        launch_context: &mut LaunchContext,
        stream_state: &StreamState,
        call: &HostCall,
        ranges: &[Range<DeviceAddress>],
        download_count: usize,
        first_result: usize,
    ) -> DeviceResult {
        let length = |range: &Range<DeviceAddress>| (range.end - range.start) as usize;
        // Words as wide as the widest element keep every array aligned.
        let mut arrays: Vec<_> = ranges
            .iter()
            .map(|range| vec![0u128; length(range).div_ceil(16)])
            .collect();
        self.synchronize_stream(launch_context, stream_state)?;
        for (range, array) in ranges.iter().zip(&mut arrays).take(download_count) {
            let mut rest = bytemuck::cast_slice_mut::<_, u8>(array);
            record_copy_span(launch_context, length(range), || {
                self.transfers
                    .download_blocking(&stream_state.stream, range.clone(), |bytes| {
                        rest.split_off_mut(..bytes.len())
                            .expect("the array is as long as the range")
                            .copy_from_slice(bytes);
                    })
            })?;
        }
        let starts: Vec<_> = arrays
            .iter_mut()
            .map(|array| array.as_mut_ptr().cast())
            .collect();
        // SAFETY: each of the call's buffer slices has its own aligned array of the required size.
        unsafe { call.run(&starts, launch_context.workers) };
        for (range, array) in ranges.iter().zip(&arrays).skip(first_result) {
            let bytes = &bytemuck::cast_slice(array)[..length(range)];
            record_copy_span(launch_context, bytes.len(), || {
                self.transfers
                    .upload(&stream_state.stream, bytes, range.start)
            })?;
        }
        Ok(())
    }

    /// Blocks the host until the stream is idle, and records a `HostSync` span.
    fn synchronize_stream(
        &self,
        launch_context: &mut LaunchContext,
        stream_state: &StreamState,
    ) -> DeviceResult {
        let start = clock::now();
        stream_state.stream.synchronize()?;
        launch_context.record_span(
            SpanKind::HostSync,
            start,
            clock::now(),
            launch_context.stream.into(),
        );
        Ok(())
    }

    fn get_address_range(&self, offset: usize, bytes: usize) -> Range<DeviceAddress> {
        let start = self.arena.get_address(offset, bytes);
        start..start + bytes as DeviceAddress
    }
}

/// Runs a host-device `copy` and records a `HostCopy` span for it.
fn record_copy_span<T>(
    launch_context: &mut LaunchContext,
    bytes: usize,
    copy: impl FnOnce() -> DeviceResult<T>,
) -> DeviceResult<T> {
    let start = clock::now();
    let result = copy()?;
    launch_context.record_span(SpanKind::HostCopy, start, clock::now(), bytes as u64);
    Ok(result)
}

impl Device for CudaDevice {
    fn write(&self, offset: usize, bytes: &[u8]) -> DeviceResult {
        self.arena.write(offset, bytes)
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> DeviceResult {
        self.arena.read(offset, bytes)
    }

    fn launch_kernel(
        &self,
        launch_context: &mut LaunchContext,
        launch: &KernelLaunch,
    ) -> DeviceResult {
        self.enqueue_timed(launch_context, |launch_context, stream_state| {
            self.run_steps(launch_context, stream_state, launch)
        })
    }

    fn copy(
        &self,
        launch_context: &mut LaunchContext,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> DeviceResult {
        let (from, to) = (
            self.arena.get_address(from, bytes),
            self.arena.get_address(to, bytes),
        );
        self.enqueue_timed(launch_context, |_, stream_state| {
            match from.abs_diff(to) as usize {
                distance if distance == 0 || bytes == 0 => Ok(()),
                distance if distance >= bytes => stream_state.stream.copy(from, to, bytes),
                _ => {
                    let temporary =
                        self.reserve_memory(stream_state, &stream_state.scratch, bytes)?;
                    stream_state.stream.copy(from, temporary, bytes)?;
                    stream_state.stream.copy(temporary, to, bytes)
                }
            }
        })
    }

    fn upload(
        &self,
        launch_context: &mut LaunchContext,
        offset: usize,
        bytes: &[u8],
    ) -> DeviceResult {
        let (stream_state, to) = (
            self.bind_stream(launch_context)?,
            self.arena.get_address(offset, bytes.len()),
        );
        record_copy_span(launch_context, bytes.len(), || {
            self.transfers.upload(&stream_state.stream, bytes, to)
        })
    }

    fn download(
        &self,
        launch_context: &mut LaunchContext,
        offset: usize,
        bytes: usize,
        into: &mut Vec<u8>,
    ) -> DeviceResult {
        let (stream_state, range) = (
            self.bind_stream(launch_context)?,
            self.get_address_range(offset, bytes),
        );
        let append = |bytes: &[u8]| into.extend_from_slice(bytes);
        if bytes > SMALL_SLOT_BYTES {
            self.synchronize_stream(launch_context, &stream_state)?;
            return record_copy_span(launch_context, bytes, || {
                self.transfers
                    .download_blocking(&stream_state.stream, range, append)
            });
        }
        // A predicate's copy is enqueued first, so that one synchronization covers both it and the
        // preceding work.
        let download = record_copy_span(launch_context, bytes, || {
            self.transfers
                .download(&stream_state.stream, [range].into_iter(), false)
        })?;
        self.synchronize_stream(launch_context, &stream_state)?;
        download.map_or(Ok(()), |download| download.receive(append))
    }

    fn start_download(
        &self,
        launch_context: &mut LaunchContext,
        ranges: &[Range<usize>],
    ) -> DeviceResult<Option<Box<dyn PendingDownload>>> {
        let (stream_state, start) = (self.bind_stream(launch_context)?, clock::now());
        let addresses = ranges
            .iter()
            .map(|range| self.get_address_range(range.start, range.len()));
        Ok(self
            .transfers
            .download(&stream_state.stream, addresses, true)?
            .map(|download| {
                launch_context.record_span(
                    SpanKind::HostCopy,
                    start,
                    clock::now(),
                    ranges.iter().map(|range| range.len() as u64).sum(),
                );
                Box::new(download) as _
            }))
    }

    fn record_event(&self, launch_context: &mut LaunchContext, event: u32) -> DeviceResult {
        let stream_state = self.bind_stream(launch_context)?;
        stream_state
            .stream
            .record_event(match self.events.lock().entry(event) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Event::new(&self.context)?),
            })
    }

    fn wait_for_event(&self, launch_context: &mut LaunchContext, event: u32) -> DeviceResult {
        let stream_state = self.bind_stream(launch_context)?;
        self.events
            .lock()
            .get(&event)
            .map_or(Ok(()), |event| stream_state.stream.wait_event(event))
    }

    fn finish_run(&self, launch_context: &mut LaunchContext) -> DeviceResult {
        self.context.bind()?;
        let streams = self.streams.lock().clone();
        let finish = |(stream_id, stream_state): (u32, Arc<StreamState>)| {
            stream_state.stream.synchronize()?;
            stream_state
                .timeline
                .lock()
                .record_finished(launch_context, stream_id)
        };
        streams.into_iter().map(finish).fold(Ok(()), Result::and)
    }

    fn get_pending_count(&self, stream: u32) -> Option<u32> {
        self.context.bind().ok()?;
        let Some(stream_state) = self.streams.lock().get(&stream).cloned() else {
            return Some(0);
        };
        // The lock's holder may be blocked on the recorder, and so on this caller.
        Some(stream_state.timeline.try_lock()?.count_unfinished() as u32)
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        // Work left by a failed run must not outlive the memory. After a GPU fault no work remains.
        let _ = self.context.synchronize();
    }
}
