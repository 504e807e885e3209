//! Rows of one width that a GPU can reach. They lie in pages, so growth moves none.

use heter_device::{DeviceBuffer, PinnedBuffer};
use heter_kernels::internal::{Initial, InitialiseRows, MAX_STATES, PAGE_ROWS, THREADS};
use heter_kernels::internal::{Pick, Ptr, Rows, Shape};

use super::{Chosen, Queue, Result, with_slack};
use crate::Precision;
use crate::init::Initializer;

const PAGE: usize = PAGE_ROWS as usize;

/// The blocks for each multiprocessor that initialise rows whose number the host does not know. In
/// a steady step there are few, and every block takes time to start.
const UNCOUNTED_BLOCKS: usize = 2;

/// Where the pages of a column lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the GPU's memory.
    Device,
    /// In pinned host memory, from which kernels fetch just the rows that they touch.
    Pinned,
}

/// One allocation, which holds whole pages.
enum Slab {
    Device(DeviceBuffer<u32>),
    Pinned(PinnedBuffer<u32>),
}

impl Slab {
    fn new(queue: &Queue, place: Place, words: usize) -> heter_device::Result<Self> {
        match place {
            Place::Device => queue.alloc(words).map(Self::Device),
            Place::Pinned => queue.device().pinned(words).map(Self::Pinned),
        }
    }

    fn address_and_words(&self) -> (u64, usize) {
        match self {
            Self::Device(buffer) => (buffer.address(), buffer.len()),
            Self::Pinned(buffer) => (buffer.address(), buffer.len()),
        }
    }
}

/// Rows of `words` 32-bit words. A new row holds no particular value.
pub struct Column {
    words: usize,
    /// The words that a row takes, which are fewer if it keeps weights in 16 bits.
    stride: usize,
    precision: Precision,
    place: Place,
    slabs: Vec<Slab>,
    /// The address of each page, on the host and on the device.
    pages: Vec<u64>,
    list: DeviceBuffer<u64>,
}

impl Column {
    /// A column of no rows.
    pub fn new(queue: &Queue, words: usize, place: Place) -> Result<Self> {
        let list = queue.alloc(0)?;
        let (stride, precision) = (words, Precision::F32);
        Ok(Self { words, stride, precision, place, slabs: Vec::new(), pages: Vec::new(), list })
    }

    /// A column on the device, whose rows of `dim` floats are kept in `precision`.
    pub fn of_weights(queue: &Queue, dim: usize, precision: Precision) -> Result<Self> {
        let stride = (dim * precision.bytes()).div_ceil(4);
        Ok(Self { stride, precision, ..Self::new(queue, dim, Place::Device)? })
    }

    /// Words in a row.
    pub fn words(&self) -> usize {
        self.words
    }

    /// Where the pages lie.
    pub fn place(&self) -> Place {
        self.place
    }

    /// The bytes that it takes at `place`. The list of its pages lies on the device.
    pub fn bytes_at(&self, place: Place) -> usize {
        let pages = if place == self.place { self.pages.len() * PAGE * 4 * self.stride } else { 0 };
        pages + if place == Place::Device { self.list.bytes() } else { 0 }
    }

    /// The rows, as a kernel takes them. That holds until the column grows or moves.
    pub fn rows(&self) -> Rows {
        let [float16, bfloat16] =
            [Precision::F16, Precision::Bf16].map(|own| own == self.precision);
        Rows {
            address: self.list.address(),
            stride: self.stride as u32,
            paged: true,
            float16,
            bfloat16,
        }
    }

    /// Makes every row number below `rows` valid. If that fails, the column is unchanged.
    pub fn reserve(&mut self, queue: &mut Queue, rows: usize) -> Result {
        let (held, wanted) = (self.pages.len(), rows.div_ceil(PAGE));
        if wanted <= held {
            return Ok(());
        }
        let slab = with_slack(wanted - held, held / 8, |pages| {
            Slab::new(queue, self.place, pages * PAGE * self.stride)
        })?;
        self.list_pages(queue, held, std::slice::from_ref(&slab))?;
        self.slabs.push(slab);
        Ok(())
    }

    /// Frees the allocations that hold no row below `rows`.
    pub fn trim(&mut self, queue: &mut Queue, rows: usize) -> Result {
        queue.wait()?;
        while let Some(slab) = self.slabs.last() {
            let kept = self.pages.len() - slab.address_and_words().1 / (PAGE * self.stride);
            if kept * PAGE < rows {
                break;
            }
            self.pages.truncate(kept);
            self.slabs.pop();
        }
        Ok(())
    }

    /// Moves every page to `place`. If that fails, the column is unchanged.
    pub fn move_to(&mut self, queue: &mut Queue, place: Place) -> Result {
        if place == self.place {
            return Ok(());
        }
        let twin = |slab: &Slab| Slab::new(queue, place, slab.address_and_words().1);
        let mut slabs = self.slabs.iter().map(twin).collect::<heter_device::Result<Vec<_>>>()?;
        let stream = queue.stream()?;
        for pair in slabs.iter_mut().zip(&self.slabs) {
            match pair {
                (Slab::Pinned(to), Slab::Device(from)) => stream.download_async(to, 0, from)?,
                (Slab::Device(to), Slab::Pinned(from)) => stream.upload_async(&*to, from, 0)?,
                _ => unreachable!("the slabs of a column share its place"),
            }
        }
        self.list_pages(queue, 0, &slabs)?;
        // Freeing pinned memory does not wait for the kernels that use it.
        queue.wait()?;
        (self.slabs, self.place) = (slabs, place);
        Ok(())
    }

    /// Lists the first `kept` pages as before, and then those of `slabs`.
    fn list_pages(&mut self, queue: &mut Queue, kept: usize, slabs: &[Slab]) -> Result {
        let mut pages = self.pages[..kept].to_vec();
        for (address, words) in slabs.iter().map(Slab::address_and_words) {
            pages.extend((address..address + 4 * words as u64).step_by(PAGE * 4 * self.stride));
        }
        let list = queue.alloc(pages.len())?;
        queue.stream()?.upload(&list, &pages)?;
        (self.pages, self.list) = (pages, list);
        Ok(())
    }

    /// Records writing the first value of the `chosen` of `keys` to those of `rows`. The same launch
    /// fills those rows of each column of `state`, of this width or of one word, with its value.
    pub fn initialise<'a>(
        &self,
        queue: &mut Queue,
        initializer: &Initializer,
        (keys, rows, chosen): (Ptr<u64>, Ptr<u32>, Chosen),
        state: impl Iterator<Item = (&'a Self, f32)>,
    ) {
        let &Initializer { stream, bell, offset, scale } = initializer;
        let (to, len, pick) = (self.rows(), chosen.len, Pick { groups: chosen.positions, rows });
        let (shape, initial) =
            (Shape::new(self.words, &[to]), Initial { stream, offset, scale, bell });
        let (mut states, mut firsts) =
            ([Rows::UNUSED; MAX_STATES as usize], [0.0; MAX_STATES as usize]);
        for (at, (column, first)) in state.enumerate() {
            (states[at], firsts[at]) = (column.rows(), first);
        }
        let mut threads = shape.threads(len.at_most());
        if len.exact.address() != 0 {
            let blocks = UNCOUNTED_BLOCKS * queue.device().properties().multiprocessors as usize;
            threads = threads.min(blocks * THREADS as usize);
        }
        let args = InitialiseRows { keys, to, pick, initial, len, shape, states, firsts };
        // SAFETY: every column has room for the chosen rows.
        unsafe { queue.run(threads, args) };
    }
}
