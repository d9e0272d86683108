//! Keeps a helper thread off the core of the thread that wakes it.
//!
//! In a virtual machine Linux treats a halted core as busy, and wakes a thread on its waker's core
//! instead. The two threads then time-share that core for as long as the other core stays halted.

use std::time::{Duration, Instant};

/// With more busy threads than cores no core is idle, and frequent migration would only add
/// overhead.
const MIN_MIGRATION_INTERVAL: Duration = Duration::from_millis(5);

/// The core that this thread is running on, if the OS reports it.
#[inline]
pub fn get_current_core() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no arguments.
    return usize::try_from(unsafe { libc::sched_getcpu() }).ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// The one core excluded from a thread's affinity mask. Only for threads that thunkscope spawned.
#[derive(Default)]
pub struct CpuAffinity {
    excluded_core: Option<(usize, Instant)>,
}

impl CpuAffinity {
    /// If this thread is running on `core`, excludes that core and restores the previously excluded
    /// one.
    pub fn exclude_core(&mut self, core: Option<usize>) {
        let may_migrate = || {
            (self.excluded_core).is_none_or(|(_, since)| since.elapsed() > MIN_MIGRATION_INTERVAL)
        };
        if let Some(core) = core
            && get_current_core() == Some(core)
            && may_migrate()
        {
            update_affinity_mask(
                self.excluded_core.map_or(core, |(previous, _)| previous),
                core,
            );
            self.excluded_core = Some((core, Instant::now()));
        }
    }
}

/// The OS rejects an empty mask, in which case the affinity is unchanged.
#[cfg(target_os = "linux")]
fn update_affinity_mask(added_core: usize, removed_core: usize) {
    if added_core.max(removed_core) >= libc::CPU_SETSIZE as usize {
        return;
    }
    // SAFETY: a zeroed `cpu_set_t` is a valid empty set, both cores are below `CPU_SETSIZE`, and
    // the set's own size is passed.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 {
            libc::CPU_SET(added_core, &mut cores);
            libc::CPU_CLR(removed_core, &mut cores);
            libc::sched_setaffinity(0, size_of_val(&cores), &cores);
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn update_affinity_mask(_: usize, _: usize) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn excludes_one_core_at_a_time_and_never_the_last() {
        let count_allowed_cores = || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            let mask = status
                .lines()
                .find_map(|line| line.strip_prefix("Cpus_allowed:"));
            let digits = mask.unwrap().chars().filter_map(|digit| digit.to_digit(16));
            digits.map(u32::count_ones).sum::<u32>()
        };
        let core_count = count_allowed_cores();
        let mut affinity = CpuAffinity::default();
        for _ in 0..3 {
            let previous = affinity.excluded_core;
            while affinity.excluded_core == previous {
                affinity.exclude_core(get_current_core());
            }
            assert_eq!(count_allowed_cores(), (core_count - 1).max(1));
        }
    }
}
