//! The values of one input, from JSON or from binary.

use std::fmt;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};
use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Datatype {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Fp16,
    Bf16,
    Fp32,
    Fp64,
    Bytes,
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Missing,
    Bool(bool),
    Whole(i128),
    Single(f32),
    Double(f64),
    Text(&'a str),
}

impl Datatype {
    /// The size of a value in binary. That of `BYTES` is the size of its length.
    fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Int16 | Self::Fp16 | Self::Bf16 => 2,
            Self::Uint32 | Self::Int32 | Self::Fp32 | Self::Bytes => 4,
            Self::Uint64 | Self::Int64 | Self::Fp64 => 8,
        }
    }

    /// Takes one value off the front of `rest`.
    #[inline]
    fn take<'a>(self, rest: &mut &'a [u8]) -> Result<Value<'a>, &'static str> {
        const SHORT: &str = "is cut short by binary_data_size";
        let bytes = rest.split_off(..self.bytes()).ok_or(SHORT)?;
        Ok(match self {
            Self::Bool => Value::Bool(bytes != [0]),
            Self::Uint8 => Value::Whole(read::<u8>(bytes).into()),
            Self::Uint16 => Value::Whole(read::<u16>(bytes).into()),
            Self::Uint32 => Value::Whole(read::<u32>(bytes).into()),
            Self::Uint64 => Value::Whole(read::<u64>(bytes).into()),
            Self::Int8 => Value::Whole(read::<i8>(bytes).into()),
            Self::Int16 => Value::Whole(read::<i16>(bytes).into()),
            Self::Int32 => Value::Whole(read::<i32>(bytes).into()),
            Self::Int64 => Value::Whole(read::<i64>(bytes).into()),
            Self::Fp16 => Value::Single(f16::from_bits(read(bytes)).to_f32()),
            Self::Bf16 => Value::Single(bf16::from_bits(read(bytes)).to_f32()),
            Self::Fp32 => Value::Single(read(bytes)),
            Self::Fp64 => Value::Double(read(bytes)),
            Self::Bytes => {
                let text = rest.split_off(..read::<u32>(bytes) as usize).ok_or(SHORT)?;
                Value::Text(str::from_utf8(text).map_err(|_| "is not UTF-8")?)
            }
        })
    }

    /// `value` of a JSON text as a value of this type, if it is one.
    fn admit(self, value: Value) -> Option<Value> {
        use Datatype::*;
        let bits = 8 * self.bytes();
        match (self, value) {
            (_, Value::Missing) | (Bool, Value::Bool(_)) | (Bytes, Value::Text(_)) => Some(value),
            (Uint8 | Uint16 | Uint32 | Uint64, Value::Whole(x)) => {
                (0..1 << bits).contains(&x).then_some(value)
            }
            (Int8 | Int16 | Int32 | Int64, Value::Whole(x)) => {
                (-1 << (bits - 1)..1 << (bits - 1)).contains(&x).then_some(value)
            }
            (Fp16 | Bf16 | Fp32 | Fp64, Value::Whole(x)) => self.admit(Value::Double(x as f64)),
            (Fp16 | Bf16 | Fp32, Value::Double(x)) => {
                (x as f32).is_finite().then_some(Value::Single(x as f32))
            }
            (Fp64, Value::Double(_)) => Some(value),
            _ => None,
        }
    }
}

pub(super) enum Data<'a> {
    Json(&'a RawValue),
    Binary(&'a [u8]),
}

pub(super) struct Input<'a> {
    pub(super) name: String,
    /// The number of values by its shape.
    pub(super) len: usize,
    pub(super) datatype: Datatype,
    pub(super) data: Data<'a>,
}

impl Input<'_> {
    pub(super) fn refuse(&self, cause: impl fmt::Display) -> Refusal {
        Refusal::bad(format_args!("input '{:.80}': {cause}", self.name))
    }

    /// Hands `take` each value, and never more than the shape says.
    pub(super) fn read(&self, mut take: impl FnMut(Value)) -> Result<(), Refusal> {
        let Self { len, datatype, .. } = *self;
        match self.data {
            Data::Binary(mut rest) => {
                for at in 0..len {
                    let wrong = |cause| self.refuse(format_args!("value {at} of {len} {cause}"));
                    take(datatype.take(&mut rest).map_err(wrong)?);
                }
                match rest.len() {
                    0 => Ok(()),
                    more => Err(self.refuse(format_args!(
                        "binary_data_size is {more} bytes more than a shape of [{len}] {datatype}"
                    ))),
                }
            }
            Data::Json(json) => {
                let mut list = List { datatype, len, given: 0, take };
                json.deserialize_seq(&mut list).map_err(|error| self.refuse(error))?;
                match list.given {
                    given if given == len => Ok(()),
                    given => {
                        Err(self.refuse(format_args!("{given} values for a shape of [{len}]")))
                    }
                }
            }
        }
    }
}

/// Walks JSON data, flat or nested. The parser bounds the depth.
struct List<F> {
    datatype: Datatype,
    len: usize,
    given: usize,
    take: F,
}

impl<F: FnMut(Value)> List<F> {
    fn add<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        let Self { datatype, len, given, .. } = *self;
        if given == len {
            return Err(E::custom(format_args!("more values than a shape of [{len}] has")));
        }
        let wrong = || E::custom(format_args!("value {given} is no {datatype}"));
        (self.take)(datatype.admit(value).ok_or_else(wrong)?);
        self.given += 1;
        Ok(())
    }
}

impl<'de, F: FnMut(Value)> DeserializeSeed<'de> for &mut List<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de, F: FnMut(Value)> Visitor<'de> for &mut List<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "data to be a list of {}", self.datatype)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.add(Value::Missing)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.add(Value::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.add(Value::Whole(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.add(Value::Whole(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.add(Value::Double(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.add(Value::Text(value))
    }
}
