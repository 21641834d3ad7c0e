//! Asks a running server what a prediction needs to know: its version, its hardware and its weights. No image is sent.

mod gpus;
mod llama_process;
mod machine;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use self::llama_process::LlamaProcess;
pub use self::machine::ThisMachine;
use crate::client::{SHORT_WAIT, WRONG_KEY};
use crate::{BaseUrl, ChatRequest, Client, Dialect, Error, Interrupt, ServerConfig};

#[derive(Debug, Default)]
pub struct ServerDescription {
    /// Its kind and the version that it claims, for people.
    pub title: String,
    /// The name of its engine, as `--engine` takes it. `None` for an unknown kind of server.
    pub engine: Option<String>,
    /// Whether `engine` lacks a version because the server's own says nothing.
    pub is_of_unknown_version: bool,
    /// The model's name there.
    pub model: String,
    /// Where its vision weights may be, the likeliest first: files on its machine, or hub ids.
    pub weights: Vec<String>,
    /// Whether `weights` is only the folder of its text model.
    pub is_projector_assumed: bool,
    /// What its tower runs on, as `--emulate` takes it, and what shows that.
    pub hardware: Option<(String, String)>,
    /// Settings of llama-server that change a tower's pixels or arithmetic, by flag or variable.
    pub settings: BTreeMap<String, String>,
    /// That of a llama-server on this machine, without its address and key, and with its files by their whole paths.
    pub command: Vec<String>,
    /// Those of ggml and llama.cpp that it has, as `NAME=VALUE`.
    pub variables: Vec<String>,
    /// As Ollama names it.
    pub quantization: Option<String>,
    /// What could not be found out, or had to be done, in sentences.
    pub notes: Vec<String>,
}

impl ServerDescription {
    /// It makes Ollama load the model if nothing else tells where that runs.
    pub fn ask(config: &ServerConfig) -> Result<Self, Error> {
        config.check()?;
        let url: BaseUrl = config.url.parse()?;
        let mut client =
            Client::connect(&url, config.dialect, config.key(), config.timeouts, &Interrupt::default(), &mut || {
                Ok(false)
            })?;
        if client.wants_a_key {
            return Err(Error::NotReady(WRONG_KEY.into()));
        }
        let model = client.choose_model(config.model.as_deref())?.to_owned();
        let name = client.dialect().name();
        let mut description = Self {
            title: client.version().map_or(name.into(), |version| format!("{name} {version}")),
            engine: client.engine(),
            model,
            ..Self::default()
        };
        match client.dialect() {
            Dialect::Ollama => description.of_ollama(&client, &url)?,
            Dialect::LlamaServer => description.of_llama_server(&client, &url),
            _ => description.of_another(&client),
        }
        Ok(description)
    }

    fn or_newest(&mut self, program: &str) {
        self.is_of_unknown_version = self.engine.is_none();
        self.engine.get_or_insert(program.into());
    }

    fn of_ollama(&mut self, client: &Client, url: &BaseUrl) -> Result<(), Error> {
        self.or_newest("ollama");
        let shown = client.http.fetch("/api/show", Some(&json!({"model": self.model})), SHORT_WAIT).ok();
        if shown
            .as_ref()
            .is_some_and(|shown| shown.status == 404 && shown.body["error"].to_string().contains(&self.model))
        {
            return Err(Error::Model(format!("the server has no model {}", self.model)));
        }
        client.require_vision()?;
        let modelfile = shown.as_ref().and_then(|shown| shown.body["modelfile"].as_str()).unwrap_or_default();
        // The files come before the template and the system prompt, which may hold any line.
        let head = modelfile
            .lines()
            .take_while(|line| line.is_empty() || line.starts_with(['#']) || line.starts_with("FROM "));
        self.weights = head.filter_map(|line| Some(line.strip_prefix("FROM ")?.trim().to_owned())).collect();
        self.weights.reverse();
        let level = shown.as_ref().and_then(|shown| shown.body["details"]["quantization_level"].as_str());
        self.quantization = level.map(Into::into);

        let is_here = url.is_local() && self.weights.iter().any(|file| Path::new(file).is_file());
        let mut gpu_share = client.residency().gpu_share;
        if gpu_share.is_none() && !(is_here && gpus::has_none()) {
            client.load_for(&ChatRequest::new("load", None, "", 1))?;
            self.notes.push(format!("Ollama was asked to load {}, to see where it runs.", self.model));
            gpu_share = client.residency().gpu_share;
        }
        self.hardware = match gpu_share {
            Some(0.0) => Some(("cpu".into(), "Ollama has none of the model on a GPU".into())),
            None if is_here && gpus::has_none() => Some(("cpu".into(), "this machine has no GPU".into())),
            _ if is_here => gpus::first().map(|name| (name, "it is this machine's GPU".into())),
            _ => None,
        };
        if let Some(share) = gpu_share.filter(|share| *share > 0.0 && *share < 1.0) {
            self.notes.push(format!(
                "Only {:.0}% of the model is on the GPU, and Ollama then often runs the tower on the CPU. Try --emulate cpu too.",
                share * 100.0
            ));
        }
        Ok(())
    }

