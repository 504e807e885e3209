//! The built-in rules. They use the crate's public items alone.

use std::ops::Bound;

use crate::{Num, Optimizer};

/// Defines a rule's struct from the list of its hyperparameters, each as `name = default, range`.
/// It gets `new(lr)`, `Default`, a setter for each of the others, and `declare(name) -> Spec`.
macro_rules! hyperparameters {
    (
        $(#[$doc:meta])*
        $rule:ident {
            lr = $lr:literal, $lr_range:expr;
            $($(#[$field_doc:meta])* $field:ident = $default:literal, $range:expr;)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[must_use]
        pub struct $rule {
            lr: f32,
            $($field: f32,)*
        }

        impl $rule {
            #[doc = concat!("The rule with this learning rate. `default()` takes ", $lr, ".")]
            pub fn new(lr: f32) -> Self {
                Self { lr, $($field: $default,)* }
            }

            $(
                $(#[$field_doc])*
                #[doc = concat!("The default is ", stringify!($default), ".")]
                pub fn $field(mut self, value: f32) -> Self {
                    self.$field = value;
                    self
                }
            )*

            fn declare(&self, name: &str) -> $crate::Spec {
                $crate::Spec::new(name)
                    .hyperparameter("lr", self.lr, $lr_range)
                    $(.hyperparameter(stringify!($field), self.$field, $range))*
            }
        }

        impl Default for $rule {
            fn default() -> Self {
                Self::new($lr)
            }
        }
    };
}

mod adagrad;
mod adam;
mod ftrl;
pub mod paddle;
mod rmsprop;
mod sgd;

pub use adagrad::{Adagrad, RowwiseAdagrad};
pub use adam::{Adam, AdamW};
pub use ftrl::Ftrl;
pub use rmsprop::RmsProp;
pub use sgd::{Momentum, Sgd};

macro_rules! catalog {
    ($($name:literal => $rule:ty,)*) => {
        pub(crate) const NAMES: &[&str] = &[$($name),*];

        pub(crate) fn by_name(name: &str) -> Option<Optimizer> {
            match name {
                $($name => Some(<$rule>::default().into()),)*
                _ => None,
            }
        }
    };
}

catalog! {
    "sgd" => Sgd,
    "momentum" => Momentum,
    "rmsprop" => RmsProp,
    "adagrad" => Adagrad,
    "rowwise-adagrad" => RowwiseAdagrad,
    "adam" => Adam,
    "adamw" => AdamW,
    "ftrl" => Ftrl,
    "paddle-naive" => paddle::Naive,
    "paddle-adagrad" => paddle::Adagrad,
    "paddle-std-adagrad" => paddle::StdAdagrad,
    "paddle-adam" => paddle::Adam,
    "paddle-shared-adam" => paddle::SharedAdam,
}

/// The range of a divisor.
const POSITIVE: (Bound<f32>, Bound<f32>) = (Bound::Excluded(0.0), Bound::Unbounded);

/// The next power of `beta`. One too small to change `1 - power` becomes 0: it would otherwise
/// stick at a subnormal value, and make every later step of a hot row slow.
#[inline(always)]
fn next_power<N: Num>(power: N, beta: N) -> N {
    let next = power * beta;
    next.less_than(1e-20).select(0.0, next)
}

/// A moving average that keeps the share `beta` of `old`.
#[inline(always)]
fn blend<N: Num>(old: N, new: N, beta: N) -> N {
    beta * old + (N::from(1.0) - beta) * new
}
