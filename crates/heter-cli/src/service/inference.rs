//! What each model takes and gives.

use heter_data::Cells;
use heter_serve::Table;
use heter_train::Scorer;
use serde::Serialize;

use super::answer::{Output, Values};
use super::limits::Limits;
use super::refusal::Refusal;
use super::request::Request;
use super::served::Target;
use super::values::{Datatype, Input, Value};

const PREDICTION: &str = "prediction";
const KEYS: &str = "keys";
const ROWS: &str = "rows";
const FOUND: &str = "found";

/// An input or output, as the metadata lists it.
#[derive(Serialize)]
pub(super) struct Port<'a> {
    pub(super) name: &'a str,
    pub(super) datatype: &'static str,
    pub(super) shape: Vec<i64>,
}

pub(super) struct Signature<'a> {
    pub(super) inputs: Vec<Port<'a>>,
    pub(super) outputs: Vec<Port<'a>>,
}

impl<'a> Signature<'a> {
    pub(super) fn of(target: Target<'a>) -> Self {
        let list = |name, datatype| Port { name, datatype, shape: vec![-1] };
        match target {
            Target::Predictor(scorer) => Self {
                inputs: scorer.encoder().columns().iter().map(|name| list(name, "BYTES")).collect(),
                outputs: vec![list(PREDICTION, "FP32")],
            },
            Target::Table(table) => {
                let rows = Port { shape: vec![-1, table.dim() as i64], ..list(ROWS, "FP32") };
                Self { inputs: vec![list(KEYS, "INT64")], outputs: vec![rows, list(FOUND, "BOOL")] }
            }
        }
    }
}

/// Whether `request` takes a few hundred microseconds at most, if its rows are in memory. Handing it
/// to another thread and back would then be a large part of its time.
pub(super) fn is_brief(target: Target, request: &Request, body_bytes: usize) -> bool {
    let values = request.inputs.iter().map(|input| input.len).sum::<usize>();
    let is_binary = match &request.outputs[..] {
        [] => request.is_binary,
        named => named.iter().all(|&(_, is_binary)| is_binary),
    };
    match target {
        // A value may be a list, so the bytes bound the features.
        Target::Predictor(_) => values <= 256 && body_bytes <= 4 << 10,
        Target::Table(table) => values * table.dim() <= if is_binary { 1 << 17 } else { 1 << 11 },
    }
}

/// The outputs that `request` asks for, in its order.
pub(super) fn run(
    target: Target,
    request: &Request,
    limits: &Limits,
) -> Result<Vec<Output>, Refusal> {
    match target {
        Target::Predictor(scorer) => {
            let wanted = wanted(request, &[PREDICTION])?;
            let values = predict(scorer, &request.inputs)?;
            let (shape, values) = (vec![values.len()], Values::Floats(values));
            Ok(vec![Output { name: PREDICTION, shape, values, is_binary: wanted[0].1 }])
        }
        Target::Table(table) => {
            let (wanted, keys) = (wanted(request, &[ROWS, FOUND])?, keys(&request.inputs)?);
            let output = |(name, is_binary)| {
                let (shape, values) = match name {
                    ROWS => (vec![keys.len(), table.dim()], rows(table, &keys, limits)?),
                    _ => (vec![keys.len()], found(table, &keys)?),
                };
                Ok(Output { name, shape, values, is_binary })
            };
            wanted.into_iter().map(output).collect()
        }
    }
}

/// Those of `known` that `request` names, or else all, each with whether it is to be binary.
fn wanted(request: &Request, known: &[&'static str]) -> Result<Vec<(&'static str, bool)>, Refusal> {
    if request.outputs.is_empty() {
        return Ok(known.iter().map(|&name| (name, request.is_binary)).collect());
    }
    let mut wanted = Vec::new();
    for (name, is_binary) in &request.outputs {
        let Some(&name) = known.iter().find(|own| *own == name) else {
            let cause =
                format!("no output is named '{name:.80}' (there are: {})", known.join(", "));
            return Err(Refusal::bad(cause));
        };
        if wanted.iter().any(|&(earlier, _)| earlier == name) {
            return Err(Refusal::bad(format_args!("output '{name}' is asked for twice")));
        }
        wanted.push((name, *is_binary));
    }
    Ok(wanted)
}

fn predict(scorer: &Scorer, inputs: &[Input]) -> Result<Vec<f32>, Refusal> {
    let mut columns = Vec::new();
    for input in inputs {
        let mut cells = Cells::default();
        input.read(|value| match value {
            Value::Missing => cells.push(""),
            Value::Bool(value) => cells.push(value),
            Value::Whole(value) => cells.push(value),
            Value::Single(value) => cells.push_f32(value),
            Value::Double(value) => cells.push_f64(value),
            Value::Text(value) => cells.push(value),
        })?;
        columns.push((&input.name, cells));
    }
    scorer.predict(&columns).map_err(|error| match error {
        heter_train::Error::Data(cause) => Refusal::bad(cause),
        heter_train::Error::Diverged(cause) => {
            Refusal::bad(format_args!("{cause} on these values"))
        }
        error => Refusal::internal(error),
    })
}

fn keys(inputs: &[Input]) -> Result<Vec<u64>, Refusal> {
    let input = match inputs {
        [input] if input.name == KEYS => input,
        [other] => return Err(other.refuse("a table's one input is 'keys'")),
        all => {
            let cause = format_args!("a table has one input, 'keys', and not {}", all.len());
            return Err(Refusal::bad(cause));
        }
    };
    if ![Datatype::Int64, Datatype::Uint64].contains(&input.datatype) {
        return Err(input.refuse(format_args!("it takes INT64 or UINT64, not {}", input.datatype)));
    }
    let mut keys = Vec::new();
    input.read(|value| {
        // A negative number stands for the key of the same bits.
        if let Value::Whole(key) = value {
            keys.push(key as u64);
        }
    })?;
    if keys.len() == input.len { Ok(keys) } else { Err(input.refuse("null is no key")) }
}

fn rows(table: &Table, keys: &[u64], limits: &Limits) -> Result<Values, Refusal> {
    let (count, most) = (keys.len(), limits.values() / table.dim());
    if count > most {
        let cause = format_args!("{count} keys, but an answer holds {most} rows of this table");
        return Err(Refusal::too_large(cause));
    }
    let mut rows = vec![0.0; count * table.dim()];
    table.lookup(keys, &mut rows).map_err(Refusal::internal)?;
    Ok(Values::Floats(rows))
}

fn found(table: &Table, keys: &[u64]) -> Result<Values, Refusal> {
    let mut found = vec![false; keys.len()];
    table.contains(keys, &mut found).map_err(Refusal::internal)?;
    Ok(Values::Bools(found))
}
