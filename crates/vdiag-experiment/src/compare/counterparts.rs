//! Pairs the products of two runs. Different engines agree on GGUF's names, and little else.

use vdiag_record::{ModelPart, block_of};
use vdiag_trace::{Fingerprint, Fingerprints, ProductPrints};

/// What checkpoints call the products of a block, and GGUF's name for each.
const IN_A_BLOCK: [(&[&str], &str); 8] = [
    (&["q_proj", "wq", "query"], "attn_q"),
    (&["k_proj", "wk", "key"], "attn_k"),
    (&["v_proj", "wv", "value"], "attn_v"),
    (&["qkv", "qkv_proj", "query_key_value", "c_attn", "wqkv"], "attn_qkv"),
    (&["o_proj", "out_proj", "attn.proj", "attn.c_proj", "attn_out"], "attn_output"),
    (&["gate_proj"], "ffn_gate"),
    (&["up_proj", "fc1", "linear_fc1", "c_fc", "gate_up_proj"], "ffn_up"),
    (&["down_proj", "fc2", "linear_fc2", "mlp.c_proj"], "ffn_down"),
];
/// An engine may compute so many tokens ahead of its reply.
const ROWS_AHEAD: u64 = 2;

/// Two products, and the errors of their input and their output.
pub(super) type Pair<'a, 'b> = (&'a ProductPrints, &'b ProductPrints, [Option<f32>; 2]);

/// The same for a weight of a checkpoint and of the GGUF file that is made of it. Any other is left as it is.
fn standard_name(product: &ProductPrints) -> String {
    let name = product.weight.trim_end_matches(".weight").trim_end_matches(".linear");
    let Some((list, number)) = block_of(name) else {
        // A model with tied weights multiplies by its embeddings.
        return if name.ends_with("lm_head") || name == "token_embd" { "output" } else { name }.into();
    };
    let inside = name[list.len()..].splitn(3, '.').nth(2).unwrap_or_default();
    let is_one_of = |own: &&str| inside == *own || inside.ends_with(&format!(".{own}"));
    // An expert's layers have the names of an MLP's.
    let known = IN_A_BLOCK.iter().find(|(names, _)| names.iter().any(is_one_of) && !inside.contains("expert"));
    let encoder = match product.part {
        ModelPart::Vision => "v.",
        ModelPart::Audio => "a.",
        ModelPart::Language => "",
    };
    format!("{encoder}blk.{number}.{}", known.map_or(inside, |(_, name)| name))
}

/// In the order of `own`.
pub(super) fn pairs<'a, 'b>(own: &'a Fingerprints, other: &'b Fingerprints) -> Vec<Pair<'a, 'b>> {
    let are_both_ggml = own.framework.is_ggml() && other.framework.is_ggml();
    let names = Vec::from_iter(other.products.iter().map(standard_name));
    let pair = |ours: &'a ProductPrints| {
        let name = standard_name(ours);
        let fitting = || other.products.iter().zip(&names).filter(|(theirs, _)| theirs.widths == ours.widths);
        let by_its_standard_name = || fitting().find(|(_, its_name)| !are_both_ggml && **its_name == name);
        let (theirs, _) = fitting().find(|(theirs, _)| theirs.weight == ours.weight).or_else(by_its_standard_name)?;
        let errors = match are_both_ggml {
            true => [0, 1].map(|side| ours.all_rows[side].distance(&theirs.all_rows[side])),
            false => across_engines(ours, theirs),
        };
        Some((ours, theirs, errors))
    };
    own.products.iter().filter_map(pair).collect()
}

fn across_engines(ours: &ProductPrints, theirs: &ProductPrints) -> [Option<f32>; 2] {
    let least = |errors: &[Option<f32>]| errors.iter().flatten().copied().reduce(f32::min);
    let between = |one: &Fingerprint, other: &Fingerprint| {
        let in_order = (one.rows().abs_diff(other.rows()) <= ROWS_AHEAD).then(|| one.distance(other)).flatten();
        match ours.part {
            // In its last block llama.cpp computes only the row that it samples from.
            ModelPart::Language => least(&[in_order, one.distance_at_the_end(other)]),
            // Each has its own order of tiles and windows.
            ModelPart::Vision | ModelPart::Audio => least(&[in_order, one.distance_in_any_order(other)]),
        }
    };
    let ([our_input, our_output], [their_input, their_output]) = (&ours.all_rows, &theirs.all_rows);
    let interleaved = |own: &Option<Fingerprint>, other| own.as_ref().and_then(|own| between(own, other));
    let outputs = [
        between(our_output, their_output),
        interleaved(&ours.interleaved, their_output),
        interleaved(&theirs.interleaved, our_output),
    ];
    [between(our_input, their_input), least(&outputs)]
}
