//! The examples that one shuffle permutes, in as little memory as they need.

use std::sync::Arc;

use heter_table::internal::prefetch;

use super::position::Seen;
use crate::profile::Sample;
use crate::scales::{Scales, scaled};
use crate::skipped::Skipped;

/// A window is full at this many examples, or at this many features if that comes first.
pub(super) const WINDOW_EXAMPLES: usize = 1 << 16;
const WINDOW_FEATURES: usize = 1 << 22;

/// The examples' weights fall to zero over the last of so many equal shares of an epoch.
const TAPERED_SHARE: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct Example<'a> {
    pub(super) label: f32,
    pub(super) weight: f32,
    pub(super) keys: &'a [u64],
    pub(super) slots: &'a [u32],
    pub(super) values: &'a [f32],
}

/// Where an example lies in its window.
#[derive(Clone)]
struct Entry {
    label: f32,
    weight: f32,
    features: u32,
    first_key: u32,
    first_slot: u32,
    first_value: u32,
}

/// The examples of a window, in the order of the data.
#[derive(Clone, Default)]
pub(super) struct Examples {
    entries: Vec<Entry>,
    keys: Vec<u64>,
    /// In most formats all examples have the same slots and values, which are then kept once.
    slots: Vec<u32>,
    values: Vec<f32>,
}

#[derive(Clone, Default)]
pub(super) struct Window {
    /// Epochs share those of a window that holds all the data.
    pub(super) examples: Arc<Examples>,
    /// The examples still to be handed out, the next one last.
    pub(super) order: Vec<u32>,
    /// Whether the epoch ends with it.
    pub(super) last: bool,
    pub(super) seen: Seen,
    pub(super) skipped: Skipped,
}

impl Examples {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= WINDOW_EXAMPLES || self.keys.len() >= WINDOW_FEATURES
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.keys.clear();
        self.slots.clear();
        self.values.clear();
    }

    pub(super) fn push(&mut self, Example { label, weight, keys, slots, values }: Example) {
        if self.entries.capacity() == 0 {
            // Room costs nothing until it is used, while growing would touch most memory twice.
            self.entries.reserve(WINDOW_EXAMPLES);
            self.keys.reserve(WINDOW_EXAMPLES.saturating_mul(keys.len()).min(WINDOW_FEATURES));
            prefer_huge_pages(&mut self.keys);
        }
        self.entries.push(Entry {
            label,
            weight,
            features: keys.len() as u32,
            first_key: self.keys.len() as u32,
            first_slot: end_with(&mut self.slots, slots),
            first_value: end_with(&mut self.values, values),
        });
        self.keys.extend_from_slice(keys);
    }

    pub(super) fn get(&self, number: u32) -> Example<'_> {
        let entry = &self.entries[number as usize];
        let from = |first: u32| first as usize..(first + entry.features) as usize;
        Example {
            label: entry.label,
            weight: entry.weight,
            keys: &self.keys[from(entry.first_key)],
            slots: &self.slots[from(entry.first_slot)],
            values: &self.values[from(entry.first_value)],
        }
    }
}

impl Window {
    /// How much the example that was just handed out counts, in an epoch's last window.
    ///
    /// Every step moves all scores through the commonest keys, so the luck of the last few hundred
    /// examples would stay in the model: on small data, a tenth of every prediction.
    pub(super) fn taper(&self) -> f32 {
        let span = self.examples.len().min(self.seen.examples as usize / TAPERED_SHARE).max(1);
        ((self.order.len() + 1) as f32 / span as f32).min(1.0)
    }

    pub(super) fn sample(&self) -> Sample {
        let examples = || (0..self.examples.len() as u32).map(|number| self.examples.get(number));
        let features =
            || examples().flat_map(|own| own.keys.iter().copied().zip(own.values.iter().copied()));
        let mut sample = Sample {
            examples: self.examples.len() as u64,
            is_partial: !self.last,
            features: self.examples.keys.len() as u64,
            squares: self.examples.keys.len() as f64,
            ..Sample::default()
        };
        self.examples
            .entries
            .iter()
            .for_each(|entry| sample.tally.add(entry.label, entry.weight, 0.0));
        if self.examples.values.iter().any(|&value| value != 1.0) {
            sample.scales = Scales::of(features());
            let sizes = features().map(|(key, value)| scaled(value, sample.scales.scale_of(key)));
            sample.squares = sizes.map(|size| f64::from(size).powi(2)).sum();
        }
        sample
    }

    /// Starts to load an example that is soon to be handed out, and the entry of a later one. A
    /// window is far larger than the cache, and a shuffle reads all over it.
    pub(super) fn prefetch(&self) {
        let ahead = |turns| self.order.iter().nth_back(turns);
        let (Some(&soon), Some(&later)) = (ahead(4), ahead(8)) else { return };
        prefetch(&self.examples.entries[later as usize..][..1]);
        let Example { keys, slots, values, .. } = self.examples.get(soon);
        prefetch(keys);
        prefetch(slots);
        prefetch(values);
    }
}

/// Makes `all` end with the bits of `run`, unless it does, and returns where they start.
fn end_with<T: bytemuck::Pod>(all: &mut Vec<T>, run: &[T]) -> u32 {
    if !bytemuck::cast_slice::<T, u8>(all).ends_with(bytemuck::cast_slice(run)) {
        all.extend_from_slice(run);
    }
    (all.len() - run.len()) as u32
}

/// Asks for huge pages under the spare room of `keys`, if it is large. Taking the faults of small
/// pages lasts half as long as the parsing, and the first step waits for both.
#[allow(unsafe_code)]
fn prefer_huge_pages(keys: &mut Vec<u64>) {
    const HUGE_BYTES: usize = 2 << 20;
    let room = keys.spare_capacity_mut();
    let Some(room) = room.get_mut(room.as_ptr().align_offset(HUGE_BYTES)..) else { return };
    let pages = size_of_val(room) / HUGE_BYTES;
    if pages >= 4 {
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies in the vector's allocation, and this advice changes no byte of it.
        // A refusal costs speed alone.
        unsafe {
            libc::madvise(room.as_mut_ptr().cast(), pages * HUGE_BYTES, libc::MADV_HUGEPAGE);
        }
    }
}
