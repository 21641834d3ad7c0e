//! GLM-4.xV and GLM-OCR: gated blocks with 2D RoPE, a convolution that joins four patches, and a gated projector.
//!
//! GLM-4.xV normalises its patches and adds learned positions. GLM-OCR normalises its queries and keys instead.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Family, Forward, Read, Weights, qwen};
use crate::block::{Block, Encoder, Mlp, Style};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Epsilon, Linear, Norm};
use crate::layout::{Geometry, Reach};
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{GATED_MLP, Names, QWEN, Table, VISUAL};
use crate::positions::{Interpolation, Positions};
use crate::wiring::{AT_AN_ACTIVATION, PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const GLM4V: Family = Family {
    name: "glm4v",
    other_model_types: &["glm4v_moe", "glm46v"],
    gguf_kinds: &["glm4v"],
    names: Names(&[(VISUAL, QWEN), (VISUAL, GATED_MLP), (VISUAL, OWN)]),
    from_config: glm4v_from_config,
    from_gguf,
};

pub(super) const GLM_OCR: Family =
    Family { name: "glm_ocr", other_model_types: &[], gguf_kinds: &["glmocr"], from_config: ocr_from_config, ..GLM4V };

const OWN: Table = &[
    ("patch_norm", "post_conv_layernorm"),
    ("positions", "embeddings.position_embedding"),
    ("blocks.#.attn.q_norm", "blocks.#.attn.q_norm"),
    ("blocks.#.attn.k_norm", "blocks.#.attn.k_norm"),
    ("last_norm", "post_layernorm"),
    ("projector.downsample", "downsample"),
    ("projector.0", "merger.proj"),
    ("projector.norm", "merger.post_projection_norm"),
    ("projector.gate", "merger.gate_proj"),
    ("projector.up", "merger.up_proj"),
    ("projector.down", "merger.down_proj"),
];

const STYLE: Style = Style { bias: Bias::IfStored, ..Style::GATED };

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Option<(Norm, Positions)>,
    blocks: Vec<Block>,
    last_norm: Norm,
    downsample: Linear,
    projection: Linear,
    projector_norm: Norm,
    projector: Mlp,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.linear(&self.patch_embed, &pixels)?;
        match &self.positions {
            Some((norm, positions)) => lane.add_positions(lane.norm(norm, &x)?, positions),
            None if lane.shared.maths.norm_after_patches() => {
                lane.norm(&Norm::weightless_rms(self.last_norm.width, self.last_norm.epsilon), &x)
            }
            None => Ok(x),
        }
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.blocks[index].forward(lane, x)
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.last_norm, &x)?;
        let x = lane.merge_patches(&x)?;
        let x = lane.linear(&self.downsample, &x)?;
        let x = lane.linear(&self.projection, &x)?;
        let x = lane.norm(&self.projector_norm, &x)?;
        let x = lane.keep_projector_input(x)?;
        let x = lane.activate(Activation::Gelu, x)?;
        self.projector.forward(lane, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        let patches = self.positions.as_ref().map_or(STREAM, |(norm, _)| wiring.before(norm));
        wiring.linear(&self.patch_embed, PIXELS, patches);
        if let Some((norm, positions)) = &self.positions {
            wiring.norm_into(norm, STREAM);
            positions.wire(wiring, STREAM);
        }
        Block::wire_all(&self.blocks, wiring);
        let (x, joined, projected) = (wiring.norm(&self.last_norm), wiring.free(), wiring.before(&self.projector_norm));
        wiring.linear(&self.downsample, x, joined);
        wiring.linear(&self.projection, joined, projected);
        self.projector.wire(wiring, AT_AN_ACTIVATION, TOKENS);
    }
}

struct Sizes {
    encoder: Encoder,
    geometry: Geometry,
    /// The side of the table of positions, if there is one.
    positions: Option<usize>,
    projector_hidden: usize,
    output: usize,
}

