//! Host memory for arenas and scratch.

use memmap2::{MmapMut, MmapRaw};

use crate::{DeviceError, DeviceResult};

/// Vector code may read this far past the last value.
const PADDING_BYTES: usize = 64;

/// Page-aligned, zero-initialized memory whose pages are committed on first access.
#[derive(Default)]
pub struct HostMemory(Option<MmapRaw>);

impl HostMemory {
    /// Grows the mapping to at least `bytes`; growing discards the contents.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> DeviceResult<*mut u8> {
        if self
            .0
            .as_ref()
            .is_none_or(|map| map.len() - PADDING_BYTES < bytes)
        {
            self.0 = None;
            self.0 = Some(map_anonymous(bytes)?);
        }
        Ok(self.as_ptr())
    }

    /// Null until something is reserved.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0
            .as_ref()
            .map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr)
    }
}

#[cold]
fn map_anonymous(bytes: usize) -> DeviceResult<MmapRaw> {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    check_available_memory(bytes)?;
    let length = bytes.saturating_add(PADDING_BYTES);
    // The kernel aligns a mapping for huge pages only if its length is a whole number of them.
    let length = if length > HUGE_PAGE_BYTES / 2 {
        length
            .checked_next_multiple_of(HUGE_PAGE_BYTES)
            .unwrap_or(length)
    } else {
        length
    };
    let map = MmapMut::map_anon(length).map_err(|error| {
        DeviceError::Other(format!(
            "the program needs {} of memory, and mapping it failed: {error}",
            format_mib(bytes as u64)
        ))
    })?;
    // Only a hint: if it is rejected, large arrays just cause more TLB misses.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map.into())
}

/// Fails if `bytes` exceeds the available memory. The mapping alone would succeed, and the OOM
/// killer would end the process later.
pub fn check_available_memory(bytes: usize) -> DeviceResult {
    const MIN_CHECKED_BYTES: usize = 64 << 20;
    if bytes > MIN_CHECKED_BYTES
        && let Some(available) = get_available_bytes().filter(|&available| available < bytes as u64)
    {
        let (required, available) = (format_mib(bytes as u64), format_mib(available));
        return Err(DeviceError::Other(format!(
            "the program needs {required} of memory, and {available} is available; `thunkscope graph` still opens it"
        )));
    }
    Ok(())
}

fn get_available_bytes() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let container = system
        .cgroup_limits()
        .map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let machine = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    machine.into_iter().chain(container).min()
}

fn format_mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}
