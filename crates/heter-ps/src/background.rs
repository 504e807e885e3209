//! Threads that work on tables between their callers' calls.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

static AT_WORK: AtomicUsize = AtomicUsize::new(0);

/// Whether any such thread is at work in this process. A fork must wait until none is, or the child
/// may find a table locked for good.
pub fn is_at_work() -> bool {
    AT_WORK.load(SeqCst) > 0
}

/// Work that has been started. Dropping it waits for its end.
#[derive(Debug)]
pub(crate) struct Task {
    ended: Arc<OnceLock<()>>,
    process: u32,
}

/// Ends a task, also if its work panics.
struct Ending(Arc<OnceLock<()>>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.get_or_init(|| ());
        AT_WORK.fetch_sub(1, SeqCst);
    }
}

impl Task {
    /// Runs `work` on a thread of this name, or on the caller's if the system starts none.
    pub(crate) fn start(name: &str, work: impl FnOnce() + Send + 'static) -> Self {
        let task = Self { ended: Arc::default(), process: std::process::id() };
        AT_WORK.fetch_add(1, SeqCst);
        let ending = Ending(task.ended.clone());
        let work = move || {
            let _ending = ending;
            work();
        };
        let (give, take) = crossbeam::channel::bounded::<Box<dyn FnOnce() + Send>>(1);
        let thread = std::thread::Builder::new().name(name.into());
        match thread.spawn(move || take.recv().map(|work| work())) {
            Ok(_) => _ = give.send(Box::new(work)),
            Err(_) => work(),
        }
        task
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.get().is_some() || self.process != std::process::id()
    }

    pub(crate) fn wait(&self) {
        if !self.has_ended() {
            self.ended.wait();
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.wait();
    }
}