    fn of_llama_server(&mut self, client: &Client, url: &BaseUrl) {
        let model_path = client.self_description["model_path"].as_str().unwrap_or_default();
        let process = url.is_local().then(|| LlamaProcess::find(url.port(), model_path)).flatten();
        let mut folder = Path::new(model_path).parent().map(Path::to_path_buf).filter(|folder| folder.is_absolute());
        if let Some(process) = &process {
            // Releases 0.1 to 0.3 span a change of the resize filters, which only the build number places.
            let is_early = |version: &String| ["0.1.", "0.2.", "0.3."].iter().any(|start| version.starts_with(start));
            if let Some(version) = process.version().filter(|own| !is_early(own) || client.build_number().is_none()) {
                self.engine = Some(format!("llama.cpp-{version}"));
            }
            self.weights.extend(process.projector());
            self.hardware = process.hardware();
            self.settings = process.settings();
            (self.command, self.variables) = (process.command(), process.own_variables());
            folder = process.resolve(model_path).parent().map(Path::to_path_buf);
        }
        self.or_newest("llama.cpp");
        if self.weights.is_empty() {
            self.is_projector_assumed = true;
            self.weights.extend(folder.map(|folder| folder.display().to_string()));
        }
    }

    fn of_another(&mut self, client: &Client) {
        let own = &client.self_description;
        let listing = client.http.fetch("/v1/models", None, SHORT_WAIT).map_or(Value::Null, |listing| listing.body);
        let root = &entry(&listing, &self.model)["root"];
        self.weights = [root, &own["model_path"], &own["model_id"]]
            .iter()
            .filter_map(|name| Some(name.as_str()?.to_owned()))
            .collect();
        match client.dialect() {
            Dialect::Vllm => self.or_newest("vllm"),
            Dialect::Sglang => self.or_newest("sglang"),
            _ => {}
        }
        if self.engine.as_deref() == Some("lm-studio-mlx") {
            self.hardware = Some(("metal".into(), "MLX runs on Apple's GPUs".into()));
        }
        if self.engine.as_deref().is_some_and(|engine| engine != "lm-studio") {
            self.notes.push(match own["dtype"].as_str().filter(|dtype| *dtype != "auto") {
                Some(dtype) => format!("The server runs the model in {dtype}. The verdict is for float16."),
                None => "The server does not say whether it runs in float16. The verdict is for float16.".into(),
            });
        }
    }
}

/// The model's entry in a listing of OpenAI's kind.
fn entry<'a>(listing: &'a Value, model: &str) -> &'a Value {
    listing["data"].as_array().into_iter().flatten().find(|entry| entry["id"] == model).unwrap_or(&Value::Null)
}

impl Client {
    fn build_number(&self) -> Option<u64> {
        vdiag_record::build_number(self.version()?)
    }

    /// The server's program and version as `--engine` takes them. `None` if either is unknown.
    pub(crate) fn engine(&self) -> Option<String> {
        let version = self.version().filter(|version| !version.starts_with("0.0.0"));
        match self.dialect() {
            Dialect::LlamaServer => {
                // Builds from June 2026 on list video among their modalities.
                let modalities = &self.self_description["modalities"];
                match self.build_number() {
                    Some(number) => Some(format!("llama.cpp-b{number}")),
                    None => (modalities.is_object() && modalities["video"].is_null()).then(|| "llama.cpp-b9222".into()),
                }
            }
            Dialect::LmStudio if entry(&self.self_description, &self.model)["compatibility_type"] == "mlx" => {
                Some("lm-studio-mlx".into())
            }
            Dialect::LmStudio => Some("lm-studio".into()),
            Dialect::Tgi => Some("transformers".into()),
            Dialect::OpenAi => None,
            dialect => Some(format!("{}-{}", dialect.name(), version?)),
        }
    }
}
