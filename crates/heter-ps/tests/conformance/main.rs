//! What a server does, on whichever backend the build has: see [`backend`].

mod backend;
mod data;
mod persist;
mod promises;
