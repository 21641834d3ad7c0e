//! The transformer block that all families share: pre-norm attention and MLP, each added to the residual stream.

use vdiag_checkpoint::Tensor;
use vdiag_numerics::{Activation, NormKind};

use crate::config::divide;
use crate::lane::{Heads, Lane};
use crate::layers::{Epsilon, Linear, Norm};
use crate::layout::{Reach, Rope};
use crate::loader::{Bias, Loader};
use crate::wiring::{AT_AN_ACTIVATION, Level, STREAM, Wiring};
use crate::{Backend, Error};

/// The sizes of a tower's blocks.
#[derive(Clone)]
pub(crate) struct Encoder {
    /// The attention of each block.
    pub(crate) reaches: Vec<Reach>,
    pub(crate) width: usize,
    pub(crate) heads: usize,
    /// The width inside the MLP.
    pub(crate) hidden: usize,
    pub(crate) activation: Activation,
    pub(crate) norm: NormKind,
    pub(crate) epsilon: Epsilon,
    pub(crate) style: Style,
}

/// How a family's block departs from the plain one of SigLIP.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) bias: Bias,
    pub(crate) is_gated: bool,
    /// Each head of the queries and keys is normalised.
    pub(crate) qk_norm: bool,
    /// Each head of the values is too, without weights.
    pub(crate) v_norm: bool,
    /// The scores are divided by the root of a head's size.
    pub(crate) scales_scores: bool,
    /// Each branch is normalised before it joins the stream.
    pub(crate) post_norms: bool,
}

impl Style {
    pub(crate) const PLAIN: Self = Self {
        bias: Bias::With,
        is_gated: false,
        qk_norm: false,
        v_norm: false,
        scales_scores: true,
        post_norms: false,
    };
    pub(crate) const GATED: Self = Self { is_gated: true, ..Self::PLAIN };
}

pub(crate) struct Block {
    attention_norm: Norm,
    qkv: [Linear; 3],
    head_norms: [Option<Norm>; 3],
    out: Linear,
    heads: Heads,
    mlp_norm: Norm,
    mlp: Mlp,
    /// After attention, and after the MLP.
    post_norms: [Option<Norm>; 2],
    /// Of attention, of the MLP, and of the whole block, wherever a file has them.
    layer_scales: [Option<Tensor>; 3],
}

/// Two GEMMs around an activation. Projectors are made of it too.
pub(crate) struct Mlp {
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl Block {
    pub(crate) fn forward<B: Backend>(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let [attention_post_norm, mlp_post_norm] = &self.post_norms;
        let [attention_scale, mlp_scale, block_scale] = &self.layer_scales;

        let branch = lane.branch("attn", |lane| self.attention(lane, &lane.norm(&self.attention_norm, &x)?))?;
        let branch = lane.optional_norm(attention_post_norm, lane.layer_scale(attention_scale, branch)?)?;
        let x = lane.add_to_stream("attn", x, &branch)?;

        let branch = lane.branch("mlp", |lane| self.mlp.forward(lane, &lane.norm(&self.mlp_norm, &x)?))?;
        let branch = lane.layer_scale(mlp_scale, lane.optional_norm(mlp_post_norm, branch)?)?;
        let x = lane.add_to_stream("mlp", x, &branch)?;
        lane.layer_scale(block_scale, x)
    }

    fn attention<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let ([q, k, v], [q_norm, k_norm, v_norm]) = (&self.qkv, &self.head_norms);
        let (q, k, v) = (lane.linear(q, x)?, lane.linear(k, x)?, lane.linear(v, x)?);
        let (q, k, v) = (lane.norm_heads(q_norm, q)?, lane.norm_heads(k_norm, k)?, lane.norm_heads(v_norm, v)?);
        let (q, k) = (lane.rotate(q)?, lane.rotate(k)?);
        let mixed = lane.attention([q, k, v], self.heads)?;
        lane.linear(&self.out, &mixed)
    }

    /// Wires each of `blocks` to the stream.
    pub(crate) fn wire_all<'a>(blocks: &'a [Self], wiring: &mut Wiring<'a>) {
        for (index, block) in blocks.iter().enumerate() {
            let [attention_output, mlp_output] = block.post_norms.each_ref().map(|norm| match norm {
                Some(norm) => {
                    wiring.norm_into(norm, STREAM);
                    wiring.before(norm)
                }
                None => STREAM,
            });
            block.wire_attention(wiring, attention_output);
            let input = wiring.norm(&block.mlp_norm);
            block.mlp.wire(wiring, input, mlp_output);
            ["attn", "mlp"].iter().for_each(|branch| wiring.place(format!("blocks.{index}.{branch}.residual"), STREAM));
        }
    }

    fn wire_attention<'a>(&'a self, wiring: &mut Wiring<'a>, output: Level) {
        let input = wiring.norm(&self.attention_norm);
        // The scores must stay, so the keys grow as the queries shrink.
        let queries = wiring.free();
        let values = match &self.head_norms[2] {
            Some(norm) => wiring.norm(norm),
            None => wiring.free(),
        };
        for ((layer, norm), level) in self.qkv.iter().zip(&self.head_norms).zip([queries, queries.inverse(), values]) {
            let product = norm.as_ref().map_or(level, |norm| wiring.norm_heads(layer, norm, level));
            wiring.linear(layer, input, product);
        }
        wiring.linear(&self.out, values, output);
    }

    /// In the order that they run.
    pub(crate) fn linears(&mut self) -> impl Iterator<Item = &mut Linear> {
        let Mlp { gate, up, down, .. } = &mut self.mlp;
        self.qkv.iter_mut().chain([&mut self.out]).chain(gate).chain([up, down])
    }
}

