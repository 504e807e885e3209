//! Whole rows outside a table: the form in which they move between tiers and to and from files.

use std::sync::Arc;

/// The type of a field's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dtype {
    /// A 32-bit float.
    F32,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer, held as two words, the low one first.
    U64,
}

/// One named part of a row, such as its weights or one piece of optimizer state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The name, unique within a row.
    pub name: String,
    /// The type of the elements.
    pub dtype: Dtype,
    /// Elements per row.
    pub width: usize,
}

impl Field {
    /// A field of `width` elements per row.
    pub fn new(name: impl Into<String>, dtype: Dtype, width: usize) -> Self {
        Self { name: name.into(), dtype, width }
    }

    /// 32-bit words per row.
    pub fn words(&self) -> usize {
        self.width * if self.dtype == Dtype::U64 { 2 } else { 1 }
    }
}

/// A chunk of rows, field by field. Every field holds one entry for each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Records {
    fields: Arc<[Field]>,
    keys: Vec<u64>,
    columns: Vec<Vec<u32>>,
}

impl Records {
    /// A chunk of no rows.
    pub fn new(fields: impl Into<Arc<[Field]>>) -> Self {
        let fields = fields.into();
        Self { columns: vec![Vec::new(); fields.len()], keys: Vec::new(), fields }
    }

    /// A row of zeros for each of `keys`.
    pub fn zeroed(fields: impl Into<Arc<[Field]>>, keys: &[u64]) -> Self {
        let fields = fields.into();
        let columns = fields.iter().map(|field| vec![0; keys.len() * field.words()]).collect();
        Self { fields, keys: keys.to_vec(), columns }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Sets the number of rows, keeping the buffers. Added rows are all zeros.
    pub fn resize(&mut self, rows: usize) {
        self.keys.resize(rows, 0);
        for (column, field) in self.columns.iter_mut().zip(self.fields.iter()) {
            column.resize(rows * field.words(), 0);
        }
    }

    /// Appends the rows of `other` at `positions`.
    ///
    /// # Panics
    /// If `other` has other fields, or no row at one of the positions.
    pub fn extend_from(&mut self, other: &Records, positions: impl Iterator<Item = usize> + Clone) {
        assert_eq!(self.fields, other.fields, "records of different tables");
        self.keys.extend(positions.clone().map(|at| other.keys[at]));
        for (field, (to, from)) in self.columns.iter_mut().zip(&other.columns).enumerate() {
            let words = self.fields[field].words();
            positions.clone().for_each(|at| to.extend_from_slice(&from[at * words..][..words]));
        }
    }

    /// The fields of each row.
    pub fn fields(&self) -> &Arc<[Field]> {
        &self.fields
    }

    /// The key of each row.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// The key of each row, to be changed.
    pub fn keys_mut(&mut self) -> &mut [u64] {
        &mut self.keys
    }

    /// The words of the field called `name`, row after row.
    pub fn words(&self, name: &str) -> Option<&[u32]> {
        self.position(name).map(|field| &self.columns[field][..])
    }

    /// The words of the field called `name`, to be changed.
    pub fn words_mut(&mut self, name: &str) -> Option<&mut [u32]> {
        self.position(name).map(|field| &mut self.columns[field][..])
    }

    /// The field called `name`, read as floats.
    pub fn floats(&self, name: &str) -> Option<&[f32]> {
        self.words(name).map(bytemuck::cast_slice)
    }

    /// The field called `name`, read as floats, to be changed.
    pub fn floats_mut(&mut self, name: &str) -> Option<&mut [f32]> {
        self.words_mut(name).map(bytemuck::cast_slice_mut)
    }

    /// The field called `name`, read as 64-bit integers. There are none if there is no such field.
    pub fn wide(&self, name: &str) -> impl Iterator<Item = u64> + use<'_> {
        let pairs = self.words(name).unwrap_or_default().chunks_exact(2);
        pairs.map(|pair| u64::from(pair[0]) | u64::from(pair[1]) << 32)
    }

    /// Each field with its words.
    pub fn columns(&self) -> impl Iterator<Item = (&Field, &[u32])> {
        self.fields.iter().zip(self.columns.iter().map(Vec::as_slice))
    }

    /// Each field with its words, to be changed.
    pub fn columns_mut(&mut self) -> impl Iterator<Item = (&Field, &mut [u32])> {
        self.fields.iter().zip(self.columns.iter_mut().map(Vec::as_mut_slice))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
