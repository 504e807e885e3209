//! The configuration of a [`Dense`].

use std::collections::HashSet;

use heter_checkpoint::OPTIMIZER_PREFIX;
use heter_comm::Group;
use heter_optim::Optimizer;

use crate::dense::HostUnit;
use crate::layout::{Slot, UnitLayout};
use crate::{Dense, Error, Strategy};

const OPERATION: &str = "the dense parameters";

/// Collects the parameters and options of a [`Dense`].
#[must_use]
pub struct Builder {
    optimizer: Optimizer,
    strategy: Strategy,
    group: Group,
    /// Each unit's parameters and their values. It is never empty.
    units: Vec<(Vec<Slot>, Vec<f32>)>,
}

impl Builder {
    pub(crate) fn new(optimizer: Optimizer) -> Self {
        let units = vec![Default::default()];
        Self { optimizer, strategy: Strategy::default(), group: Group::alone(), units }
    }

    /// What is split among the ranks. By default nothing is.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// The ranks that train these parameters together. By default there is one.
    pub fn group(self, group: Group) -> Self {
        Self { group, ..self }
    }

    /// Appends a parameter to the current unit. All ranks start from the first rank's `values`.
    pub fn parameter(mut self, name: impl Into<String>, shape: &[usize], values: &[f32]) -> Self {
        let last = self.units.len() - 1;
        let (parameters, flat) = &mut self.units[last];
        let range = flat.len()..flat.len() + values.len();
        parameters.push(Slot { name: name.into(), shape: shape.to_vec(), range });
        flat.extend_from_slice(values);
        self
    }

    /// Starts the next [`Unit`](crate::Unit).
    pub fn next_unit(mut self) -> Self {
        self.units.push(Default::default());
        self
    }

    /// Builds it; a collective.
    ///
    /// # Errors
    /// If a name repeats or starts with `optimizer.`, values are not finite or do not fill their
    /// shape, or the ranks' configurations differ.
    pub fn build(self) -> Result<Dense, Error> {
        self.group.check_same(OPERATION, &self.describe())?;
        self.validate()?;
        let Self { optimizer, strategy, group, units } = self;
        let sharding = strategy.sharding(&group);
        let units = units.into_iter().map(|(parameters, values)| {
            let values = group.broadcast(OPERATION, 0, &values)?;
            let is_bad = |slot: &&Slot| !values[slot.range.clone()].iter().all(|x| x.is_finite());
            if let Some(Slot { name, .. }) = parameters.iter().find(is_bad) {
                return Err(Error::Invalid(format!("'{name}' has a non-finite value")));
            }
            let mut unit =
                HostUnit::new(UnitLayout::new(parameters, &sharding.shards), &sharding, &optimizer);
            unit.set_weights(&sharding, &values);
            Ok(unit)
        });
        let units = units.collect::<Result<_, Error>>()?;
        Ok(Dense { optimizer, strategy, group, sharding, units, gathered: None })
    }

    /// Everything that `validate` reads, so that it fails on all ranks or on none.
    fn describe(&self) -> String {
        let mut text =
            format!("{}\n{:?}\n{}", self.strategy, self.optimizer, self.group.topology());
        for (unit, (parameters, _)) in self.units.iter().enumerate() {
            text += &format!("\nunit {unit}");
            text.extend(parameters.iter().map(|parameter| format!("\n{parameter:?}")));
        }
        text
    }

    fn validate(&self) -> Result<(), Error> {
        self.optimizer.validate()?;
        if self.strategy == Strategy::Hybrid && self.group.size() != self.group.topology().ranks() {
            return Err(Error::Invalid("hybrid sharding needs the group of the whole job".into()));
        }
        let mut names = HashSet::new();
        for Slot { name, shape, range } in self.units.iter().flat_map(|unit| &unit.0) {
            let len = range.len();
            let reason = if !names.insert(name) {
                format!("two parameters are called '{name}'")
            } else if name.starts_with(OPTIMIZER_PREFIX) {
                format!(
                    "a parameter cannot be called '{name}': an export takes it for optimizer state"
                )
            } else if shape.iter().copied().try_fold(1, usize::checked_mul) != Some(len) {
                format!("'{name}' has {len} values, which do not fill {shape:?}")
            } else {
                continue;
            };
            return Err(Error::Invalid(reason));
        }
        Ok(())
    }
}
