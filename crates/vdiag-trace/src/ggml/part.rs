//! Which part of a model a graph belongs to. GGUF names the weights of every architecture by the same few prefixes.

use vdiag_record::ModelPart;

/// A projector's weights do not say whose they are, so they go with the part that was `running`.
pub(crate) fn part_of(weight: &str, running: ModelPart) -> ModelPart {
    let mut words = weight.split('.');
    match (words.next().unwrap_or_default(), words.next()) {
        ("v", _) => ModelPart::Vision,
        ("a", _) | ("mm", Some("a")) => ModelPart::Audio,
        ("mm", _) if running == ModelPart::Language => ModelPart::Vision,
        ("blk" | "enc" | "dec" | "token_embd" | "output", _) => ModelPart::Language,
        _ => running,
    }
}

#[cfg(test)]
mod tests {
    use ModelPart::{Audio, Language, Vision};

    use super::*;

    #[test]
    fn a_projector_goes_with_its_encoder() {
        let mut running = Language;
        for (weight, part) in [
            ("per_layer_model_proj.weight", Language),
            ("v.patch_embd.weight", Vision),
            ("resampler.kv.weight", Vision),
            ("blk.0.attn_q.weight", Language),
            ("mm.input_projection.weight", Vision),
            ("a.conv1d.1.weight", Audio),
            ("mm.model.fc.weight", Audio),
            ("enc.blk.6.ffn_down.weight", Language),
            ("mm.a.fc.weight", Audio),
        ] {
            running = part_of(weight, running);
            assert_eq!(running, part, "{weight}");
        }
    }
}
