//! From a matrix file with one combination's values filled in, to its cells: one for each suspect.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde_json::{Value, json};
use vdiag_probe::Timeouts;
use vdiag_record::Request;

use super::fields::Fields;
use super::images::Gallery;
use super::tree::{Mistake, Node};
use super::{TOP_KEYS, targets};
use crate::checks::{CheckPlan, TOKEN_COUNT, Weights};
use crate::plan::{self, CellPlan};
use crate::sequence::{self, DEFAULT_SEQUENCE, Sequence, SequenceStep};

pub(super) const SUSPECT: &str = "suspect";
const REQUEST_KEYS: [&str; 6] = ["prompt", "max_tokens", "temperature", "options", "timeout", "first_token_timeout"];

pub(super) struct CellReader<'a> {
    folder: &'a Path,
    gallery: Gallery,
    sequences: HashMap<String, Sequence>,
    /// Whether any cell had a list of suspects, which makes them an axis.
    pub(super) lists_suspects: bool,
    pub(super) warnings: BTreeSet<String>,
}

impl<'a> CellReader<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            gallery: Gallery::default(),
            sequences: HashMap::new(),
            lists_suspects: false,
            warnings: BTreeSet::new(),
        }
    }

    /// `row` holds the row's own `expect`, `require` and `repeats`.
    pub(super) fn cells(
        &mut self,
        root: &Node,
        row: &Fields,
        axes: &BTreeMap<String, Value>,
    ) -> Result<Vec<CellPlan>, Mistake> {
        let top = Fields::of(root, "a matrix", &TOP_KEYS)?;
        let sequence = self.sequence(top.get("sequence"), root)?;
        let (request, timeouts) = request(top.get("request"), root, &sequence)?;
        let server = top
            .get("server")
            .map(|node| targets::server(node, self.folder, timeouts, row.get("require")))
            .transpose()?;
        let tower = top.get("tower").map(|node| targets::tower(node, self.folder)).transpose()?;
        if server.is_none() && tower.is_none() {
            return Err(root.mistake("a matrix needs a [server] or a [tower]"));
        }
        if let Some(check) = sequence.check() {
            if server.is_none() {
                return Err(root.mistake(format!("{} needs a [server]; a tower cannot predict it", check.name)));
            }
            let is_idle = tower.is_some() && check.name != TOKEN_COUNT;
            self.warnings.extend(is_idle.then(|| format!("{} makes no use of the [tower].", check.name)));
        }
        let expect = row.get("expect").or(top.get("expect")).map(|node| expectation(node, &sequence)).transpose()?;
        let repeats = row.count("repeats")?.or(top.count("repeats")?).unwrap_or(1);

        let mut pictures = BTreeMap::from([("good".to_owned(), self.gallery.default_good(root)?)]);
        let mut suspects = None;
        for (name, node) in top.table("images")?.iter().filter(|(_, node)| !node.is_unset()) {
            match node.items() {
                Ok([]) => return Err(node.mistake("this list of images is empty")),
                Ok(items) if name == SUSPECT => suspects = Some(items),
                _ => _ = pictures.insert(name.clone(), self.gallery.get(node, self.folder)?),
            }
            if name != "good" && name != SUSPECT && !sequence.steps().iter().any(|step| step.image == *name) {
                let hint =
                    super::did_you_mean(name, sequence.steps().iter().map(|step| step.image.as_str()).chain([SUSPECT]));
                return Err(node.mistake(format!("the sequence never sends the image {name:?}; {hint}")));
            }
        }

        let has_suspect = suspects.is_some() || pictures.contains_key(SUSPECT);
        if let Some(check) = sequence.check().filter(|check| has_suspect && !check.takes_suspect) {
            self.warnings.insert(check.unused_suspect());
            (suspects, _) = (None, pictures.remove(SUSPECT));
        }
        self.lists_suspects |= suspects.is_some();
        let mut cells = Vec::new();
        for suspect in suspects.map_or(vec![None], |all| all.iter().map(Some).collect()) {
            let mut axes = axes.clone();
            if let Some(suspect) = suspect {
                let picture = self.gallery.get(suspect, self.folder)?;
                axes.insert(SUSPECT.into(), picture.label.clone().into());
                pictures.insert(SUSPECT.into(), picture);
            }
            let mut cell =
                CellPlan { axes, server: server.clone(), expect: expect.clone(), repeats, ..CellPlan::default() };
            if let Some(check) = sequence.check() {
                let weights = tower.clone().map(|tower| Weights { model: Some(tower.model), options: tower.options });
                let (good, suspect) = (pictures["good"].clone(), pictures.get(SUSPECT).cloned());
                cell.check = Some(CheckPlan {
                    check,
                    request: request.clone(),
                    good,
                    suspect,
                    weights: weights.unwrap_or_default(),
                });
            } else {
                let place = top.get("sequence").or(top.get("images")).unwrap_or(root);
                cell.steps =
                    plan::steps(sequence.steps(), &pictures, &request).map_err(|reason| place.mistake(reason))?;
                cell.tower = tower.clone();
            }
            cells.push(CellPlan { key: key(&top, row, &cell), ..cell });
        }
        Ok(cells)
    }

    fn sequence(&mut self, node: Option<&Node>, root: &Node) -> Result<Sequence, Mistake> {
        if let Some(Ok(names)) = node.map(Node::items) {
            let step = |name: &Node| Ok(SequenceStep { image: name.text()?, prompt: None, max_tokens: None });
            return names.iter().map(step).collect::<Result<_, _>>().map(Sequence::Fixed);
        }
        let name = node.map_or(Ok(DEFAULT_SEQUENCE.into()), Node::text)?;
        if !self.sequences.contains_key(&name) {
            let steps = sequence::load(&name, self.folder).map_err(|error| node.unwrap_or(root).mistake(error))?;
            self.sequences.insert(name.clone(), steps);
        }
        Ok(self.sequences[&name].clone())
    }
}

