//! The library, called as a program calls it.

mod bounds;
mod defaults;
mod folder;
mod search;
mod stored;
