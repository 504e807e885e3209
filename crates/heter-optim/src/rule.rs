//! The trait that an optimizer implements, and what it sees of a row.

use crate::{Num, Spec};

/// How one row changes in one step. Convert it to an [`Optimizer`](crate::Optimizer) to use it.
pub trait Rule: Send + Sync + 'static {
    /// The rule's name, hyperparameters and state. It is called once.
    fn spec(&self) -> Spec;

    /// Applies the summed gradient of one step to one row.
    ///
    /// It must do the same operations on every call, because a GPU repeats those of a single call.
    /// A number that may change during training belongs in [`spec`](Self::spec), to be read with
    /// [`RowView::hyper`]; one read from `self` is a constant.
    fn update<R: RowView>(&self, row: &mut R);
}

pub(crate) mod sealed {
    /// Keeps `RowView` to the backends of this crate.
    pub trait Backend {}
}

/// One row's weights, gradient and state, on any backend.
///
/// Each array holds everything of its kind that the [`Spec`] declares, in that order, and its
/// length is inferred from the pattern: `let [lr, eps] = row.hyper();`. A length that disagrees
/// with the spec is reported by [`Optimizer::validate`](crate::Optimizer::validate).
pub trait RowView: sealed::Backend {
    /// The backend's number.
    type Num: Num;

    /// The current hyperparameters.
    fn hyper<const N: usize>(&self) -> [Self::Num; N];

    /// The state that is kept once per row.
    fn state<const N: usize>(&self) -> [Self::Num; N];

    /// Replaces the state that is kept once per row.
    fn set_state<const N: usize>(&mut self, state: [Self::Num; N]);

    /// The number of elements in the row.
    fn dim(&self) -> Self::Num;

    /// Calls `step(weight, gradient, state)` for each element, to change its weight and state.
    fn each<const N: usize>(
        &mut self,
        step: impl Fn(&mut Self::Num, Self::Num, &mut [Self::Num; N]),
    );

    /// The sum of `term(weight, gradient, state)` over the elements, in an order that is the same
    /// on every backend.
    fn sum<const N: usize>(
        &self,
        term: impl Fn(Self::Num, Self::Num, [Self::Num; N]) -> Self::Num,
    ) -> Self::Num;

    /// The [`sum`](Self::sum) divided by the number of elements.
    #[inline(always)]
    fn mean<const N: usize>(
        &self,
        term: impl Fn(Self::Num, Self::Num, [Self::Num; N]) -> Self::Num,
    ) -> Self::Num {
        self.sum(term) / self.dim()
    }
}
