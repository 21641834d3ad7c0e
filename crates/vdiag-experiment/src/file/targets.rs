//! The `[server]` and `[tower]` tables.

use std::num::NonZeroU64;
use std::path::Path;

use vdiag_probe::{Container, HostAddress, Program, Timeouts};
use vdiag_record::{Processor, Scale};
use vdiag_tower::{Compute, DEFAULT_MODEL, Options};

use super::fields::{Fields, command};
use super::tree::{Mistake, Node};
use super::{find_engine, resolve};
use crate::Choice;
use crate::plan::{KEY_VARIABLE, PORT, ServerPlan, TowerPlan};

const SERVER_KEYS: [&str; 16] = [
    "url",
    "start",
    "container",
    "env",
    "model",
    "api",
    "api_key_env",
    "before",
    "setup",
    "stop",
    "reset",
    "log",
    "require",
    "startup_timeout",
    "serve_on",
    "serve_as",
];
const TOWER_KEYS: [&str; 11] =
    ["model", "compute", "engine", "device", "cublas", "emulate", "exact", "max_pixels", "no_split", "scale", "margin"];

/// `timeouts` are the request's, and `require` is the row's.
pub(super) fn server(
    node: &Node,
    folder: &Path,
    timeouts: Timeouts,
    require: Option<&Node>,
) -> Result<ServerPlan, Mistake> {
    if let Some((_, key)) = node.entries()?.iter().find(|(name, _)| name.replace('-', "_") == "api_key") {
        return Err(key.mistake(format!(
            "a key does not belong in a file; put it in {KEY_VARIABLE}, or name a variable with api_key_env"
        )));
    }
    let fields = Fields::of(node, "[server]", &SERVER_KEYS)?;
    let program = match (fields.get("start"), fields.get("container")) {
        (Some(_), Some(both)) => return Err(both.mistake("a server has start or container, not both")),
        (Some(start), None) => Some(Program::Command(with_home(command(start)?, folder))),
        (None, Some(table)) => Some(Program::Container(container(table, folder)?)),
        (None, None) => None,
    };
    let unfit: &[&str] = if program.is_some() { &["reset", "log"] } else { &["env"] };
    if let Some((key, node)) = unfit.iter().find_map(|key| Some((key, fields.get(key)?))) {
        let starts = if program.is_some() { "starts itself" } else { "does not start" };
        return Err(node.mistake(format!("{key} has no effect on a server that vdiag {starts}")));
    }
    if program.is_none() && node.json().to_string().contains("\\u0000") {
        return Err(
            node.mistake("{port} is the port of a server that vdiag starts, and this one has no start or container")
        );
    }

    let url = match fields.text("url")? {
        None if matches!(program, Some(Program::Container(_))) => format!("http://127.0.0.1:{PORT}"),
        _ => fields.required("url")?.text()?,
    };
    let variable = |(name, value): &(String, Node)| match name.is_empty() || name.contains(['=', '\0']) {
        true => Err(value.mistake(format!("{name:?} cannot be the name of a variable"))),
        false => Ok((name.clone(), (!value.is_unset()).then(|| value.text()).transpose()?)),
    };
    let commands = |key| Ok(fields.commands(key)?.into_iter().map(|words| with_home(words, folder)).collect());
    let plan = ServerPlan {
        url,
        program,
        env: fields.table("env")?.iter().map(variable).collect::<Result<_, _>>()?,
        before: commands("before")?,
        setup: commands("setup")?,
        stop: commands("stop")?,
        reset: commands("reset")?,
        log: fields.text("log")?.map(|path| resolve(&path, folder)),
        dialect: fields.parsed("api")?,
        model: fields.text("model")?,
        key_variable: fields.text("api_key_env")?,
        require: require.or(fields.get("require")).map(required_processor).transpose()?.flatten(),
        timeouts: Timeouts { startup: fields.seconds("startup_timeout")?.unwrap_or(timeouts.startup), ..timeouts },
        image_host: HostAddress::parse(fields.text("serve_on")?.as_deref(), fields.text("serve_as")?.as_deref())
            .map_err(|error| node.mistake(error))?,
    };
    plan.check().map_err(|reason| node.mistake(reason))?;
    Ok(plan)
}

