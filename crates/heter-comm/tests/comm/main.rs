//! The backends under the conformance suite, and their failures.

mod threads;
