//! Common row widths as constants, so that loops over a row unroll.

/// The most floats in a row that is pulled or pushed: a CTR row carries three beside its vector.
pub const MAX_WIDTH: usize = crate::MAX_DIM + 3;

/// A number of floats per row, which may be known at compile time.
pub(crate) trait Width: Copy {
    fn get(self) -> usize;
}

#[derive(Clone, Copy)]
pub(crate) struct Fixed<const N: usize>;

impl<const N: usize> Width for Fixed<N> {
    #[inline(always)]
    fn get(self) -> usize {
        N
    }
}

impl Width for usize {
    #[inline(always)]
    fn get(self) -> usize {
        self
    }
}

/// Evaluates `$body` with `$name` bound to a [`Width`]: a constant one if `$width` is common.
macro_rules! with_width {
    ($width:expr, |$name:ident| $body:expr) => {
        // 11 and 19 are CTR rows of dim 8 and 16.
        with_width!($width, $name, $body, 1 8 11 16 19 32 64 128)
    };
    ($width:expr, $name:ident, $body:expr, $($common:literal)*) => {
        match $width {
            $($common => {
                let $name = $crate::width::Fixed::<$common>;
                $body
            })*
            $name => $body,
        }
    };
}
pub(crate) use with_width;
