//! Follows one process. It waits for an answer before each graph, so vdiag always knows whether more events will come.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::Instant;

use vdiag_numerics::{CoreGeneration, Overflow, max_abs};
use vdiag_record::{Evidence, Framework, Number};

use crate::emulate::multiply;
use crate::event::{Operands, TraceEvent};
use crate::ggml;
use crate::state::Shared;

const MAX_EVENT_BYTES: u64 = 1 << 16;

struct Connection<'a, S> {
    stream: BufReader<S>,
    shared: &'a Shared,
    emulated: Option<CoreGeneration>,
    framework: Framework,
    is_in_a_graph: bool,
    /// The number of the request that its last graph belonged to.
    request: Option<u64>,
    /// The worst that an emulated product of this graph had.
    overflow: Option<Overflow>,
    /// Where the operands that follow a wrong result go.
    operands_folder: Option<PathBuf>,
}

/// Returns when the process ends.
pub(crate) fn follow(stream: impl Read + Write, shared: &Shared, emulated: Option<CoreGeneration>) {
    let stream = BufReader::with_capacity(1 << 16, stream);
    let mut connection = Connection {
        stream,
        shared,
        emulated,
        framework: Framework::Ggml,
        is_in_a_graph: false,
        request: None,
        overflow: None,
        operands_folder: None,
    };
    let has_died = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
    };
    if let Some(error) = connection.read_events().err().filter(|error| !has_died(error)) {
        shared.lock().refusal.get_or_insert(format!("its events could not be followed ({error})"));
    }
}

impl<S: Read + Write> Connection<'_, S> {
    fn read_events(&mut self) -> io::Result<()> {
        let mut line = Vec::new();
        loop {
            line.clear();
            self.stream.by_ref().take(MAX_EVENT_BYTES).read_until(b'\n', &mut line)?;
            if line.last() != Some(&b'\n') && line.len() < MAX_EVENT_BYTES as usize {
                return Ok(());
            }
            let answer = self.take_in(serde_json::from_slice(&line).map_err(io::Error::other)?)?;
            self.stream.get_mut().write_all(&answer)?;
        }
    }

    /// Gives the bytes that the process waits for, if any.
    fn take_in(&mut self, event: TraceEvent) -> io::Result<Vec<u8>> {
        let mut state = self.shared.lock();
        state.is_loaded = true;
        // Whatever follows a replaced product is not what this server would have computed.
        let evidence = if state.has_emulated { Evidence::Emulated } else { Evidence::Measured };
        match event {
            TraceEvent::Loaded => {}
            TraceEvent::Attached { framework } => self.framework = framework,
            TraceEvent::NoSharedGgml => state.has_static_ggml = true,
            TraceEvent::Refused(reason) => {
                state.refusal.get_or_insert(reason);
                return Ok(vec![0]);
            }
            TraceEvent::Begin { whole } if !self.is_in_a_graph => {
                self.is_in_a_graph = true;
                self.overflow = None;
                state.running_graphs += 1;
                state.request.begin_graph(self.framework, whole);
                // Within a request, the library sends a product again only if one of its peaks has risen.
                let is_a_new_request = self.request.replace(state.requests_taken) != Some(state.requests_taken);
                return Ok(vec![is_a_new_request.into()]);
            }
            TraceEvent::Product(product) => {
                state.has_emulated |= product.emulated;
                state.request.add_product(product);
            }
            TraceEvent::Fault(fault) => {
                state.request.add_fault(*fault, self.overflow.as_ref(), evidence);
            }
            TraceEvent::Multiply(operands) => {
                state.has_emulated = true;
                drop(state);
                return self.emulate(&operands);
            }
            TraceEvent::NotEmulated(obstacle) => state.obstacle = Some(obstacle),
            TraceEvent::Wrong(wrong) => {
                self.operands_folder = state.operands_folder.take_if(|_| wrong.fused.is_empty());
                let saved_in = self.operands_folder.as_ref().map(|folder| folder.display().to_string());
                state.request.add_wrong_result(*wrong, evidence, saved_in);
            }
            TraceEvent::Operand { index, bytes } => {
                drop(state);
                self.save_an_operand(index, bytes)?;
            }
            TraceEvent::Checked { products, others, closest } => {
                let checks = state.request.checks();
                checks.products = checks.products.saturating_add(products);
                checks.others = checks.others.saturating_add(others);
                checks.closest.0 = max_abs(checks.closest.0, closest.value());
            }
            TraceEvent::Unchecked(unchecked) => {
                let known = &mut state.request.checks().unchecked;
                known.extend((!known.contains(&unchecked)).then_some(unchecked));
            }
            TraceEvent::Recomputed { op, weight } => state.recomputed.extend(weight.into_iter().chain([op])),
            TraceEvent::Tokens(count) => state.request.fingerprints.read_tokens(count, &mut self.stream)?,
            TraceEvent::Pixels(pixels) => state.request.fingerprints.read_pixels(pixels, &mut self.stream)?,
            TraceEvent::Parameters { op, parameters } => {
                state.request.fingerprints.add_parameters(ggml::parameters::of(&op, parameters))
            }
            TraceEvent::Parameter { name, value } => {
                state.request.fingerprints.add_parameters([(name.into(), Number(value).as_a_setting())])
            }
            TraceEvent::BeyondF16(value) => _ = state.request.trace.beyond_f16.get_or_insert(value),
            TraceEvent::Mask(module) => state.request.trace.mask_in = Some(module),
            TraceEvent::Fingerprints(product) => state.request.fingerprints.read_product(product, &mut self.stream)?,
            TraceEvent::Read(bytes) => {
                let total = state.request.trace.bytes_read.get_or_insert(0);
                *total = total.saturating_add(bytes);
            }
            TraceEvent::End if self.is_in_a_graph => {
                state.request.fingerprints.end_graph();
                self.is_in_a_graph = false;
                state.running_graphs -= 1;
                state.last_graph_ended = Some(Instant::now());
            }
            TraceEvent::Begin { .. } | TraceEvent::End => return Err(io::Error::other("two graphs overlap")),
        }
        Ok(Vec::new())
    }

    /// The bytes are read even if they cannot be saved, since more events follow them.
    fn save_an_operand(&mut self, index: i8, bytes: u64) -> io::Result<()> {
        let mut values = self.stream.by_ref().take(bytes);
        if let Some(folder) = &self.operands_folder {
            let name = if index < 0 { "result.bin".into() } else { format!("operand-{index}.bin") };
            let saved = fs::create_dir_all(folder)
                .and_then(|()| io::copy(&mut values, &mut File::create_new(folder.join(name))?));
            if let Err(error) = saved {
                self.shared.lock().unsaved_operands = Some(error.to_string());
            }
        }
        io::copy(&mut values, &mut io::sink()).map(drop)
    }

    fn emulate(&mut self, operands: &Operands) -> io::Result<Vec<u8>> {
        let family = self.emulated.ok_or_else(|| io::Error::other("no emulation was asked for"))?;
        let (output, overflow) = multiply(family, operands, &mut self.stream)?;
        // One product may be sent in many parts: one for each head or expert.
        self.overflow = overflow.into_iter().chain(self.overflow.take()).max_by(|a, b| a.size.total_cmp(&b.size));
        Ok(output)
    }
}

