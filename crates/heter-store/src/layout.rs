//! What a row consists of: the one definition that every tier of a table follows.

use std::sync::Arc;

use heter_optim::Optimizer;
use heter_table::internal::{Initializer, check_dim, check_room};
use heter_table::{Dtype, Field, Precision, Records};

use crate::ctr::CTR_HEAD;
use crate::error::{Error, Result};
use crate::{Ctr, Eviction, TableConfig};

/// The names of a row's fields. State is `state.<name>`, and a scalar's `scalar.state.<name>`.
pub mod field {
    /// The vector.
    pub const WEIGHTS: &str = "weights";
    /// The tick of the last pull, push or assignment.
    pub const TICK: &str = "usage.tick";
    /// The step of the last push, or of the row's creation.
    pub const STEP: &str = "usage.step";
    /// The number of pushes, as of the last. Under LFU it is halved from time to time.
    pub const COUNT: &str = "usage.count";
    /// The day of the last push, or of the row's creation.
    pub const DAY: &str = "usage.day";
    /// The decayed sum of shows.
    pub const SHOW: &str = "ctr.show";
    /// The decayed sum of clicks.
    pub const CLICK: &str = "ctr.click";
    /// The score gained since the row was last saved for serving.
    pub const DELTA_SCORE: &str = "ctr.delta_score";
    /// The slot that last pushed the key, or −1.
    pub const SLOT: &str = "ctr.slot";
    /// 1 if the vector exists. If 0, the vector and its state read as zeros.
    pub const HAS_VECTOR: &str = "ctr.has_vector";
    /// What comes before the names of the scalar's weight and state.
    pub const SCALAR: &str = "scalar.";
    /// The scalar weight.
    pub const SCALAR_WEIGHTS: &str = "scalar.weights";
}

/// Whether a field holds the state of an optimizer or the counts of a CTR row, and so means nothing
/// under another rule.
pub fn is_state(name: &str) -> bool {
    name != field::WEIGHTS && !name.starts_with("usage.")
}

/// The checked shape and arithmetic of a table's rows.
#[derive(Clone, Debug)]
pub struct RowLayout {
    /// Floats in the vector.
    pub dim: usize,
    /// The type of its weights.
    pub precision: Precision,
    /// The vector's first value. A scalar weight starts at zero.
    pub initializer: Initializer,
    /// The vector's rule.
    pub optimizer: Optimizer,
    /// For CTR rows, their settings and the scalar's rule.
    pub ctr: Option<(Ctr, Optimizer)>,
    /// The norm to which a row's summed gradient is clipped.
    pub clip: Option<f32>,
    /// Whether rows keep the `usage` fields.
    pub usage: bool,
    /// Every field of a row.
    pub fields: Arc<[Field]>,
}

impl RowLayout {
    /// Checks `config`, and binds it to `seed`.
    pub fn new(config: &TableConfig, seed: u64) -> Result<Self> {
        check(config)?;
        let TableConfig { dim, ref optimizer, ref options, .. } = *config;
        let scalar = config.scalar_optimizer.as_ref().unwrap_or(optimizer);
        let divides = options.ctr.and_then(|ctr| ctr.divide_by_show);
        let evicts = options.limit.is_some_and(|(_, eviction)| eviction != Eviction::Refuse);
        let usage = evicts || options.expiry.is_some() || options.ctr.is_some();
        let initializer = Initializer::new(options.init, seed, &config.name)?;
        if initializer.largest() > options.dtype.largest() {
            return Err(Error::option("init", format!("{} cannot hold its values", options.dtype)));
        }

        let one = |name, dtype| Field::new(name, dtype, 1);
        let mut fields = vec![Field::new(field::WEIGHTS, Dtype::F32, dim)];
        fields.extend(optimizer.state_fields("", dim));
        if options.ctr.is_some() {
            let floats = [field::SHOW, field::CLICK, field::DELTA_SCORE, field::SCALAR_WEIGHTS];
            fields.extend(floats.map(|name| one(name, Dtype::F32)));
            fields.extend(scalar.state_fields(field::SCALAR, 1));
            fields.extend([one(field::SLOT, Dtype::I32), one(field::HAS_VECTOR, Dtype::U32)]);
        }
        if usage {
            fields.extend([field::TICK, field::STEP].map(|name| one(name, Dtype::U64)));
            fields.extend([field::COUNT, field::DAY].map(|name| one(name, Dtype::U32)));
        }
        Ok(Self {
            dim,
            precision: options.dtype,
            initializer,
            optimizer: optimizer.dividing_by_show(divides),
            ctr: options.ctr.map(|ctr| (ctr, scalar.dividing_by_show(divides))),
            clip: options.clip,
            usage,
            fields: fields.into(),
        })
    }

