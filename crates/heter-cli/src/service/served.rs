//! The version that is being served, its models, and the thread that replaces it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heter_serve::{Follower, Model, Table};
use heter_train::Scorer;

use super::Service;
use super::refusal::Refusal;
use crate::output::note;

/// The name of the model that predicts, and how those of the tables start.
const PREDICTOR: &str = "model";
const TABLE: &str = "table.";

/// How often the folder is listed.
const POLL: Duration = Duration::from_millis(20);
/// New versions are noted no more often than this, since a trainer may save many times a second.
const NOTE_GAP: Duration = Duration::from_secs(10);

/// One checkpoint or export.
pub(super) struct Served {
    pub(super) model: Arc<Model>,
    scorer: Option<Scorer>,
}

/// What the protocol calls a model.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Predictor(&'a Scorer),
    Table(&'a Table),
}

impl Served {
    pub(super) fn new(model: Arc<Model>) -> Result<Self> {
        let scorer = Scorer::suits(&model).then(|| Scorer::new(model.clone())).transpose()?;
        Ok(Self { model, scorer })
    }

    pub(super) fn target(&self, name: &str, version: Option<&str>) -> Result<Target<'_>, Refusal> {
        let target = match name.strip_prefix(TABLE) {
            Some(table) => self.model.table(table).ok().map(Target::Table),
            None => self.scorer.as_ref().filter(|_| name == PREDICTOR).map(Target::Predictor),
        };
        let target = target.ok_or_else(|| {
            Refusal::not_found(format_args!(
                "no model is named '{name}' (there are: {})",
                self.names()
            ))
        })?;
        let own = self.model.version();
        match version.filter(|&version| version != own) {
            Some(other) => Err(Refusal::not_found(format_args!(
                "version {own} is being served, not '{other}'"
            ))),
            None => Ok(target),
        }
    }

    fn names(&self) -> String {
        let tables = self.model.tables().iter().map(|table| format!("{TABLE}{}", table.name()));
        Vec::from_iter(self.scorer.iter().map(|_| PREDICTOR.into()).chain(tables)).join(", ")
    }

    fn announce(&self) {
        let (version, path) = (self.model.version(), self.model.path().display());
        note(format_args!("serving version {version} of {} from {path}", self.names()));
    }
}

/// Keeps `service` at the newest good version, for as long as the process lives.
pub(super) fn follow(mut follower: Follower, service: &Service) {
    let (mut fault, mut announced) = (None, Instant::now());
    service.served().announce();
    service.metrics.loaded.set_to_now();
    loop {
        std::thread::sleep(POLL);
        let mut newest = None;
        let outcome = follower.poll_if(|model| {
            let served = Served::new(model.clone());
            newest = Some(Arc::new(served.with_context(|| model.path().display().to_string())?));
            anyhow::Ok(())
        });
        let is_cured = !follower.is_failing() && fault.take().is_some();
        if let Some(served) = newest {
            let old = std::mem::replace(&mut *service.served.write(), served.clone());
            service.metrics.updates.inc();
            service.metrics.loaded.set_to_now();
            if is_cured || announced.elapsed() > NOTE_GAP {
                served.announce();
                announced = Instant::now();
            }
            // It may take a while to free, which is why the lock has been let go.
            drop(old);
        }
        if let Err(error) = outcome {
            service.metrics.update_failures.inc();
            let error = format!("{error:#}");
            if fault.as_ref() != Some(&error) {
                let served = service.served();
                let version = served.model.version();
                note(format_args!("warning: {error}; version {version} goes on serving"));
                fault = Some(error);
            }
        }
    }
}
