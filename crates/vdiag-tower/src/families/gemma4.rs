//! Gemma 4: blocks with a norm before and after everything and with clipped linears, then a pooler that enlarges its
//! means by the root of the width, standardisation, and one projection.

use serde_json::{Value, json};
use vdiag_checkpoint::Tensor;
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Family, Forward, Read, Weights};
use crate::block::{Block, Encoder, Style};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Linear, Norm};
use crate::layout::{Geometry, Reach, Rope};
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, Table};
use crate::positions::Positions;
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "gemma4",
    other_model_types: &[],
    gguf_kinds: &["gemma4v", "gemma4"],
    names: Names(&[(&["vision_tower."], TOWER), (&["embed_vision."], &[("projector.0", "embedding_projection")])]),
    from_config,
    from_gguf,
};

const TOWER: Table = &[
    ("patch_embed", "patch_embedder.input_proj"),
    ("positions", "patch_embedder.position_embedding_table"),
    ("blocks.#.attn.norm", "encoder.layers.#.input_layernorm"),
    ("blocks.#.attn.q", "encoder.layers.#.self_attn.q_proj"),
    ("blocks.#.attn.k", "encoder.layers.#.self_attn.k_proj"),
    ("blocks.#.attn.v", "encoder.layers.#.self_attn.v_proj"),
    ("blocks.#.attn.q_norm", "encoder.layers.#.self_attn.q_norm"),
    ("blocks.#.attn.k_norm", "encoder.layers.#.self_attn.k_norm"),
    ("blocks.#.attn.out", "encoder.layers.#.self_attn.o_proj"),
    ("blocks.#.attn.post_norm", "encoder.layers.#.post_attention_layernorm"),
    ("blocks.#.mlp.norm", "encoder.layers.#.pre_feedforward_layernorm"),
    ("blocks.#.mlp.gate", "encoder.layers.#.mlp.gate_proj"),
    ("blocks.#.mlp.up", "encoder.layers.#.mlp.up_proj"),
    ("blocks.#.mlp.down", "encoder.layers.#.mlp.down_proj"),
    ("blocks.#.mlp.post_norm", "encoder.layers.#.post_feedforward_layernorm"),
    ("projector.mean", "std_bias"),
    ("projector.scale", "std_scale"),
];

const STYLE: Style =
    Style { bias: Bias::Without, is_gated: true, qk_norm: true, v_norm: true, scales_scores: false, post_norms: true };
const ROPE_BASE: f32 = 100.0;

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    blocks: Vec<Block>,
    /// The mean that is taken off each channel, and the factor that follows.
    standardisation: Option<(Tensor, Tensor)>,
    projector_norm: Norm,
    projector: Linear,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.linear(&self.patch_embed, &pixels)?;
        lane.add_positions(x, &self.positions)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.blocks[index].forward(lane, x)
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.average_patches(&x)?;
        let x = lane.times(x, &[(self.projector.inputs as f32).sqrt()])?;
        let mut x = lane.keep_pooled(x)?;
        if let Some((mean, scale)) = &self.standardisation {
            x = lane.times(lane.subtract(x, mean)?, &scale.read()?)?;
        }
        let x = lane.keep_projector_input(x)?;
        if lane.shared.maths.norm_after_projector() {
            let x = lane.linear(&self.projector, &x)?;
            return lane.norm(&Norm::weightless_rms(self.projector.outputs, self.projector_norm.epsilon), &x);
        }
        let x = lane.norm(&self.projector_norm, &x)?;
        lane.linear(&self.projector, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        wiring.linear(&self.patch_embed, PIXELS, STREAM);
        self.positions.wire(wiring, STREAM);
        Block::wire_all(&self.blocks, wiring);
        wiring.follow(self.standardisation.iter().map(|(mean, _)| mean), STREAM);
        wiring.place("projector.pooled", STREAM);
        wiring.place("projector.input", STREAM);
        let x = wiring.norm(&self.projector_norm);
        wiring.linear(&self.projector, x, TOKENS);
    }
}

struct Sizes {
    encoder: Encoder,
    geometry: Geometry,
    positions: usize,
    output: usize,
    is_clipped: bool,
    is_standardised: bool,
}

