//! Stores the GEMMs that are at risk in a wide type, and runs the tower on the new file until that is clean.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use tempfile::NamedTempFile;
use vdiag_checkpoint::{Hub, Stored};
use vdiag_image::ImageFile;
use vdiag_record::{Activations, Image, Repair, Status, Verdict};
use vdiag_tower::{Model, Tower};

use crate::design::Design;
use crate::picture::Picture;
use crate::{Bench, Error};

/// The images that a repair is made for where none is given, each with its name.
pub fn built_in_patterns() -> Result<Vec<(String, ImageFile)>, Error> {
    let drawn = |design: Design| Ok((design.arguments(), Picture::drawn("", &design.draw()?)?.file));
    Design::built_in().into_iter().map(drawn).collect()
}

/// `output` appears only once it has been tested, and not at all if no stored type would help.
///
/// `on_image` gets each image's name before it is run, and whether that is on a new file.
pub fn repair(
    bench: &Bench,
    images: &[(String, ImageFile)],
    stored: Stored,
    output: &Path,
    on_image: &mut dyn FnMut(&str, bool),
) -> Result<Repair, Error> {
    let (source, checkpoint) = (&bench.tower, bench.tower.model().checkpoint());
    let unwritable =
        |error: std::io::Error| Error::File { path: output.into(), reason: format!("cannot be written: {error}") };
    let new_file = || {
        let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // The default would make the file private to its owner, and a server could not read it.
        tempfile::Builder::new().prefix(".vdiag-").make_in(folder, |path| File::create_new(path)).map_err(unwritable)
    };
    new_file()?;

    let before = measure(bench, source, images, &mut |name| on_image(name, false))?;
    let (mut after, mut written): (Activations, Option<NamedTempFile>) = (before.clone(), None);
    let (mut promoted, mut futile) = (BTreeSet::<&str>::new(), BTreeSet::<&str>::new());
    loop {
        // What is still at risk in a wide type is put back, since the engine does not follow the file there.
        let (earlier, risky) = (promoted.clone(), at_risk(&after));
        for (gemm, _) in source.gemms().filter(|(gemm, _)| risky.iter().any(|place| place == gemm)) {
            if promoted.remove(gemm) {
                futile.insert(gemm);
            } else if !futile.contains(gemm) {
                promoted.insert(gemm);
            }
        }
        if promoted == earlier {
            break;
        } else if promoted.is_empty() {
            (after, written) = (before.clone(), None);
            break;
        }
        drop(written.take());
        let file = written.insert(new_file()?);
        checkpoint
            .write_widened(&tensors_of(source, &promoted), stored, file.as_file_mut())
            .map_err(vdiag_tower::Error::from)?;
        let tower = Model::find(&file.path().to_string_lossy(), &Hub::from_env())?.load(&mut |_, _| {})?;
        after = measure(bench, &tower, images, &mut |name| on_image(name, true))?;
        after.model.name = output.display().to_string();
    }

    let mut result = Repair {
        stored_as: stored.name().into(),
        promote: source.gemms().filter(|(gemm, _)| promoted.contains(gemm)).map(|(gemm, _)| gemm.into()).collect(),
        tensors: tensors_of(source, &promoted),
        beyond_repair: at_risk(&after),
        clean: after.images.iter().all(|image| image.verdict == Some(Verdict::Safe)),
        before,
        after,
        ..Repair::default()
    };
    if let Some(file) = written {
        let length = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
        result.bytes_added = length(file.path()).saturating_sub(checkpoint.gguf_file().map_or(0, length));
        file.as_file().sync_all().map_err(unwritable)?;
        file.persist(output).map_err(|error| unwritable(error.error))?;
        result.output = Some(output.display().to_string());
    }
    Ok(result)
}

fn measure(
    bench: &Bench,
    tower: &Tower,
    images: &[(String, ImageFile)],
    on_image: &mut dyn FnMut(&str),
) -> Result<Activations, Error> {
    let run = |(name, file): &(String, ImageFile)| {
        on_image(name);
        let image = bench.machine.run(tower, &bench.decode(file)?, &bench.options, &mut |_| {});
        let image = image.map_err(|error| match error {
            vdiag_tower::Error::Device(_) => error.into(),
            _ => Error::File { path: name.into(), reason: error.to_string() },
        })?;
        Ok(Image { path: name.clone(), sha256: file.sha256(), ..image })
    };
    let engine = tower.model().engine(&bench.options, Some(bench.machine.architecture()));
    Ok(Activations {
        model: tower.identity().clone(),
        engine: engine.name.clone(),
        engines: vec![engine],
        device: bench.machine.device(),
        compute: bench.options.lanes.iter().map(ToString::to_string).collect(),
        margin: bench.options.margin,
        images: images.iter().map(run).collect::<Result<_, Error>>()?,
        ..Activations::default()
    })
}

/// The places that overflow or are marginal for any image.
fn at_risk(run: &Activations) -> Vec<String> {
    let mut places: Vec<String> = Vec::new();
    for place in run.images.iter().flat_map(|image| &image.headroom).filter(|place| place.status > Status::Fits) {
        places.extend(Some(place.gemm.clone()).filter(|name| !places.contains(name)));
    }
    places
}

/// One tensor may hold the weights of several GEMMs.
fn tensors_of(tower: &Tower, gemms: &BTreeSet<&str>) -> Vec<String> {
    let tensors = tower.gemms().filter(|(gemm, _)| gemms.contains(gemm)).flat_map(|(_, tensors)| tensors);
    BTreeSet::from_iter(tensors).into_iter().map(Into::into).collect()
}
