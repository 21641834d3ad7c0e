//! What a repair takes from a scan.

use std::collections::HashSet;
use std::path::Path;

use vdiag_image::{ImageFile, Resolution};
use vdiag_record::{Scan, Scanned, Verdict};
use vdiag_tower::{Engine, Options};

use crate::walk::folder_of;
use crate::{Device, Error, TowerOptions, read_images};

/// So many of the worst are taken, and after them the worst of each other GEMM.
const WORST: usize = 8;

/// Fills in what `options` leave open, so that the tower runs as it did in the scan.
pub(super) fn take_its_settings(scan: &Scan, options: &mut TowerOptions) -> Result<(), Error> {
    if !scan.tower.scales.is_empty() {
        return Err(Error::ScaledRepair);
    }
    let model = &scan.tower.model;
    let pinned = model.pinned().unwrap_or(model.name.clone());
    options.model = options.model.take().or(Some(pinned).filter(|name| !name.is_empty()));
    // Nobody serves with `reference`, so the repair's own choice stands.
    if let Some(engine) =
        scan.tower.engine.as_ref().filter(|engine| options.engines.is_empty() && engine.name != "reference")
    {
        let own = engine.profile.as_ref().map(|text| Engine::parse(&engine.name, text));
        options.engines.push(own.unwrap_or_else(|| Engine::find(&engine.name))?);
    }
    if options.device.implied_device()? == Device::Auto || options.device.device == Device::Cpu {
        let scanned = scan.tower.device.emulates.as_ref().and_then(|name| name.parse().ok());
        options.device.emulate = options.device.emulate.or(scanned);
    }

    let words = || scan.origin.command.iter().take_while(|word| *word != "--").flat_map(|word| word.splitn(2, '='));
    let value = |flag: &str| words().skip_while(|word| *word != flag).nth(1);
    let run = &mut options.run;
    run.single_tile |= words().any(|word| word == "--no-split");
    run.max_pixels = run.max_pixels.or_else(|| value("--max-pixels")?.parse().ok());
    if run.margin == Options::default().margin {
        run.margin = value("--margin").and_then(|text| Options::parse_margin(text).ok()).unwrap_or(run.margin);
    }
    Ok(())
}

/// If none is at risk, the one that comes closest.
pub(super) fn worst_images(scan: &Scan) -> Result<Vec<(String, ImageFile)>, Error> {
    if scan.worst.is_empty() {
        return Err(Error::NothingToGoBy("the scan has no image that failed or got a verdict"));
    }
    let is_at_risk = |row: &Scanned| row.has_failed() || row.risk.verdict > Some(Verdict::Safe);
    let (mut images, mut gemms) = (Vec::new(), HashSet::new());
    for (rank, row) in scan.worst.iter().enumerate().filter(|&(rank, row)| rank == 0 || is_at_risk(row)) {
        if gemms.insert(&row.risk.gemm) || rank < WORST {
            let path = folder_of(Path::new(&scan.folder)).join(&row.path);
            if !path.with_file_name(Path::new(row.file()).file_name().unwrap_or_default()).exists() {
                return Err(Error::file(
                    path,
                    "the scan's image is not there; run this from the folder that the scan was run from",
                ));
            }
            images.extend(read_images(&[path], row.dpi.map(Resolution::Dpi).unwrap_or_default())?);
        }
    }
    Ok(images)
}