    /// Floats that a pull gives and a push takes for each key.
    pub fn width(&self) -> usize {
        self.dim + if self.ctr.is_some() { CTR_HEAD } else { 0 }
    }

    /// The type in which a tier keeps the words of `field`.
    pub(crate) fn precision_of(&self, field: &Field) -> Precision {
        if field.name == field::WEIGHTS { self.precision } else { Precision::F32 }
    }

    /// The size of a whole row with its key, as a tier keeps it.
    pub(crate) fn stored_bytes(&self) -> usize {
        self.row_bytes() - self.dim * (size_of::<f32>() - self.precision.bytes())
    }

    /// Checks that the weights of `records`, if it has any, are within the range of their type.
    pub(crate) fn check_range(&self, records: &Records) -> Result {
        let weights = records.floats(field::WEIGHTS).filter(|_| self.precision != Precision::F32);
        Ok(self.precision.check(records.keys(), weights.unwrap_or_default(), self.dim)?)
    }

    /// The size of a whole row with its key, as a record.
    pub fn row_bytes(&self) -> usize {
        size_of::<u64>() + 4 * self.fields.iter().map(Field::words).sum::<usize>()
    }

    /// Checks that memory would hold this many whole `rows` as records.
    pub fn check_room_for(&self, rows: usize) -> Result {
        Ok(check_room(rows.saturating_mul(self.row_bytes()))?)
    }

    /// Zeroed records for `keys`, with those of the row's fields that `names` lists.
    pub fn records(&self, names: &[&str], keys: &[u64]) -> Records {
        let fields = self.fields.iter().filter(|field| names.contains(&&*field.name));
        Records::zeroed(fields.cloned().collect::<Vec<_>>(), keys)
    }

    /// Checks that `records` holds fields of this row, and of each rule's state all or none.
    pub fn check_fields(&self, records: &Records) -> Result {
        let refuse =
            |field: &Field, reason| Err(Error::Field { field: field.name.clone(), reason });
        for field in records.fields().iter() {
            match self.fields.iter().find(|own| own.name == field.name) {
                Some(own) if own == field => {}
                Some(own) => {
                    let (found, own) = ((field.width, field.dtype), (own.width, own.dtype));
                    return refuse(
                        field,
                        format!("has width and type {found:?}, expected {own:?}"),
                    );
                }
                None => return refuse(field, "is not part of this table's rows".into()),
            }
        }
        let of_vector =
            |field: &&Field| field.name == field::WEIGHTS || field.name.starts_with("state.");
        if self.ctr.is_some()
            && records.words(field::HAS_VECTOR).is_none()
            && let Some(field) = records.fields().iter().find(of_vector)
        {
            return refuse(field, format!("needs '{}' beside it", field::HAS_VECTOR));
        }
        for prefix in ["state.", "scalar.state."] {
            let mut state = self.fields.iter().filter(|field| field.name.starts_with(prefix));
            let is_given = |field: &&Field| records.fields().contains(field);
            if state.clone().any(|field| is_given(&field))
                && let Some(absent) = state.find(|field| !is_given(field))
            {
                return refuse(absent, "is missing: a rule's state comes whole".into());
            }
        }
        Ok(())
    }
}

fn check(config: &TableConfig) -> Result {
    check_dim(config.dim)?;
    config.optimizer.validate()?;
    config.scalar_optimizer.as_ref().map_or(Ok(()), Optimizer::validate)?;
    let options = &config.options;
    options.ctr.as_ref().map_or(Ok(()), Ctr::check)?;
    let by_score = matches!(options.limit, Some((_, Eviction::Score)));
    let plain = options.ctr.is_none();
    let faults = [
        (config.name.is_empty(), "name", "a table needs one"),
        (plain && config.scalar_optimizer.is_some(), "scalar_optimizer", "it needs CTR rows"),
        (plain && by_score, "limit", "eviction by score needs CTR rows"),
        (options.evict_at_once == Some(0), "evict_at_once", "it must be at least 1"),
        (
            options.evict_at_once.is_some() && options.limit.is_none(),
            "evict_at_once",
            "it needs a limit",
        ),
        (
            config.tiers.spill_dir.is_some() && config.tiers.memory_bytes.is_none(),
            "spill_dir",
            "it needs memory_bytes",
        ),
        (options.admit_after == Some(0), "admit_after", "it must be at least 1"),
        (options.max_waiting == Some(0), "max_waiting", "it must be at least 1"),
        (
            options.max_waiting.is_some() && options.admit_after.is_none(),
            "max_waiting",
            "it needs admit_after",
        ),
        (
            options.clip.is_some_and(|x| !x.is_finite() || x <= 0.0),
            "clip",
            "it must be finite and above 0",
        ),
    ];
    let fault = faults.into_iter().find(|(is_fault, ..)| *is_fault);
    fault.map_or(Ok(()), |(_, option, reason)| Err(Error::option(option, reason)))
}
