//! Trains the network of src/classify/language.rs. Usage: train TRAIN.jsonl OUT.bin

#[path = "../src/classify/features.rs"]
mod features;

use std::error::Error;

use self::features::{BUCKETS, HIDDEN, INPUTS, LENGTHS, Unit, WIDTH, activation, features, inputs, log_odds};

const EPOCHS: usize = 12;
const EMBEDDING_RATE: f32 = 0.25;
const UNIT_RATE: f32 = 0.004;
/// Leaving features out keeps the network from leaning on a few.
const ONE_FEATURE_IN: usize = 6;
/// The labels are not perfect, and a network that believed them would be far too sure.
const SMOOTHING: f32 = 0.0005;

/// A seeded generator, so that the same material gives the same weights.
struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end
    }

    fn signed(&mut self) -> f32 {
        self.below(2001) as f32 / 1000.0 - 1.0
    }
}

struct Network {
    embeddings: Vec<[f32; WIDTH]>,
    units: Vec<Unit>,
}

impl Network {
    /// One step of gradient descent on the cross-entropy, which it returns.
    fn learn(&mut self, buckets: &[usize], length: usize, is_salad: bool, rate: f32) -> f32 {
        let mut sum = [0.0; WIDTH];
        for &bucket in buckets {
            sum.iter_mut().zip(self.embeddings[bucket]).for_each(|(total, value)| *total += value);
        }
        let inputs = inputs(sum, buckets.len(), length);
        let chance = 1.0 / (1.0 + (-log_odds(&self.units, &inputs)).exp());
        let error = chance - if is_salad { 1.0 - SMOOTHING } else { SMOOTHING };

        let mut gradient = [0.0; INPUTS];
        for unit in &mut self.units {
            let activation = activation(unit, &inputs);
            let (weights, output) = unit;
            if activation > 0.0 {
                for ((weight, gradient), input) in weights.iter_mut().zip(&mut gradient).zip(inputs) {
                    *gradient += error * *output * *weight;
                    *weight -= rate * UNIT_RATE * error * *output * input;
                }
                *output -= rate * UNIT_RATE * error * activation;
            }
        }
        let step = rate * EMBEDDING_RATE / (buckets.len() as f32).sqrt();
        for &bucket in buckets {
            self.embeddings[bucket].iter_mut().zip(gradient).for_each(|(value, gradient)| *value -= step * gradient);
        }
        -(if is_salad { chance } else { 1.0 - chance }).max(1e-6).ln()
    }

    fn to_bytes(&self) -> Vec<u8> {
        let values = self.embeddings.as_flattened();
        let step = values.iter().fold(0.0, |most: f32, value| most.max(value.abs())) / 127.0;
        let numbers = self.units.iter().flat_map(|(weights, output)| weights.iter().chain([output]));
        let bytes = values.iter().map(|value| ((value / step).round() as i8).cast_unsigned());
        bytes.chain([&step].into_iter().chain(numbers).flat_map(|number| number.to_le_bytes())).collect()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, material, out] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: train TRAIN.jsonl OUT.bin".into());
    };
    let mut passages: Vec<(Vec<char>, bool)> = Vec::new();
    for line in std::fs::read_to_string(material)?.lines() {
        let line: serde_json::Value = serde_json::from_str(line)?;
        passages.push((line["text"].as_str().ok_or("a line has no text")?.chars().collect(), line["label"] == "bad"));
    }
    passages.retain(|(text, _)| text.len() >= *LENGTHS.start());

    let mut random = Random(1);
    let units = (0..HIDDEN).map(|_| (std::array::from_fn(|_| 0.5 * random.signed()), 0.3 * random.signed())).collect();
    let mut network = Network { embeddings: vec![[0.0; WIDTH]; BUCKETS], units };
    let mut buckets = Vec::new();
    for epoch in 0..EPOCHS {
        let mut loss = 0.0;
        for step in 0..passages.len() {
            let (text, is_salad) = &passages[random.below(passages.len())];
            let length = (LENGTHS.start() + random.below(LENGTHS.count())).min(text.len());
            buckets.clear();
            features(&text[random.below(text.len() - length + 1)..][..length], |bucket| {
                buckets.extend((random.below(ONE_FEATURE_IN) > 0).then_some(bucket));
            });
            let rate = 1.0 - (epoch * passages.len() + step) as f32 / (EPOCHS * passages.len()) as f32;
            loss += f64::from(network.learn(&buckets, length, *is_salad, rate));
        }
        println!("epoch {epoch}: loss {:.4}", loss / passages.len() as f64);
    }
    Ok(std::fs::write(out, network.to_bytes())?)
}
