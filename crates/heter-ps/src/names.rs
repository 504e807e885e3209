//! The names of a server's tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result};

/// Each table's name and number. Clones share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Names {
    in_order: Arc<[String]>,
    numbers: Arc<BTreeMap<String, usize>>,
}

impl Names {
    pub(crate) fn number(&self, name: &str) -> Result<usize> {
        let unknown = || Error::UnknownTable { name: name.into(), known: self.in_order.to_vec() };
        self.numbers.get(name).copied().ok_or_else(unknown)
    }

    pub(crate) fn in_order(&self) -> &[String] {
        &self.in_order
    }
}

impl FromIterator<String> for Names {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        let in_order: Arc<[String]> = names.into_iter().collect();
        Self { numbers: Arc::new(in_order.iter().cloned().zip(0..).collect()), in_order }
    }
}
