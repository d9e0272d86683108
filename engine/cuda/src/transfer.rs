//! Copies between the host and the GPU, through pools of pinned staging slots.
//!
//! A small copy runs in the stream that needs it. A large one crosses the bus in a copy stream, to
//! or from its slot's device buffer, so the compute stream only makes device-to-device copies.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use thunkscope_backend::{DeviceResult, PendingDownload};
use thunkscope_recorder::Priority;

use crate::driver::{Context, DeviceAddress, DeviceMemory, Event, PinnedMemory, Stream};

pub const SMALL_SLOT_BYTES: usize = 4 << 10;
const LARGE_SLOT_BYTES: usize = 1 << 20;
const MAX_SMALL_SLOTS: usize = 128;
const MAX_LARGE_SLOTS: usize = 64;

struct StagingSlot {
    pinned: PinnedMemory,
    device_buffer: Option<DeviceMemory>,
    /// Completes with the slot's last copy. Only then may the slot's memory be accessed.
    done: Event,
}

impl Drop for StagingSlot {
    fn drop(&mut self) {
        // If this fails the GPU has faulted, and makes no more copies.
        let _ = self.done.synchronize();
    }
}

#[derive(Default)]
struct SlotPool {
    /// In release order, since the oldest slot is the most likely to be complete.
    idle: VecDeque<StagingSlot>,
    allocated_count: usize,
}

pub struct TransferManager {
    context: Arc<Context>,
    /// The pools of small and of large slots.
    pools: [Mutex<SlotPool>; 2],
    upload_stream: Stream,
    download_stream: Stream,
}

