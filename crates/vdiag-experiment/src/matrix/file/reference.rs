//! The `reference` of a matrix file: which cell each cell is compared with.

use std::collections::HashMap;

use vdiag_record::label;

use crate::config::{ConfigError, Node, did_you_mean};
use crate::job::key_of;
use crate::matrix::plan::CellPlan;
use crate::script::Script;

/// `node` gives some of the `axes` one value each, or names a row. A cell's reference has those, and else its own.
pub(super) fn link(node: &Node, axes: &[String], cells: &mut [CellPlan]) -> Result<(), ConfigError> {
    let values: Vec<(String, String)> = match node.entries() {
        Ok(entries) => entries.iter().map(|(axis, value)| (axis.clone(), label(&value.json()))).collect(),
        Err(_) if axes.iter().any(|axis| axis == "row") => vec![("row".into(), node.text()?)],
        Err(_) if axes.len() == 1 => vec![(axes[0].clone(), label(&node.json()))],
        Err(_) => Vec::new(),
    };
    if values.is_empty() {
        return Err(node.error("reference needs an axis and its value, as in reference = { release = \"0.7.1\" }"));
    }
    let value_of = |cell: &CellPlan, axis: &String| cell.axes.get(axis).map(label).unwrap_or_default();
    for (axis, value) in &values {
        if !axes.contains(axis) {
            let hint = did_you_mean(axis, axes.iter().map(String::as_str));
            return Err(node.error(format!("the matrix has no axis {axis:?}; {hint}")));
        } else if cells.iter().all(|cell| value_of(cell, axis) != *value) {
            return Err(node.error(format!("no cell has {axis} = {value}")));
        }
    }
    if cells.iter().any(|cell| cell.server.is_none() || !matches!(cell.script, Script::Fixed(_))) {
        return Err(
            node.error("a reference needs a [server] and a fixed sequence, and neither a check nor a tower alone")
        );
    }

    let labels = |cell: &CellPlan| Vec::from_iter(axes.iter().map(|axis| value_of(cell, axis)));
    let places: HashMap<Vec<String>, usize> =
        cells.iter().enumerate().map(|(index, cell)| (labels(cell), index)).collect();
    let keys: Vec<String> = cells.iter().map(|cell| cell.key.clone()).collect();
    for cell in cells {
        let wanted = |axis: &String| {
            values
                .iter()
                .find(|(fixed, _)| fixed == axis)
                .map_or_else(|| value_of(cell, axis), |(_, value)| value.clone())
        };
        let wanted: Vec<String> = axes.iter().map(wanted).collect();
        let &index = places
            .get(&wanted)
            .ok_or_else(|| node.error(format!("there is no cell {} to compare with", wanted.join(", "))))?;
        cell.reference = Some(index);
        cell.key = key_of(&format!("{} {}", cell.key, keys[index]))[..32].into();
    }
    Ok(())
}
