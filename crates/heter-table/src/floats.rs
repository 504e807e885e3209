//! Floats that start on a cache line, so that a row of 16 lies in one line and not in two.

use std::ops::{Deref, DerefMut};

use crate::Error;
use crate::memory::reserve;

const LINE_FLOATS: usize = 16;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE_FLOATS]);

/// A reusable buffer.
#[derive(Default)]
pub struct Floats {
    lines: Vec<Line>,
    len: usize,
}

impl Floats {
    /// Becomes `len` floats long, for the caller to overwrite.
    pub fn open(&mut self, len: usize) -> &mut [f32] {
        let lines = len.div_ceil(LINE_FLOATS).max(self.lines.len());
        self.lines.resize(lines, Line([0.0; LINE_FLOATS]));
        self.len = len;
        self
    }

    /// As [`Self::open`], but running out of memory is an error.
    pub fn try_open(&mut self, len: usize) -> Result<&mut [f32], Error> {
        reserve(&mut self.lines, len.div_ceil(LINE_FLOATS))?;
        Ok(self.open(len))
    }

    /// Becomes `len` zeros.
    pub fn zeroed(&mut self, len: usize) -> &mut [f32] {
        self.open(len).fill(0.0);
        self
    }
}

impl Deref for Floats {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl DerefMut for Floats {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}
