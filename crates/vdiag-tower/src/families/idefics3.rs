//! Idefics3 and SmolVLM: a SigLIP tower over square tiles, a pixel shuffle, and one projection.

use serde_json::Value;
use vdiag_checkpoint::Tensor;
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Forward, Weights};
use crate::config::{Config, divide};
use crate::lane::Lane;
use crate::layers::{Bias, Linear, Loader, Norm};
use crate::layout::{Geometry, Reach};
use crate::{Backend, Error};

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Tensor,
    blocks: Vec<Block>,
    last_norm: Norm,
    projector: Linear,
}

struct Block {
    attention_norm: Norm,
    q: Linear,
    k: Linear,
    v: Linear,
    out: Linear,
    heads: usize,
    mlp_norm: Norm,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.linear(&self.patch_embed, &pixels)?;
        lane.add_weights(x, &self.positions)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        let block = &self.blocks[index];
        let x = lane.residual("attn", x, |lane, x| block.attention(lane, x))?;
        lane.residual("mlp", x, |lane, x| block.mlp(lane, x))
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.last_norm, &x)?;
        let x = lane.merge_patches(x)?;
        lane.linear(&self.projector, &x)
    }
}

impl Block {
    fn attention<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.attention_norm, x)?;
        let (q, k, v) = (lane.linear(&self.q, &x)?, lane.linear(&self.k, &x)?, lane.linear(&self.v, &x)?);
        let mixed = lane.attention([q, k, v], self.heads, Reach::Tile)?;
        lane.linear(&self.out, &mixed)
    }

    fn mlp<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.mlp_norm, x)?;
        let hidden = lane.linear(&self.up, &x)?;
        let hidden = lane.activate(self.activation, hidden)?;
        lane.linear(&self.down, &hidden)
    }
}

pub(crate) struct Sizes {
    depth: usize,
    width: usize,
    hidden: usize,
    heads: usize,
    output: usize,
    /// The side of a tile in patches.
    side: usize,
    epsilon: f32,
    activation: Activation,
    geometry: Geometry,
}

impl Sizes {
    pub(super) fn read(config: Config) -> Result<Self, Error> {
        let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
        let (width, heads) = (size("hidden_size", 1152)?, size("num_attention_heads", 16)?);
        divide(width, heads, "the tower's width")?;
        let (patch, merge) = (size("patch_size", 32)?, config.size("scale_factor", 2)?);
        let side = (size("image_size", 224)? / patch).max(1);
        divide(side, merge, "the side of a tile in patches")?;
        Ok(Self {
            depth: size("num_hidden_layers", 12)?,
            width,
            hidden: size("intermediate_size", 3072)?,
            heads,
            output: config.size("text_config.hidden_size", 4096)?,
            side,
            epsilon: config.positive("vision_config.layer_norm_eps", 1e-6)?,
            activation: config.activation("vision_config.hidden_act", Activation::GeluTanh)?,
            geometry: Geometry { patch, merge, frames: 1, window: None, rope: None },
        })
    }

    fn block(&self, loader: &mut Loader, index: usize) -> Result<Block, Error> {
        let Self { width, hidden, heads, epsilon, activation, .. } = *self;
        let name = |part| format!("blocks.{index}.{part}");
        let stored = |part| format!("vision_model.encoder.layers.{index}.{part}");
        Ok(Block {
            attention_norm: loader.norm(NormKind::Layer, &stored("layer_norm1"), width, epsilon)?,
            q: loader.linear(&name("attn.q"), &stored("self_attn.q_proj"), &[width, width], Bias::With)?,
            k: loader.linear(&name("attn.k"), &stored("self_attn.k_proj"), &[width, width], Bias::With)?,
            v: loader.linear(&name("attn.v"), &stored("self_attn.v_proj"), &[width, width], Bias::With)?,
            out: loader.linear(&name("attn.out"), &stored("self_attn.out_proj"), &[width, width], Bias::With)?,
            heads,
            mlp_norm: loader.norm(NormKind::Layer, &stored("layer_norm2"), width, epsilon)?,
            up: loader.linear(&name("mlp.up"), &stored("mlp.fc1"), &[hidden, width], Bias::With)?,
            down: loader.linear(&name("mlp.down"), &stored("mlp.fc2"), &[width, hidden], Bias::With)?,
            activation,
        })
    }
}

impl Design for Sizes {
    fn prefixes(&self) -> &'static [&'static str] {
        &["vision_model.", "connector."]
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn preprocessor(&self, settings: &Value) -> Result<Preprocessor, Error> {
        let preprocessor = Preprocessor::idefics3(settings)?;
        match preprocessor.tile_side() {
            Some(tile) if tile as usize / self.geometry.patch != self.side => {
                Err(Error::Config(format!("its tower does not take the preprocessor's tiles of {tile} px")))
            }
            _ => Ok(preprocessor),
        }
    }

    fn width(&self) -> usize {
        self.width
    }

    fn reaches(&self) -> Vec<Reach> {
        vec![Reach::Tile; self.depth]
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let Self { width, side, geometry: Geometry { patch, merge, .. }, .. } = *self;
        let (kernel, projection) = ([width, 3, patch, patch], [self.output, width * merge * merge]);
        Ok(Weights::Idefics3(Box::new(Tower {
            patch_embed: loader.linear(
                "patch_embed",
                "vision_model.embeddings.patch_embedding",
                &kernel,
                Bias::With,
            )?,
            positions: loader.tensor("vision_model.embeddings.position_embedding.weight", &[side * side, width])?,
            blocks: (0..self.depth).map(|index| self.block(loader, index)).collect::<Result<_, _>>()?,
            last_norm: loader.norm(NormKind::Layer, "vision_model.post_layernorm", width, self.epsilon)?,
            projector: loader.linear(
                "projector.0",
                "connector.modality_projection.proj",
                &projection,
                Bias::Without,
            )?,
        })))
    }
}
