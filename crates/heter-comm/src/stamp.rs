//! The label at the end of every message, which tells whether two ranks made the same call.

use std::fmt;
use std::hash::Hasher;
use std::io::Write;

use crate::Message;

const TEXT: usize = 56;
const BYTES: usize = TEXT + size_of::<u64>();

/// The start of a call's description, to show, and a hash of all of it, to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp([u8; BYTES]);

/// FNV-1a: unlike the standard hasher, it is the same in every build.
struct Fnv(u64);

impl Hasher for Fnv {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 =
            bytes.iter().fold(self.0, |h, &b| (h ^ u64::from(b)).wrapping_mul(0x100_0000_01b3));
    }
}

impl fmt::Write for Fnv {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

impl Stamp {
    pub(crate) fn new(call: fmt::Arguments<'_>, group_size: usize) -> Self {
        let (mut stamp, mut hash) = ([0; BYTES], Fnv(0xcbf2_9ce4_8422_2325));
        // A long description is cut short, and the hash never refuses one.
        let _ = (&mut stamp[..TEXT]).write_fmt(call);
        let _ = fmt::write(&mut hash, call);
        hash.write_u64(group_size as u64);
        stamp[TEXT..].copy_from_slice(&hash.finish().to_le_bytes());
        Self(stamp)
    }

    pub(crate) fn attach(&self, message: &mut Message) {
        let end = message.as_bytes().len().next_multiple_of(size_of::<u64>());
        message.resize(end + BYTES)[end..].copy_from_slice(&self.0);
    }

    /// The stamp on `message`. A message too short for one has a blank stamp, which matches no call.
    pub(crate) fn of(message: &Message) -> Self {
        Self(message.as_bytes().last_chunk().copied().unwrap_or([0; BYTES]))
    }

    pub(crate) fn detach(message: &mut Message) {
        message.resize(message.as_bytes().len().saturating_sub(BYTES));
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0[..TEXT]).trim_end_matches('\0').to_owned()
    }
}

/// The position of the first value that differs from the most common one, and one that has it.
pub(crate) fn odd_one_out<T: PartialEq>(values: &[T]) -> Option<(usize, usize)> {
    let votes = |at: &usize| values.iter().filter(|value| **value == values[*at]).count();
    let usual = (0..values.len()).rev().max_by_key(votes)?;
    values.iter().position(|value| *value != values[usual]).map(|odd| (odd, usual))
}
