//! Quantized weights in safetensors files: FP8 or INT8 beside their scales, and MLX's packed words.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::stored::field;
use crate::tensor::MAX_VALUES;
use crate::{Error, Stored, Tensor};

/// Tensors that only one method writes, for the methods that vdiag does not read.
const OTHER_METHODS: [(&str, &str); 7] = [
    (".qweight", "AWQ or GPTQ"),
    (".qzeros", "AWQ or GPTQ"),
    (".weight_packed", "compressed-tensors' packed format"),
    (".weight_zero_point", "compressed-tensors with zero points"),
    (".weight_scale_2", "NVFP4"),
    (".absmax", "bitsandbytes"),
    (".SCB", "bitsandbytes"),
];

/// The model's config, which says how its weights are grouped.
#[derive(Clone, Copy)]
pub(crate) struct Quantization<'a>(pub(crate) &'a Value);

fn refused(tensor: &str, method: &str) -> Error {
    Error::Quantized { tensor: tensor.into(), method: method.into() }
}

pub(crate) fn refuse_other_methods(tensor: &str) -> Result<(), Error> {
    OTHER_METHODS
        .iter()
        .find(|(end, _)| tensor.ends_with(end))
        .map_or(Ok(()), |(_, method)| Err(refused(tensor, method)))
}

impl Quantization<'_> {
    pub(crate) fn apply(self, mut tensors: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>, Error> {
        let modules: Vec<String> =
            tensors.keys().filter_map(|name| name.strip_suffix(".weight")).map(Into::into).collect();
        for module in modules {
            let weight = tensors[&format!("{module}.weight")].clone();
            let mut take = |part: &str| tensors.remove(&format!("{module}.{part}"));
            // It belongs to the rounding of activations, which is not modelled.
            take("input_scale");
            let whole = if weight.stored() == Stored::U32 {
                self.unpacked(weight, take("scales"), take("biases"))?
            } else if let Some(scales) = take("weight_scale").or_else(|| take("weight_scale_inv")) {
                self.scaled(weight, scales)?
            } else if weight.stored() == Stored::I8 {
                return Err(refused(weight.name(), "a method without weight_scale"));
            } else {
                continue;
            };
            tensors.insert(format!("{module}.weight"), whole);
        }
        Ok(tensors)
    }

    /// The rows and columns that share a scale, if the config has blocks.
    fn block(self) -> Option<[usize; 2]> {
        let config = &self.0["quantization_config"];
        let groups = config["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
        let mut places =
            [&config["weight_block_size"]].into_iter().chain(groups.map(|group| &group["weights"]["block_structure"]));
        places
            .find_map(|place| serde_json::from_value(place.clone()).ok())
            .filter(|block: &[usize; 2]| !block.contains(&0))
    }

    /// There is a scale for the whole tensor, for each row, or for each block.
    fn scaled(self, weight: Tensor, scales: Tensor) -> Result<Tensor, Error> {
        let rows = weight.shape().first().copied().unwrap_or(1).max(1);
        let columns = (weight.count() / rows).max(1);
        let down = scales.shape().first().copied().unwrap_or(1).max(1);
        let across = (scales.count() / down).max(1);
        let even = [rows / down, columns / across];
        let covers = |&[height, width]: &[usize; 2]| {
            height * width > 0
                && scales.count() > 0
                && [rows.div_ceil(height), columns.div_ceil(width)] == [down, across]
        };
        let Some([height, width]) = self.block().into_iter().chain([even]).find(covers) else {
            return Err(misfit(&weight, &scales));
        };
        Ok(weight.clone().computed(weight.shape().into(), move || {
            let (mut values, scales) = (weight.read()?, scales.read()?);
            for (index, value) in values.iter_mut().enumerate() {
                *value *= scales[index / columns / height * across + index % columns / width];
            }
            Ok(values)
        }))
    }

    /// Each row is a stream of small numbers, and each group of those has a scale and a bias.
    fn unpacked(self, weight: Tensor, scales: Option<Tensor>, biases: Option<Tensor>) -> Result<Tensor, Error> {
        let Some((scales, biases)) = scales.zip(biases) else {
            return Err(refused(weight.name(), "a mode of MLX's other than affine"));
        };
        let settings = [&self.0["quantization"], &self.0["quantization_config"]];
        let module = weight.name().trim_end_matches(".weight");
        let group = settings.iter().flat_map(|all| [&all[module], all]).find_map(|own| own["group_size"].as_u64());
        let group = group.unwrap_or(64).min(MAX_VALUES) as usize;
        let (&[rows, words], &[scale_rows, groups]) = (weight.shape(), scales.shape()) else {
            return Err(misfit(&weight, &scales));
        };
        let columns = groups * group;
        let bits = (2..=8).find(|bits| bits * columns == 32 * words);
        let fits = scale_rows == rows && biases.shape() == scales.shape() && (rows * columns) as u64 <= MAX_VALUES;
        let Some(bits) = bits.filter(|_| fits) else { return Err(misfit(&weight, &scales)) };
        let place = weight.in_file().expect("it is as the file has it").clone();
        Ok(weight.computed(vec![rows, columns], move || {
            let mut bytes = vec![0; rows * words * size_of::<u32>()];
            place.shard.read_at(place.offset, &mut bytes)?;
            let (scales, biases) = (scales.read()?, biases.read()?);
            let value =
                |index: usize| scales[index / group] * f32::from(field(&bytes, bits, index)) + biases[index / group];
            Ok((0..rows * columns).map(value).collect())
        }))
    }
}

fn misfit(weight: &Tensor, scales: &Tensor) -> Error {
    let reason = format!("its scales have the shape {:?}, which fits no grouping in config.json", scales.shape());
    Error::damaged(format!("tensor {} of the shape {:?}", weight.name(), weight.shape()), reason)
}
