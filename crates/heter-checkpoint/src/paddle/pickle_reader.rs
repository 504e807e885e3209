//! Finds the arrays and the plain values in a pickled dictionary.

use serde_json::Value;

use super::numpy_code;
use super::pickle_machine::{self, Id, Name, Node};
use crate::header::PlacedTensor;
use crate::json::Metadata;
use crate::open_file::OpenFile;
use crate::{ElementType, Result, TensorInfo};

/// Paddle's table of its own names for the keys, which says nothing about the tensors.
const NAME_TABLE: &str = "StructuredToParameterName@@";
const MAX_DEPTH: usize = 32;
/// NumPy's limit.
const MAX_AXES: usize = 64;
/// A graph that shares or contains itself unfolds to far more than its file. This bounds the bytes.
const UNFOLD_BUDGET: usize = 64 << 20;
/// Tied weights may be one array under several names, and each name gets a copy.
const MAX_SHARING: u64 = 16;

/// The arrays of the dictionary in `file`, in order, and its other entries.
///
/// An array in an inner dictionary is named `outer/inner`.
pub(crate) fn list(file: &OpenFile) -> Result<(Vec<PlacedTensor>, Metadata)> {
    let (nodes, root) = pickle_machine::parse(file)?;
    let mut graph = Graph { nodes: &nodes, budget: UNFOLD_BUDGET };
    let (arrays, values) = graph.list(root).map_err(|reason| malformed!(&file.path, "{reason}"))?;
    let bytes = arrays.iter().fold(0, |sum, array| array.info.bytes().saturating_add(sum));
    if bytes / MAX_SHARING > file.bytes {
        let OpenFile { path, bytes: size, .. } = file;
        return Err(malformed!(path, "its tensors unfold to {bytes} bytes, in a file of {size}"));
    }
    Ok((arrays, values))
}

struct Graph<'a> {
    nodes: &'a [Node],
    budget: usize,
}

impl<'a> Graph<'a> {
    fn list(&mut self, root: Id) -> Result<(Vec<PlacedTensor>, Metadata), String> {
        let (mut arrays, mut values) = (Vec::new(), Metadata::default());
        for (name, id) in self.entries(root)? {
            let is_dict = matches!(self.nodes[id], Node::Dict(_));
            let inner = if is_dict { self.entries(id)? } else { Vec::new() };
            if self.is_call(id) {
                arrays.push(self.array(name.into(), id)?);
            } else if inner.iter().any(|&(_, id)| self.is_call(id)) {
                for (inner, id) in inner {
                    arrays.push(self.array(format!("{name}/{inner}"), id)?);
                }
            } else if name != NAME_TABLE {
                let value =
                    self.value(id, 0).map_err(|reason| format!("entry '{name}': {reason}"))?;
                values.0.insert(name.into(), value);
            }
        }
        Ok((arrays, values))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.budget.checked_sub(size_of::<Value>() + bytes);
        self.budget = left.ok_or("it unfolds to too much data")?;
        Ok(())
    }

    fn is_call(&self, id: Id) -> bool {
        matches!(self.nodes[id], Node::Call { .. })
    }

    fn entries(&mut self, id: Id) -> Result<Vec<(&'a str, Id)>, String> {
        let nodes = self.nodes;
        let Node::Dict(items) = &nodes[id] else {
            return Err("the pickle does not hold a dictionary".into());
        };
        let entry = |pair: &[Id]| match &nodes[pair[0]] {
            Node::Text(name) => self.spend(name.len()).map(|()| (name.as_str(), pair[1])),
            _ => Err("a dictionary's key is not text".into()),
        };
        items.chunks_exact(2).map(entry).collect()
    }

    /// The members of a sequence of exactly `N`.
    fn members<const N: usize>(&self, id: Id) -> Option<[Id; N]> {
        let Node::List(members) = &self.nodes[id] else { return None };
        members[..].try_into().ok()
    }

    fn array(&mut self, name: String, id: Id) -> Result<PlacedTensor, String> {
        self.spend(name.len())?;
        let fault = |reason| format!("tensor '{name}' {reason}");
        let [shape, dtype, fortran, data] =
            self.array_state(id).ok_or_else(|| fault("is not a NumPy array"))?;
        let element =
            self.element(dtype).ok_or_else(|| fault("is not of little-endian numbers"))?;
        let shape = self.shape(shape).ok_or_else(|| fault("has an impossible shape"))?;
        if !matches!(self.nodes[fortran], Node::Bool(false)) {
            return Err(fault("is column-major; save it through numpy.ascontiguousarray"));
        }
        match self.nodes[data] {
            Node::Bytes { offset, len }
                if element.bytes_of(&shape).map(|bytes| bytes as u64) == Some(len) =>
            {
                Ok(PlacedTensor { info: TensorInfo::new(name, element, &shape), offset })
            }
            _ => Err(fault("does not have the bytes that its shape claims")),
        }
    }

    fn array_state(&self, mut id: Id) -> Option<[Id; 4]> {
        if let Node::Call { name: Name::Tuple, arguments, .. } = self.nodes[id] {
            let [pair] = self.members(arguments)?;
            [_, id] = self.members(pair)?;
        }
        let Node::Call { name: Name::Reconstruct, state, .. } = self.nodes[id] else { return None };
        let [_version, rest @ ..] = self.members::<5>(state?)?;
        Some(rest)
    }

    fn element(&self, dtype: Id) -> Option<ElementType> {
        let Node::Call { name: Name::Dtype, arguments, state } = self.nodes[dtype] else {
            return None;
        };
        let ([code, _, _], [_, order, ..]) = (self.members(arguments)?, self.members::<8>(state?)?);
        let (Node::Text(code), Node::Text(order)) = (&self.nodes[code], &self.nodes[order]) else {
            return None;
        };
        let element = ElementType::ALL.into_iter().find(|&element| numpy_code(element) == *code);
        element.filter(|_| order == "<" || order == "|")
    }

    fn shape(&self, id: Id) -> Option<Vec<usize>> {
        let Node::List(axes) = &self.nodes[id] else { return None };
        let axis =
            |&id: &Id| if let Node::Int(len) = self.nodes[id] { len.try_into().ok() } else { None };
        (axes.len() <= MAX_AXES).then(|| axes.iter().map(axis).collect())?
    }

    fn value(&mut self, id: Id, depth: usize) -> Result<Value, String> {
        let node = &self.nodes[id];
        self.spend(if let Node::Text(text) = node { text.len() } else { 0 })?;
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply".into());
        }
        Ok(match node {
            Node::None => Value::Null,
            Node::Bool(value) => (*value).into(),
            Node::Int(value) => {
                serde_json::Number::from_i128(*value).ok_or("an integer is too large")?.into()
            }
            Node::Float(value) => serde_json::Number::from_f64(*value)
                .ok_or(format!("it holds {value}, which JSON cannot"))?
                .into(),
            Node::Text(text) => text.as_str().into(),
            Node::List(items) => {
                items.iter().map(|&id| self.value(id, depth + 1)).collect::<Result<_, _>>()?
            }
            Node::Dict(_) => {
                let entries = self.entries(id)?.into_iter();
                entries
                    .map(|(name, id)| Ok((name, self.value(id, depth + 1)?)))
                    .collect::<Result<_, String>>()?
            }
            Node::Bytes { .. } | Node::Name(_) | Node::Call { .. } => {
                return Err("it is not plain data".into());
            }
        })
    }
}
