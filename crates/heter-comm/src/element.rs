//! The numbers that collectives carry.

use std::ops::Add;

/// How the ranks' values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum, taken in rank order. Integers wrap.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// A primitive number. All ranks must share one byte order.
pub trait Element: sealed::Number {}

pub(crate) mod sealed {
    pub trait Number: bytemuck::Pod {
        const NAME: &'static str;

        fn reduce(total: &mut [Self], part: &[Self], how: super::Reduce);
    }
}

macro_rules! elements {
    ($add:ident: $($number:ident),*) => {$(
        impl Element for $number {}

        impl sealed::Number for $number {
            const NAME: &'static str = stringify!($number);

            fn reduce(total: &mut [Self], part: &[Self], how: Reduce) {
                let pairs = total.iter_mut().zip(part);
                match how {
                    Reduce::Sum => pairs.for_each(|(a, &b)| *a = (*a).$add(b)),
                    Reduce::Min => pairs.for_each(|(a, &b)| *a = (*a).min(b)),
                    Reduce::Max => pairs.for_each(|(a, &b)| *a = (*a).max(b)),
                }
            }
        }
    )*};
}

elements!(wrapping_add: u8, i32, u32, i64, u64);
elements!(add: f32, f64);
