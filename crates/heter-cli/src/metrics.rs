//! Log loss and AUC over a stream of predictions, in bounded memory.

/// The probability that `logit` stands for.
pub(crate) fn probability(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The log loss of one prediction. It is finite for every finite logit.
pub(crate) fn log_loss(logit: f32, label: f32) -> f64 {
    let logit = f64::from(logit);
    logit.max(0.0) - logit * f64::from(label) + (-logit.abs()).exp().ln_1p()
}

/// The quality of the predictions added so far.
pub(crate) struct Metrics {
    loss: f64,
    negatives: Ranks,
    positives: Ranks,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self::with_run(1 << 18)
    }

    fn with_run(run: usize) -> Self {
        Self { loss: 0.0, negatives: Ranks::new(run), positives: Ranks::new(run) }
    }

    pub(crate) fn add(&mut self, logit: f32, label: f32) {
        self.loss += log_loss(logit, label);
        if label > 0.5 { &mut self.positives } else { &mut self.negatives }.add(logit);
    }

    pub(crate) fn examples(&self) -> u64 {
        self.negatives.count + self.positives.count
    }

    /// The mean log loss, if there are examples.
    pub(crate) fn log_loss(&self) -> Option<f64> {
        (self.examples() > 0).then(|| self.loss / self.examples() as f64)
    }

    /// The chance that a positive outscores a negative, ties counting half, if both occur.
    ///
    /// It is exact below 2^18 examples a class, and within 1e-4 up to 2^43.
    pub(crate) fn auc(&mut self) -> Option<f64> {
        for level in self.negatives.levels.iter_mut().chain(&mut self.positives.levels) {
            level.scores.sort_unstable_by(f32::total_cmp);
        }
        let mut wins = 0.0;
        for (positives, positive_weight) in self.positives.weighted() {
            for (negatives, negative_weight) in self.negatives.weighted() {
                wins += count_wins(positives, negatives) * positive_weight * negative_weight;
            }
        }
        let pairs = self.negatives.count as f64 * self.positives.count as f64;
        (pairs > 0.0).then(|| wins / pairs)
    }
}

/// The pairs from two sorted lists in which the positive is higher, ties counting half.
fn count_wins(positives: &[f32], negatives: &[f32]) -> f64 {
    let (mut below, mut not_above, mut halves) = (0, 0, 0);
    for positive in positives {
        below += negatives[below..].iter().take_while(|&score| score < positive).count();
        not_above += negatives[not_above..].iter().take_while(|&score| score <= positive).count();
        halves += (below + not_above) as u64;
    }
    halves as f64 / 2.0
}

/// A sample of scores that keeps every score's rank, however the scores are spread or ordered.
///
/// A score at level l stands for 2^l. A level that holds `run` scores sorts them and passes every
/// second one up, which moves any rank by at most 2^l, once per `run` × 2^l scores. So a rank is
/// off by at most 1 / `run` of the count per level, and a level takes 4 × `run` bytes.
struct Ranks {
    run: usize,
    count: u64,
    levels: Vec<Level>,
}

#[derive(Default)]
struct Level {
    scores: Vec<f32>,
    /// Which half goes up next. The halves err in opposite directions, so taking turns halves
    /// the bound.
    odd: bool,
}

impl Ranks {
    fn new(run: usize) -> Self {
        Self { run, count: 0, levels: vec![Level::default()] }
    }

    fn add(&mut self, score: f32) {
        self.count += 1;
        self.levels[0].scores.push(score);
        let mut at = 0;
        while self.levels[at].scores.len() == self.run {
            if at + 1 == self.levels.len() {
                self.levels.push(Level::default());
            }
            let (lower, upper) = self.levels.split_at_mut(at + 1);
            let full = &mut lower[at];
            full.scores.sort_unstable_by(f32::total_cmp);
            upper[0].scores.extend(full.scores.drain(..).skip(full.odd.into()).step_by(2));
            full.odd = !full.odd;
            at += 1;
        }
    }

    /// Each level's scores, and how many each of them stands for.
    fn weighted(&self) -> impl Iterator<Item = (&[f32], f64)> {
        self.levels.iter().zip(0..).map(|(level, at)| (&level.scores[..], (1u64 << at) as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn measure(mut metrics: Metrics, examples: &[(f32, f32)]) -> Metrics {
        examples.iter().for_each(|&(logit, label)| metrics.add(logit, label));
        metrics
    }

    #[test]
    fn small_cases_match_a_count_of_pairs() {
        let auc = |examples| measure(Metrics::new(), examples).auc();
        assert_eq!(auc(&[(0.1, 0.0), (0.4, 0.0), (0.35, 1.0), (0.8, 1.0)]), Some(0.75));
        assert_eq!(auc(&[(0.0, 0.0), (-0.0, 1.0), (1.0, 1.0)]), Some(0.75));
        assert_eq!(auc(&[(0.3, 1.0), (0.5, 1.0)]), None);
        assert_eq!(Metrics::new().log_loss(), None);
    }

    #[test]
    fn the_loss_is_right_and_finite_at_the_extremes() {
        assert!((log_loss(2.0, 0.0) + f64::from(1.0 - probability(2.0)).ln()).abs() < 1e-6);
        assert_eq!((log_loss(1e4, 1.0), log_loss(-1e4, 1.0)), (0.0, 1e4));
    }

    #[test]
    fn a_sampled_auc_is_within_1e_4_however_the_scores_lie() {
        let mut random = Random::new(&[5]);
        let shapes: [fn(f32, usize) -> f32; 4] = [
            |score, _| score,
            |score, _| -3.0 + score * 1e-5,
            |score, _| score.round(),
            |score, at| score + at as f32 * 1e-5,
        ];
        for shape in shapes {
            let example = |at| {
                let label = f32::from(random.unit() < 0.25);
                (shape(random.within(1.0) + label * 0.5, at), label)
            };
            let examples: Vec<_> = (0..300_000).map(example).collect();
            let mut exact = measure(Metrics::with_run(usize::MAX), &examples);
            let mut sampled = measure(Metrics::with_run(1 << 14), &examples);
            assert!((sampled.auc().unwrap() - exact.auc().unwrap()).abs() < 1e-4);
            let kept = sampled.negatives.weighted().map(|(scores, _)| scores.len());
            assert!(kept.sum::<usize>() < 4 << 14);
        }
    }
}
