//! Models that earlier builds saved predict the same bits, and train on.
//!
//! Each folder in `fixtures` has a `model` of `heter-ps train log --dim 2 --batch 8 --epochs 2`, and
//! the `predictions` that its release printed.

use std::path::Path;

use crate::folder::Folder;

#[test]
fn stored_models_predict_as_they_did_and_train_on() {
    let (folder, fixtures) =
        (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"));
    let path = |name: &str| fixtures.join(name).to_str().unwrap().to_owned();
    for release in ["0.1", "0.2"] {
        let (model, log) = (path(&format!("{release}/model")), path("log"));
        let printed = std::fs::read_to_string(path(&format!("{release}/predictions"))).unwrap();
        let before = folder.predictions(&model, &log);
        assert!(before.iter().map(f32::to_string).eq(printed.lines()), "{release}: {before:?}");

        let mut options = folder.options(release);
        options.init = Some(model.into());
        assert_eq!(folder.train(&log, &options).choice.batch, 8);
        assert!(folder.predictions(release, &log) != before);
    }
}
