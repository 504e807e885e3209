//! Refusing a list that is too long before it is decoded. A few bytes can stand for billions of
//! values, and the decoder takes a whole row at once.

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use crate::MAX_LINE_BYTES;
use crate::table::typed::guard::Fault;
use crate::table::typed::too_large;

#[derive(Debug, thiserror::Error)]
#[error("column {0} has a list of millions of values; {problem}", problem = too_large())]
struct TooLong(String);

pub(super) fn fault(error: ParquetError) -> Fault {
    match error {
        ParquetError::External(cause) if cause.is::<TooLong>() => Fault::Refused(cause.to_string()),
        error => error.into(),
    }
}

/// The pages of a column of lists.
pub(super) struct BoundedPages {
    pages: Box<dyn PageReader>,
    name: String,
    level_bits: usize,
    /// The values so far of the row that the last page ended in.
    row_values: usize,
}

impl BoundedPages {
    pub(super) fn new(pages: Box<dyn PageReader>, column: &ColumnDescriptor) -> Self {
        let name = column.path().parts().first().cloned().unwrap_or_default();
        let level_bits = (i16::BITS - column.max_rep_level().leading_zeros()) as usize;
        Self { pages, name, level_bits, row_values: 0 }
    }

    /// Whether no row grows too long by `count` repetition levels, of which a 0 starts a row. They
    /// come in runs, each of one repeated level or of packed bits. Damage is left to the decoder.
    fn admits(&mut self, mut levels: &[u8], mut count: usize) -> bool {
        let bits = self.level_bits;
        while count > 0 && !levels.is_empty() {
            let header_bytes = 1 + levels.iter().take(4).take_while(|&&byte| byte >= 0x80).count();
            let Some((header, rest)) = levels.split_at_checked(header_bytes) else { break };
            let header = header.iter().rfold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7f));
            let (size, is_packed) = (header >> 1, header & 1 == 1);
            let bytes = if is_packed { size.saturating_mul(bits) } else { bits.div_ceil(8) };
            let run;
            (run, levels) = rest.split_at(bytes.min(rest.len()));
            let len = count.min(if is_packed { run.len() * 8 / bits } else { size });
            count -= len;
            let is_set = |bit: usize| run[bit / 8] >> (bit % 8) & 1 == 1;
            let mut add = |continues: bool, values: usize| {
                self.row_values = if continues { self.row_values + values } else { 1 };
                self.row_values <= MAX_LINE_BYTES
            };
            let fits = match is_packed {
                true => (0..len).all(|at| add((at * bits..(at + 1) * bits).any(is_set), 1)),
                false => len == 0 || add(run.iter().any(|&byte| byte != 0), len),
            };
            if !fits {
                return false;
            }
        }
        true
    }
}

impl PageReader for BoundedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        let (levels, count) = match &page {
            // In the first version, the levels follow their size.
            Some(Page::DataPage { buf, num_values, .. }) => (buf.get(4..), *num_values),
            Some(Page::DataPageV2 { buf, num_values, .. }) => (Some(&buf[..]), *num_values),
            _ => (None, 0),
        };
        match self.admits(levels.unwrap_or_default(), count as usize) {
            true => Ok(page),
            false => Err(ParquetError::External(Box::new(TooLong(self.name.clone())))),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for BoundedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
