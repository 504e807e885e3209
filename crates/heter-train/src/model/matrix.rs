//! Matrix products on slices.

/// A matrix that fills a slice exactly, row by row or, once transposed, column by column.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    data: &'a [f32],
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a> Matrix<'a> {
    pub(super) fn new(data: &'a [f32], rows: usize, columns: usize) -> Self {
        assert_eq!(Some(data.len()), rows.checked_mul(columns));
        Self { data, shape: [rows, columns], strides: [columns as isize, 1] }
    }

    pub(super) fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Overwrites `out` with `self` × `other`, row by row.
    #[allow(unsafe_code)]
    pub(super) fn times(self, other: Matrix, out: &mut [f32]) {
        let ([rows, inner], [other_rows, columns]) = (self.shape, other.shape);
        assert_eq!((inner, Some(out.len())), (other_rows, rows.checked_mul(columns)));
        // SAFETY: `new` and the assertion above show that each shape and its strides cover their
        // slice exactly, and `out` is borrowed mutably, so it overlaps neither factor.
        unsafe {
            matrixmultiply::sgemm(
                rows,
                inner,
                columns,
                1.0,
                self.data.as_ptr(),
                self.strides[0],
                self.strides[1],
                other.data.as_ptr(),
                other.strides[0],
                other.strides[1],
                0.0,
                out.as_mut_ptr(),
                columns as isize,
                1,
            );
        }
    }
}
