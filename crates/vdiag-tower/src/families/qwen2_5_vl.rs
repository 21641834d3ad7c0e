//! Qwen2.5-VL: Qwen2-VL's forward pass with RMS norms, a gated MLP, and attention in windows but for a few blocks.

use serde_json::Value;
use vdiag_numerics::{Activation, NormKind};

use super::qwen2_vl::{MERGER, Sizes, in_gguf};
use super::{Family, Read, qwen};
use crate::Error;
use crate::block::{Encoder, Style};
use crate::config::Config;
use crate::layers::Epsilon;
use crate::layout::{Geometry, Reach};
use crate::metadata::Metadata;
use crate::names::{GATED_MLP, Names, QWEN, VISUAL};

pub(super) const FAMILY: Family = Family {
    name: "qwen2_5_vl",
    other_model_types: &[],
    gguf_kinds: &["qwen2.5vl_merger", "qwen25vl"],
    names: Names(&[(VISUAL, QWEN), (VISUAL, GATED_MLP), (VISUAL, MERGER)]),
    from_config,
    from_gguf,
};

const FULL_ATTENTION: [usize; 4] = [7, 15, 23, 31];
const WINDOW_PIXELS: usize = 112;

fn from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let full_attention = config.indexes("vision_config.fullatt_block_indexes", &FULL_ATTENTION)?;
    let encoder = Encoder {
        reaches: reaches(size("depth", 32)?, &full_attention),
        width: size("hidden_size", 3584)?,
        heads: size("num_heads", 16)?,
        hidden: size("intermediate_size", 3420)?,
        activation: config.activation("vision_config.hidden_act", Activation::Silu)?,
        norm: NormKind::Rms,
        epsilon: Epsilon::fixed(1e-6),
        style: Style::GATED,
    };
    let geometry = windowed(qwen::geometry_in_config(config, &encoder, 14)?, size("window_size", WINDOW_PIXELS)?)?;
    let sizes = Sizes { encoder, geometry, output: size("out_hidden_size", 3584)? };
    Ok((Box::new(sizes), qwen::preprocessor(settings, geometry)?))
}

fn from_gguf(metadata: Metadata) -> Read {
    let plain = metadata.encoder(Activation::Silu)?;
    let full_attention = if metadata.is_mmproj() {
        let period = metadata.required("n_wa_pattern")?;
        (period - 1..plain.depth()).step_by(period).collect()
    } else {
        metadata.config().indexes(&metadata.key("fullatt_block_indexes"), &FULL_ATTENTION)?
    };
    let encoder =
        Encoder { reaches: reaches(plain.depth(), &full_attention), norm: NormKind::Rms, style: Style::GATED, ..plain };
    let geometry = windowed(qwen::geometry_in_gguf(metadata, &encoder)?, metadata.size("window_size", WINDOW_PIXELS)?)?;
    in_gguf(metadata, geometry, encoder)
}

fn reaches(depth: usize, full_attention: &[usize]) -> Vec<Reach> {
    (0..depth).map(|index| if full_attention.contains(&index) { Reach::Tile } else { Reach::Window }).collect()
}

fn windowed(geometry: Geometry, pixels: usize) -> Result<Geometry, Error> {
    match pixels / (geometry.patch * geometry.merge) {
        0 => Err(Error::Config("its window_size is smaller than one token".into())),
        tokens => Ok(Geometry { window: Some(tokens), ..geometry }),
    }
}
