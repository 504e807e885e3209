//! One line of a saved sparse table.

use std::fmt::{self, Write};
use std::str::{FromStr, SplitAsciiWhitespace};

use crate::{Error, Result};

const MAX_DIM: usize = 1 << 16;

/// The order of the columns, which depends on the accessor that Paddle ran with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `CtrCommonAccessor`, of the CPU server. The file does not say how wide a vector is.
    Common,
    /// `CtrDymfAccessor`, of the GPU server. Each row states the width of its vector.
    Dymf,
}

/// Parses `common` or `dymf`.
impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "common" => Ok(Self::Common),
            "dymf" => Ok(Self::Dymf),
            _ => Err(invalid!("unknown layout '{name}' (expected common or dymf)")),
        }
    }
}

/// The optimizer whose state a table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// No state.
    Naive,
    /// One accumulator.
    Adagrad,
    /// An accumulator for each weight.
    StdAdagrad,
    /// Both moments for each weight, then both β powers.
    Adam,
    /// Both moments and both β powers, once.
    SharedAdam,
}

impl Rule {
    const ALL: [Self; 5] =
        [Self::Naive, Self::Adagrad, Self::StdAdagrad, Self::Adam, Self::SharedAdam];

    /// The name of the optimizer that follows this rule, such as `paddle-std-adagrad`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Naive => "paddle-naive",
            Self::Adagrad => "paddle-adagrad",
            Self::StdAdagrad => "paddle-std-adagrad",
            Self::Adam => "paddle-adam",
            Self::SharedAdam => "paddle-shared-adam",
        }
    }

    fn state_width(self, weights: usize) -> usize {
        match self {
            Self::Naive => 0,
            Self::Adagrad => 1,
            Self::StdAdagrad => weights,
            Self::Adam => 2 * weights + 2,
            Self::SharedAdam => 4,
        }
    }
}

/// Parses [`Rule::name`], or Paddle's own spelling, such as `std_adagrad`.
impl FromStr for Rule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let full = format!("paddle-{}", name.trim_start_matches("paddle-").replace('_', "-"));
        Self::ALL.into_iter().find(|rule| rule.name() == full).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            invalid!("'{name}' is none of Paddle's optimizers ({known})")
        })
    }
}

/// A key with all that Paddle saves of it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TextRow {
    /// The feature id.
    pub key: u64,
    /// The slot that it was last pushed in.
    pub slot: i32,
    /// Days since its last push.
    pub unseen_days: u32,
    /// Its score since the last delta save.
    pub delta_score: f32,
    /// Its shows.
    pub show: f32,
    /// Its clicks.
    pub click: f32,
    /// Its scalar weight.
    pub scalar: f32,
    /// The optimizer's state for the scalar.
    pub scalar_state: Vec<f32>,
    /// The width that its vector has or will have.
    pub dim: usize,
    /// Its vector, or nothing while it has none.
    pub vector: Vec<f32>,
    /// The optimizer's state for the vector, or nothing while it has none.
    pub vector_state: Vec<f32>,
}

/// What a reader must be told of a text table, since its files do not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextFormat {
    layout: Layout,
    rule: Rule,
    dim: usize,
}

impl TextFormat {
    /// `dim` is the width of a vector. In [`Layout::Dymf`] a row that states its own overrides it.
    ///
    /// # Errors
    /// [`Error::Invalid`] unless `dim` is from 1 to 65,536.
    pub fn new(layout: Layout, rule: Rule, dim: usize) -> Result<Self> {
        if !(1..=MAX_DIM).contains(&dim) {
            return Err(invalid!("a vector of a text table is 1 to {MAX_DIM} wide, not {dim}"));
        }
        Ok(Self { layout, rule, dim })
    }

