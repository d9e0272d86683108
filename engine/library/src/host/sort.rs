//! Sorting and top-k on keys mapped to unsigned integers of the same order.

use thunkscope_linalg::Workers;

use super::scratch::{Pod, Scratch};
use super::{CallRunner, SharedBuffers, run_parallel};
use crate::{KeyOrder, Sort, SortKey, TopK};

/// The minimum length at which a radix sort is faster than a comparison sort.
const MIN_RADIX_SORT_LENGTH: usize = 256;

/// Evaluates `$body` with `$bits` naming the unsigned integer of `$width` bytes.
macro_rules! with_bits {
    ($width:expr, $bits:ident => $body:expr) => {
        match $width {
            1 => {
                type $bits = u8;
                $body
            }
            2 => {
                type $bits = u16;
                $body
            }
            4 => {
                type $bits = u32;
                $body
            }
            _ => {
                type $bits = u64;
                $body
            }
        }
    };
}

/// Maps `bits` to an unsigned integer that has the same order under `key`.
#[inline(always)]
fn compute_rank<B: Into<u64>>(key: &SortKey, bits: B) -> u64 {
    let sign = 1 << (8 * size_of::<B>() - 1);
    let (bits, all_ones) = (bits.into(), sign | (sign - 1));
    let rank = match key.order {
        KeyOrder::Unsigned => bits,
        KeyOrder::Signed => bits ^ sign,
        KeyOrder::Float {
            merge_zeros,
            flush_below,
            merge_nans_above,
        } => {
            let magnitude = bits & !sign;
            if magnitude < flush_below.max(merge_zeros.into()) {
                sign
            } else if merge_nans_above.is_some_and(|infinity| magnitude > infinity) {
                all_ones
            } else {
                bits ^ (sign | (u64::from(bits >= sign) * all_ones))
            }
        }
    };
    if key.descending {
        rank ^ all_ones
    } else {
        rank
    }
}

/// Sorts stably by the high 32 bits.
fn sort_by_high_half(items: &mut Scratch<u64>, scratch: &mut Scratch<u64>) {
    if items.is_sorted_by_key(|item| item >> 32) {
        return;
    }
    match items.len() {
        ..MIN_RADIX_SORT_LENGTH => items.sort_by_key(|item| item >> 32),
        MIN_RADIX_SORT_LENGTH..4096 => radix_sort::<4, 256>(items, scratch),
        _ => radix_sort::<3, 2048>(items, scratch),
    }
}

fn radix_sort<const DIGITS: usize, const BASE: usize>(
    items: &mut Scratch<u64>,
    scratch: &mut Scratch<u64>,
) {
    let digit = |item: u64, digit_index: usize| {
        (item >> (32 + digit_index as u32 * BASE.ilog2())) as usize % BASE
    };
    let mut counts = [[0u32; BASE]; DIGITS];
    for &item in items.iter() {
        for (digit_index, counts) in counts.iter_mut().enumerate() {
            counts[digit(item, digit_index)] += 1;
        }
    }
    for (digit_index, next) in counts.iter_mut().enumerate() {
        if next[digit(items[0], digit_index)] as usize == items.len() {
            continue;
        }
        next.iter_mut()
            .fold(0, |start, count| start + std::mem::replace(count, start));
        let sorted = &mut **scratch;
        for &item in items.iter() {
            let next = &mut next[digit(item, digit_index)];
            sorted[*next as usize] = item;
            *next += 1;
        }
        std::mem::swap(items, scratch);
    }
}

/// One row of one array.
#[derive(Clone, Copy)]
struct Row<'a> {
    buffers: SharedBuffers<'a>,
    first: usize,
    stride: usize,
}

