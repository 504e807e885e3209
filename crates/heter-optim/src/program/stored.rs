//! A program as serde sees it. What is read is checked before anything else is done with it.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{Id, Op, Program};
use crate::spec::Hyperparameter;
use crate::{Initial, Spec};

/// These bound the memory of a step, and the source that a GPU compiles.
const MAX_OPS: usize = 2048;
const MAX_SUMS: usize = 32;
const MAX_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 128;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    name: String,
    hyperparameters: Vec<Hyperparameter>,
    per_element: Vec<(String, Initial)>,
    per_row: Vec<(String, Initial)>,
    divide_by_show: bool,
    ops: Vec<Op>,
    results: Vec<Id>,
}

fn check_size(spec: &Spec, ops: &[Op]) -> Result<(), String> {
    let state = spec.per_element.iter().chain(&spec.per_row).map(|(name, _)| name);
    let names = spec.hyperparameters.iter().map(|hyper| &hyper.name).chain([&spec.name]);
    let longest = names.chain(state.clone()).map(String::len).max().unwrap_or(0);
    let sizes = [
        ("operations", ops.len(), MAX_OPS),
        ("sums", ops.iter().filter(|op| matches!(op, Op::Sum(_))).count(), MAX_SUMS),
        ("hyperparameters", spec.hyperparameters.len(), MAX_NAMES),
        ("pieces of state", state.count(), MAX_NAMES),
        ("bytes in a name", longest, MAX_NAME_BYTES),
    ];
    match sizes.into_iter().find(|(_, found, most)| found > most) {
        Some((what, found, most)) => {
            Err(format!("it has {found} {what}, above the limit of {most}"))
        }
        None => Ok(()),
    }
}

impl Program {
    /// Whether it is small enough to be stored, which a rule written in Rust need not be.
    pub(crate) fn can_be_stored(&self) -> bool {
        check_size(&self.spec, &self.ops).is_ok()
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        check_size(&self.spec, &self.ops).map_err(ser::Error::custom)?;
        let Self { spec, ops, results, .. } = self.clone();
        let Spec { name, hyperparameters, per_element, per_row, divides_by_show, .. } = spec;
        let divide_by_show = divides_by_show;
        Stored { name, hyperparameters, per_element, per_row, divide_by_show, ops, results }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { name, hyperparameters, per_element, per_row, divide_by_show, ops, results } =
            Stored::deserialize(deserializer)?;
        let divides_by_show = divide_by_show;
        let spec =
            Spec { hyperparameters, per_element, per_row, divides_by_show, ..Spec::new(name) };
        let program = check_size(&spec, &ops).and_then(|()| Self::new(&spec, &ops, &results));
        program.map_err(|reason| de::Error::custom(format!("the rule is malformed: {reason}")))
    }
}