fn encoder_in_config(config: Config, [width, heads, hidden]: [usize; 3], style: Style) -> Result<Encoder, Error> {
    Ok(Encoder {
        reaches: vec![Reach::Tile; config.size("vision_config.depth", 24)?],
        width: config.size("vision_config.hidden_size", width)?,
        heads: config.size("vision_config.num_heads", heads)?,
        hidden,
        activation: config.activation("vision_config.hidden_act", Activation::Silu)?,
        norm: NormKind::Rms,
        epsilon: config.epsilon("vision_config.rms_norm_eps", 1e-5)?,
        style,
    })
}

fn glm4v_from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    // Its blocks' MLP is as wide as its output, and `intermediate_size` is the projector's.
    let output = size("out_hidden_size", 4096)?;
    let encoder = encoder_in_config(config, [1536, 12, output], STYLE)?;
    let geometry = qwen::geometry_in_config(config, &encoder, 14)?;
    let positions = Some((size("image_size", 336)? / geometry.patch).max(1));
    let sizes = Sizes { encoder, geometry, positions, projector_hidden: size("intermediate_size", 13_696)?, output };
    Ok((Box::new(sizes), Preprocessor::glm(settings, geometry.token_side())?))
}

fn ocr_from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let encoder =
        encoder_in_config(config, [1024, 16, size("intermediate_size", 4096)?], Style { qk_norm: true, ..STYLE })?;
    let geometry = qwen::geometry_in_config(config, &encoder, 14)?;
    let output = size("out_hidden_size", 1536)?;
    let sizes = Sizes { encoder, geometry, positions: None, projector_hidden: 3 * output, output };
    Ok((Box::new(sizes), Preprocessor::glm(settings, geometry.token_side())?))
}

/// An mmproj file has one projector type for both families.
pub(super) fn in_mmproj(metadata: Metadata) -> &'static Family {
    if metadata.shape("blocks.0.attn.q_norm").is_some() { &GLM_OCR } else { &GLM4V }
}

fn from_gguf(metadata: Metadata) -> Read {
    let is_ocr = metadata.shape("blocks.0.attn.q_norm").is_some();
    let epsilon =
        if metadata.is_mmproj() { "attention.layer_norm_epsilon" } else { "attention.layer_norm_rms_epsilon" };
    let encoder = Encoder {
        norm: NormKind::Rms,
        epsilon: metadata.epsilon(epsilon, 1e-5)?,
        style: Style { qk_norm: is_ocr, ..STYLE },
        ..metadata.encoder(Activation::Silu)?
    };
    let geometry = qwen::geometry_in_gguf(metadata, &encoder)?;
    let positions = if is_ocr { None } else { Some(metadata.matrix("positions")?[0].isqrt()) };
    let [output, projector_hidden] = metadata.matrix("projector.down")?;
    let published = json!({"patch_size": geometry.patch, "merge_size": geometry.merge, "max_pixels": 9_633_792});
    let preprocessor = Preprocessor::glm(&metadata.preprocessor(published), geometry.token_side())?;
    Ok((Box::new(Sizes { encoder, geometry, positions, projector_hidden, output }), preprocessor))
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let Self { ref encoder, geometry, projector_hidden, output, .. } = *self;
        let positions = |side| {
            let table = Positions::load_resized(loader, side, encoder.width, Interpolation::Bicubic)?;
            Ok::<_, Error>((encoder.norm(loader, "patch_norm")?, table))
        };
        Ok(Weights::Glm(Tower {
            positions: self.positions.map(positions).transpose()?,
            patch_embed: loader.patch_embed(encoder.width, geometry, Bias::With)?,
            blocks: encoder.blocks(loader)?,
            last_norm: encoder.norm(loader, "last_norm")?,
            downsample: loader.merging_convolution("projector.downsample", [output, encoder.width], geometry.merge)?,
            projection: loader.linear("projector.0", [output, output], Bias::Without)?,
            projector_norm: loader.norm(NormKind::Layer, "projector.norm", output, Epsilon::fixed(1e-5))?,
            projector: Mlp::load_gated(
                loader,
                "projector",
                [output, projector_hidden, output],
                (encoder.activation, Bias::Without),
            )?,
        }))
    }
}
