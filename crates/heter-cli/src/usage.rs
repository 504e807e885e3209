//! Wrong usage, and the parsers that several flags share.

use std::fmt::Display;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::error::ErrorKind;

/// Wrong usage that the parser cannot see by itself.
pub(crate) fn usage(problem: impl Display) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, problem).into()
}

/// Parses a count from 1 to `max`.
pub(crate) fn up_to(max: usize) -> RangedU64ValueParser<usize> {
    (1..=max as u64).into()
}

/// Parses the `name` of one of `all`.
pub(crate) fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find = move |text: String| all.iter().copied().find(|&own| name(own) == text).ok_or("");
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(find)
}

/// Parses a size such as `512M`.
pub(crate) fn bytes(text: &str) -> anyhow::Result<usize> {
    Ok(text.parse::<heter_ps::checkpoint::ByteSize>()?.0.try_into()?)
}
