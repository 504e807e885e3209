//! The numbers that a rule computes with.

use std::ops::{Add, Div, Mul, Neg, Sub};

pub(crate) mod sealed {
    /// The primitive behind every comparison. Being unnameable, it also seals `Num`.
    pub trait Select {
        fn select_less(a: Self, b: Self, then: Self, otherwise: Self) -> Self;
    }
}

/// A 32-bit float as a rule sees it: `f32` on the CPU, an expression while a kernel is generated.
///
/// Every operation rounds once, as IEEE 754 says, on every backend. A constant may stand to the
/// right of an operator (`x * 0.5`); to its left, write `R::Num::from(1.0) - x`.
pub trait Num:
    Copy
    + From<f32>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
    + Div<f32, Output = Self>
    + sealed::Select
{
    /// The square root.
    fn sqrt(self) -> Self;

    /// The absolute value.
    fn abs(self) -> Self;

    /// Compares, to [`select`](Comparison::select) by the outcome. It stands in for `if`.
    #[inline(always)]
    fn less_than(self, other: impl Into<Self>) -> Comparison<Self> {
        Comparison { smaller: self, larger: other.into() }
    }

    /// Compares, to [`select`](Comparison::select) by the outcome. It stands in for `if`.
    #[inline(always)]
    fn greater_than(self, other: impl Into<Self>) -> Comparison<Self> {
        Comparison { smaller: other.into(), larger: self }
    }

    /// The smaller of the two; `other` if either is NaN.
    #[inline(always)]
    fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.less_than(other).select(self, other)
    }

    /// The larger of the two; `other` if either is NaN.
    #[inline(always)]
    fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.greater_than(other).select(self, other)
    }

    /// The nearest value from `low` to `high`.
    #[inline(always)]
    fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.max(low).min(high)
    }

    /// 1 above zero, −1 below it, and otherwise 0.
    #[inline(always)]
    fn sign(self) -> Self {
        self.greater_than(0.0).select(1.0, self.less_than(0.0).select(-1.0, 0.0))
    }
}

/// The outcome of [`Num::less_than`] or [`Num::greater_than`]. It is false if either side is NaN.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Comparison<N> {
    smaller: N,
    larger: N,
}

impl<N: Num> Comparison<N> {
    /// `then` if the comparison holds, and `otherwise` if it does not.
    #[inline(always)]
    pub fn select(self, then: impl Into<N>, otherwise: impl Into<N>) -> N {
        N::select_less(self.smaller, self.larger, then.into(), otherwise.into())
    }
}

impl sealed::Select for f32 {
    #[inline(always)]
    fn select_less(a: f32, b: f32, then: f32, otherwise: f32) -> f32 {
        if a < b { then } else { otherwise }
    }
}

impl Num for f32 {
    #[inline(always)]
    fn sqrt(self) -> f32 {
        f32::sqrt(self)
    }

    #[inline(always)]
    fn abs(self) -> f32 {
        f32::abs(self)
    }
}