impl TransferManager {
    pub fn new(context: &Arc<Context>) -> DeviceResult<Arc<Self>> {
        let stream = || Stream::new(context, Priority::Highest);
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            pools: Default::default(),
            upload_stream: stream()?,
            download_stream: stream()?,
        }))
    }

    /// Returns a slot whose last copy is complete, waiting for one if the pool is at its limit.
    /// Returns `None` only if `is_optional` and all slots are in use.
    fn try_acquire_slot(
        &self,
        bytes: usize,
        is_optional: bool,
    ) -> DeviceResult<Option<StagingSlot>> {
        let is_large = bytes > SMALL_SLOT_BYTES;
        let (size, limit) = if is_large {
            (LARGE_SLOT_BYTES, MAX_LARGE_SLOTS)
        } else {
            (SMALL_SLOT_BYTES, MAX_SMALL_SLOTS)
        };
        let mut pool = self.pools[usize::from(is_large)].lock();
        let is_full = pool.allocated_count >= limit;
        if let Some(slot) = pool
            .idle
            .pop_front_if(|slot| is_full || slot.done.is_complete().unwrap_or(true))
        {
            drop(pool);
            return slot.done.synchronize().map(|()| Some(slot));
        }
        if is_full && is_optional {
            return Ok(None);
        }
        pool.allocated_count += 1;
        let device_buffer = is_large
            .then(|| DeviceMemory::new(&self.context, size))
            .transpose()?;
        Ok(Some(StagingSlot {
            pinned: PinnedMemory::new(&self.context, size)?,
            device_buffer,
            done: Event::new(&self.context)?,
        }))
    }

    fn acquire_slot(&self, bytes: usize) -> DeviceResult<StagingSlot> {
        Ok(self
            .try_acquire_slot(bytes, false)?
            .expect("the pool grows for a request that is not optional"))
    }

    fn release_slot(&self, slot: StagingSlot) {
        self.pools[usize::from(slot.device_buffer.is_some())]
            .lock()
            .idle
            .push_back(slot);
    }

    /// Does not block unless every slot is busy.
    pub fn upload(&self, stream: &Stream, bytes: &[u8], to: DeviceAddress) -> DeviceResult {
        for (chunk, to) in bytes
            .chunks(LARGE_SLOT_BYTES)
            .zip((to..).step_by(LARGE_SLOT_BYTES))
        {
            let mut slot = self.acquire_slot(chunk.len())?;
            slot.pinned.as_bytes_mut()[..chunk.len()].copy_from_slice(chunk);
            let (copy_stream, target) = match &slot.device_buffer {
                Some(device_buffer) => (
                    &self.upload_stream,
                    device_buffer.get_address(0, chunk.len()),
                ),
                None => (stream, to),
            };
            // SAFETY: the slot is not reused or freed before `done` completes.
            unsafe { copy_stream.upload(&slot.pinned, target, chunk.len())? };
            if slot.device_buffer.is_some() {
                copy_stream.record_event(&slot.done)?;
                stream.wait_event(&slot.done)?;
                stream.copy(target, to, chunk.len())?;
            }
            stream.record_event(&slot.done)?;
            self.release_slot(slot);
        }
        Ok(())
    }

    fn start_download(
        &self,
        stream: &Stream,
        from: Range<DeviceAddress>,
        slot: StagingSlot,
    ) -> DeviceResult<DownloadChunk> {
        let bytes = (from.end - from.start) as usize;
        let (copy_stream, source) = match &slot.device_buffer {
            Some(device_buffer) => (&self.download_stream, device_buffer.get_address(0, bytes)),
            None => (stream, from.start),
        };
        if slot.device_buffer.is_some() {
            stream.copy(from.start, source, bytes)?;
            stream.record_event(&slot.done)?;
            copy_stream.wait_event(&slot.done)?;
        }
        // SAFETY: the slot is not read, reused or freed before `done` completes.
        unsafe { copy_stream.download(source, &slot.pinned, bytes)? };
        copy_stream.record_event(&slot.done)?;
        Ok(DownloadChunk { slot, bytes })
    }

    /// Enqueues a copy of `ranges` as they are at this point in `stream`. With `is_optional`,
    /// returns `None` instead of growing the pool past its limit.
    pub fn download(
        self: &Arc<Self>,
        stream: &Stream,
        ranges: impl Iterator<Item = Range<DeviceAddress>>,
        is_optional: bool,
    ) -> DeviceResult<Option<Download>> {
        let mut download = Download {
            transfers: Arc::clone(self),
            chunks: VecDeque::new(),
        };
        for chunk in ranges.flat_map(|range| split_range(range, LARGE_SLOT_BYTES)) {
            let Some(slot) =
                self.try_acquire_slot((chunk.end - chunk.start) as usize, is_optional)?
            else {
                return Ok(None);
            };
            download
                .chunks
                .push_back(self.start_download(stream, chunk, slot)?);
        }
        Ok(Some(download))
    }

    /// Downloads `range`, of any size, and passes it to `receive` chunk by chunk.
    pub fn download_blocking(
        self: &Arc<Self>,
        stream: &Stream,
        range: Range<DeviceAddress>,
        mut receive: impl FnMut(&[u8]),
    ) -> DeviceResult {
        for batch in split_range(range, LARGE_SLOT_BYTES * MAX_LARGE_SLOTS / 4) {
            if let Some(download) = self.download(stream, [batch].into_iter(), false)? {
                download.receive(&mut receive)?;
            }
        }
        Ok(())
    }
}

fn split_range(
    range: Range<DeviceAddress>,
    bytes: usize,
) -> impl Iterator<Item = Range<DeviceAddress>> {
    range
        .clone()
        .step_by(bytes)
        .map(move |start| start..range.end.min(start + bytes as DeviceAddress))
}

struct DownloadChunk {
    slot: StagingSlot,
    bytes: usize,
}

/// An in-flight copy to the host.
pub struct Download {
    transfers: Arc<TransferManager>,
    chunks: VecDeque<DownloadChunk>,
}

impl Download {
    pub fn receive(mut self, mut receive: impl FnMut(&[u8])) -> DeviceResult {
        for DownloadChunk { slot, bytes } in &mut self.chunks {
            slot.done.synchronize()?;
            receive(&slot.pinned.as_bytes_mut()[..*bytes]);
        }
        Ok(())
    }
}

impl PendingDownload for Download {
    fn append_to(self: Box<Self>, into: &mut Vec<u8>) -> DeviceResult {
        self.transfers.context.bind()?;
        self.receive(|bytes| into.extend_from_slice(bytes))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.chunks
            .drain(..)
            .for_each(|chunk| self.transfers.release_slot(chunk.slot));
    }
}