    pub(super) fn parse(&self, line: &str, row: &mut TextRow) -> Result<(), String> {
        let count = line.split_ascii_whitespace().count();
        let scalar_state = self.rule.state_width(1);
        let head = 7 + scalar_state + usize::from(self.layout == Layout::Dymf);
        let full = |dim| head + dim + self.rule.state_width(dim);
        let miscounted = |dim| {
            let (rule, layout) = (self.rule.name(), format!("{:?}", self.layout).to_lowercase());
            format!(
                "{count} columns, expected {head}, or {} with a vector of {dim} (is the layout {layout} and the optimizer {rule}?)",
                full(dim)
            )
        };
        if count < head || self.layout == Layout::Common && count != head && count != full(self.dim)
        {
            return Err(miscounted(self.dim));
        }
        let mut columns = Columns { rest: line.split_ascii_whitespace(), taken: 0 };
        row.key = columns.next("an unsigned key", |text| text.parse().ok())?;
        if self.layout == Layout::Common {
            row.slot = columns.whole("a slot")?;
        }
        row.unseen_days = columns.whole("a number of days")?;
        for value in [&mut row.delta_score, &mut row.show, &mut row.click, &mut row.scalar] {
            *value = columns.float()?;
        }
        columns.floats(&mut row.scalar_state, scalar_state)?;
        row.dim = self.dim;
        if self.layout == Layout::Dymf {
            row.slot = columns.whole("a slot")?;
            let stated: usize = columns.whole("a vector's width")?;
            if stated > MAX_DIM || count != head && (stated == 0 || count != full(stated)) {
                return Err(miscounted(stated));
            }
            // A row that was never pushed has no width yet.
            row.dim = if stated == 0 { self.dim } else { stated };
        }
        let (vector, state) =
            if count == head { (0, 0) } else { (row.dim, self.rule.state_width(row.dim)) };
        let mut tail = [(&mut row.vector, vector), (&mut row.vector_state, state)];
        if self.layout == Layout::Dymf {
            tail.reverse();
        }
        tail.into_iter().try_for_each(|(values, count)| columns.floats(values, count))
    }

    pub(super) fn print(&self, row: &TextRow, line: &mut String) -> Result<()> {
        let dim = if self.layout == Layout::Common { self.dim } else { row.dim };
        let tail = if row.vector.is_empty() { (0, 0) } else { (dim, self.rule.state_width(dim)) };
        if row.scalar_state.len() != self.rule.state_width(1)
            || (row.vector.len(), row.vector_state.len()) != tail
        {
            let (key, rule) = (row.key, self.rule.name());
            return Err(invalid!("key {key}: not a row of {rule} with a vector of {dim}"));
        }
        let TextRow { key, slot, unseen_days, .. } = row;
        let counts = SpacedFloats(&[row.delta_score, row.show, row.click, row.scalar]);
        let (scalar, vector, state) = (
            SpacedFloats(&row.scalar_state),
            SpacedFloats(&row.vector),
            SpacedFloats(&row.vector_state),
        );
        let mut values = [counts.0, scalar.0, vector.0, state.0].into_iter().flatten();
        if let Some(value) = values.find(|value| !value.is_finite()) {
            return Err(invalid!("key {key}: its row holds {value}, which no import would take"));
        }
        let written = match self.layout {
            Layout::Common => {
                writeln!(line, "{key} {slot} {unseen_days}{counts}{scalar}{vector}{state}")
            }
            Layout::Dymf => {
                writeln!(line, "{key} {unseen_days}{counts}{scalar} {slot} {dim}{state}{vector}")
            }
        };
        written.map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// Prints each value after a space, with the fewest digits that read back as the same bits.
struct SpacedFloats<'a>(&'a [f32]);

impl fmt::Display for SpacedFloats<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|value| {
            match *value == 0.0 || (1e-5..1e9).contains(&value.abs()) {
                true => write!(f, " {value}"),
                false => write!(f, " {value:e}"),
            }
        })
    }
}

struct Columns<'a> {
    rest: SplitAsciiWhitespace<'a>,
    taken: usize,
}

impl Columns<'_> {
    fn next<T>(&mut self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        let text = self.rest.next().unwrap_or_default();
        self.taken += 1;
        parse(text).ok_or_else(|| format!("column {}: '{text:.40}' is not {what}", self.taken))
    }

    fn float(&mut self) -> Result<f32, String> {
        self.next("a finite number", |text| {
            text.parse().ok().filter(|value: &f32| value.is_finite())
        })
    }

    /// Paddle keeps whole numbers as floats, so it may write one as `1.5e+06`.
    fn whole<T: TryFrom<i64>>(&mut self, what: &str) -> Result<T, String> {
        self.next(what, |text| {
            let value = text.parse().ok().filter(|value: &f64| value.fract() == 0.0)?;
            T::try_from(value as i64).ok()
        })
    }

    fn floats(&mut self, into: &mut Vec<f32>, count: usize) -> Result<(), String> {
        into.clear();
        (0..count).try_for_each(|_| self.float().map(|value| into.push(value)))
    }
}
