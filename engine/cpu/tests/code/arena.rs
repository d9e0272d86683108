//! Memory for generated code and for the reference interpreter, and mock workers.

use thunkscope_kernels::ir::Buffer;
use thunkscope_kernels::reference::{self, Memory};
use thunkscope_kernels::{Kernel, Stage};
use thunkscope_library::Workers;

/// Returns the seeds for a property test. `THUNKSCOPE_SEEDS` overrides `default_count`.
pub fn get_seed_range(default_count: u64) -> std::ops::Range<u64> {
    0..std::env::var("THUNKSCOPE_SEEDS").map_or(default_count, |count| count.parse().unwrap())
}

#[derive(Clone, PartialEq)]
pub struct Arena(Vec<u64>);

impl Arena {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut arena = Self(vec![0; bytes.len() / 8 + 2]);
        arena.as_bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        arena
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    pub fn find_first_difference(&mut self, other: &mut Self) -> Option<usize> {
        self.as_bytes_mut()
            .iter()
            .zip(other.as_bytes_mut())
            .position(|(a, b)| a != b)
    }

    pub fn interpret_kernel(&mut self, kernel: &Kernel, args: &[usize]) {
        for stage in &kernel.stages {
            let Stage::Loops(nest) = stage else {
                unreachable!()
            };
            reference::run_nest(
                nest,
                &mut ArgumentMemory {
                    arena: self,
                    kernel,
                    args,
                },
            );
        }
    }
}

struct ArgumentMemory<'a> {
    arena: &'a mut Arena,
    kernel: &'a Kernel,
    args: &'a [usize],
}

impl Memory for ArgumentMemory<'_> {
    fn get_bytes(&mut self, buffer: Buffer) -> &mut [u8] {
        let Buffer::Argument(argument_index) = buffer else {
            unreachable!()
        };
        &mut self.arena.as_bytes_mut()[self.args[argument_index as usize]..]
            [..self.kernel.arguments[argument_index as usize].bytes as usize]
    }
}

/// Reports three workers, and runs their tasks serially in reverse order.
pub struct ReverseOrderWorkers;

impl Workers for ReverseOrderWorkers {
    fn count(&self) -> usize {
        3
    }

    fn for_each(&self, task_count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..task_count).rev().for_each(task);
    }
}
