//! The transformer block that all families share: pre-norm attention and MLP, each added to the residual stream.

use vdiag_numerics::{Activation, NormKind};

use crate::lane::Lane;
use crate::layers::{Linear, Norm};
use crate::layout::Reach;
use crate::loader::{Bias, Loader};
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
    pub(crate) epsilon: f32,
    pub(crate) is_gated: bool,
}

pub(crate) struct Block {
    attention_norm: Norm,
    qkv: [Linear; 3],
    out: Linear,
    heads: usize,
    reach: Reach,
    mlp_norm: Norm,
    mlp: Mlp,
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
        let x = lane.residual("attn", x, |lane, x| self.attention(lane, &lane.norm(&self.attention_norm, x)?))?;
        lane.residual("mlp", x, |lane, x| self.mlp.forward(lane, &lane.norm(&self.mlp_norm, x)?))
    }

    fn attention<B: Backend>(&self, lane: &mut Lane<B>, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let [q, k, v] = &self.qkv;
        let (q, k, v) = (lane.linear(q, x)?, lane.linear(k, x)?, lane.linear(v, x)?);
        let (q, k) = (lane.rotate(q)?, lane.rotate(k)?);
        let mixed = lane.attention([q, k, v], self.heads, self.reach)?;
        lane.linear(&self.out, &mixed)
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
}

impl Encoder {
    pub(crate) fn depth(&self) -> usize {
        self.reaches.len()
    }

    /// A norm of the blocks' kind and width.
    pub(crate) fn norm(&self, loader: &mut Loader, name: &str) -> Result<Norm, Error> {
        loader.norm(self.norm, name, self.width, self.epsilon)
    }

    pub(crate) fn blocks(&self, loader: &mut Loader) -> Result<Vec<Block>, Error> {
        (0..self.depth()).map(|index| self.block(loader, index)).collect()
    }

    pub(crate) fn block(&self, loader: &mut Loader, index: usize) -> Result<Block, Error> {
        let Self { width, hidden, heads, activation, .. } = *self;
        let name = |part: &str| format!("blocks.{index}.{part}");
        let (up, down) = (name("mlp.up"), name("mlp.down"));
        // Old GGUF files call the first GEMM the down projection.
        if hidden != width && loader.shape(&down) == Some(&[hidden, width]) {
            loader.alias(up.clone(), down.clone());
            loader.alias(down.clone(), up.clone());
        }
        Ok(Block {
            attention_norm: self.norm(loader, &name("attn.norm"))?,
            qkv: loader.qkv(&name("attn"), width)?,
            out: loader.linear(&name("attn.out"), [width, width], Bias::With)?,
            heads,
            reach: self.reaches.get(index).copied().unwrap_or(Reach::Tile),
            mlp_norm: self.norm(loader, &name("mlp.norm"))?,
            mlp: Mlp {
                gate: self
                    .is_gated
                    .then(|| loader.linear(&name("mlp.gate"), [hidden, width], Bias::With))
                    .transpose()?,
                ..Mlp::load(loader, [&up, &down], [width, hidden, width], (activation, Bias::With))?
            },
        })
    }
}
