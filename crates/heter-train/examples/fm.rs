//! Trains a factorization machine on a click log, saves it, and scores the log's first lines.
//!
//! `cargo run --release -p heter-train --example fm -- LOG FOLDER`

use std::error::Error;

use heter_train::data::{self, Dataset};
use heter_train::{Event, Hardware, Held, Kind, Options, Predictor, Split, Trainer};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, log, folder] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("usage: fm LOG FOLDER".into());
    };
    let mut options = Options::default();
    options.settings.model = Some(Kind::Fm);
    options.settings.dim = Some(8);
    options.out = Some(folder.into());

    let clicks = Dataset::open([log], &data::Options::new())?;
    let split = Split::new(clicks).test(Held::Share(0.2)).valid(Held::Share(0.1));
    let report = Trainer::new(options)?.run(&split, |event| {
        if let Event::Epoch { epoch, validation: Some(losses), .. } = event {
            println!(
                "epoch {epoch}: loss {:.4}, a constant's {:.4}",
                losses.model, losses.constant
            );
        }
    })?;
    println!("kept epoch {}, with an AUC of {:.4?}", report.choice.epochs, report.quality.auc);

    let mut predictor = Predictor::open(folder, &Hardware::default())?;
    let (same, mut first) = (predictor.schema(), data::Batch::default());
    Dataset::open_with([log], same, &data::Options::new())?.reader().read(&mut first, 3)?;
    println!("the first clicks' chances: {:.3?}", predictor.predict(&first)?);
    Ok(())
}
