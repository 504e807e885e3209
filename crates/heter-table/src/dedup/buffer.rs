//! A vector whose length can be set without writing to it, for loops that move a cursor.

use crate::Error;
use crate::memory::reserve;

pub(crate) struct Buffer<T> {
    all: Vec<T>,
    pub(crate) len: usize,
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { all: Vec::new(), len: 0 }
    }
}

impl<T: bytemuck::Zeroable + Copy> Buffer<T> {
    /// Becomes `len` values long. They are whatever was there, or else zero.
    #[inline]
    pub(crate) fn open(&mut self, len: usize) -> Result<&mut [T], Error> {
        reserve(&mut self.all, len)?;
        self.all.resize(len.max(self.all.len()), T::zeroed());
        self.len = len;
        Ok(&mut self.all[..len])
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Result<(), Error> {
        let at = self.len;
        self.open(at + 1).map(|all| all[at] = value)
    }
}

impl<T> std::ops::Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.all[..self.len]
    }
}

impl<T> std::ops::DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.all[..self.len]
    }
}
