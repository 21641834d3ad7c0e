//! From a matrix file with one combination's values filled in, to its cells: one for each suspect.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use vdiag_probe::{ChatImage, Timeouts};
use vdiag_record::{CheckId, Grade, Grades, Request, Warning};

use super::images::ImageCache;
use super::targets;
use crate::checks::Weights;
use crate::config::{ConfigError, Fields, Kind, Node, did_you_mean};
use crate::job::key_of;
use crate::matrix::plan::CellPlan;
use crate::requests::names::{GOOD, SUSPECT};
use crate::requests::suspect::Suspect;
use crate::script::sequence::{self, DEFAULT_SEQUENCE, Sequence, SequenceStep};
use crate::script::{self, Script, ScriptBuilder};
use crate::takes_a_suspect;

pub(super) const TOP_KEYS: [&str; 11] =
    ["title", "reference", "sequence", "repeats", "expect", "images", "server", "tower", "request", "axes", "rows"];
const REQUEST_KEYS: [&str; 7] =
    ["prompt", "expect", "max_tokens", "temperature", "options", "timeout", "first_token_timeout"];

type Images = BTreeMap<String, ChatImage>;

pub(super) struct CellReader<'a> {
    folder: &'a Path,
    images: ImageCache,
    sequences: HashMap<String, Sequence>,
    /// Whether any cell had a list of suspects, which makes them an axis.
    pub(super) lists_suspects: bool,
    pub(super) warnings: Vec<Warning>,
}

impl<'a> CellReader<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            images: ImageCache::default(),
            sequences: HashMap::new(),
            lists_suspects: false,
            warnings: Vec::new(),
        }
    }

    /// `row` holds the row's own `expect`, `require` and `repeats`.
    pub(super) fn cells(
        &mut self,
        root: &Node,
        row: &Fields,
        axes: &BTreeMap<String, Value>,
    ) -> Result<Vec<CellPlan>, ConfigError> {
        let top = Fields::of(root, "a matrix", &TOP_KEYS)?;
        let sequence = self.sequence(top.get("sequence"), root)?;
        let (defaults, timeouts) = request(top.get("request"), root, &sequence)?;
        let server = top.get("server").map(|node| targets::server(node, self.folder, timeouts, row.get("require")));
        let (server, image_host) = server.transpose()?.map(|(server, host)| (Arc::new(server), host)).unzip();
        let trace = top.get("server").map(targets::trace).transpose()?.flatten();
        let mut tower =
            top.get("tower").map(|node| targets::tower(node, self.folder, &mut self.warnings)).transpose()?;
        if server.is_none() && tower.is_none() {
            return Err(root.error("a matrix needs a [server] or a [tower]"));
        }
        if let Some(tower) = &mut tower {
            // A server that finds too little GPU memory may silently move its own tower to the CPU.
            tower.device.gpu_is_shared = server.is_some();
        }
        let mut weights = Weights::default();
        if let Some(check) = sequence.check() {
            if server.is_none() {
                return Err(root.error(format!("{check} needs a [server]; a tower cannot predict it")));
            }
            if let Some(tower) = tower.take() {
                weights = Weights { model: Some(tower.model), options: tower.options };
                if check != CheckId::TokenCount {
                    self.warnings.push(Warning::TowerUnused { check: check.to_string() });
                }
            }
        }
        let expect = row.get("expect").or(top.get("expect")).map(|node| expectation(node, &sequence)).transpose()?;
        let repeats = row.count("repeats")?.or(top.count("repeats")?).unwrap_or(1);

        let (images, suspects, is_a_list) = self.named_images(&top, root, &sequence)?;
        self.lists_suspects |= is_a_list;
        let image_host = image_host.unwrap_or_default();
        let builder = ScriptBuilder { sequence, defaults, images, weights, image_host, judges_the_good_image: false };
        let mut cells = Vec::new();
        for suspect in suspects.iter().map(Some).chain(suspects.is_empty().then_some(None)) {
            let mut axes = axes.clone();
            axes.extend(suspect.filter(|_| is_a_list).map(|suspect| (SUSPECT.into(), suspect.label().into())));
            let place = top.get("sequence").or(top.get("images")).unwrap_or(root);
            let script = builder.build(suspect).map_err(|reason| place.error(reason))?;
            cells.push(CellPlan {
                key: key(&top, row, &axes, &script, repeats),
                axes,
                script,
                server: server.clone(),
                trace: trace.clone(),
                tower: tower.clone(),
                expect: expect.clone(),
                repeats,
                reference: None,
            });
        }
        self.warnings.extend(self.images.reader.take_warnings());
        // Every cell finds the same ones.
        self.warnings.sort_by_cached_key(Warning::to_string);
        self.warnings.dedup();
        Ok(cells)
    }

    /// The images of `[images]` by name, the suspects, and whether those are a list.
    fn named_images(
        &mut self,
        top: &Fields,
        root: &Node,
        sequence: &Sequence,
    ) -> Result<(Images, Vec<Suspect>, bool), ConfigError> {
        let mut images = Images::from([(GOOD.to_owned(), self.images.default_good(root)?)]);
        let mut suspects = Vec::new();
        let mut is_a_list = false;
        let sent = || sequence.steps().iter().flat_map(SequenceStep::all_images).map(String::as_str);
        for (name, node) in top.table("images")?.iter().filter(|(_, node)| !node.is_unset()) {
            match node.items() {
                Ok([]) => return Err(node.error("this list of images is empty")),
                items if name == SUSPECT => {
                    for item in node.one_or_more() {
                        suspects.extend(self.images.suspects(item, self.folder)?);
                    }
                    is_a_list = items.is_ok() || suspects.len() > 1;
                }
                _ => _ = images.insert(name.clone(), self.images.image(node, self.folder)?),
            }
            if name != GOOD && name != SUSPECT && !sent().any(|image| image == name) {
                let hint = did_you_mean(name, sent().chain([SUSPECT]));
                return Err(node.error(format!("the sequence never sends the image {name:?}; {hint}")));
            }
        }
        if let Some(check) = sequence.check().filter(|check| !suspects.is_empty() && !takes_a_suspect(*check)) {
            self.warnings.push(Warning::SuspectUnused { check: check.to_string() });
            return Ok((images, Vec::new(), false));
        }
        Ok((images, suspects, is_a_list))
    }

    fn sequence(&mut self, node: Option<&Node>, root: &Node) -> Result<Sequence, ConfigError> {
        if let Some(Ok(names)) = node.map(Node::items) {
            let step = |name: &Node| name.text().map(SequenceStep::of);
            return names.iter().map(step).collect::<Result<_, _>>().map(Sequence::Fixed);
        }
        let name = node.map_or(Ok(DEFAULT_SEQUENCE.into()), Node::text)?;
        if !self.sequences.contains_key(&name) {
            let steps = sequence::load(&name, self.folder, &mut self.images.reader)
                .map_err(|error| node.unwrap_or(root).error(error))?;
            self.sequences.insert(name.clone(), steps);
        }
        Ok(self.sequences[&name].clone())
    }
}

