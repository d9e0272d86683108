//! Lowers the copies in a compiled loop: short ones through registers, the others to a call.

use thunkscope_kernels::ir::Element;

use super::compiled_loop::LoopLowering;
use super::promotion::ByteRange;
use crate::lir::MemoryRef;
use crate::stage;

/// A copy of more vectors than this is lowered to a call.
const MAX_INLINE_VECTORS: usize = 8;

impl LoopLowering<'_> {
    pub(super) fn lower_copy(&mut self, from: usize, to: usize, bytes: usize) {
        let vector_bytes = self.b.target.vector_bytes() as usize;
        let target = ByteRange::new(self.base, to, bytes as u64);
        if bytes > MAX_INLINE_VECTORS * vector_bytes {
            let [callee, from, to, bytes] =
                [stage::copy_from_loop as *const () as usize, from, to, bytes]
                    .map(|word| self.b.const_i64(word as u64));
            self.b.call(callee, &[self.frame, from, to, bytes]);
            self.promoted.invalidate(target);
            return self.promoted.clear();
        }
        // Everything is read before anything is written, since the ranges may overlap.
        let (mut chunks, mut copied_bytes) = (Vec::new(), 0);
        while copied_bytes < bytes {
            let pointer = self
                .b
                .build_pointer(self.base, &[], (from + copied_bytes) as i64);
            let (element, count) = match 1 << (bytes - copied_bytes).min(vector_bytes).ilog2() {
                1 => (Element::U8, 1),
                2 => (Element::U16, 1),
                8 => (Element::I64, 1),
                size => (Element::I32, size as u8 / 4),
            };
            let default_ref = MemoryRef {
                pointer,
                element,
                count,
            };
            let (memory_ref, value) = match self.promoted.find_starting_at(default_ref) {
                Some(promoted) if promoted.memory_ref.bytes() as usize <= bytes - copied_bytes => {
                    (promoted.memory_ref, promoted.value)
                }
                _ => (
                    default_ref,
                    self.promoted.load(&mut self.b, default_ref, count),
                ),
            };
            chunks.push((copied_bytes, memory_ref, value));
            copied_bytes += memory_ref.bytes() as usize;
        }
        for (offset, memory_ref, value) in chunks {
            let pointer = self.b.build_pointer(self.base, &[], (to + offset) as i64);
            if !self.promoted.store(
                &mut self.b,
                MemoryRef {
                    pointer,
                    ..memory_ref
                },
                value,
            ) {
                self.promoted.invalidate(target);
            }
        }
    }
}
