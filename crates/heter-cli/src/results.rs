//! The results of `train` and `eval` as people read them.

use heter_train::{Evaluation, Quality, Report};

use crate::output::{Lines, count};

/// A [`Report`] or an [`Evaluation`].
#[derive(serde::Serialize)]
pub(crate) struct Shown<T>(pub(crate) T);

fn line(name: &str, value: impl std::fmt::Display) -> String {
    format!("{name:15} {value}")
}

fn quality_lines(quality: &Quality) -> Vec<String> {
    let is_log = quality.logloss.is_some();
    let auc = quality.auc.map(|auc| format!("{auc:.4}"));
    let auc = auc.or_else(|| is_log.then(|| "none: the test set has only one class".into()));
    let loss =
        quality.losses().map(|own| format!("{:.4} (a constant: {:.4})", own.model, own.constant));
    let calibration = quality.calibration.map(|ratio| format!("{ratio:.3}"));
    let all = [
        ("AUC", auc),
        (if is_log { "log loss" } else { "RMSE" }, loss),
        ("calibration", calibration),
    ];
    all.into_iter().filter_map(|(name, value)| Some(line(name, value?))).collect()
}

impl Lines for Shown<Report> {
    fn to_lines(&self) -> Vec<String> {
        let Self(report @ Report { choice, costs, .. }) = self;
        let mut lines = vec![
            line("model", report.model.name()),
            line("settings", &choice.flags),
            line("train examples", count(report.train_examples)),
            line("keys", count(report.keys)),
            line("examples/s", count(report.examples_per_s as u64)),
        ];
        if costs.ranks > 1 {
            let [inner, inter] =
                [costs.inner_bytes_per_step, costs.inter_bytes_per_step].map(count);
            lines.extend([
                line("ranks", costs.ranks),
                line(
                    "dense bytes",
                    format_args!("{} on a rank", count(costs.dense_bytes_per_rank)),
                ),
                line(
                    "bytes sent",
                    format_args!("{inner} in its node and {inter} to others, a rank and step"),
                ),
            ]);
        }
        lines.extend(choice.valid_loss.map(|loss| line("validation", format_args!("{loss:.4}"))));
        lines.push(match report.test_examples {
            0 => "not tested: --holdout 0.2 or --test FILE measures the model".into(),
            examples => line("test examples", count(examples)),
        });
        lines.extend(quality_lines(&report.quality));
        lines
    }
}

impl Lines for Shown<Evaluation> {
    fn to_lines(&self) -> Vec<String> {
        let mut lines = vec![line("examples", count(self.0.examples))];
        lines.extend(quality_lines(&self.0.quality));
        lines.extend(self.0.group_auc.map(|auc| line("AUC by group", format_args!("{auc:.4}"))));
        lines
    }
}
