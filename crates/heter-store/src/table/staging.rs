//! Rows in the form of a pull become records, a chunk at a time and ahead of their use.

use std::sync::mpsc::channel;
use std::thread;

use heter_table::Records;

use crate::RowLayout;
use crate::ctr::{CTR_HEAD, HEAD_FIELDS};
use crate::error::Result;
use crate::layout::field;

pub(super) struct Stager<'a> {
    pub(super) table: &'a str,
    pub(super) layout: &'a RowLayout,
}

impl Stager<'_> {
    /// All `keys` with their `values`, as one chunk.
    pub(super) fn whole(&self, keys: &[u64], values: &[f32]) -> Records {
        let mut buffer = self.buffer();
        self.fill(&mut buffer, keys, values);
        buffer
    }

    /// Hands `store` each chunk of `keys` with its `values`, in order. Neither the rows in a chunk
    /// nor the number of `buffers` is zero.
    pub(super) fn run(
        &self,
        keys: &[u64],
        values: &[f32],
        chunk_rows: usize,
        buffers: usize,
        mut store: impl FnMut(&Records) -> Result,
    ) -> Result {
        let chunk_values = chunk_rows.saturating_mul(self.layout.width());
        let mut chunks = keys.chunks(chunk_rows).zip(values.chunks(chunk_values));
        let (mut buffer, buffers) = (self.buffer(), buffers.min(chunks.len()));
        thread::scope(|scope| {
            let ((recycle, empty), (deliver, full)) = (channel(), channel());
            let ahead = chunks.clone().zip(empty);
            let fill_ahead = move || {
                for ((keys, values), mut buffer) in ahead {
                    self.fill(&mut buffer, keys, values);
                    // If `store` has failed, `recycle` is gone too, which ends the loop.
                    _ = deliver.send(buffer);
                }
            };
            let thread = thread::Builder::new().name("heter-ps-stage".into());
            if buffers > 1 && thread.spawn_scoped(scope, fill_ahead).is_ok() {
                (0..buffers).for_each(|_| _ = recycle.send(buffer.clone()));
                return full.iter().try_for_each(|own| store(&own).map(|()| _ = recycle.send(own)));
            }
            chunks.try_for_each(|(keys, values)| {
                self.fill(&mut buffer, keys, values);
                store(&buffer)
            })
        })
    }

    fn buffer(&self) -> Records {
        self.layout.records(&[&HEAD_FIELDS[..], &[field::WEIGHTS, field::HAS_VECTOR]].concat(), &[])
    }

    fn fill(&self, buffer: &mut Records, keys: &[u64], values: &[f32]) {
        let _span = span!("stage", self.table);
        buffer.resize(keys.len());
        buffer.keys_mut().copy_from_slice(keys);
        let (width, dim) = (self.layout.width(), self.layout.dim);
        for (field, words) in buffer.columns_mut() {
            let rows = words.chunks_exact_mut(field.width).zip(values.chunks_exact(width));
            if field.name == field::HAS_VECTOR {
                rows.for_each(|(to, row)| to[0] = row[CTR_HEAD..].iter().any(|&w| w != 0.0).into());
            } else {
                let start =
                    HEAD_FIELDS.iter().position(|name| *name == field.name).unwrap_or(width - dim);
                let words = |row| bytemuck::cast_slice::<f32, u32>(row);
                rows.for_each(|(to, row)| to.copy_from_slice(&words(row)[start..][..field.width]));
            }
        }
    }
}