fn geometry(encoder: &Encoder, patch: usize, pool: usize, base: f32) -> Result<Geometry, Error> {
    let rope = Rope { split_heads: Some(encoder.heads), ..encoder.rope(base)? };
    Ok(Geometry { rope: Some(rope), ..Geometry::new(patch, pool) })
}

fn from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let encoder = Encoder {
        reaches: vec![Reach::Tile; size("num_hidden_layers", 16)?],
        width: size("hidden_size", 768)?,
        heads: size("num_attention_heads", 12)?,
        hidden: size("intermediate_size", 3072)?,
        activation: config.activation("vision_config.hidden_activation", Activation::GeluTanh)?,
        norm: NormKind::Rms,
        epsilon: config.epsilon("vision_config.rms_norm_eps", 1e-6)?,
        style: STYLE,
    };
    if size("num_key_value_heads", 12)? != encoder.heads || size("head_dim", 64)? * encoder.heads != encoder.width {
        return Err(Error::Unsupported("its heads share keys, or do not add up to the tower's width".into()));
    }
    let base = config.positive("vision_config.rope_parameters.rope_theta", ROPE_BASE)?;
    let geometry = geometry(&encoder, size("patch_size", 16)?, size("pooling_kernel_size", 3)?, base)?;
    let sizes = Sizes {
        encoder,
        geometry: Geometry { channels_last: true, ..geometry },
        positions: size("position_embedding_size", 10_240)?,
        output: config.size("text_config.hidden_size", 2304)?,
        is_clipped: config.flag("vision_config.use_clipped_linears")?,
        is_standardised: config.flag("vision_config.standardize")?,
    };
    Ok((Box::new(sizes), Preprocessor::gemma4(settings, geometry.token_side(), true)?))
}

fn from_gguf(metadata: Metadata) -> Read {
    let encoder = Encoder {
        norm: NormKind::Rms,
        style: STYLE,
        activation: Activation::GeluTanh,
        ..metadata.encoder(Activation::GeluTanh)?
    };
    let geometry = geometry(&encoder, metadata.patch()?, metadata.size("projector.scale_factor", 3)?, ROPE_BASE)?;
    let sizes = Sizes {
        encoder,
        geometry,
        positions: metadata.matrix("positions")?[0],
        output: metadata.matrix("projector.0")?[0],
        is_clipped: true,
        is_standardised: metadata.shape("projector.mean").is_some(),
    };
    Ok((Box::new(sizes), preprocessor_in_gguf(metadata, geometry, true)?))
}

pub(super) fn preprocessor_in_gguf(
    metadata: Metadata,
    geometry: Geometry,
    centred: bool,
) -> Result<Preprocessor, Error> {
    let settings = json!({"patch_size": geometry.patch, "pooling_kernel_size": geometry.merge, "do_normalize": true});
    Ok(Preprocessor::gemma4(&metadata.preprocessor(settings), geometry.token_side(), centred)?)
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// llama.cpp knows E2B and E4B, which are causal, by their widths.
    fn is_non_causal(&self) -> bool {
        ![1536, 2560].contains(&self.output)
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let Encoder { width, epsilon, .. } = self.encoder;
        let patch_embed = if self.geometry.channels_last {
            loader.linear("patch_embed", [width, 3 * self.geometry.patch.pow(2)], Bias::Without)?
        } else {
            loader.patch_embed(width, self.geometry, Bias::Without)?
        };
        let mut blocks = self.encoder.blocks(loader)?;
        let mut projector = loader.linear("projector.0", [self.output, width], Bias::Without)?;
        if self.is_clipped {
            loader.clip(blocks.iter_mut().flat_map(Block::linears).chain([&mut projector]))?;
        }
        let mut statistic = |name| self.is_standardised.then(|| loader.tensor(name, &[width])).transpose();
        Ok(Weights::Gemma4(Tower {
            patch_embed,
            standardisation: statistic("projector.mean")?.zip(statistic("projector.scale")?),
            positions: Positions::load_axes(loader, self.positions, width)?,
            blocks,
            projector_norm: Norm::weightless_rms(width, epsilon),
            projector,
        }))
    }
}
