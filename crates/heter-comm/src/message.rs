//! What one rank sends to another in one round.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Element;

const WORD: usize = size_of::<u64>();
const LINE: usize = size_of::<Line>();

/// A section of this many bytes starts on a cache line, so that its rows span no more than they must.
const LARGE: usize = 4096;

#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u64; 8]);

/// A reusable buffer that holds slices of numbers, called sections, one after the other.
///
/// Sections are aligned, so the sender can fill them and the receiver read them in place.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Never shrinks, so that a reused message is neither allocated nor zeroed again.
    lines: Vec<Line>,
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
        let (header, bytes) = (self.bytes.next_multiple_of(WORD), len * size_of::<T>());
        let start = section_start(header, bytes);
        let all = self.resize(start + bytes.next_multiple_of(WORD));
        all[header..][..WORD].copy_from_slice(&(bytes as u64).to_ne_bytes());
        cast_slice_mut(&mut all[start..][..bytes])
    }

    /// The sections, from the first.
    pub fn sections(&self) -> Sections<'_> {
        Sections { message: self.as_bytes(), header: 0 }
    }

    /// For a backend: the bytes to send.
    pub fn as_bytes(&self) -> &[u8] {
        &cast_slice(&self.lines)[..self.bytes]
    }

    /// For a backend: makes the message `bytes` long, and gives the place to receive it into.
    pub fn resize(&mut self, bytes: usize) -> &mut [u8] {
        self.lines.resize(bytes.div_ceil(LINE).max(self.lines.len()), Line([0; 8]));
        self.bytes = bytes;
        &mut cast_slice_mut(&mut self.lines)[..bytes]
    }
}

/// Where the `bytes` of a section start, after the word at `header` that holds their number.
fn section_start(header: usize, bytes: usize) -> usize {
    (header + WORD).next_multiple_of(if bytes >= LARGE { LINE } else { WORD })
}

/// Reads the sections of a [`Message`] in order.
#[derive(Clone, Debug)]
pub struct Sections<'a> {
    message: &'a [u8],
    header: usize,
}

impl<'a> Sections<'a> {
    /// The next section, or `None` if there is none or it is not a whole number of `T`.
    pub fn read<T: Element>(&mut self) -> Option<&'a [T]> {
        let bytes = u64::from_ne_bytes(*self.message.get(self.header..)?.first_chunk()?);
        let bytes = usize::try_from(bytes).ok()?;
        let start = section_start(self.header, bytes);
        let section = self.message.get(start..)?.get(..bytes)?;
        self.header = (start + bytes).next_multiple_of(WORD);
        bytemuck::try_cast_slice(section).ok()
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
    fn a_large_section_starts_on_a_cache_line_at_both_ends() {
        let (mut sent, mut received) = (Message::default(), Message::default());
        sent.put(b"odd");
        sent.put(&[1.5f32; 1025]);
        sent.put(&[7u64]);
        received.resize(sent.as_bytes().len()).copy_from_slice(sent.as_bytes());
        for mut sections in [sent.sections(), received.sections()] {
            assert_eq!(sections.read(), Some(&b"odd"[..]));
            let large = sections.read::<f32>().unwrap();
            assert_eq!((large, large.as_ptr().addr() % LINE), (&[1.5; 1025][..], 0));
            assert_eq!(sections.read(), Some(&[7u64][..]));
        }
    }

    #[test]
    fn a_length_beyond_the_message_is_no_section() {
        let mut message = Message::default();
        message.resize(16).fill(0xff);
        assert_eq!(message.sections().read::<u8>(), None);
    }
}
