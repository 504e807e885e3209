//! A vector whose length can be set without writing to it, for loops that move a cursor.

pub(super) struct Buffer<T> {
    all: Vec<T>,
    pub(super) len: usize,
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { all: Vec::new(), len: 0 }
    }
}

impl<T: bytemuck::Zeroable + Copy> Buffer<T> {
    /// Becomes `len` values long. They are whatever was there, or else zero.
    #[inline]
    pub(super) fn open(&mut self, len: usize) -> &mut [T] {
        self.all.resize(len.max(self.all.len()), T::zeroed());
        self.len = len;
        &mut self.all[..len]
    }

    #[inline]
    pub(super) fn push(&mut self, value: T) {
        match self.all.get_mut(self.len) {
            Some(place) => *place = value,
            None => self.all.push(value),
        }
        self.len += 1;
    }
}

impl<T> std::ops::Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.all[..self.len]
    }
}
