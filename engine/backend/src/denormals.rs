//! XLA:CPU runs with denormal floats flushed to zero, as operands and as results.

use std::marker::PhantomData;

/// Guard that flushes denormals on this thread until it is dropped. A nested guard costs one read
/// of the control register.
pub struct FlushDenormals {
    saved_bits: usize,
    /// The control register is per thread.
    _not_send: PhantomData<*const ()>,
}

impl FlushDenormals {
    #[inline]
    #[expect(
        clippy::new_without_default,
        reason = "constructing the guard changes the thread's state"
    )]
    pub fn new() -> Self {
        let saved = register::read();
        if saved & register::FLUSH_BITS != register::FLUSH_BITS {
            register::write(saved | register::FLUSH_BITS);
        }
        Self {
            saved_bits: saved,
            _not_send: PhantomData,
        }
    }
}

impl Drop for FlushDenormals {
    #[inline]
    fn drop(&mut self) {
        if self.saved_bits & register::FLUSH_BITS != register::FLUSH_BITS {
            register::write(self.saved_bits);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH_BITS: usize = 0x8040;

    #[inline]
    pub fn read() -> usize {
        let mut bits = 0u32;
        // SAFETY: writes only `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits as usize
    }

    #[inline]
    pub fn write(bits: usize) {
        let bits = bits as u32;
        // SAFETY: the value was read from the register, and differs only in how denormals round.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR's flush-to-zero bit.
    pub const FLUSH_BITS: usize = 1 << 24;

    #[inline]
    pub fn read() -> usize {
        let bits;
        // SAFETY: reads a register that every thread may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: usize) {
        // SAFETY: the value was read from the register, and differs only in how denormals round.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

/// XLA flushes nothing on other processors.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const FLUSH_BITS: usize = 0;

    pub fn read() -> usize {
        0
    }

    pub fn write(_: usize) {}
}
