//! What the Qwen families share, and GLM with them: patches in two time steps, 2D RoPE, and the limits on an image's area.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;

use crate::Error;
use crate::block::Encoder;
use crate::config::Config;
use crate::layout::Geometry;
use crate::metadata::Metadata;

pub(super) const ROPE_BASE: f32 = 10_000.0;

fn geometry(encoder: &Encoder, [patch, merge, frames]: [usize; 3], base: f32) -> Result<Geometry, Error> {
    Ok(Geometry { frames, rope: Some(encoder.rope(base)?), ..Geometry::new(patch, merge) })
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
    Ok(Preprocessor::qwen(settings, geometry.token_side())?)
}

/// `published` gives the limits on the area of the family's checkpoints. A file's own count only for some engines.
pub(super) fn preprocessor_in_gguf(
    metadata: Metadata,
    geometry: Geometry,
    mut published: Value,
) -> Result<Preprocessor, Error> {
    (published["patch_size"], published["merge_size"]) = (json!(geometry.patch), json!(geometry.merge));
    preprocessor(&metadata.preprocessor(published), geometry)
}
