//! What one rank sends to another in one round.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Element;

const WORD: usize = size_of::<u64>();

/// A reusable buffer that holds slices of numbers, called sections, one after the other.
///
/// Sections are aligned, so the sender can fill them and the receiver read them in place.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Never shrinks, so that a reused message is neither allocated nor zeroed again.
    words: Vec<u64>,
    bytes: usize,
}

impl Message {
    /// Removes all sections and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes = 0;
    }

    /// Appends a copy of `values` as a section.
    pub fn put<T: Element>(&mut self, values: &[T]) {
        self.append(values.len()).copy_from_slice(values);
    }

    /// Appends a section of `len` arbitrary values, for the caller to overwrite.
    pub fn append<T: Element>(&mut self, len: usize) -> &mut [T] {
        let (header, bytes) = (self.bytes.div_ceil(WORD), len * size_of::<T>());
        let start = (header + 1) * WORD;
        self.resize(start + bytes.next_multiple_of(WORD));
        self.words[header] = bytes as u64;
        cast_slice_mut(&mut cast_slice_mut::<u64, u8>(&mut self.words)[start..][..bytes])
    }

    /// The sections, from the first.
    pub fn sections(&self) -> Sections<'_> {
        Sections { words: &self.words[..self.bytes / WORD] }
    }

    /// For a backend: the bytes to send.
    pub fn as_bytes(&self) -> &[u8] {
        &cast_slice(&self.words)[..self.bytes]
    }

    /// For a backend: makes the message `bytes` long, and gives the place to receive it into.
    pub fn resize(&mut self, bytes: usize) -> &mut [u8] {
        let words = bytes.div_ceil(WORD);
        if words > self.words.len() {
            self.words.resize(words, 0);
        }
        self.bytes = bytes;
        &mut cast_slice_mut(&mut self.words)[..bytes]
    }
}

/// Reads the sections of a [`Message`] in order.
#[derive(Clone, Debug)]
pub struct Sections<'a> {
    words: &'a [u64],
}

impl<'a> Sections<'a> {
    /// The next section, or `None` if there is none or it is not a whole number of `T`.
    pub fn read<T: Element>(&mut self) -> Option<&'a [T]> {
        let (&bytes, rest) = self.words.split_first()?;
        let bytes = usize::try_from(bytes).ok()?;
        let (section, rest) = rest.split_at_checked(bytes.div_ceil(WORD))?;
        self.words = rest;
        bytemuck::try_cast_slice(&cast_slice::<u64, u8>(section)[..bytes]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_of_any_length_come_back_in_order() {
        let mut message = Message::default();
        message.put(b"odd");
        message.put::<f32>(&[]);
        message.put(&[0, u64::MAX]);
        let mut sections = message.sections();
        assert_eq!(sections.read(), Some(&b"odd"[..]));
        assert_eq!(sections.read::<f32>(), Some(&[][..]));
        assert_eq!(sections.read(), Some(&[0, u64::MAX][..]));
        assert_eq!(sections.read::<u8>(), None);
        assert_eq!(message.sections().read::<u32>(), None);
    }

    #[test]
    fn a_length_beyond_the_message_is_no_section() {
        let mut message = Message::default();
        message.resize(16).fill(0xff);
        assert_eq!(message.sections().read::<u8>(), None);
    }
}
