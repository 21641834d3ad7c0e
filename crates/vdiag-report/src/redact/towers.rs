//! What a tower measured, with only what is known to be safe.

use vdiag_record::{
    Activations, Baseline, Device, Engine, Gate, Gemm, Gpu, Headroom, Hottest, Image, InF16, Lane, Model, Outliers,
    Overflow, PredictingTower, Risk, Scale, Shift, Stage, StandIn,
};

use super::facts::{self, WITHHELD};
use super::names::{Names, hash, time};

pub(super) fn activations(names: &mut Names, old: &Activations) -> Activations {
    Activations {
        images: old.images.iter().map(|old| image(names, old)).collect(),
        not_measured: old.not_measured.iter().map(|path| names.image(path, None)).collect(),
        model: model(names, &old.model),
        engine: old.engine.split(',').map(|name| names.typed(name)).collect::<Vec<_>>().join(","),
        engines: old.engines.iter().map(|old| engine(names, old)).collect(),
        device: device(names, &old.device),
        compute: names.all(&old.compute),
        scales: scales(names, &old.scales),
        repairs: old.repairs.clone(),
        gate: old.gate.as_ref().map(|old| gate(names, old)),
        version: names.name(&old.version),
        started: time(&old.started),
        command: names.command(&old.command),
        ..*old
    }
}

fn gate(names: &mut Names, old: &Gate) -> Gate {
    let mut baseline = |old: &Baseline| Baseline {
        model: model(names, &old.model),
        shifts: old.shifts.iter().map(|old| Shift { gemm: names.name(&old.gemm), ..*old }).collect(),
    };
    let baseline = old.baseline.as_ref().map(&mut baseline);
    Gate {
        baseline,
        skipped: old.skipped.keys().map(|engine| (names.typed(engine), WITHHELD.into())).collect(),
        ..*old
    }
}

pub(super) fn predicting_tower(names: &mut Names, old: &PredictingTower) -> PredictingTower {
    PredictingTower {
        model: model(names, &old.model),
        engine: old.engine.as_ref().map(|old| engine(names, old)),
        device: device(names, &old.device),
        why_not_a_card: facts::reason(&old.why_not_a_card),
        compute: names.all(&old.compute),
        scales: scales(names, &old.scales),
    }
}

pub(super) fn risk(names: &mut Names, old: &Risk) -> Risk {
    Risk { gemm: names.optional(&old.gemm), ..*old }
}

fn model(names: &mut Names, old: &Model) -> Model {
    let fallback = |old: &StandIn| StandIn { model: names.typed(&old.model), reason: WITHHELD.into() };
    Model {
        stand_in_for: old.stand_in_for.as_ref().map(fallback),
        name: names.typed(&old.name),
        family: names.name(&old.family),
        revision: old.revision.as_deref().map(hash),
        sha256: hash(&old.sha256),
        settings_sha256: None,
        unused_tensors: names.all(&old.unused_tensors),
        stored: names.keys(&old.stored, |_, _, count| *count),
    }
}

/// A profile may be the user's own, so its sentences go. Its name tells them, if it is built in.
fn engine(names: &mut Names, old: &Engine) -> Engine {
    Engine {
        name: names.typed(&old.name),
        about: WITHHELD.into(),
        checked: old.checked.as_ref().map(|_| WITHHELD.into()),
        warning: old.warning.as_ref().map(|_| "The profile was not made for this version of the server".into()),
        unmodelled: old.unmodelled.iter().map(|_| WITHHELD.into()).collect(),
        widens_gemms: names.optional(&old.widens_gemms),
        widens_sums: names.optional(&old.widens_sums),
        profile: old.profile.as_ref().map(|_| WITHHELD.into()),
        ..*old
    }
}

fn device(names: &mut Names, old: &Device) -> Device {
    let gpu = |old: &Gpu| Gpu {
        name: names.name(&old.name),
        architecture: names.name(&old.architecture),
        compute_capability: names.name(&old.compute_capability),
        driver: names.name(&old.driver),
        cublas: names.name(&old.cublas),
        cublas_path: WITHHELD.into(),
        rounded_only: names.all(&old.rounded_only),
        ..*old
    };
    Device {
        gpu: old.gpu.as_ref().map(gpu),
        kind: names.name(&old.kind),
        emulates: names.optional(&old.emulates),
        kernels: names.name(&old.kernels),
        platform: names.name(&old.platform),
        ..*old
    }
}

fn scales(names: &mut Names, old: &[Scale]) -> Vec<Scale> {
    old.iter().map(|old| Scale { gemm: names.name(&old.gemm), ..*old }).collect()
}

fn image(names: &mut Names, old: &Image) -> Image {
    let outliers = |old: &Outliers| Outliers { channels: old.channels.clone(), ..*old };
    let hottest = |old: &Hottest| Hottest {
        gemm: names.name(&old.gemm),
        lane: names.name(&old.lane),
        patches: old.patches.clone(),
        input: outliers(&old.input),
        output: outliers(&old.output),
        ..*old
    };
    Image {
        hottest: old.hottest.as_ref().map(hottest),
        path: names.image(&old.path, Some(&old.sha256)),
        sha256: String::new(),
        engine: names.typed(&old.engine),
        hardware: names.optional(&old.hardware),
        judged_in: names.optional(&old.judged_in),
        first_overflow: overflow(names, &old.first_overflow),
        contained: overflow(names, &old.contained),
        headroom: old.headroom.iter().map(|old| Headroom { gemm: names.name(&old.gemm), ..*old }).collect(),
        lanes: names.keys(&old.lanes, |names, _, old| lane(names, old)),
        preview: None,
        ..*old
    }
}

fn overflow(names: &mut Names, old: &Option<Overflow>) -> Option<Overflow> {
    old.as_ref().map(|old| Overflow { gemm: names.name(&old.gemm), ..*old })
}

fn lane(names: &mut Names, old: &Lane) -> Lane {
    let gemm = |old: &Gemm| Gemm {
        name: names.name(&old.name),
        compute: names.name(&old.compute),
        stored: names.optional(&old.stored),
        in_f16: old.in_f16.as_ref().map(|old| InF16 { overflow: overflow(names, &old.overflow), ..*old }),
        ..*old
    };
    Lane {
        gemms: old.gemms.iter().map(gemm).collect(),
        stages: old.stages.iter().map(|old| Stage { name: names.name(&old.name), ..*old }).collect(),
        ..*old
    }
}
