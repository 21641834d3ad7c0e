//! Crosses a matrix file's axes and rows into cells.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;
use vdiag_probe::ServerConfig;
use vdiag_record::Warning;

use super::cell::{CellReader, TOP_KEYS};
use super::placeholders::Bindings;
use super::reference;
use crate::config::{ConfigError, Fields, Kind, Node, did_you_mean};
use crate::matrix::Plan;
use crate::requests::names::SUSPECT;

/// A row's other keys are values for placeholders.
const ROW_KEYS: [&str; 4] = ["name", "expect", "require", "repeats"];
const ROW: &str = "row";
const MAX_CELLS: usize = 100_000;
/// What all cells may hold together, once their placeholders are filled in.
const MAX_PLAN_BYTES: usize = 512 << 20;

struct Row<'a> {
    name: Option<String>,
    /// A table of the row's own keys.
    settings: Node,
    values: Vec<&'a (String, Node)>,
}

fn table(line: usize, entries: impl Iterator<Item = (String, Node)>) -> Node {
    Node { line, kind: Kind::Table(entries.collect()) }
}

fn rows<'a>(top: &Fields<'a>, root: &Node) -> Result<Vec<Row<'a>>, ConfigError> {
    let mut rows: Vec<Row> = Vec::new();
    let mut names = BTreeSet::new();
    for node in top.get("rows").map_or(Ok(&[][..]), Node::items)? {
        let (settings, values): (Vec<_>, _) =
            node.entries()?.iter().partition(|(key, _)| ROW_KEYS.contains(&key.as_str()));
        let settings = table(node.line, settings.into_iter().cloned());
        let name =
            Fields::of(&settings, "a row", &ROW_KEYS)?.text("name")?.unwrap_or(format!("row {}", rows.len() + 1));
        if !names.insert(name.clone()) {
            return Err(node.error(format!("two rows are named {name:?}")));
        }
        rows.push(Row { name: Some(name), settings, values });
    }
    if rows.is_empty() {
        rows.push(Row { name: None, settings: table(root.line, std::iter::empty()), values: Vec::new() });
    }
    Ok(rows)
}

/// Every combination of the axes' values. The last axis changes fastest.
fn combinations(axes: &[(String, Node)], rows: usize) -> Result<Vec<Vec<(&str, &Node)>>, ConfigError> {
    let mut combinations = vec![Vec::new()];
    for (name, node) in axes {
        let values = node.one_or_more();
        let distinct: BTreeSet<String> = values.iter().map(|value| value.json().to_string()).collect();
        if values.is_empty() || distinct.len() < values.len() {
            return Err(node.error(format!("the axis {name} needs values, each once; use repeats to run a cell again")));
        }
        if combinations.len().saturating_mul(values.len()).saturating_mul(rows) > MAX_CELLS {
            return Err(node.error(format!("this makes more than {MAX_CELLS} cells")));
        }
        let extend = |start: Vec<_>| values.iter().map(move |value| [&start[..], &[(name.as_str(), value)]].concat());
        combinations = combinations.into_iter().flat_map(extend).collect();
    }
    Ok(combinations)
}

pub(super) fn expand(root: &Node, folder: &Path, file_name: &str) -> Result<Plan, ConfigError> {
    let top = Fields::of(root, "a matrix", &TOP_KEYS)?;
    let axes = top.table("axes")?;
    let rows = rows(&top, root)?;
    let row_values = || rows.iter().flat_map(|row| &row.values);
    let has_rows = rows[0].name.is_some();
    let is_taken = |name: &str| axes.iter().any(|axis| axis.0 == name) || name == ROW;
    if let Some((name, node)) =
        row_values().copied().find(|(name, _)| is_taken(name)).or(axes.iter().find(|axis| has_rows && axis.0 == ROW))
    {
        return Err(node.error(format!("the name {name} is taken by an axis, or by the rows themselves")));
    }
    let body =
        root.entries()?.iter().filter(|(key, _)| !["title", "reference", "axes", "rows"].contains(&key.as_str()));
    let body = table(root.line, body.cloned());
    let port = Node { line: root.line, kind: Kind::Text(ServerConfig::PORT.into()) };

    let row_names: BTreeSet<&str> = row_values().map(|(name, _)| name.as_str()).collect();
    let mut reader = CellReader::new(folder);
    let mut cells = Vec::new();
    let mut used = BTreeSet::<&str>::new();
    let mut bytes = 0;
    for combination in combinations(axes, rows.len())? {
        for row in &rows {
            let set =
                || combination.iter().copied().chain(row.values.iter().map(|(name, value)| (name.as_str(), value)));
            let unset = row_names.iter().map(|&name| (name, None));
            let values =
                [("port", Some(&port))].into_iter().chain(unset).chain(set().map(|(name, value)| (name, Some(value))));
            let mut bindings = Bindings::new(values.collect());
            let filled = bindings.fill(&body)?;
            let settings = bindings.fill(&row.settings)?;
            used.extend(&bindings.used);
            bytes += bindings.bytes;
            if bytes > MAX_PLAN_BYTES {
                return Err(
                    root.error(format!("its cells together hold over the limit of {} MiB", MAX_PLAN_BYTES >> 20))
                );
            }

            let mut labels: BTreeMap<String, Value> =
                set().map(|(name, value)| (name.to_owned(), value.json())).collect();
            labels.extend(row.name.clone().map(|name| (ROW.into(), name.into())));
            cells.extend(reader.cells(&filled, &Fields::of(&settings, "a row", &ROW_KEYS)?, &labels)?);
            if cells.len() > MAX_CELLS {
                return Err(root.error(format!("this file makes more than {MAX_CELLS} cells")));
            }
        }
    }
    if let Some((name, node)) = row_values().find(|(name, _)| !used.contains(name.as_str())) {
        let hint = did_you_mean(name, used.iter().copied().chain(ROW_KEYS));
        return Err(node.error(format!("nothing uses {{{name}}}, so this row would only repeat another; {hint}")));
    }

    let mut names: Vec<String> = axes.iter().map(|axis| axis.0.clone()).chain(has_rows.then(|| ROW.into())).collect();
    names.extend((reader.lists_suspects && !names.iter().any(|name| name == SUSPECT)).then(|| SUSPECT.into()));
    if let Some(node) = top.get("reference") {
        reference::link(node, &names, &mut cells)?;
    }
    let idle = axes.iter().filter(|axis| !used.contains(axis.0.as_str()));
    Ok(Plan {
        title: top.text("title")?.unwrap_or(file_name.into()),
        axes: names,
        source: None,
        cells,
        warnings: idle.map(|(name, _)| Warning::AxisUnused { axis: name.clone() }).chain(reader.warnings).collect(),
        is_check_up: false,
    })
}