fn request(node: Option<&Node>, root: &Node, sequence: &Sequence) -> Result<(Request, Timeouts), Mistake> {
    let (mut prompt, mut max_tokens, mut options, mut timeouts) = (None, None, BTreeMap::new(), Timeouts::default());
    if let Some(node) = node {
        let fields = Fields::of(node, "[request]", &REQUEST_KEYS)?;
        (prompt, max_tokens) = (fields.text("prompt")?, fields.count("max_tokens")?);
        let set = fields.table("options")?.iter().filter(|(_, value)| !value.is_unset());
        options.extend(set.map(|(name, value)| (name.clone(), value.json())));
        options
            .extend(fields.parsed::<f64>("temperature")?.map(|temperature| ("temperature".into(), temperature.into())));
        timeouts.reply = fields.seconds("timeout")?.unwrap_or(timeouts.reply);
        timeouts.first_token = fields.seconds("first_token_timeout")?.unwrap_or(timeouts.first_token);
    }
    Ok((
        plan::request(sequence, prompt, max_tokens, options).map_err(|reason| node.unwrap_or(root).mistake(reason))?,
        timeouts,
    ))
}

fn expectation(node: &Node, sequence: &Sequence) -> Result<String, Mistake> {
    let (pattern, steps) = (node.text()?.trim().to_uppercase(), sequence.check().map_or(sequence.steps().len(), |_| 1));
    match sequence.check() {
        _ if pattern.len() == steps && pattern.chars().all(|letter| "HX".contains(letter)) => Ok(pattern),
        Some(check) => Err(node.mistake(format!("expect must be one H or one X, for all of {}", check.name))),
        None => Err(node.mistake(format!("expect must have an H or an X for each of the {steps} steps"))),
    }
}

/// What a saved cell must share with a planned one to stand for it. Expectations and deadlines may change.
fn key(top: &Fields, row: &Fields, cell: &CellPlan) -> String {
    let [mut server, tower, require] =
        [top.get("server"), top.get("tower"), row.get("require")].map(|node| node.map(Node::json));
    server
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|server| server.retain(|key, _| !key.ends_with("timeout")));
    let steps = match &cell.check {
        Some(plan) => json!([
            plan.check.name,
            plan.request,
            plan.good.sha256,
            plan.suspect.as_ref().map(|picture| &picture.sha256)
        ]),
        None => cell.steps.iter().map(|step| json!([step.record.name, step.record.request])).collect(),
    };
    crate::hash(&json!([cell.axes, server, tower, require, steps, cell.repeats]).to_string())[..32].into()
}
