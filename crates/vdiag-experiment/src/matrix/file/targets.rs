//! The `[server]` and `[tower]` tables.

use std::num::NonZeroU64;
use std::path::Path;

use vdiag_predict::{DeviceOptions, TowerOptions, find_engine};
use vdiag_probe::{HostAddress, ServerConfig, Timeouts};
use vdiag_process::{Container, Program};
use vdiag_record::{Processor, Scale, Warning};
use vdiag_tower::{Compute, DEFAULT_MODEL, Options};

use crate::config::{ConfigError, Fields, Node, command, resolve};
use crate::matrix::plan::TowerPlan;
use crate::{TraceOptions, predict_for_server};

const PORT: &str = ServerConfig::PORT;
const KEY_VARIABLE: &str = ServerConfig::KEY_VARIABLE;
const SERVER_KEYS: [&str; 17] = [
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
    "trace",
];
const TOWER_KEYS: [&str; 14] = [
    "model",
    "for_server",
    "served_model",
    "compute",
    "engine",
    "device",
    "cublas",
    "emulate",
    "exact",
    "max_pixels",
    "no_split",
    "scale",
    "margin",
    "weight_cache",
];

/// The server, and where `delivery` serves it images. `timeouts` are the request's, and `require` is the row's.
pub(super) fn server(
    node: &Node,
    folder: &Path,
    timeouts: Timeouts,
    require: Option<&Node>,
) -> Result<(ServerConfig, HostAddress), ConfigError> {
    if let Some((_, key)) = node.entries()?.iter().find(|(name, _)| name.replace('-', "_") == "api_key") {
        return Err(key.error(format!(
            "a key does not belong in a file; put it in {KEY_VARIABLE}, or name a variable with api_key_env"
        )));
    }
    let fields = Fields::of(node, "[server]", &SERVER_KEYS)?;
    let program = match (fields.get("start"), fields.get("container")) {
        (Some(_), Some(both)) => return Err(both.error("a server has start or container, not both")),
        (Some(start), None) => Some(Program::Command(with_home(command(start)?, folder))),
        (None, Some(table)) => Some(Program::Container(container(table, folder)?)),
        (None, None) => None,
    };
    let unfit: &[&str] = if program.is_some() { &["reset", "log"] } else { &["env"] };
    if let Some((key, node)) = unfit.iter().find_map(|key| Some((key, fields.get(key)?))) {
        let starts = if program.is_some() { "starts itself" } else { "does not start" };
        return Err(node.error(format!("{key} has no effect on a server that vdiag {starts}")));
    }
    if program.is_none() && node.json().to_string().contains("\\u0000") {
        return Err(
            node.error("{port} is the port of a server that vdiag starts, and this one has no start or container")
        );
    }

    let url = match fields.text("url")? {
        None if matches!(program, Some(Program::Container(_))) => format!("http://127.0.0.1:{PORT}"),
        _ => fields.required("url")?.text()?,
    };
    let commands = |key| Ok(fields.commands(key)?.into_iter().map(|words| with_home(words, folder)).collect());
    let config = ServerConfig {
        url,
        program,
        folder: folder.into(),
        env: fields.table("env")?.iter().map(variable).collect::<Result<_, _>>()?,
        before: commands("before")?,
        setup: commands("setup")?,
        stop: commands("stop")?,
        reset: commands("reset")?,
        log: fields.text("log")?.map(|path| resolve(&path, folder)),
        kind: fields.parsed("api")?,
        model: fields.text("model")?,
        key_variable: fields.text("api_key_env")?,
        require: require.or(fields.get("require")).map(required_processor).transpose()?.flatten(),
        timeouts: Timeouts { startup: fields.seconds("startup_timeout")?.unwrap_or(timeouts.startup), ..timeouts },
        ..ServerConfig::default()
    };
    let image_host = HostAddress::parse(fields.text("serve_on")?.as_deref(), fields.text("serve_as")?.as_deref());
    let image_host = image_host.map_err(|error| node.error(error))?;
    config.check().map_err(|error| node.error(error))?;
    Ok((config, image_host))
}

/// The key `trace` of a `[server]` table: `true`, `false`, or a table.
pub(super) fn trace(server: &Node) -> Result<Option<TraceOptions>, ConfigError> {
    let server = Fields::of(server, "[server]", &SERVER_KEYS)?;
    let Some(node) = server.get("trace") else { return Ok(None) };
    let mut options = TraceOptions::default();
    if node.entries().is_ok() {
        let fields = Fields::of(node, "trace", &["emulate", "promote", "recompute"])?;
        let is_off = |text: &str| ["", "off", "none", "false"].contains(&text.to_lowercase().as_str());
        let gpu = |text: &str| if is_off(text) { Ok(None) } else { text.parse().map(Some).map_err(Into::into) };
        options.emulate = fields.checked("emulate", gpu)?.flatten();
        for (key, names) in [("promote", &mut options.promote), ("recompute", &mut options.recompute)] {
            for name in fields.get(key).map_or(&[][..], Node::one_or_more) {
                names.extend(name.text()?.split(',').map(str::trim).filter(|name| !is_off(name)).map(Into::into));
            }
        }
        options.check().map_err(|reason| node.error(reason))?;
    } else if server.flag("trace")? == Some(false) {
        return Ok(None);
    }
    if server.get("start").or(server.get("container")).is_none() {
        return Err(node.error("only a server that vdiag starts can be traced, and this one has no start or container"));
    }
    Ok(Some(options))
}

