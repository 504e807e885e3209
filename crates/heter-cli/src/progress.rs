//! A run's events as people see them: a bar on a terminal, and a line per epoch or trial anywhere.

use std::time::{Duration, Instant};

use heter_train::{Event, Loss};
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::note;

pub(crate) struct Progress {
    bar: ProgressBar,
    drawn: Instant,
    /// What the loss is called.
    measure: &'static str,
    /// Trials have a line each, in place of their epochs.
    tunes: bool,
}

impl Progress {
    pub(crate) fn new(loss: Loss, tunes: bool) -> Self {
        let measure = if loss == Loss::Log { "loss" } else { "RMSE" };
        Self { bar: ProgressBar::no_length(), drawn: Instant::now(), measure, tunes }
    }

    pub(crate) fn show(&mut self, event: Event) {
        let measure = self.measure;
        let line = match event {
            Event::Step { epoch, done, total, loss, .. } => {
                return self.draw(epoch, done, total, loss);
            }
            Event::Epoch { epoch, epochs, training, validation, .. } if !self.tunes => {
                let sets = [("training", training), ("validation", validation)];
                let parts = sets.into_iter().filter_map(|(set, losses)| {
                    let (model, constant) = losses.map(|own| (own.model, own.constant))?;
                    Some(format!("{set} {measure} {model:.4} (a constant: {constant:.4})"))
                });
                format!("epoch {epoch}/{epochs}: {}", Vec::from_iter(parts).join(", "))
            }
            Event::Trial { flags, loss: Some(loss), .. } => {
                format!("{flags}: validation {measure} {loss:.4}")
            }
            Event::Note(_) | Event::Warning(_) => return self.bar.suspend(|| tell(event)),
            _ => return,
        };
        self.bar.suspend(|| note(line));
    }

    fn draw(&mut self, epoch: u64, done: u64, total: Option<u64>, loss: f64) {
        if self.drawn.elapsed() < Duration::from_millis(100) {
            return;
        }
        self.drawn = Instant::now();
        let template = match total {
            Some(_) => "{prefix} {wide_bar} {per_sec:0}, {msg}, {eta} left",
            None => "{spinner} {prefix}: {human_pos} examples, {per_sec:0}, {msg}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.bar.set_length(total.unwrap_or(u64::MAX));
        self.bar.set_prefix(format!("epoch {epoch}"));
        self.bar.set_message(format!("{} {loss:.4}", self.measure));
        self.bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Passes a note or a warning on to the user.
pub(crate) fn tell(event: Event) {
    match event {
        Event::Note(line) => note(line),
        Event::Warning(line) => note(format_args!("warning: {line}")),
        _ => {}
    }
}
