//! Where warnings go.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;

/// More distinct warnings than this are dropped.
const MAX_WARNINGS: usize = 100;

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Passes each warning on once, however many files and passes repeat it. Clones share that.
#[derive(Clone, Default)]
pub(crate) struct Warnings {
    pub(crate) listener: Option<Listener>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    given: HashSet<String>,
    held: Option<Vec<String>>,
}

impl Warnings {
    /// Starts afresh for the same listener, and holds warnings back until [`Self::release`].
    pub(crate) fn holding(&self) -> Self {
        let state = State { held: Some(Vec::new()), ..State::default() };
        Self { listener: self.listener.clone(), state: Arc::new(Mutex::new(state)) }
    }

    /// The warnings so far. Later ones go to the listener.
    pub(crate) fn release(&self) -> Vec<String> {
        self.state.lock().held.take().unwrap_or_default()
    }

    /// Warns of `problem`, unless it has been met at another `place`.
    pub(crate) fn add(&self, place: impl Display, problem: impl Into<String>) {
        let (mut state, problem) = (self.state.lock(), problem.into());
        if state.given.len() == MAX_WARNINGS || state.given.contains(&problem) {
            return;
        }
        let warning = format!("{place}: {problem}");
        state.given.insert(problem);
        match (&mut state.held, &self.listener) {
            (Some(held), _) => held.push(warning),
            (None, Some(listener)) => listener(&warning),
            (None, None) => {}
        }
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warnings").finish_non_exhaustive()
    }
}
