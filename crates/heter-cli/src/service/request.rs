//! The JSON of an inference request, and the place of each input's values.
//!
//! Values stay in the body until they are used. Nothing is allocated by a size that a request claims.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::limits::Limits;
use super::refusal::Refusal;
use super::values::{Data, Datatype, Input};

const MAX_ID_BYTES: usize = 1024;

/// A request whose inputs have a known type and a shape within the limits.
pub(super) struct Request<'a> {
    pub(super) id: Option<String>,
    pub(super) inputs: Vec<Input<'a>>,
    /// The outputs that it names, each with whether it is to be binary. None means all.
    pub(super) outputs: Vec<(String, bool)>,
    pub(super) is_binary: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with inputs")]
struct Header<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: AtMost<InputHeader<'a>, { heter_data::MAX_VALUES }>,
    outputs: Option<AtMost<OutputHeader, 16>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an input with a name, a shape, a datatype and data")]
struct InputHeader<'a> {
    name: String,
    shape: AtMost<usize, 8>,
    datatype: Datatype,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an output with a name")]
struct OutputHeader {
    name: String,
    parameters: Option<Parameters>,
}

/// Those of a request, an input or an output. The protocol lets a client add any others.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    shared_memory_region: Option<de::IgnoredAny>,
    classification: Option<de::IgnoredAny>,
}

impl Parameters {
    /// Refuses the extensions that would change what an answer means.
    fn checked(given: Option<Self>) -> Result<Self, Refusal> {
        match given.unwrap_or_default() {
            own @ Self { shared_memory_region: None, classification: None, .. } => Ok(own),
            _ => Err(Refusal::bad("shared memory and classification are not supported")),
        }
    }
}

/// A list that is refused at its item `MOST + 1`.
struct AtMost<T, const MOST: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for AtMost<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Items<T, const MOST: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for Items<T, MOST> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = list.next_element()? {
                    if items.len() == MOST {
                        return Err(de::Error::custom(format_args!("over {MOST} items in a list")));
                    }
                    items.push(item);
                }
                Ok(items)
            }
        }
        from.deserialize_seq(Items::<T, MOST>(PhantomData)).map(Self)
    }
}

/// `json_bytes` is the length of the JSON, if binary tensors follow it.
pub(super) fn parse<'a>(
    body: &'a [u8],
    json_bytes: Option<usize>,
    limits: &Limits,
) -> Result<Request<'a>, Refusal> {
    let json_bytes = json_bytes.unwrap_or(body.len());
    let (json, mut binary) = body.split_at_checked(json_bytes).ok_or_else(|| {
        let (header, len) = ("Inference-Header-Content-Length", body.len());
        Refusal::bad(format_args!("{header} is {json_bytes}, but the body has {len} bytes"))
    })?;
    let header: Header = serde_json::from_slice(json)
        .map_err(|error| Refusal::bad(format_args!("the request's JSON: {error}")))?;
    if header.id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
        return Err(Refusal::bad(format_args!("the id is over {MAX_ID_BYTES} bytes")));
    }
    let inputs = header.inputs.0.into_iter().map(|input| place(input, &mut binary));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    if !binary.is_empty() {
        let len = binary.len();
        return Err(Refusal::bad(format_args!("{len} bytes at the body's end belong to no input")));
    }
    let values = inputs.iter().fold(0, |sum: usize, input| sum.saturating_add(input.len));
    if values > limits.values() {
        let most = limits.values();
        return Err(Refusal::too_large(format_args!(
            "the shapes have {values} values, over {most}"
        )));
    }
    let is_binary = Parameters::checked(header.parameters)?.binary_data_output.unwrap_or(false);
    let output = |OutputHeader { name, parameters }| {
        Ok((name, Parameters::checked(parameters)?.binary_data.unwrap_or(is_binary)))
    };
    let outputs = header.outputs.into_iter().flat_map(|all| all.0).map(output);
    Ok(Request { id: header.id, inputs, outputs: outputs.collect::<Result<_, _>>()?, is_binary })
}

/// Finds the values of `input` in its JSON, or takes them off the front of `binary`.
fn place<'a>(input: InputHeader<'a>, binary: &mut &'a [u8]) -> Result<Input<'a>, Refusal> {
    let InputHeader { name, shape: AtMost(shape), datatype, parameters, data } = input;
    let refuse = |cause: fmt::Arguments| Refusal::bad(format_args!("input '{name:.80}': {cause}"));
    let ([len] | [len, 1]) = shape[..] else {
        return Err(refuse(format_args!("the shape must be [N], not {shape:?}")));
    };
    let data = match (data, Parameters::checked(parameters)?.binary_data_size) {
        (Some(json), None) => Data::Json(json),
        (None, Some(bytes)) => {
            let left = binary.len();
            Data::Binary(binary.split_off(..bytes).ok_or_else(|| {
                refuse(format_args!(
                    "binary_data_size is {bytes}, but {left} bytes are left after the \
                     Inference-Header-Content-Length bytes of JSON"
                ))
            })?)
        }
        _ => return Err(refuse(format_args!("it needs either data or a binary_data_size"))),
    };
    Ok(Input { name, len, datatype, data })
}
