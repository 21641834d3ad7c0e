//! Reads a matrix file, and crosses its axes and rows into cells.

mod cell;
mod fields;
mod images;
mod placeholders;
mod targets;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use vdiag_tower::Engine;

use self::cell::{CellReader, SUSPECT};
pub(crate) use self::fields::{Fields, did_you_mean};
use self::placeholders::Bindings;
use self::tree::Kind;
pub(crate) use self::tree::{Mistake, Node};
use crate::Error;
use crate::plan::{PORT, Plan};

const TOP_KEYS: [&str; 10] =
    ["title", "sequence", "repeats", "expect", "images", "server", "tower", "request", "axes", "rows"];
/// A row's other keys are values for placeholders.
const ROW_KEYS: [&str; 4] = ["name", "expect", "require", "repeats"];
const ROW: &str = "row";
const MAX_CELLS: usize = 100_000;

/// For the files that people write by hand.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// For results and logs of replies.
const MAX_DATA_BYTES: u64 = 1 << 30;
/// What all cells may hold together, once their placeholders are filled in.
const MAX_PLAN_BYTES: usize = 512 << 20;

/// A text file in UTF-8 or UTF-16, with or without a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read_at_most(path, MAX_DATA_BYTES)
}

pub(crate) fn read_toml(path: &Path) -> Result<String, Error> {
    read_at_most(path, MAX_FILE_BYTES)
}

fn read_at_most(path: &Path, bytes: u64) -> Result<String, Error> {
    let text = vdiag_checkpoint::read_text(path, bytes);
    text.map_err(|error| Error::File { path: path.to_owned(), reason: format!("cannot be read: {error}") })
}

/// A built-in engine, or else the profile file at `name` as a file in `folder` means it.
pub fn find_engine(name: &str, folder: &Path) -> Result<Engine, Error> {
    let path = resolve(name, folder);
    match Engine::find(name) {
        Err(_) if path.is_file() || name.ends_with(".toml") => Ok(Engine::parse(name, &read_toml(&path)?)?),
        found => Ok(found?),
    }
}

/// A path as a file in `folder` means it.
fn resolve(path: &str, folder: &Path) -> PathBuf {
    folder.join(vdiag_checkpoint::expand_home(path))
}

pub(crate) fn read_matrix(path: &Path) -> Result<Plan, Error> {
    let text = read_toml(path)?;
    let absolute =
        std::path::absolute(path).map_err(|error| Error::File { path: path.to_owned(), reason: error.to_string() })?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Node::parse(&text)
        .and_then(|root| expand(&root, absolute.parent().unwrap_or(&absolute), &name))
        .map_err(|mistake| mistake.in_file(path))
}

struct Row<'a> {
    name: Option<String>,
    /// A table of the row's own keys.
    settings: Node,
    values: Vec<&'a (String, Node)>,
}

fn table(line: usize, entries: impl Iterator<Item = (String, Node)>) -> Node {
    Node { line, kind: Kind::Table(entries.collect()) }
}

fn rows<'a>(top: &Fields<'a>, root: &Node) -> Result<Vec<Row<'a>>, Mistake> {
    let (mut rows, mut names) = (Vec::<Row>::new(), BTreeSet::new());
    for node in top.get("rows").map_or(Ok(&[][..]), Node::items)? {
        let (settings, values): (Vec<_>, _) =
            node.entries()?.iter().partition(|(key, _)| ROW_KEYS.contains(&key.as_str()));
        let settings = table(node.line, settings.into_iter().cloned());
        let name =
            Fields::of(&settings, "a row", &ROW_KEYS)?.text("name")?.unwrap_or(format!("row {}", rows.len() + 1));
        if !names.insert(name.clone()) {
            return Err(node.mistake(format!("two rows are named {name:?}")));
        }
        rows.push(Row { name: Some(name), settings, values });
    }
    if rows.is_empty() {
        rows.push(Row { name: None, settings: table(root.line, std::iter::empty()), values: Vec::new() });
    }
    Ok(rows)
}

