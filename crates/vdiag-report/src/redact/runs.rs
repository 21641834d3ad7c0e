//! Each kind of result, with only what is known to be safe.
//!
//! Here and in `servers` and `towers`, every struct is built anew and ends in `..*old`. That can copy only numbers,
//! booleans and enums, so a field that holds text does not compile until a line says what becomes of it.

use vdiag_record::{
    Bisect, Boundary, Candidate, Cell, Effect, Hunt, Lowered, Matrix, Reduced, ReducedRequest, Repair, RequestSize,
    Rescaled, ScaledEpsilon, ScaledTensor, Scan, Scanned, Subject, Trial,
};

use super::comparison::comparison;
use super::curl::curl;
use super::facts;
use super::names::{Names, time};
use super::servers::{attempt, origin, server, tracing};
use super::towers::{activations, predicting_tower, risk};

pub(super) fn matrix(names: &mut Names, old: &Matrix) -> Matrix {
    let title = match old.command.get(1).map(String::as_str) {
        Some("trace") => "Trace",
        Some("probe") if old.axes == ["probe"] && old.planned > 1 => "Check-up",
        Some("probe") => "Probe",
        _ => "Matrix",
    };
    Matrix {
        title: title.into(),
        cells: old.cells.iter().map(|old| cell(names, old)).collect(),
        axes: names.all(&old.axes),
        source: None,
        effects: old.effects.iter().map(|old| effect(names, old)).collect(),
        warnings: facts::warnings(&old.warnings),
        left_broken: old.left_broken.iter().map(|old| server(names, old)).collect(),
        version: names.name(&old.version),
        started: time(&old.started),
        command: names.command(&old.command),
        ..*old
    }
}

fn cell(names: &mut Names, old: &Cell) -> Cell {
    Cell {
        // A key is a hash of the prompt and the paths, which could be guessed from it.
        key: String::new(),
        shown: attempt(names, &old.shown),
        other_repeats: old.other_repeats.iter().map(|old| attempt(names, old)).collect(),
        prediction: old.prediction.as_ref().map(|old| attempt(names, old)),
        axes: names.keys(&old.axes, Names::axis_value),
        rates: old.rates.clone(),
        comparison: old.comparison.as_ref().map(|old| comparison(names, old)),
        expect: old.expect.clone(),
    }
}

fn effect(names: &mut Names, old: &Effect) -> Effect {
    Effect {
        axis: names.name(&old.axis),
        first: old.first.as_ref().map(|label| names.axis_label(&old.axis, label)),
        same_as_first: old.same_as_first.iter().map(|label| names.axis_label(&old.axis, label)).collect(),
        ..*old
    }
}

pub(super) fn bisect(names: &mut Names, old: &Bisect) -> Bisect {
    let label = |names: &mut Names, label: &str| match old.subject {
        Subject::Axis => names.axis_label(&old.along, label),
        _ => names.point(label),
    };
    let trial = |names: &mut Names, old: &Trial| Trial {
        attempt: attempt(names, &old.attempt),
        label: label(names, &old.label),
        culprit: names.optional(&old.culprit),
        ..*old
    };
    let boundary = |names: &mut Names, old: &Boundary| Boundary {
        before: label(names, &old.before),
        after: label(names, &old.after),
        ..*old
    };
    Bisect {
        images: old.images.iter().map(|path| names.image(path, None)).collect(),
        key: String::new(),
        follows: names.optional(&old.follows),
        along: names.name(&old.along),
        trials: old.trials.iter().map(|old| trial(names, old)).collect(),
        boundaries: old.boundaries.iter().map(|old| boundary(names, old)).collect(),
        largest_safe: names.optional(&old.largest_safe),
        promote: names.all(&old.promote),
        request: old.request.as_ref().map(|old| reduced_request(names, old)),
        reduced: old.reduced.as_ref().map(|old| Reduced { file: names.name(&old.file), preview: None, ..*old }),
        left_broken: old.left_broken.iter().map(|old| server(names, old)).collect(),
        origin: origin(names, &old.origin),
        ..*old
    }
}

