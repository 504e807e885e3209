//! Read-only tables, on files that the tests write.

mod budget;
mod dtypes;
mod exports;
mod following;
mod run;
