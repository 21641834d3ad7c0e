//! What each engine resizes an image to, and how many tokens that makes.

use std::path::PathBuf;

use vdiag_image::{ImageFile, RgbImage, Size};
use vdiag_record::Image;
use vdiag_record::printed::{ModelName, Tokens};
use vdiag_tower::{Model, Options};

use crate::assumptions::announce;
use crate::event::tell;
use crate::inputs::warn_about;
use crate::options::warn_of_unused;
use crate::{Error, Event, Notify, TowerOptions, read_images};

/// It reads no weights.
pub fn tokens(images: &[PathBuf], options: &TowerOptions, notify: &mut Notify) -> Result<Tokens, Error> {
    let inputs = read_images(images, options.resolution)?;
    let model = options.find_model()?;
    let (engines, skipped) = options.engines_for(&model);
    for (engine, reason) in skipped {
        tell(notify, Event::Warning(&format!("{engine} is left out, since {reason}")))?;
    }
    let sizes = sizes(&model, &inputs, &engines, notify)?;
    announce(&model, &engines, None, options, notify)?;
    let names: Vec<String> = engines.iter().map(|options| model.engine(options, None).name).collect();
    let vdiag_record::Model { name, family, revision, .. } = model.identity();
    Ok(Tokens {
        version: env!("CARGO_PKG_VERSION").into(),
        model: ModelName { name, family, revision },
        engine: names.join(","),
        images: sizes.iter().map(Into::into).collect(),
    })
}

pub(crate) fn decode(model: &Model, (name, file): &(String, ImageFile), options: &Options) -> Result<RgbImage, Error> {
    model.decode(file, options).map_err(|error| Error::file(name, error))
}

/// As [`sizes`], but it refuses an image in which a tower has nothing to measure.
pub(crate) fn measurable_sizes(
    model: &Model,
    inputs: &[(String, ImageFile)],
    engines: &[Options],
    notify: &mut Notify,
) -> Result<Vec<Image>, Error> {
    let sizes = sizes(model, inputs, engines, notify)?;
    for Image { path, size: [width, height], .. } in &sizes {
        model.check_size(Size::new(*width, *height)).map_err(|error| Error::file(path, error))?;
    }
    Ok(sizes)
}

/// The sizes of each input under each engine in turn.
fn sizes(
    model: &Model,
    inputs: &[(String, ImageFile)],
    engines: &[Options],
    notify: &mut Notify,
) -> Result<Vec<Image>, Error> {
    warn_of_unused(model, &engines[0], notify)?;
    warn_about(inputs, notify)?;
    let mut all = Vec::new();
    for input @ (name, file) in inputs {
        for options in engines {
            let sizes = model.sizes(Size::of(&decode(model, input, options)?), options).map_err(|error| {
                match (error, &options.engine) {
                    (error @ vdiag_tower::Error::Refused { .. }, _) => error.into(),
                    (error, Some(engine)) => Error::file(name, format!("{error} (engine {})", engine.name())),
                    (error, None) => Error::file(name, error),
                }
            })?;
            all.push(Image { path: name.clone(), sha256: file.sha256(), dpi: file.dpi(), ..sizes });
        }
    }
    Ok(all)
}
