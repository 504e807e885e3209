//! Lays out a pickled dictionary of NumPy arrays and plain values, in protocol 4.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pickle_machine::op;
use super::{MASTER_WEIGHTS, numpy_code};
use crate::tensor_file::FilePlan;
use crate::{Result, TensorInfo};

/// Tensors named `master_weights/NAME` go in an inner dictionary, where Paddle keeps them.
pub(crate) fn plan(tensors: &[TensorInfo], values: &BTreeMap<String, Value>) -> Result<FilePlan> {
    let mut names: std::collections::BTreeSet<_> = values.keys().collect();
    if let Some(tensor) = tensors.iter().find(|tensor| !names.insert(&tensor.name)) {
        return Err(invalid!("the tensor name '{}' is taken", tensor.name));
    }
    let plan = FilePlan { fixed: Vec::new(), slots: vec![(0, 0); tensors.len()] };
    let mut pickle = Pickle { plan, offset: 0, pending: vec![op::PROTO, 4, op::EMPTY_DICT] };
    let mut masters = Vec::new();
    for (slot, tensor) in tensors.iter().enumerate() {
        match tensor.name.split_once('/') {
            Some((MASTER_WEIGHTS, name)) => masters.push((name, slot, tensor)),
            _ => pickle.array_item(&tensor.name, slot, tensor),
        }
    }
    values.iter().for_each(|(name, value)| pickle.item(name, value));
    if !masters.is_empty() {
        if names.iter().any(|name| *name == MASTER_WEIGHTS) {
            return Err(invalid!("the name '{MASTER_WEIGHTS}' is taken by the tensors under it"));
        }
        pickle.text(MASTER_WEIGHTS).ops(&[op::EMPTY_DICT]);
        masters.into_iter().for_each(|(name, slot, tensor)| pickle.array_item(name, slot, tensor));
        pickle.ops(&[op::SETITEM]);
    }
    pickle.ops(&[op::STOP]).flush();
    Ok(pickle.plan)
}

struct Pickle {
    plan: FilePlan,
    /// Where `pending` will start in the file.
    offset: u64,
    pending: Vec<u8>,
}

impl Pickle {
    fn ops(&mut self, bytes: &[u8]) -> &mut Self {
        self.pending.extend_from_slice(bytes);
        self
    }

    fn flush(&mut self) {
        let start = self.offset;
        self.offset += self.pending.len() as u64;
        self.plan.fixed.push((start, std::mem::take(&mut self.pending)));
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.ops(&[op::BINUNICODE]).ops(&(text.len() as u32).to_le_bytes()).ops(text.as_bytes())
    }

    fn name(&mut self, module: &str, member: &str) -> &mut Self {
        self.text(module).text(member).ops(&[op::STACK_GLOBAL])
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.ops(&[op::NONE]),
            Value::Bool(value) => self.ops(&[if *value { op::NEWTRUE } else { op::NEWFALSE }]),
            Value::Number(number) => {
                match number.as_i128().map(|whole| (whole, i32::try_from(whole))) {
                    Some((_, Ok(small))) => self.ops(&[op::BININT]).ops(&small.to_le_bytes()),
                    Some((large, _)) => self.ops(&[op::LONG1, 9]).ops(&large.to_le_bytes()[..9]),
                    None => self
                        .ops(&[op::BINFLOAT])
                        .ops(&number.as_f64().unwrap_or(f64::NAN).to_be_bytes()),
                }
            }
            Value::String(text) => self.text(text),
            Value::Array(items) => self.ops(&[op::EMPTY_LIST]).marked(items).ops(&[op::APPENDS]),
            Value::Object(entries) => {
                self.ops(&[op::EMPTY_DICT]);
                entries.iter().for_each(|(name, value)| self.item(name, value));
                self
            }
        }
    }

    fn marked(&mut self, items: &[Value]) -> &mut Self {
        items.iter().fold(self.ops(&[op::MARK]), Self::value)
    }

    /// A tuple of the items of a JSON array.
    fn tuple(&mut self, items: Value) -> &mut Self {
        self.marked(items.as_array().map_or(&[], Vec::as_slice)).ops(&[op::TUPLE])
    }

    fn item(&mut self, name: &str, value: &Value) {
        self.text(name).value(value).ops(&[op::SETITEM]);
    }

    /// What `ndarray.__reduce__` gives: an empty array, and the state that fills it.
    fn array_item(&mut self, name: &str, slot: usize, tensor: &TensorInfo) {
        self.text(name).name("numpy.core.multiarray", "_reconstruct");
        self.name("numpy", "ndarray").tuple(json!([0]));
        self.ops(&[op::SHORT_BINBYTES, 1, b'b', op::TUPLE3, op::REDUCE]);

        self.marked(&[json!(1)]).tuple(json!(tensor.shape));
        let order = if tensor.element_type.bytes() == 1 { "|" } else { "<" };
        self.name("numpy", "dtype").tuple(json!([numpy_code(tensor.element_type), false, true]));
        self.ops(&[op::REDUCE]).tuple(json!([3, order, null, null, null, -1, -1, 0]));
        self.ops(&[op::BUILD]);
        self.ops(&[op::NEWFALSE, op::BINBYTES8]).ops(&tensor.bytes().to_le_bytes()).flush();

        self.plan.slots[slot] = (self.offset, tensor.bytes());
        self.offset += tensor.bytes();
        self.ops(&[op::TUPLE, op::BUILD, op::SETITEM]);
    }
}