fn reduced_request(names: &mut Names, old: &ReducedRequest) -> ReducedRequest {
    let [before, after] = [&old.before, &old.after].map(|old| RequestSize { fields: names.all(&old.fields), ..*old });
    let file = names.optional(&old.file);
    let curl = old.curl.as_ref().zip(file.as_ref()).and_then(|(line, file)| curl(line, file));
    ReducedRequest { file, curl, before, after }
}

pub(super) fn hunt(names: &mut Names, old: &Hunt) -> Hunt {
    let candidate = |old: &Candidate| Candidate {
        command: names.all(&old.command),
        risk: risk(names, &old.risk),
        observed: old.observed.as_ref().map(|old| attempt(names, old)),
    };
    Hunt {
        candidates: old.candidates.iter().map(candidate).collect(),
        tower: predicting_tower(names, &old.tower),
        file: names.optional(&old.file),
        preview: None,
        left_broken: old.left_broken.iter().map(|old| server(names, old)).collect(),
        origin: origin(names, &old.origin),
        ..*old
    }
}

pub(super) fn scan(names: &mut Names, old: &Scan) -> Scan {
    let mut row = |old: &Scanned| {
        // All pages of a file have its hash.
        let path = names.image(&old.path, old.sha256.as_deref().filter(|_| old.page.is_none()));
        scanned(names, path, old)
    };
    Scan {
        worst: old.worst.iter().map(&mut row).collect(),
        unreadable: old.unreadable.iter().map(&mut row).collect(),
        folder: names.image(&old.folder, None),
        tower: predicting_tower(names, &old.tower),
        key: String::new(),
        shards: old.shards.clone(),
        unfinished: old.unfinished.clone(),
        server: old.server.as_ref().map(|old| server(names, old)),
        tracing: old.tracing.as_ref().map(|old| tracing(names, old)),
        left_broken: old.left_broken.iter().map(|old| server(names, old)).collect(),
        warnings: facts::warnings(&old.warnings),
        origin: origin(names, &old.origin),
        ..*old
    }
}

pub(super) fn scanned(names: &mut Names, path: String, old: &Scanned) -> Scanned {
    Scanned {
        path,
        sha256: None,
        risk: risk(names, &old.risk),
        error: facts::reason(&old.error),
        reason: facts::reason(&old.reason),
        preview: None,
        ..*old
    }
}

pub(super) fn repair(names: &mut Names, old: &Repair) -> Repair {
    Repair {
        before: activations(names, &old.before),
        after: activations(names, &old.after),
        output: old.output.as_deref().map(|file| names.typed(file)),
        stored_as: names.name(&old.stored_as),
        promote: names.all(&old.promote),
        tensors: names.all(&old.tensors),
        beyond_repair: names.all(&old.beyond_repair),
        rescaled: old.rescaled.as_ref().map(|old| rescaled(names, old)),
        traced: old.traced.clone(),
        trace_again: old.trace_again.as_deref().map(|command| names.command(command)),
        ollama_create: old.ollama_create.as_deref().map(|command| names.command(command)),
        warnings: facts::warnings(&old.warnings),
        origin: origin(names, &old.origin),
        ..*old
    }
}

fn rescaled(names: &mut Names, old: &Rescaled) -> Rescaled {
    Rescaled {
        lowered: old.lowered.iter().map(|old| Lowered { gemm: names.name(&old.gemm), ..*old }).collect(),
        tensors: old.tensors.iter().map(|old| ScaledTensor { name: names.name(&old.name), ..*old }).collect(),
        epsilon: old.epsilon.as_ref().map(|old| ScaledEpsilon { key: names.name(&old.key), ..*old }),
        obstacles: names.keys(&old.obstacles, |_, _, obstacle| *obstacle),
        note: old.note.as_deref().map(|file| names.typed(file)),
        ..*old
    }
}