/// No shell reads a command, so a leading `~/` is expanded here.
fn with_home(words: Vec<String>, folder: &Path) -> Vec<String> {
    words
        .into_iter()
        .map(|word| if word.starts_with("~/") { resolve(&word, folder).display().to_string() } else { word })
        .collect()
}

fn container(node: &Node, folder: &Path) -> Result<Container, Mistake> {
    let fields = Fields::of(node, "a container", &["image", "port", "args", "command", "engine"])?;
    fields.required("port")?;
    let image = fields.required("image")?.text()?;
    if image.starts_with('-') || image.is_empty() {
        return Err(node.mistake(format!("{image:?} is not the name of an image")));
    }
    Ok(Container {
        engine: fields.text("engine")?,
        image,
        port: fields.parsed("port")?.unwrap_or_default(),
        published_port: PORT.into(),
        args: with_home(fields.words("args")?, folder),
        command: fields.words("command")?,
    })
}

fn required_processor(node: &Node) -> Result<Option<Processor>, Mistake> {
    Fields::of(node, "require", &["tower"])?.checked("tower", |text| match text.to_lowercase().as_str() {
        "gpu" => Ok(Processor::Gpu),
        "cpu" => Ok(Processor::Cpu),
        _ => Err("it must be gpu or cpu".into()),
    })
}

pub(super) fn tower(node: &Node, folder: &Path) -> Result<TowerPlan, Mistake> {
    let fields = Fields::of(node, "[tower]", &TOWER_KEYS)?;
    let choice = Choice {
        device: fields.parsed("device")?.unwrap_or_default(),
        emulate: fields.parsed("emulate")?,
        exact: fields.flag("exact")?.unwrap_or(false),
        cublas: fields.text("cublas")?.map(|path| resolve(&path, folder)),
    };
    choice.device().map_err(|reason| node.mistake(reason))?;

    let mut options = Options::default();
    options.lanes = vec![Compute::F16];
    if let Some(compute) = fields.get("compute") {
        let names = compute.one_or_more().iter().map(Node::text).collect::<Result<Vec<_>, _>>()?.join(",");
        options.lanes =
            names.split(',').map(str::parse).collect::<Result<_, _>>().map_err(|reason| compute.mistake(reason))?;
    }
    options.margin =
        fields.checked("margin", |text| Options::parse_margin(text).map_err(Into::into))?.unwrap_or(options.margin);
    options.scales = fields.get("scale").map_or(Ok(Vec::new()), scales)?;
    options.max_pixels = fields.count("max_pixels")?.and_then(|limit| NonZeroU64::new(limit.into()));
    options.single_tile = fields.flag("no_split")?.unwrap_or(false);
    options.engine = match fields.get("engine") {
        Some(engine) => Some(find_engine(engine.text()?.trim(), folder).map_err(|error| engine.mistake(error))?),
        None => None,
    };

    let model = fields.text("model")?.unwrap_or(DEFAULT_MODEL.into());
    let on_disk = resolve(&model, folder);
    Ok(TowerPlan {
        model: if on_disk.exists() || model.starts_with(['.', '~']) { on_disk.display().to_string() } else { model },
        choice,
        options,
    })
}

/// `"GEMM=FACTOR"`, a list of those, or a table from GEMM to factor.
fn scales(node: &Node) -> Result<Vec<Scale>, Mistake> {
    let written = match node.entries() {
        Ok(entries) => {
            let set = entries.iter().filter(|(_, factor)| !factor.is_unset());
            set.map(|(gemm, factor)| Ok(format!("{gemm}={}", factor.text()?))).collect::<Result<Vec<_>, _>>()?
        }
        Err(_) => node.one_or_more().iter().map(Node::text).collect::<Result<_, _>>()?,
    };
    written.iter().map(|scale| scale.parse().map_err(|reason| node.mistake(reason))).collect()
}
