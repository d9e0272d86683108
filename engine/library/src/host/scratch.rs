//! A per-thread pool of scratch memory, so that a repeated call allocates nothing.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use thunkscope_linalg::Complex;

/// Larger blocks are freed, since filling them costs far more than allocating them.
const MAX_POOLED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    static FREE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Plain old data.
///
/// # Safety
/// The type must have no padding, and every bit pattern must be a valid value.
pub unsafe trait Pod: Copy + Send + Sync + 'static {}

macro_rules! plain {
    ($($ty:ty),*) => {$(
        // SAFETY: a primitive number.
        unsafe impl Pod for $ty {}
    )*};
}
plain!(u8, u16, u32, i32, u64, u128, f32, f64);
// SAFETY: `repr(C)` with two fields of one `Pod` type.
unsafe impl<T: Pod> Pod for Complex<T> {}
// SAFETY: an array has no padding.
unsafe impl<T: Pod, const N: usize> Pod for [T; N] {}

/// A slice with arbitrary contents, which returns to the thread's pool when dropped.
pub struct Scratch<T> {
    lines: Vec<CacheLine>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let mut lines = FREE.with_borrow_mut(Vec::pop).unwrap_or_default();
        let bytes = len
            .checked_mul(size_of::<T>())
            .expect("scratch fits memory");
        let line_count = bytes.div_ceil(size_of::<CacheLine>());
        if lines.len() < line_count {
            lines = vec![CacheLine([0; 64]); line_count];
        }
        Self {
            lines,
            len,
            element: PhantomData,
        }
    }

    pub fn from_slice(values: &[T]) -> Self {
        let mut copy = Self::new(values.len());
        copy.copy_from_slice(values);
        copy
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `lines` is initialized, long enough and aligned for any `Pod` type.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), self.len) }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if size_of_val(self.lines.as_slice()) <= MAX_POOLED_BYTES {
            FREE.with_borrow_mut(|free| free.push(std::mem::take(&mut self.lines)));
        }
    }
}