impl Row<'_> {
    fn get_pointer<B>(&self, buffer: usize, position: u64) -> *mut B {
        self.buffers
            .get_pointer(buffer, self.first + position as u32 as usize * self.stride)
    }

    /// Sets each item's high half to 32 bits of its key's rank, starting at bit `shift`. The low
    /// half holds the position.
    ///
    /// # Safety
    /// The positions must be inside the row.
    unsafe fn load_ranks<B: Pod + Into<u64>>(&self, key: &SortKey, shift: u32, items: &mut [u64]) {
        for item in items {
            // SAFETY: the caller guarantees that the position is inside the row.
            let rank = compute_rank(key, unsafe { *self.get_pointer::<B>(key.operand, *item) });
            *item = rank >> shift << 32 | u64::from(*item as u32);
        }
    }

    /// Writes the elements of `source` at the items' positions to `target`, which may be `source`.
    ///
    /// # Safety
    /// The positions must be inside the row, and no other thread may use it.
    unsafe fn permute<B: Pod>(&self, source: usize, target: usize, items: &[u64]) {
        let mut permuted = Scratch::<B>::new(items.len());
        for (value, &item) in permuted.iter_mut().zip(items) {
            // SAFETY: the caller guarantees that the position is inside the row.
            *value = unsafe { *self.get_pointer(source, item) };
        }
        for (position, &value) in (0..).zip(permuted.iter()) {
            // SAFETY: there is one item for each position of the row.
            unsafe { *self.get_pointer(target, position) = value };
        }
    }
}

impl CallRunner for (Sort, u64) {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let (sort, work_ns) = self;
        let buffers = SharedBuffers(buffers);
        run_parallel(workers, sort.outer * sort.inner, *work_ns, |rows, _| {
            let (mut items, mut scratch) = (Scratch::new(sort.length), Scratch::new(sort.length));
            for row in rows {
                let first = row / sort.inner * sort.length * sort.inner + row % sort.inner;
                let row = Row {
                    buffers,
                    first,
                    stride: sort.inner,
                };
                items
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(item, position)| *item = position);
                // Stable passes from the least significant half of the last key to the first.
                for key in sort.keys.iter().rev() {
                    let width = sort.element_bytes[key.operand];
                    for shift in (0..8 * width as u32).step_by(32) {
                        // SAFETY: the items hold the row's positions.
                        with_bits!(width, B => unsafe { row.load_ranks::<B>(key, shift, &mut items) });
                        sort_by_high_half(&mut items, &mut scratch);
                    }
                }
                for (source, &width) in sort.element_bytes.iter().enumerate() {
                    let target = sort.element_bytes.len() + source;
                    // SAFETY: the items hold the row's positions, and this task has exclusive
                    // access to the row.
                    unsafe {
                        match width {
                            16 => row.permute::<[u64; 2]>(source, target, &items),
                            _ => with_bits!(width, B => row.permute::<B>(source, target, &items)),
                        }
                    }
                }
            }
        });
    }
}

/// Writes the first `count` of `values` in key order to the start of `candidates`, each as `rank <<
/// 64 | position`.
fn select_top_k<B: Pod + Into<u64>>(
    key: &SortKey,
    values: &[B],
    count: usize,
    candidates: &mut [u128],
) {
    let (mut candidate_count, mut threshold) = (0, None);
    for (position, &value) in values.iter().enumerate() {
        let rank = compute_rank(key, value);
        if threshold.is_some_and(|threshold| rank >= threshold) {
            continue;
        }
        candidates[candidate_count] = u128::from(rank) << 64 | position as u128;
        candidate_count += 1;
        if candidate_count == candidates.len() {
            threshold = Some((*candidates.select_nth_unstable(count - 1).1 >> 64) as u64);
            candidate_count = count;
        }
    }
    candidates[..candidate_count].sort_unstable();
}

impl CallRunner for (TopK, u64) {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let &(
            TopK {
                rows,
                length,
                count,
                element_bytes: width,
                ref key,
            },
            work_ns,
        ) = self;
        if count == 0 {
            return;
        }
        let buffers = SharedBuffers(buffers);
        run_parallel(workers, rows, work_ns, |rows, _| {
            let mut candidates = Scratch::new(2 * count + 8);
            for row in rows {
                // SAFETY: the buffers cover every row, and this task has exclusive access to this
                // one.
                with_bits!(width, B => unsafe {
                    let values = std::slice::from_raw_parts(buffers.get_pointer::<B>(0, row * length), length);
                    select_top_k(key, values, count, &mut candidates);
                    for (output_index, &item) in (row * count..).zip(&candidates[..count]) {
                        *buffers.get_pointer::<B>(1, output_index) = values[item as u32 as usize];
                        *buffers.get_pointer::<i32>(2, output_index) = item as i32;
                    }
                });
            }
        });
    }
}
