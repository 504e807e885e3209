//! One operation of a program.

use serde::{Deserialize, Serialize};

/// The position of an operation in its program, which stands for its result.
pub(crate) type Id = usize;

/// Weights and state are read as they were before the update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    Constant(Constant),
    Hyper(usize),
    Dim,
    RowState(usize),
    Weight,
    Grad,
    ElementState(usize),
    Neg(Id),
    Sqrt(Id),
    Abs(Id),
    /// Over the elements of a row.
    Sum(Id),
    Add([Id; 2]),
    Sub([Id; 2]),
    Mul([Id; 2]),
    Div([Id; 2]),
    /// The third if the first is less than the second, and otherwise the fourth.
    IfLess([Id; 4]),
    IfAtMost([Id; 4]),
    IfEqual([Id; 4]),
}

impl Op {
    fn inputs_mut(&mut self) -> &mut [Id] {
        match self {
            Self::Neg(a) | Self::Sqrt(a) | Self::Abs(a) | Self::Sum(a) => std::slice::from_mut(a),
            Self::Add(two) | Self::Sub(two) | Self::Mul(two) | Self::Div(two) => two,
            Self::IfLess(four) | Self::IfAtMost(four) | Self::IfEqual(four) => four,
            _ => &mut [],
        }
    }

    pub(crate) fn inputs(mut self) -> impl Iterator<Item = Id> {
        (0..).map_while(move |at| self.inputs_mut().get(at).copied())
    }

    /// The same operation on other inputs.
    pub(crate) fn map(mut self, to: impl Fn(Id) -> Id) -> Self {
        self.inputs_mut().iter_mut().for_each(|input| *input = to(*input));
        self
    }
}

/// The bits of a float. It is stored as text, since JSON has no infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Constant(u32);

impl Constant {
    pub(crate) fn new(value: f32) -> Self {
        Self(if value.is_nan() { f32::NAN } else { value }.to_bits())
    }

    pub(crate) fn value(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl From<Constant> for String {
    fn from(constant: Constant) -> Self {
        format!("{:?}", constant.value())
    }
}

impl TryFrom<String> for Constant {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self::new)
    }
}
