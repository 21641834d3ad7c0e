//! Reads `preprocessor_config.json`, with transformers' defaults for what it leaves out.

use serde::Deserialize;
use serde_json::Value;

use crate::preprocess::Sizing;
use crate::sizing::{Multiples, Rule};
use crate::{Error, Filter, Preprocessor};

const CLIP_MEAN: [f64; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
const CLIP_STD: [f64; 3] = [0.268_629_54, 0.261_302_58, 0.275_777_11];

struct Settings<'a>(&'a Value);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected one number or three")]
enum PerChannel {
    Same(f64),
    Each([f64; 3]),
}

impl Preprocessor {
    /// That of Qwen2-VL and its successors. `step` is the tower's patch size times its merge size.
    pub fn qwen(config: &Value, step: u32) -> Result<Self, Error> {
        Settings(config).within_areas(Rule::Qwen, step, [56 * 56, 28 * 28 * 1280], 1)
    }

    /// That of GLM-4.xV and GLM-OCR. `step` is as for [`Preprocessor::qwen`].
    pub fn glm(config: &Value, step: u32) -> Result<Self, Error> {
        let settings = Settings(config);
        // Its limits count a still image once for each time step.
        let frames = settings.count(&["/temporal_patch_size"], 2)?;
        settings.within_areas(Rule::Glm, step, [112 * 112, 28 * 28 * 15_000], frames)
    }

    /// PaddleOCR-VL's. `step` is as for [`Preprocessor::qwen`].
    pub fn paddleocr(config: &Value, step: u32) -> Result<Self, Error> {
        Settings(config).within_areas(Rule::Paddle, step, [384 * 384, 1536 * 1536], 1)
    }

    /// Gemma 4's. `step` is the side of a token in pixels. A tower with an encoder takes its pixels `centred`, as `2x − 1`.
    pub fn gemma4(config: &Value, step: u32, centred: bool) -> Result<Self, Error> {
        let mut config = config.as_object().cloned().unwrap_or_default();
        config.entry("do_normalize").or_insert(false.into());
        let config = config.into();
        let settings = Settings(&config);
        settings.require_step(step, [("/patch_size", 16), ("/pooling_kernel_size", 3)])?;
        let max_pixels = settings.count(&["/max_soft_tokens"], 280)?.saturating_mul(u64::from(step).pow(2));
        let sizing = Sizing::Multiples(Multiples { step, min_pixels: 0, max_pixels, rule: Rule::Gemma4 });
        let preprocessor = settings.preprocessor(sizing, Filter::Bicubic, [0.0; 3], [1.0; 3])?;
        Ok(if centred { preprocessor.centred() } else { preprocessor })
    }

    /// Idefics3's and SmolVLM's.
    pub fn idefics3(config: &Value) -> Result<Self, Error> {
        let settings = Settings(config);
        let sizing = Sizing::Tiles {
            longest_edge: settings.enabled("/do_resize")?.then_some(settings.side(&["/size/longest_edge"], 4 * 364)?),
            tile: settings.side(&["/max_image_size/longest_edge"], 364)?,
            split: settings.enabled("/do_image_splitting")?,
        };
        settings.preprocessor(sizing, Filter::Lanczos, [0.5; 3], [0.5; 3])
    }

    /// Gemma 3's.
    pub fn gemma3(config: &Value) -> Result<Self, Error> {
        let settings = Settings(config);
        if settings.get("/do_pan_and_scan")? == Some(true) {
            return Err(wrong("/do_pan_and_scan", "vdiag does not cut these crops; crop the image yourself"));
        }
        let sizing = Sizing::Square { side: settings.square("/size")?, shortest_edge: None, padded_with: None };
        settings.preprocessor(sizing, Filter::Bilinear, [0.5; 3], [0.5; 3])
    }

    /// CLIP's and LLaVA's.
    pub fn clip(config: &Value) -> Result<Self, Error> {
        let settings = Settings(config);
        let mean = settings.per_channel("/image_mean", CLIP_MEAN)?;
        let padded_with = (settings.get("/do_pad")? == Some(true)).then(|| mean.map(|mean| (mean * 255.0) as u8));
        let sizing = if config["size"]["height"].is_null() {
            let bare = if config["size"].is_number() { "/size" } else { "/size/shortest_edge" };
            let shortest_edge = Some(settings.side(&[bare], 224)?);
            Sizing::Square { side: settings.square("/crop_size")?, shortest_edge, padded_with }
        } else {
            Sizing::Square { side: settings.square("/size")?, shortest_edge: None, padded_with }
        };
        settings.preprocessor(sizing, Filter::Bicubic, CLIP_MEAN, CLIP_STD)
    }
}