fn variable((name, value): &(String, Node)) -> Result<(String, Option<String>), ConfigError> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(value.error(format!("{name:?} cannot be the name of a variable")));
    }
    Ok((name.clone(), (!value.is_unset()).then(|| value.text()).transpose()?))
}

/// No shell reads a command, so a leading `~/` is expanded here.
fn with_home(words: Vec<String>, folder: &Path) -> Vec<String> {
    words
        .into_iter()
        .map(|word| if word.starts_with("~/") { resolve(&word, folder).display().to_string() } else { word })
        .collect()
}

fn container(node: &Node, folder: &Path) -> Result<Container, ConfigError> {
    let fields = Fields::of(node, "a container", &["image", "port", "args", "command", "engine"])?;
    fields.required("port")?;
    let image = fields.required("image")?.text()?;
    if image.starts_with('-') || image.is_empty() {
        return Err(node.error(format!("{image:?} is not the name of an image")));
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

fn required_processor(node: &Node) -> Result<Option<Processor>, ConfigError> {
    Fields::of(node, "require", &["tower"])?.checked("tower", |text| match text.to_lowercase().as_str() {
        "gpu" => Ok(Processor::Gpu),
        "cpu" => Ok(Processor::Cpu),
        _ => Err("it must be gpu or cpu".into()),
    })
}

/// `notes` gets what was taken from the server in `for_server`.
pub(super) fn tower(node: &Node, folder: &Path, notes: &mut Vec<Warning>) -> Result<TowerPlan, ConfigError> {
    let fields = Fields::of(node, "[tower]", &TOWER_KEYS)?;
    let device = DeviceOptions {
        device: fields.parsed("device")?.unwrap_or_default(),
        emulate: fields.parsed("emulate")?,
        exact: fields.flag("exact")?.unwrap_or(false),
        cublas: fields.text("cublas")?.map(|path| resolve(&path, folder)),
        weight_cache: fields.parsed::<u32>("weight_cache")?.map(|mebibytes| u64::from(mebibytes) << 20),
        ..DeviceOptions::default()
    };
    device.implied_device().map_err(|error| node.error(error))?;

    let mut options = Options { lanes: vec![Compute::F16], ..Options::default() };
    if let Some(compute) = fields.get("compute") {
        let names = compute.one_or_more().iter().map(Node::text).collect::<Result<Vec<_>, _>>()?.join(",");
        options.lanes =
            names.split(',').map(str::parse).collect::<Result<_, _>>().map_err(|reason| compute.error(reason))?;
    }
    options.margin =
        fields.checked("margin", |text| Options::parse_margin(text).map_err(Into::into))?.unwrap_or(options.margin);
    options.scales = fields.get("scale").map_or(Ok(Vec::new()), scales)?;
    options.max_pixels = fields.count("max_pixels")?.and_then(|limit| NonZeroU64::new(limit.into()));
    options.single_tile = fields.flag("no_split")?.unwrap_or(false);
    options.engine = match fields.get("engine") {
        Some(engine) => Some(find_engine(engine.text()?.trim(), folder).map_err(|error| engine.error(error))?),
        None => None,
    };

    let on_disk_or_named = |model: String| {
        let on_disk = resolve(&model, folder);
        if on_disk.exists() || model.starts_with(['.', '~']) { on_disk.display().to_string() } else { model }
    };
    let mut tower = TowerOptions {
        model: fields.text("model")?.map(on_disk_or_named),
        device,
        run: options,
        ..TowerOptions::default()
    };
    if let Some(url) = fields.get("for_server") {
        let server = ServerConfig { url: url.text()?, model: fields.text("served_model")?, ..ServerConfig::default() };
        notes.extend(
            predict_for_server(&server, &mut tower).map_err(|error| url.error(error))?.into_iter().map(Warning::from),
        );
        tower.run.engine = tower.run.engine.take().or(tower.engines.pop());
    } else if let Some(name) = fields.get("served_model") {
        return Err(name.error("served_model names a model of the server in for_server, and there is none"));
    }
    Ok(TowerPlan { model: tower.model.unwrap_or(DEFAULT_MODEL.into()), device: tower.device, options: tower.run })
}

/// `"GEMM=FACTOR"`, a list of those, or a table from GEMM to factor.
fn scales(node: &Node) -> Result<Vec<Scale>, ConfigError> {
    let written = match node.entries() {
        Ok(entries) => {
            let set = entries.iter().filter(|(_, factor)| !factor.is_unset());
            set.map(|(gemm, factor)| Ok(format!("{gemm}={}", factor.text()?))).collect::<Result<Vec<_>, _>>()?
        }
        Err(_) => node.one_or_more().iter().map(Node::text).collect::<Result<_, _>>()?,
    };
    written.iter().map(|scale| scale.parse().map_err(|reason| node.error(reason))).collect()
}
