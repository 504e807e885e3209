//! Records the `tracing` spans of the whole test process.

use std::fmt::Debug;
use std::sync::{LazyLock, Mutex};
use std::thread::{self, ThreadId};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Only tables whose names start with this are recorded.
const TRACED: &str = "traced";

/// A span's table, name and thread.
type Span = (String, &'static str, ThreadId);

static SPANS: LazyLock<Mutex<Vec<Span>>> = LazyLock::new(|| {
    tracing::subscriber::set_global_default(Recorder).unwrap();
    Mutex::default()
});

/// The name and thread of each span that `table` has opened since the last call.
pub(crate) fn take(table: &str) -> Vec<(&'static str, ThreadId)> {
    assert!(table.starts_with(TRACED));
    let mut spans = SPANS.lock().unwrap();
    spans.extract_if(.., |span| span.0 == table).map(|(_, name, thread)| (name, thread)).collect()
}

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        span.record(&mut |field: &Field, value: &dyn Debug| {
            let table = format!("{value:?}").replace('"', "");
            if field.name() == "table" && table.starts_with(TRACED) {
                SPANS.lock().unwrap().push((table, span.metadata().name(), thread::current().id()));
            }
        });
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