impl<S> Drop for Connection<'_, S> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        if self.is_in_a_graph {
            state.running_graphs -= 1;
            state.last_graph_ended = Some(Instant::now());
            state.request.trace.cut_off = true;
        }
        if std::thread::panicking() {
            state.refusal.get_or_insert("vdiag itself failed on one of its events".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A process that has said all, and takes any answer.
    struct Said(io::Cursor<String>);

    impl Read for Said {
        fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
            self.0.read(bytes)
        }
    }

    impl Write for Said {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn heard(events: &[Value], rest: &str) -> Shared {
        let stream = Said(io::Cursor::new(String::from_iter(events.iter().map(|event| format!("{event}\n"))) + rest));
        let shared = Shared::default();
        follow(stream, &shared, None);
        shared
    }

    fn product(weight: &str, input: f32, output: f32) -> Value {
        let peaks = |value: f32| [value.to_bits(), if value.is_finite() { value.to_bits() } else { 0 }];
        json!({"product": {"weight": weight, "stored": "f16", "backend": "CPU", "input": peaks(input),
                           "output": peaks(output), "clamped": false, "emulated": false}})
    }

    #[test]
    fn nan_survives_in_every_product_and_the_blamed_one_keeps_its_input() {
        let fault = |weight: &str| {
            json!({"fault": {"op": "MUL_MAT", "node": "n", "backend": "CPU", "weight": weight, "output_type": "f32",
                             "input": 7e4f32.to_bits(), "output": 0x7F80_0000, "clamped": false, "emulated": false}})
        };
        let begin = json!({"begin": {"whole": true}});
        let first = [product("blk.0.a", 1.0, 2.0), product("blk.0.b", 7e4, f32::INFINITY), fault("blk.0.b")];
        let second = [product("blk.0.a", f32::NAN, f32::NAN), fault("blk.0.a"), product("blk.0.b", f32::NAN, f32::NAN)];
        let third = [product("blk.0.a", 3.0, 1.0)];
        let graph = |nodes: &[Value]| [std::slice::from_ref(&begin), nodes, &[json!("end")]].concat();
        let shared = heard(&[graph(&first), graph(&second), graph(&third)].concat(), "");

        let trace = &shared.lock().request.trace;
        let [a, b] = &trace.products[..] else { panic!("{trace:?}") };
        assert_eq!([a.input_max, a.finite_input_max, a.finite_output_max], [f32::NAN, 3.0, 2.0].map(Number));
        assert_eq!([b.input_max, b.output_max], [7e4, f32::INFINITY].map(Number));
        assert_eq!(trace.first_fault.as_ref().unwrap().weight.as_deref(), Some("blk.0.b"));
        assert!(trace.graphs == 3 && !trace.cut_off);
    }

    #[test]
    fn the_first_clamp_gives_way_to_a_later_nan() {
        let fault = |node: &str, clamped: bool| {
            json!({"fault": {"op": "MUL_MAT", "node": node, "backend": "Vulkan0", "output_type": "f32", "output": 0,
                             "clamped": clamped, "emulated": false}})
        };
        let events = [fault("a", true), fault("b", true), fault("c", false), fault("d", true), fault("e", false)];
        let first = |count: usize| heard(&events[..count], "").lock().request.trace.first_fault.take().unwrap().node;
        assert_eq!([first(2), first(5)], ["a", "c"]);
    }

    #[test]
    fn a_process_that_dies_in_a_graph_leaves_a_trace_that_is_cut_off() {
        let shared = heard(&[json!({"begin": {"whole": true}})], r#"{"product": {"wei"#);
        let state = shared.lock();
        assert!(state.request.trace.cut_off && state.running_graphs == 0 && state.refusal.is_none());
    }

    #[test]
    fn nonsense_is_a_refusal() {
        let multiply = r#"{"multiply": {"k": 1, "columns": 1, "rows": 1, "input_type": "f32", "kernel": "cublas"}}"#;
        for line in ["\"end\"", "{", "{\"other\": 1}", multiply, &"x".repeat(70_000)] {
            assert!(heard(&[], &format!("{line}\n")).lock().refusal.is_some(), "{line:.40}");
        }
    }
}
