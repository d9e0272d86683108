//! Where in the Python program an instruction came from.

use std::ops::Index;

use crate::metadata::Frame;
use crate::{FrameId, InstrId, Module};

impl Module {
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// An instruction's Python stack, innermost first.
    pub fn get_stack(&self, id: InstrId) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self[id].metadata.frame, |&frame| self[frame].caller)
            .map(|frame| &self[frame])
    }

    /// The innermost frame in the user's own code, or else the innermost of all.
    pub fn find_user_frame(&self, id: InstrId) -> Option<&Frame> {
        let innermost = self.get_stack(id).next()?;
        if innermost.caller.is_none() {
            return Some(innermost);
        }
        let user_frame = self.get_stack(id).find(|frame| !frame.is_library());
        user_frame.or(Some(innermost))
    }
}

impl Index<FrameId> for Module {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }
}
