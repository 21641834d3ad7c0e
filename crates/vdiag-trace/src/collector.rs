//! Sums up the events of one request. It holds one entry for each weight, however long the reply is.

use std::collections::HashMap;

use vdiag_numerics::{Overflow, max_abs};
use vdiag_record::{
    Evidence, Fault, FaultKind, Framework, ModelPart, Number, Product, ResultChecks, Trace, WrongKernel,
};

use crate::event::{Bits, FaultEvent, Origin, ProductEvent, WrongEvent};
use crate::fault::judge;
use crate::fingerprints::Fingerprints;
use crate::ggml::part::part_of;
use crate::ggml::wrong_result;

const MOST_WRONG_KERNELS: usize = 1024;

#[derive(Default)]
pub(crate) struct Collector {
    pub(crate) trace: Trace,
    pub(crate) fingerprints: Fingerprints,
    /// Each weight's place among the products.
    places: HashMap<String, usize>,
    running: ModelPart,
    /// Of the first fault.
    place: [u64; 2],
}

impl Collector {
    pub(crate) fn begin_graph(&mut self, framework: Framework, is_whole: bool) {
        (self.trace.framework, self.fingerprints.framework) = (framework, framework);
        self.trace.graphs += 1;
        if is_whole {
            self.running = ModelPart::Language;
        }
    }

    fn part_of(&self, weight: &str) -> ModelPart {
        self.places.get(weight).map_or_else(|| part_of(weight, self.running), |&place| self.trace.products[place].part)
    }

    pub(crate) fn add_product(&mut self, event: ProductEvent) {
        self.running = event.part.unwrap_or_else(|| self.part_of(&event.weight));
        // From then on its input is the NaN that it made itself, which would hide the value that did not fit.
        let is_blamed =
            self.trace.first_fault.as_ref().is_some_and(|fault| {
                fault.kind == FaultKind::NonFinite && fault.weight.as_ref() == Some(&event.weight)
            });
        if is_blamed {
            return;
        }
        let products = &mut self.trace.products;
        let place = *self.places.entry(event.weight).or_insert_with_key(|weight| {
            products.push(Product {
                weight: weight.clone(),
                stored: event.stored,
                part: self.running,
                ..Product::default()
            });
            products.len() - 1
        });
        let product = &mut products[place];
        let raise = |peak: &mut Number, bits: Bits| peak.0 = max_abs(peak.0, bits.value());
        raise(&mut product.input_max, event.input[0]);
        raise(&mut product.finite_input_max, event.input[1]);
        raise(&mut product.output_max, event.output[0]);
        raise(&mut product.finite_output_max, event.output[1]);
        product.clamped |= event.clamped;
        product.emulated |= event.emulated;
        // A batch and a single token may run on different backends.
        if !product.backends.contains(&event.backend) {
            product.backends.push(event.backend);
        }
    }

    fn part_near(&self, weight: &Option<String>) -> ModelPart {
        weight.as_ref().map_or(self.running, |weight| self.part_of(weight))
    }

    pub(crate) fn checks(&mut self) -> &mut ResultChecks {
        self.trace.checks.get_or_insert_default()
    }

    /// `saved_in` is where its operands go, if they follow.
    pub(crate) fn add_wrong_result(&mut self, event: WrongEvent, evidence: Evidence, saved_in: Option<String>) {
        let (is_replaced, part) = (event.replaced, self.part_near(&event.nearest_weight));
        let kernel = WrongKernel {
            op: event.op.clone(),
            weight: event.weight.clone(),
            backend: event.backend.clone(),
            error: event.error.number(),
        };
        let mut fault = wrong_result::judge(event, part, evidence);
        fault.wrong_result.iter_mut().for_each(|wrong| wrong.saved_in = saved_in.clone());
        if is_replaced {
            self.checks().recomputed.get_or_insert(fault);
            return;
        }
        self.trace.first_fault.get_or_insert(fault);
        let wrong = &mut self.checks().wrong;
        // A very long request reports each again.
        if wrong.len() < MOST_WRONG_KERNELS
            && !wrong.iter().any(|known| (&known.op, &known.weight) == (&kernel.op, &kernel.weight))
        {
            wrong.push(kernel);
        }
    }

    pub(crate) fn add_fault(&mut self, event: FaultEvent, overflow: Option<&Overflow>, evidence: Evidence) {
        // A clamp stays on its product's entry, so it may give way to what is worse.
        let gives_way = |first: &Fault| first.kind == FaultKind::Clamped && !event.clamped;
        // Ranks report in any order, and one may only have been handed another's NaN.
        let is_handed_in = event.source.as_ref().is_some_and(|source| source.origin == Origin::Input);
        let place = if is_handed_in { [u64::MAX; 2] } else { event.place };
        let is_later = |first: &Fault| first.rank != event.rank && (place, event.rank) < (self.place, first.rank);
        if self.trace.first_fault.as_ref().is_none_or(|first| gives_way(first) || is_later(first)) {
            let part = event.part.unwrap_or_else(|| self.part_near(&event.nearest_weight));
            self.place = place;
            self.trace.first_fault = Some(judge(event, self.trace.framework, overflow, part, evidence));
        }
    }
}
