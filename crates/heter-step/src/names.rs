//! The names of the tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result};

/// Each table's name and number. Clones share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    in_order: Arc<[String]>,
    numbers: Arc<BTreeMap<String, usize>>,
}

impl Names {
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let (in_order, mut numbers): (Arc<[_]>, _) =
            (names.map(str::to_owned).collect(), BTreeMap::new());
        for (number, name) in in_order.iter().enumerate() {
            if numbers.insert(name.clone(), number).is_some() {
                return Err(Error::option("table", format!("two tables are called '{name}'")));
            }
        }
        Ok(Self { in_order, numbers: numbers.into() })
    }

    /// The position of a table among the others.
    pub fn number(&self, name: &str) -> Result<usize> {
        let unknown = || Error::UnknownTable { name: name.into(), known: self.in_order.to_vec() };
        self.numbers.get(name).copied().ok_or_else(unknown)
    }

    /// The names, by position.
    pub fn in_order(&self) -> &[String] {
        &self.in_order
    }
}
