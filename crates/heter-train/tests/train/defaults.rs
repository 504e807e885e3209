//! What a model learns when nothing is set.

use heter_train::{Error, Kind, Loss, Options, Report};

use crate::folder::{Folder, draw, id};

/// The test loss over a constant's.
fn ratio(report: &Report) -> f64 {
    let losses = report.quality.losses().unwrap();
    losses.model / losses.constant
}

#[test]
fn no_model_is_much_worse_than_a_constant_on_noise_however_rare_the_clicks() {
    let folder = Folder::new();
    for (fields, rate) in [(2, 0.003), (12, 0.003), (12, 0.5)] {
        folder.write("log", "", 12_000, |at| {
            let click = u8::from(draw(at, 0) < rate).to_string();
            (1..=fields).fold(click, |line, field| format!("{line},{}", id(at, field, 3000.0)))
        });
        for &model in Kind::ALL {
            let mut options = Options::default();
            (options.settings.model, options.settings.dim) = (Some(model), Some(4));
            let ratio = ratio(&folder.test("log", &options, 0.6));
            assert!(ratio < 1.05, "{model:?}, {fields} fields, {rate}: {ratio}");
        }
    }
}

#[test]
fn a_model_starts_at_the_mean_label() {
    let folder = Folder::new();
    folder.write("clicks", "click,user", 1000, |at| {
        format!("{},{}", u8::from(at % 100 == 0), at % 7)
    });
    folder.write("stars", "label,user", 1000, |at| format!("{},{}", 1 + at % 5, at % 7));
    for (log, loss, mean) in [("clicks", Loss::Log, 10.5 / 1001.0), ("stars", Loss::Squared, 3.0)] {
        let mut options = folder.options(loss.name());
        (options.settings.loss, options.settings.lr) = (Some(loss), Some(0.0));
        folder.train(log, &options);
        assert!((folder.predictions(loss.name(), log)[0] / mean - 1.0).abs() < 1e-5);
    }
}

#[test]
fn values_of_any_size_train_the_same_model() {
    let folder = Folder::new();
    for model in [Kind::Lr, Kind::Fm] {
        let losses = [[1.0, 1.0], [1e30, 1e-20], [5e6, 40.0]].map(|[first, second]: [f64; 2]| {
            folder.write("log", "", 3000, |at| {
                let (a, b) = (draw(at, 1), draw(at, 2));
                let click = u8::from(a - b + 0.3 * draw(at, 0) > 0.15);
                format!("{click} 1:{:e} 2:{:e} {}:1", a * first, b * second, 3 + at % 5)
            });
            let mut options = Options::default();
            options.settings.model = Some(model);
            ratio(&folder.test("log", &options, 0.2))
        });
        assert!(
            losses.iter().all(|loss| *loss < 0.6 && (loss - losses[0]).abs() < 1e-3),
            "{losses:?}"
        );
    }
}

#[test]
fn values_beyond_those_of_training_keep_their_order() {
    let folder = Folder::new();
    folder.write("log", "", 400, |at| format!("{} 1:{}", 2 + at % 4, 1 + at % 4));
    folder.write("asked", "", 5, |at| {
        format!("1 1:{}", ["4", "5", "1e7", "1e9", "3e38"][at as usize])
    });
    let mut options = folder.options("model");
    options.settings.loss = Some(Loss::Squared);
    folder.train("log", &options);
    let found = folder.predictions("model", "asked");
    assert!(found.is_sorted_by(|a, b| a < b) && found[4] < 1e3, "{found:?}");
}

#[test]
fn labels_of_any_size_are_learnt_alike() {
    let folder = Folder::new();
    let ratios = [(1.0, 0.0), (1e6, 0.0), (1e-6, 0.0), (1.0, -500.0)].map(|(unit, zero)| {
        folder.write("log", "label,user,item", 3000, |at| {
            let (user, item) = (id(at, 1, 30.0), id(at, 2, 30.0));
            let stars = (user % 3 + item % 2) as f64 + draw(at, 0);
            format!("{:e},{user},{item}", zero + unit * stars)
        });
        let mut options = Options::default();
        options.settings.loss = Some(Loss::Squared);
        ratio(&folder.test("log", &options, 0.2))
    });
    assert!(ratios.iter().all(|own| *own < 0.4 && (own - ratios[0]).abs() < 1e-3), "{ratios:?}");
}

#[test]
fn soft_labels_are_learnt_as_chances() {
    let folder = Folder::new();
    folder.write("log", "label,user", 4000, |at| ["0.1,ann", "0.7,bob"][at as usize % 2].into());
    folder.train("log", &folder.options("model"));
    let found = folder.predictions("model", "log");
    assert!((found[0] - 0.1).abs() < 0.01 && (found[1] - 0.7).abs() < 0.01, "{:?}", &found[..2]);
}

#[test]
fn a_model_that_has_diverged_is_neither_saved_nor_reported() {
    let folder = Folder::new();
    folder.write("log", "click,user,item", 2000, |at| {
        format!("{},{},{}", at % 2, id(at, 1, 50.0), id(at, 2, 50.0))
    });
    let mut one_step = Options::default();
    (one_step.settings.lr, one_step.settings.batch) = (Some(1e30), Some(4000));
    let mut growing = folder.options("model");
    (growing.settings.optimizer, growing.settings.lr) = (Some("sgd".into()), Some(1000.0));
    (growing.settings.batch, growing.save_every) = (Some(256), Some(1));
    for options in [one_step, growing] {
        let error = folder.run("log", &options, |split| split, drop).unwrap_err();
        assert!(matches!(error.root(), Error::Diverged(_)), "{error}");
    }
    let mut gentler = folder.options("mended");
    (gentler.init, gentler.settings.lr) = (Some(folder.path("model")), Some(0.01));
    assert!(folder.test("log", &gentler, 0.2).quality.logloss.is_some_and(f64::is_finite));
}