/// Every combination of the axes' values. The last axis changes fastest.
fn combinations(axes: &[(String, Node)], rows: usize) -> Result<Vec<Vec<(&str, &Node)>>, Mistake> {
    let mut combinations = vec![Vec::new()];
    for (name, node) in axes {
        let values = node.one_or_more();
        let distinct: BTreeSet<String> = values.iter().map(|value| value.json().to_string()).collect();
        if values.is_empty() || distinct.len() < values.len() {
            return Err(
                node.mistake(format!("the axis {name} needs values, each once; use repeats to run a cell again"))
            );
        }
        if combinations.len().saturating_mul(values.len()).saturating_mul(rows) > MAX_CELLS {
            return Err(node.mistake(format!("this makes more than {MAX_CELLS} cells")));
        }
        let extend = |start: Vec<_>| values.iter().map(move |value| [&start[..], &[(name.as_str(), value)]].concat());
        combinations = combinations.into_iter().flat_map(extend).collect();
    }
    Ok(combinations)
}

fn expand(root: &Node, folder: &Path, file_name: &str) -> Result<Plan, Mistake> {
    let top = Fields::of(root, "a matrix", &TOP_KEYS)?;
    let (axes, rows) = (top.table("axes")?, rows(&top, root)?);
    let row_values = || rows.iter().flat_map(|row| &row.values);
    let has_rows = rows[0].name.is_some();
    let is_taken = |name: &str| axes.iter().any(|axis| axis.0 == name) || name == ROW;
    if let Some((name, node)) =
        row_values().copied().find(|(name, _)| is_taken(name)).or(axes.iter().find(|axis| has_rows && axis.0 == ROW))
    {
        return Err(node.mistake(format!("the name {name} is taken by an axis, or by the rows themselves")));
    }
    let body = root.entries()?.iter().filter(|(key, _)| !["title", "axes", "rows"].contains(&key.as_str()));
    let (body, port) = (table(root.line, body.cloned()), Node { line: root.line, kind: Kind::Text(PORT.into()) });

    let (mut reader, mut cells, mut used) = (CellReader::new(folder), Vec::new(), BTreeSet::<&str>::new());
    let (row_names, mut bytes) = (BTreeSet::from_iter(row_values().map(|(name, _)| name.as_str())), 0);
    for combination in combinations(axes, rows.len())? {
        for row in &rows {
            let set =
                || combination.iter().copied().chain(row.values.iter().map(|(name, value)| (name.as_str(), value)));
            let unset = row_names.iter().map(|&name| (name, None));
            let values =
                [("port", Some(&port))].into_iter().chain(unset).chain(set().map(|(name, value)| (name, Some(value))));
            let mut bindings = Bindings::new(values.collect());
            let (filled, settings) = (bindings.fill(&body)?, bindings.fill(&row.settings)?);
            used.extend(&bindings.used);
            bytes += bindings.bytes;
            if bytes > MAX_PLAN_BYTES {
                return Err(
                    root.mistake(format!("its cells together hold over the limit of {} MiB", MAX_PLAN_BYTES >> 20))
                );
            }

            let mut labels: BTreeMap<String, Value> =
                set().map(|(name, value)| (name.to_owned(), value.json())).collect();
            labels.extend(row.name.clone().map(|name| (ROW.into(), name.into())));
            cells.extend(reader.cells(&filled, &Fields::of(&settings, "a row", &ROW_KEYS)?, &labels)?);
            if cells.len() > MAX_CELLS {
                return Err(root.mistake(format!("this file makes more than {MAX_CELLS} cells")));
            }
        }
    }
    if let Some((name, node)) = row_values().find(|(name, _)| !used.contains(name.as_str())) {
        let hint = did_you_mean(name, used.iter().copied().chain(ROW_KEYS));
        return Err(node.mistake(format!("nothing uses {{{name}}}, so this row would only repeat another; {hint}")));
    }

    let mut names: Vec<String> = axes.iter().map(|axis| axis.0.clone()).chain(has_rows.then(|| ROW.into())).collect();
    names.extend((reader.lists_suspects && !names.iter().any(|name| name == SUSPECT)).then(|| SUSPECT.into()));
    let idle = axes.iter().filter(|axis| !used.contains(axis.0.as_str()));
    Ok(Plan {
        title: top.text("title")?.unwrap_or(file_name.into()),
        axes: names,
        cells,
        warnings: idle
            .map(|(name, _)| format!("Nothing uses {{{name}}}, so that axis only repeats the same cells."))
            .chain(reader.warnings)
            .collect(),
        folder: folder.to_owned(),
        is_check_up: false,
    })
}
