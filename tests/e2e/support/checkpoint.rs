//! A tiny checkpoint in memory, to be changed and saved in other ways.

use std::collections::BTreeMap;

use half::{bf16, f16};
use ndarray::{ArrayD, ArrayViewMut2};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::{fixture, read_json};

#[derive(Clone)]
pub struct Tiny {
    pub config: Value,
    pub preprocessor: Value,
    pub tensors: BTreeMap<String, ArrayD<f32>>,
    pub stored_as: Dtype,
    pub sharded: bool,
}

impl Tiny {
    pub fn qwen() -> Self {
        Self::of("qwen2_5_vl")
    }

    /// The tiny Qwen with each tensor whose name holds one of `names` multiplied.
    pub fn scaled(names: &[(&str, f32)]) -> Self {
        let mut tiny = Self::qwen();
        for (name, factor) in names {
            let tensors = tiny.tensors.iter_mut().filter(|(stored, _)| stored.contains(name));
            assert!(tensors.map(|(_, x)| *x *= *factor).count() > 0);
        }
        tiny
    }

    pub fn of(family: &str) -> Self {
        let folder = fixture("tiny").join(family);
        let bytes = std::fs::read(folder.join("model.safetensors")).unwrap();
        let widen = |(name, tensor): (String, TensorView)| {
            let values = tensor.data().as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32());
            (name, ArrayD::from_shape_vec(tensor.shape(), values.collect()).unwrap())
        };
        Self {
            config: read_json(folder.join("config.json")),
            preprocessor: read_json(folder.join("preprocessor_config.json")),
            tensors: SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(widen).collect(),
            stored_as: Dtype::BF16,
            sharded: false,
        }
    }

    pub fn tensor(&mut self, name: &str) -> &mut ArrayD<f32> {
        self.tensors.get_mut(name).unwrap()
    }

    pub fn matrix(&mut self, name: &str) -> ArrayViewMut2<'_, f32> {
        self.tensor(name).view_mut().into_dimensionality().unwrap()
    }

    /// Each file by name. Sharded, the tower is spread over two files, and `text.safetensors` has none of it.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let file_of = |name: &str| match () {
            () if !self.sharded => "model.safetensors",
            () if name.contains("visual.blocks.1") || name.contains("lm_head") => "second.safetensors",
            () if name.contains("visual.") || name.contains("embed_tokens") => "first.safetensors",
            () => "text.safetensors",
        };
        let narrow = |x: &f32| match self.stored_as {
            Dtype::BF16 => bf16::from_f32(*x).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(*x).to_le_bytes().to_vec(),
            _ => x.to_le_bytes().to_vec(),
        };
        let bytes: BTreeMap<_, Vec<u8>> =
            self.tensors.iter().map(|(name, x)| (name, x.iter().flat_map(narrow).collect())).collect();
        let mut shards = BTreeMap::<&str, Vec<_>>::new();
        for (name, tensor) in &self.tensors {
            let view = TensorView::new(self.stored_as, tensor.shape().to_vec(), &bytes[name]).unwrap();
            shards.entry(file_of(name)).or_default().push((name, view));
        }
        let mut files: BTreeMap<String, Vec<u8>> = shards
            .into_iter()
            .map(|(file, views)| (file.into(), safetensors::serialize(views, None).unwrap()))
            .collect();
        files.insert("config.json".into(), self.config.to_string().into());
        files.insert("preprocessor_config.json".into(), self.preprocessor.to_string().into());
        if self.sharded {
            let weight_map: BTreeMap<_, _> = self.tensors.keys().map(|name| (name, file_of(name))).collect();
            files.insert("model.safetensors.index.json".into(), json!({"weight_map": weight_map}).to_string().into());
        }
        files
    }

    pub fn save(&self, sandbox: &super::Sandbox, folder: &str) {
        self.files().iter().for_each(|(file, bytes)| sandbox.write(&format!("{folder}/{file}"), bytes));
    }
}
