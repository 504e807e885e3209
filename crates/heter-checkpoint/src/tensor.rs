//! Dense tensors in host memory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::reserve;
use crate::{Error, Result};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ElementType {
    /// One byte, 0 or 1.
    Bool,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `u16`.
    U16,
    /// `i16`.
    I16,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `f32`. Paddle's files store it as, and give it back as, `U16`.
    BF16,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// `f32`.
    F32,
    /// `u64`.
    U64,
    /// `i64`.
    I64,
    /// `f64`.
    F64,
}

impl ElementType {
    pub(crate) const ALL: [Self; 13] = {
        use ElementType::*;
        [Bool, U8, I8, U16, I16, F16, BF16, U32, I32, F32, U64, I64, F64]
    };

    /// The type that safetensors calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|element| element.to_string() == name)
    }

    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The size of a tensor of this shape, unless a part of the shape is too large to address.
    pub(crate) fn bytes_of(self, shape: &[usize]) -> Option<usize> {
        let full =
            shape.iter().try_fold(self.bytes(), |all, &axis| all.checked_mul(axis.max(1)))?;
        Some(if shape.contains(&0) { 0 } else { full })
    }
}

/// The name that safetensors uses.
impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// A Rust number that a [`Tensor`] can hold.
pub trait Element: sealed::Sealed {
    /// Its name in a file.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($number:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $number {}
        impl Element for $number {
            const TYPE: ElementType = ElementType::$name;
        }
    )*};
}
elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, f32 => F32);
elements!(u64 => U64, i64 => I64, f64 => F64);

/// A row-major array of numbers. Two are equal if their bits are.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    element: ElementType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    /// A copy of `values`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if they do not fill the shape exactly.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut bytes = Vec::new();
        reserve(&mut bytes, size_of_val(values))?;
        bytes.extend_from_slice(bytemuck::cast_slice(values));
        Self::from_bytes(T::TYPE, shape, bytes)
    }

    /// A tensor of little-endian `bytes`, which serves for types that Rust lacks.
    ///
    /// # Errors
    /// [`Error::Invalid`] if they do not fill the shape exactly.
    pub fn from_bytes(element: ElementType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        if element.bytes_of(shape) != Some(bytes.len()) {
            let found = bytes.len() as f64 / element.bytes() as f64;
            return Err(invalid!("{found} values do not make a tensor of shape {shape:?}"));
        }
        Ok(Self { element, shape: shape.to_vec(), bytes })
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy of the elements.
    ///
    /// # Errors
    /// [`Error::Invalid`] if they are of another type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.element != T::TYPE {
            return Err(invalid!("the tensor holds {}, not {}", self.element, T::TYPE));
        }
        let (elements, mut values) = (self.bytes.chunks_exact(size_of::<T>()), Vec::new());
        reserve(&mut values, elements.len())?;
        values.extend(elements.map(bytemuck::pod_read_unaligned::<T>));
        Ok(values)
    }

    /// Joins pieces, at least one, along an axis that they have.
    pub(crate) fn concatenate(pieces: &[Self], axis: usize) -> Result<Self> {
        let infos: Vec<_> = pieces.iter().map(|piece| TensorInfo::of("", piece)).collect();
        let whole = TensorInfo::concatenate(&infos, axis).map_err(Error::Invalid)?;
        let runs = if whole.bytes() == 0 { 0 } else { whole.shape[..axis].iter().product() };
        let mut bytes = Vec::new();
        reserve(&mut bytes, whole.bytes() as usize)?;
        for run in 0..runs {
            for piece in pieces {
                let len = piece.bytes.len() / runs;
                bytes.extend_from_slice(&piece.bytes[run * len..][..len]);
            }
        }
        Self::from_bytes(whole.element_type, &whole.shape, bytes)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {:?})", self.element, self.shape)
    }
}

/// A tensor's name, type and shape, without its values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name.
    pub name: String,
    /// The type of the elements.
    pub element_type: ElementType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    pub(crate) fn new(name: impl Into<String>, element_type: ElementType, shape: &[usize]) -> Self {
        Self { name: name.into(), element_type, shape: shape.to_vec() }
    }

    pub(crate) fn of(name: &str, tensor: &Tensor) -> Self {
        Self::new(name, tensor.element, &tensor.shape)
    }

    /// What [`Tensor::concatenate`] makes of such pieces.
    pub(crate) fn concatenate(pieces: &[Self], axis: usize) -> Result<Self, String> {
        let mut whole = pieces[0].clone();
        for Self { element_type, shape, .. } in &pieces[1..] {
            let first = &pieces[0].shape;
            let fits = (*element_type, shape.len()) == (whole.element_type, first.len())
                && (0..first.len()).all(|other| other == axis || shape[other] == first[other]);
            if !fits {
                return Err(format!(
                    "pieces of {first:?} and {shape:?} do not join along axis {axis}"
                ));
            }
            whole.shape[axis] = whole.shape[axis].saturating_add(shape[axis]);
        }
        match whole.element_type.bytes_of(&whole.shape) {
            Some(_) => Ok(whole),
            None => Err(format!("the shape {:?} is too large", whole.shape)),
        }
    }

    /// The size of the values. No file is as large as an overflowing shape claims.
    pub(crate) fn bytes(&self) -> u64 {
        self.element_type.bytes_of(&self.shape).map_or(u64::MAX, |bytes| bytes as u64)
    }
}