fn request(node: Option<&Node>, root: &Node, sequence: &Sequence) -> Result<(Request, Timeouts), ConfigError> {
    let no_table = Node { line: root.line, kind: Kind::Table(Vec::new()) };
    let node = node.unwrap_or(&no_table);
    let fields = Fields::of(node, "[request]", &REQUEST_KEYS)?;
    let prompt = fields.text("prompt")?;
    let max_tokens = fields.count("max_tokens")?;
    let set = fields.table("options")?.iter().filter(|(_, value)| !value.is_unset());
    let mut options: BTreeMap<String, Value> = set.map(|(name, value)| (name.clone(), value.json())).collect();
    if let Some(temperature) = fields.parsed::<f64>("temperature")? {
        options.insert("temperature".into(), temperature.into());
    }
    let mut timeouts = Timeouts::default();
    timeouts.reply = fields.seconds("timeout")?.unwrap_or(timeouts.reply);
    timeouts.first_token = fields.seconds("first_token_timeout")?.unwrap_or(timeouts.first_token);
    let defaults = script::defaults(sequence, prompt, max_tokens, options, sequence::expected_texts(&fields)?)
        .map_err(|reason| node.error(reason))?;
    Ok((defaults, timeouts))
}

fn expectation(node: &Node, sequence: &Sequence) -> Result<Grades, ConfigError> {
    let pattern: Grades = node.text()?.trim().to_uppercase().parse().unwrap_or_default();
    let steps = sequence.check().map_or(sequence.steps().len(), |_| 1);
    match sequence.check() {
        _ if pattern.len() == steps && !pattern.contains(&Grade::NotMeasured) => Ok(pattern),
        Some(check) => Err(node.error(format!("expect must be one H or one X, for all of {check}"))),
        None => Err(node.error(format!("expect must have an H or an X for each of the {steps} steps"))),
    }
}

/// What a saved cell must share with a planned one to stand for it. Expectations, deadlines and memory may change.
fn key(top: &Fields, row: &Fields, axes: &BTreeMap<String, Value>, script: &Script, repeats: u32) -> String {
    let [mut server, mut tower, require] =
        [top.get("server"), top.get("tower"), row.get("require")].map(|node| node.map(Node::json));
    for table in server.iter_mut().chain(&mut tower).filter_map(Value::as_object_mut) {
        table.retain(|key, _| !key.ends_with("timeout") && !key.ends_with("cache"));
    }
    let steps = match script {
        Script::Check(check, inputs) => {
            let suspect = inputs.suspect.as_ref().map(|image| &image.sha256);
            json!([check, inputs.defaults, inputs.good.sha256, suspect])
        }
        Script::Command | Script::Repeats(_) | Script::Together(_) => Value::Null,
        Script::Fixed(requests) | Script::AfterReset(requests) => {
            requests.iter().map(|request| json!([request.name, request.unsent().request])).collect()
        }
    };
    key_of(&json!([axes, server, tower, require, steps, repeats]).to_string())[..32].into()
}
