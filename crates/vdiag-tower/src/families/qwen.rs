//! What the Qwen families share: patches in two time steps, 2D RoPE, and the limits on an image's area.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;

use crate::Error;
use crate::block::Encoder;
use crate::config::{Config, divide};
use crate::layout::{Geometry, Rope};
use crate::metadata::Metadata;

const ROPE_BASE: f32 = 10_000.0;

fn geometry(encoder: &Encoder, [patch, merge, frames]: [usize; 3], base: f32) -> Result<Geometry, Error> {
    let head_size = divide(encoder.width, encoder.heads, "the tower's width")?;
    divide(head_size, 4, "the size of a head")?;
    Ok(Geometry { frames, rope: Some(Rope { head_size, base }), ..Geometry::new(patch, merge) })
}

pub(super) fn geometry_in_config(config: Config, encoder: &Encoder, patch: usize) -> Result<Geometry, Error> {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let sizes = [size("patch_size", patch)?, size("spatial_merge_size", 2)?, size("temporal_patch_size", 2)?];
    geometry(encoder, sizes, config.positive("vision_config.rope_parameters.rope_theta", ROPE_BASE)?)
}

pub(super) fn geometry_in_gguf(metadata: Metadata, encoder: &Encoder) -> Result<Geometry, Error> {
    let sizes = [metadata.patch()?, metadata.size("spatial_merge_size", 2)?, metadata.size("temporal_patch_size", 2)?];
    geometry(encoder, sizes, metadata.config().positive(&metadata.key("rope.freq_base"), ROPE_BASE)?)
}

pub(super) fn preprocessor(settings: &Value, geometry: Geometry) -> Result<Preprocessor, Error> {
    Ok(Preprocessor::qwen(settings, (geometry.patch * geometry.merge) as u32)?)
}

/// A GGUF file states no limits on the area, so `published` gives those of the family's checkpoints.
pub(super) fn preprocessor_in_gguf(
    metadata: Metadata,
    geometry: Geometry,
    mut published: Value,
) -> Result<Preprocessor, Error> {
    (published["patch_size"], published["merge_size"]) = (json!(geometry.patch), json!(geometry.merge));
    preprocessor(&metadata.preprocessor(published), geometry)
}
