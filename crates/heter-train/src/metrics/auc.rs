//! The area under the ROC curve of weighted examples, in bounded memory.

/// A score, and the weight that it stands for.
type Point = (f32, f32);

/// The scores of the negatives and of the positives. A label between 0 and 1 is partly each.
pub(super) struct Auc([Sketch; 2]);

impl Auc {
    /// It is exact below `run` examples a class.
    pub(super) fn new(run: usize) -> Self {
        Self([(); 2].map(|()| Sketch { run, unweighted: Vec::new(), levels: Vec::new() }))
    }

    pub(super) fn add(&mut self, score: f32, label: f32, weight: f32) {
        for (class, share) in self.0.iter_mut().zip([1.0 - label, label]) {
            if share * weight > 0.0 {
                class.add((score, share * weight));
            }
        }
    }

    /// The chance that a positive outscores a negative, ties counting half, if both occur.
    pub(super) fn finish(self) -> Option<f64> {
        let [negatives, positives] = self.0.map(Sketch::sorted);
        let (mut lower, mut not_higher) =
            (negatives.iter().peekable(), negatives.iter().peekable());
        let (mut below, mut not_above, mut wins) = (0.0, 0.0, 0.0);
        for (score, weight) in positives.iter() {
            while let Some((_, passed)) = lower.next_if(|other| other.0 < score) {
                below += passed;
            }
            while let Some((_, passed)) = not_higher.next_if(|other| other.0 <= score) {
                not_above += passed;
            }
            wins += weight * (below + not_above) / 2.0;
        }
        let total = |class: &Sorted| class.iter().map(|point| point.1).sum::<f64>();
        let pairs = total(&negatives) * total(&positives);
        (pairs > 0.0).then(|| wins / pairs)
    }
}

/// The points of a class by rising score, in one of the two lists.
struct Sorted {
    unweighted: Vec<f32>,
    weighted: Vec<Point>,
}

impl Sorted {
    fn iter(&self) -> impl Iterator<Item = (f32, f64)> {
        let weighted = self.weighted.iter().map(|&(score, weight)| (score, weight.into()));
        self.unweighted.iter().map(|&score| (score, 1.0)).chain(weighted)
    }
}

/// A sample of scores that keeps every score's rank, however the scores are spread or ordered.
///
/// A level that holds `run` points sorts them and passes each two neighbours up as one, which moves
/// any rank by at most the weight of one point. With even weights a rank is so off by at most
/// 1 / `run` of the total per level.
struct Sketch {
    run: usize,
    /// The scores, at half the memory, for as long as they are few and all weights are 1.
    unweighted: Vec<f32>,
    levels: Vec<Level>,
}

#[derive(Default)]
struct Level {
    /// Their weights count twice as much as those of the level below, and so cannot overflow.
    points: Vec<Point>,
    /// Which of two equal neighbours gives its score. They err in opposite directions, so taking
    /// turns halves the bound.
    odd: bool,
}

impl Sketch {
    fn add(&mut self, point: Point) {
        if self.levels.is_empty() {
            if point.1 == 1.0 && self.unweighted.len() + 1 < self.run {
                // Room costs nothing until it is used, while growing would touch most memory twice.
                self.unweighted.reserve_exact(self.run - self.unweighted.len());
                return self.unweighted.push(point.0);
            }
            let points = std::mem::take(&mut self.unweighted).into_iter().map(|score| (score, 1.0));
            self.levels.push(Level { points: points.collect(), odd: false });
        }
        self.levels[0].points.push(point);
        let mut at = 0;
        while self.levels[at].points.len() == self.run {
            self.levels.resize_with(self.levels.len().max(at + 2), Level::default);
            let (lower, upper) = self.levels.split_at_mut(at + 1);
            let Level { points, odd } = &mut lower[at];
            points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            upper[0].points.extend(points.chunks_exact(2).map(|pair| {
                let (a, b) = (pair[usize::from(*odd)], pair[usize::from(!*odd)]);
                (if a.1 >= b.1 { a.0 } else { b.0 }, a.1.midpoint(b.1))
            }));
            points.clear();
            (*odd, at) = (!*odd, at + 1);
        }
    }

    /// All points, with weights in the unit of the top level.
    fn sorted(mut self) -> Sorted {
        let join = |mut lower: Vec<Point>, upper| {
            lower.iter_mut().for_each(|point| point.1 /= 2.0);
            lower.extend(upper);
            lower
        };
        let levels = self.levels.into_iter().map(|level| level.points);
        let mut points = levels.reduce(join).unwrap_or_default();
        points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        self.unweighted.sort_unstable_by(f32::total_cmp);
        Sorted { unweighted: self.unweighted, weighted: points }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn measure(run: usize, examples: &[[f32; 3]]) -> Auc {
        let mut auc = Auc::new(run);
        examples.iter().for_each(|&[score, label, weight]| auc.add(score, label, weight));
        auc
    }

    #[test]
    fn small_cases_match_a_count_of_pairs() {
        let auc = |examples| measure(64, examples).finish();
        assert_eq!(auc(&[[0.1, 0., 1.], [0.4, 0., 1.], [0.35, 1., 1.], [0.8, 1., 1.]]), Some(0.75));
        assert_eq!(auc(&[[0.1, 0., 1.], [0.4, 0., 3.], [0.35, 1., 1.]]), Some(0.25));
        assert_eq!(auc(&[[0.0, 0., 1.], [-0.0, 1., 1.], [1.0, 1., 1.]]), Some(0.75));
        assert_eq!(auc(&[[0.0, 0.25, 1.], [1.0, 0.75, 1.]]), Some(0.75));
        assert_eq!(auc(&[[0.3, 1., 1.], [0.5, 1., 1.], [0.4, 0., 0.]]), None);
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
        for (shape, spread) in shapes.into_iter().zip([0.9, 0.0, 0.0, 0.9]) {
            let example = |at| {
                let label = f32::from(random.unit() < 0.25);
                [shape(random.within(1.0) + label * 0.5, at), label, 1.0 + random.within(spread)]
            };
            let examples: Vec<_> = (0..300_000).map(example).collect();
            let (exact, sampled) =
                (measure(examples.len(), &examples), measure(1 << 14, &examples));
            let kept = sampled.0[0].levels.iter().map(|level| level.points.len());
            assert!(kept.sum::<usize>() < 4 << 14);
            assert!((sampled.finish().unwrap() - exact.finish().unwrap()).abs() < 1e-4);
        }
    }
}
