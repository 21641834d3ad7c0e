use vdiag_record::Activations;

use super::finding::verdict_in_words;

/// A header, and a row for each stage of each lane.
pub(crate) fn csv_rows(result: &Activations) -> Vec<Vec<String>> {
    let header = ["image", "verdict", "lane", "stage", "max_abs", "non_finite", "error", "engine"];
    let mut rows = vec![header.map(Into::into).into()];
    for image in &result.images {
        let verdict = verdict_in_words(result, image).label;
        let engine = if image.engine.is_empty() { &result.engine } else { &image.engine };
        for (name, lane) in &image.lanes {
            for stage in &lane.stages {
                rows.push(vec![
                    image.path.clone(),
                    verdict.clone(),
                    name.clone(),
                    stage.name.clone(),
                    stage.max_abs.0.to_string(),
                    stage.non_finite.to_string(),
                    stage.error.map_or(String::new(), |error| error.0.to_string()),
                    engine.clone(),
                ]);
            }
        }
    }
    rows
}
