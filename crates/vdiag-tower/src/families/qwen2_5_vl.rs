//! Qwen2.5-VL: RMS norms, 2D RoPE, attention in windows but for a few blocks, a gated MLP, and a merger.

use serde_json::Value;
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Forward, Weights};
use crate::config::{Config, divide};
use crate::lane::Lane;
use crate::layers::{Bias, Linear, Loader, Norm};
use crate::layout::{Geometry, Reach, Rope};
use crate::{Backend, Error};

const EPSILON: f32 = 1e-6;

pub(crate) struct Tower {
    patch_embed: Linear,
    blocks: Vec<Block>,
    merger_norm: Norm,
    merger_up: Linear,
    merger_down: Linear,
}

struct Block {
    attention_norm: Norm,
    q: Linear,
    k: Linear,
    v: Linear,
    out: Linear,
    heads: usize,
    reach: Reach,
    mlp_norm: Norm,
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        lane.linear(&self.patch_embed, &pixels)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        let block = &self.blocks[index];
        let x = lane.residual("attn", x, |lane, x| block.attention(lane, x))?;
        lane.residual("mlp", x, |lane, x| block.mlp(lane, x))
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.merger_norm, &x)?;
        let x = lane.merge_patches(x)?;
        let x = lane.linear(&self.merger_up, &x)?;
        let x = lane.activate(Activation::Gelu, x)?;
        lane.linear(&self.merger_down, &x)
    }
}

impl Block {
    fn attention<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.attention_norm, x)?;
        let (q, k, v) = (lane.linear(&self.q, &x)?, lane.linear(&self.k, &x)?, lane.linear(&self.v, &x)?);
        let (q, k) = (lane.rotate(q)?, lane.rotate(k)?);
        let mixed = lane.attention([q, k, v], self.heads, self.reach)?;
        lane.linear(&self.out, &mixed)
    }

    fn mlp<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.mlp_norm, x)?;
        let (gate, up) = (lane.linear(&self.gate, &x)?, lane.linear(&self.up, &x)?);
        let hidden = lane.multiply(lane.activate(self.activation, gate)?, up)?;
        lane.linear(&self.down, &hidden)
    }
}

pub(crate) struct Sizes {
    depth: usize,
    width: usize,
    hidden: usize,
    heads: usize,
    output: usize,
    full_attention: Vec<usize>,
    activation: Activation,
    geometry: Geometry,
}

impl Sizes {
    pub(super) fn read(config: Config) -> Result<Self, Error> {
        let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
        let (width, heads) = (size("hidden_size", 3584)?, size("num_heads", 16)?);
        let head_size = divide(width, heads, "the tower's width")?;
        divide(head_size, 4, "the size of a head")?;
        let (patch, merge) = (size("patch_size", 14)?, size("spatial_merge_size", 2)?);
        let window = size("window_size", 112)? / (patch * merge);
        if window == 0 {
            return Err(Error::Config("vision_config.window_size is smaller than one token".into()));
        }
        let rope = Rope { head_size, base: config.positive("vision_config.rope_parameters.rope_theta", 10_000.0)? };
        Ok(Self {
            depth: size("depth", 32)?,
            width,
            hidden: size("intermediate_size", 3420)?,
            heads,
            output: size("out_hidden_size", 3584)?,
            full_attention: config.indexes("vision_config.fullatt_block_indexes", &[7, 15, 23, 31])?,
            activation: config.activation("vision_config.hidden_act", Activation::Silu)?,
            geometry: Geometry {
                patch,
                merge,
                frames: size("temporal_patch_size", 2)?,
                window: Some(window),
                rope: Some(rope),
            },
        })
    }

    fn block(&self, loader: &mut Loader, index: usize, reach: Reach) -> Result<Block, Error> {
        let Self { width, hidden, heads, activation, .. } = *self;
        let (name, stored) = (|part| format!("blocks.{index}.{part}"), |part| format!("visual.blocks.{index}.{part}"));
        let qkv = [&*name("attn.q"), &name("attn.k"), &name("attn.v")];
        let [q, k, v] = loader.fused(qkv, &stored("attn.qkv"), &[width, width], Bias::With)?;
        Ok(Block {
            attention_norm: loader.norm(NormKind::Rms, &stored("norm1"), width, EPSILON)?,
            q,
            k,
            v,
            out: loader.linear(&name("attn.out"), &stored("attn.proj"), &[width, width], Bias::With)?,
            heads,
            reach,
            mlp_norm: loader.norm(NormKind::Rms, &stored("norm2"), width, EPSILON)?,
            gate: loader.linear(&name("mlp.gate"), &stored("mlp.gate_proj"), &[hidden, width], Bias::With)?,
            up: loader.linear(&name("mlp.up"), &stored("mlp.up_proj"), &[hidden, width], Bias::With)?,
            down: loader.linear(&name("mlp.down"), &stored("mlp.down_proj"), &[width, hidden], Bias::With)?,
            activation,
        })
    }
}

impl Design for Sizes {
    fn prefixes(&self) -> &'static [&'static str] {
        &["visual."]
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn preprocessor(&self, settings: &Value) -> Result<Preprocessor, Error> {
        Ok(Preprocessor::qwen(settings, (self.geometry.patch * self.geometry.merge) as u32)?)
    }

    fn width(&self) -> usize {
        self.width
    }

    fn reaches(&self) -> Vec<Reach> {
        let reach = |index| if self.full_attention.contains(&index) { Reach::Tile } else { Reach::Window };
        (0..self.depth).map(reach).collect()
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let Geometry { patch, merge, frames, .. } = self.geometry;
        let (kernel, joined) = ([self.width, 3, frames, patch, patch], self.width * merge * merge);
        let reaches = self.reaches().into_iter().enumerate();
        Ok(Weights::Qwen25Vl(Box::new(Tower {
            patch_embed: loader.linear("patch_embed", "visual.patch_embed.proj", &kernel, Bias::Without)?,
            blocks: reaches.map(|(index, reach)| self.block(loader, index, reach)).collect::<Result<_, _>>()?,
            merger_norm: loader.norm(NormKind::Rms, "visual.merger.ln_q", self.width, EPSILON)?,
            merger_up: loader.linear("projector.0", "visual.merger.mlp.0", &[joined, joined], Bias::With)?,
            merger_down: loader.linear("projector.1", "visual.merger.mlp.2", &[self.output, joined], Bias::With)?,
        })))
    }
}