impl<'a> Settings<'a> {
    fn get<T: Deserialize<'a>>(&self, pointer: &str) -> Result<Option<T>, Error> {
        let value = self.0.pointer(pointer).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| wrong(pointer, error))
    }

    /// `factors` are the keys whose product is the side of a token, each with its default.
    fn require_step(&self, step: u32, factors: [(&str, u64); 2]) -> Result<(), Error> {
        let [patch, merge] = factors.map(|(pointer, default)| self.count(&[pointer], default));
        match patch?.saturating_mul(merge?) {
            own if own == u64::from(step) => Ok(()),
            own => Err(Error::Settings(format!("they cut squares of {own} px, and the tower takes {step} px"))),
        }
    }

    /// Sides that are multiples of `step`. The area's limits, or else `[least, most]`, are shared among `frames`.
    fn within_areas(&self, rule: Rule, step: u32, [least, most]: [u64; 2], frames: u64) -> Result<Preprocessor, Error> {
        self.require_step(step, [("/patch_size", 14), ("/merge_size", 2)])?;
        let (mut min_pixels, mut max_pixels) = (1, u64::MAX);
        if self.enabled("/do_resize")? {
            // Older files have the first keys, and transformers lets those win.
            min_pixels = self.count(&["/min_pixels", "/size/shortest_edge", "/size/min_pixels"], least)? / frames;
            max_pixels = self.count(&["/max_pixels", "/size/longest_edge", "/size/max_pixels"], most)? / frames;
        }
        let sizing = Sizing::Multiples(Multiples { step, min_pixels, max_pixels, rule });
        self.preprocessor(sizing, Filter::Bicubic, CLIP_MEAN, CLIP_STD)
    }

    fn enabled(&self, pointer: &str) -> Result<bool, Error> {
        Ok(self.get(pointer)?.unwrap_or(true))
    }

    /// The first of the keys that is set.
    fn count(&self, pointers: &[&str], default: u64) -> Result<u64, Error> {
        for pointer in pointers {
            match self.get::<f64>(pointer)? {
                Some(count) if count >= 1.0 => return Ok(count as u64),
                Some(_) => return Err(wrong(pointer, "it must be at least 1")),
                None => {}
            }
        }
        Ok(default)
    }

    fn side(&self, pointers: &[&str], default: u64) -> Result<u32, Error> {
        Ok(self.count(pointers, default)?.min(u16::MAX.into()) as u32)
    }

    /// The side of a square that is given as one number, or as a height and a width.
    fn square(&self, pointer: &str) -> Result<u32, Error> {
        let is_bare = self.0.pointer(pointer).is_some_and(Value::is_number);
        let side = |part: &str| self.side(&[&format!("{pointer}{}", if is_bare { "" } else { part })], 224);
        match (side("/height")?, side("/width")?) {
            (height, width) if height == width => Ok(height),
            _ => Err(wrong(pointer, "the tower takes a square")),
        }
    }

    fn per_channel(&self, pointer: &str, default: [f64; 3]) -> Result<[f32; 3], Error> {
        let values = match self.get(pointer)? {
            Some(PerChannel::Same(value)) => [value; 3],
            Some(PerChannel::Each(values)) => values,
            None => default,
        };
        Ok(values.map(|value| value as f32))
    }

    fn preprocessor(
        &self,
        sizing: Sizing,
        filter: Filter,
        mean: [f64; 3],
        std: [f64; 3],
    ) -> Result<Preprocessor, Error> {
        let filter = match self.get("/resample")? {
            Some(number) => {
                Filter::from_pillow(number).ok_or_else(|| wrong("/resample", "Pillow has no such filter"))?
            }
            None => filter,
        };
        let factor =
            if self.enabled("/do_rescale")? { self.get("/rescale_factor")?.unwrap_or(1.0 / 255.0) } else { 1.0 };
        let (mean, std) = match self.enabled("/do_normalize")? {
            true => (self.per_channel("/image_mean", mean)?, self.per_channel("/image_std", std)?),
            false => ([0.0; 3], [1.0; 3]),
        };
        // transformers rescales in f64 and normalises in f32.
        let levels =
            [0, 1, 2].map(|c| std::array::from_fn(|level| ((level as f64 * factor) as f32 - mean[c]) / std[c]));
        if !levels.as_flattened().iter().all(|value| value.is_finite()) {
            return Err(wrong("/image_std", "it makes pixel values infinite"));
        }
        Ok(Preprocessor::new(sizing, filter, levels))
    }
}

fn wrong(pointer: &str, reason: impl std::fmt::Display) -> Error {
    Error::Settings(format!("{}: {reason}", pointer[1..].replace('/', ".")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Size;

    fn canvas(config: Value, size: &str) -> String {
        Preprocessor::qwen(&config, 28).unwrap().plan(size.parse::<Size>().unwrap()).unwrap().canvas().to_string()
    }

    #[test]
    fn pixel_limits_in_each_spelling() {
        assert_eq!(canvas(json!({}), "1350x1800"), "840x1148");
        for config in [
            json!({"min_pixels": 3136, "max_pixels": 12845056}),
            json!({"size": {"shortest_edge": 3136, "longest_edge": 12845056}, "max_pixels": null}),
            json!({"size": {"min_pixels": 3136, "max_pixels": 12845056}}),
            json!({"max_pixels": 12845056.0, "size": {"shortest_edge": 3136, "longest_edge": 5000}}),
        ] {
            assert_eq!(canvas(config, "1350x1800"), "1344x1792");
        }
    }

    #[test]
    fn wrong_settings_are_named() {
        for (config, named) in [
            (json!({"max_pixels": "many"}), "max_pixels"),
            (json!({"size": {"longest_edge": 0}}), "size.longest_edge"),
            (json!({"image_std": [1, 0, 1]}), "image_std"),
            (json!({"image_mean": [1, 0]}), "image_mean"),
            (json!({"resample": 9}), "resample"),
            (json!({"patch_size": 16}), "32 px"),
        ] {
            let message = Preprocessor::qwen(&config, 28).unwrap_err().to_string();
            assert!(message.contains(named), "{message}");
        }
    }
}
