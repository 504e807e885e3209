//! The tag at the end of every message, which tells whether two ranks made the same call.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::Message;

const TEXT: usize = 56;
const BYTES: usize = TEXT + size_of::<u64>();

/// The start of a call's description, to show, and a hash of all of it, to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CallTag([u8; BYTES]);

impl CallTag {
    pub(crate) fn new(call: &str, group_size: usize) -> Self {
        // Unlike the standard hasher, this one is the same in every build.
        let (mut tag, mut hash) = ([0; BYTES], FnvHasher::default());
        tag[..TEXT].iter_mut().zip(call.bytes()).for_each(|(to, byte)| *to = byte);
        hash.write(call.as_bytes());
        hash.write_u64(group_size as u64);
        tag[TEXT..].copy_from_slice(&hash.finish().to_le_bytes());
        Self(tag)
    }

    pub(crate) fn attach(&self, message: &mut Message) {
        let end = message.as_bytes().len().next_multiple_of(size_of::<u64>());
        message.resize(end + BYTES)[end..].copy_from_slice(&self.0);
    }

    /// The tag on `message`. A message too short for one has a blank tag, which matches no call.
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
pub(crate) fn first_outlier<T: PartialEq>(values: &[T]) -> Option<(usize, usize)> {
    let votes = |at: &usize| values.iter().filter(|value| **value == values[*at]).count();
    let usual = (0..values.len()).rev().max_by_key(votes)?;
    values.iter().position(|value| *value != values[usual]).map(|odd| (odd, usual))
}