impl Mlp {
    pub(crate) fn forward<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let gate = self.gate.as_ref().map(|gate| lane.linear(gate, x)).transpose()?;
        let up = lane.linear(&self.up, x)?;
        let hidden = match gate {
            Some(gate) => lane.activate(self.activation, gate).and_then(|gate| lane.multiply(gate, up))?,
            None => lane.activate(self.activation, up)?,
        };
        lane.linear(&self.down, &hidden)
    }

    pub(crate) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>, input: Level, output: Level) {
        // Only beside a gate does `up` go round the activation.
        let hidden = if self.gate.is_some() { wiring.free() } else { AT_AN_ACTIVATION };
        self.gate.iter().for_each(|gate| wiring.linear(gate, input, AT_AN_ACTIVATION));
        wiring.linear(&self.up, input, hidden);
        wiring.linear(&self.down, hidden, output);
    }

    /// Without a gate.
    pub(crate) fn load(
        loader: &mut Loader,
        [up, down]: [&str; 2],
        [inputs, hidden, outputs]: [usize; 3],
        (activation, bias): (Activation, Bias),
    ) -> Result<Self, Error> {
        let up = loader.linear(up, [hidden, inputs], bias)?;
        Ok(Self { gate: None, up, down: loader.linear(down, [outputs, hidden], bias)?, activation })
    }

    /// Its layers are `gate`, `up` and `down` under `name`.
    pub(crate) fn load_gated(
        loader: &mut Loader,
        name: &str,
        sizes @ [inputs, hidden, _]: [usize; 3],
        (activation, bias): (Activation, Bias),
    ) -> Result<Self, Error> {
        let [gate, up, down] = ["gate", "up", "down"].map(|part| format!("{name}.{part}"));
        let gate = Some(loader.linear(&gate, [hidden, inputs], bias)?);
        Ok(Self { gate, ..Self::load(loader, [&up, &down], sizes, (activation, bias))? })
    }
}

impl Encoder {
    pub(crate) fn depth(&self) -> usize {
        self.reaches.len()
    }

    /// 2D RoPE over whole heads.
    pub(crate) fn rope(&self, base: f32) -> Result<Rope, Error> {
        let head_size = divide(self.width, self.heads, "the tower's width")?;
        divide(head_size, 4, "the size of a head")?;
        Ok(Rope { head_size, base, split_heads: None })
    }

    /// A norm of the blocks' kind and width.
    pub(crate) fn norm(&self, loader: &mut Loader, name: &str) -> Result<Norm, Error> {
        loader.norm(self.norm, name, self.width, self.epsilon)
    }

    pub(crate) fn blocks(&self, loader: &mut Loader) -> Result<Vec<Block>, Error> {
        (0..self.depth()).map(|index| self.block(loader, index)).collect()
    }

    pub(crate) fn block(&self, loader: &mut Loader, index: usize) -> Result<Block, Error> {
        let Self { width, hidden, heads, activation, epsilon, style, .. } = *self;
        let name = |part: &str| format!("blocks.{index}.{part}");
        let (up, down) = (name("mlp.up"), name("mlp.down"));
        // Old GGUF files call the first GEMM the down projection.
        if hidden != width && loader.shape(&down) == Some(&[hidden, width]) {
            loader.alias(up.clone(), down.clone());
            loader.alias(down.clone(), up.clone());
        }
        let norm = |loader: &mut Loader, is_wanted: bool, part: &str, width: usize| {
            is_wanted.then(|| loader.norm(self.norm, &name(part), width, epsilon)).transpose()
        };
        let scale = |loader: &mut Loader, part: &str| loader.optional(&name(part), "weight", &[width, 1]);
        let head_size = width / heads;
        Ok(Block {
            attention_norm: self.norm(loader, &name("attn.norm"))?,
            qkv: loader.qkv(&name("attn"), width, style.bias)?,
            head_norms: [
                norm(loader, style.qk_norm, "attn.q_norm", head_size)?,
                norm(loader, style.qk_norm, "attn.k_norm", head_size)?,
                style.v_norm.then(|| Norm::weightless_rms(head_size, epsilon)),
            ],
            out: loader.linear(&name("attn.out"), [width, width], style.bias)?,
            heads: Heads {
                count: heads,
                reach: self.reaches.get(index).copied().unwrap_or(Reach::Tile),
                scales_scores: style.scales_scores,
            },
            mlp_norm: self.norm(loader, &name("mlp.norm"))?,
            mlp: if style.is_gated {
                Mlp::load_gated(loader, &name("mlp"), [width, hidden, width], (activation, style.bias))?
            } else {
                Mlp::load(loader, [&up, &down], [width, hidden, width], (activation, style.bias))?
            },
            post_norms: [
                norm(loader, style.post_norms, "attn.post_norm", width)?,
                norm(loader, style.post_norms, "mlp.post_norm", width)?,
            ],
            layer_scales: [scale(loader, "attn.scale")?, scale(loader, "mlp.scale")?, scale(loader, "scale")?],
        })
    }
}
