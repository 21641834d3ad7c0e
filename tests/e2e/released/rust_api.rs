//! Every public Rust item of the release, with its types. If this compiles, none has been removed or changed.
//!
//! Written by .ci/list_rust_api.py. Write it again at a release, and never by hand.
#![allow(deprecated, unused, clippy::all)]

fn any<T>() -> T { unimplemented!("nothing here is run") }

mod uses_vdiag_checkpoint {
use super::any;
fn type_checkpoint_1(a0: &str, a1: &vdiag_checkpoint::Hub) { let _: Result<vdiag_checkpoint::Checkpoint, vdiag_checkpoint::Error> = vdiag_checkpoint::Checkpoint::find(a0, a1); }
fn type_checkpoint_2(a0: &vdiag_checkpoint::Checkpoint) { let _: &str = vdiag_checkpoint::Checkpoint::name(a0); }
fn type_checkpoint_3(a0: &vdiag_checkpoint::Checkpoint) { let _: Option<&str> = vdiag_checkpoint::Checkpoint::revision(a0); }
fn type_checkpoint_4(a0: &vdiag_checkpoint::Checkpoint) { let _: bool = vdiag_checkpoint::Checkpoint::is_gguf(a0); }
fn type_checkpoint_5(a0: &vdiag_checkpoint::Checkpoint) { let _: Option<&std::path::Path> = vdiag_checkpoint::Checkpoint::gguf_file(a0); }
fn type_checkpoint_6(a0: &vdiag_checkpoint::Checkpoint, a1: &[String], a2: vdiag_checkpoint::Stored, a3: &mut impl std::io::Write) { let _: Result<(), vdiag_checkpoint::Error> = vdiag_checkpoint::Checkpoint::write_widened(a0, a1, a2, a3); }
fn type_checkpoint_7(a0: &vdiag_checkpoint::Checkpoint, a1: &std::path::Path) { let _: Result<Option<vdiag_checkpoint::Modelfile>, vdiag_checkpoint::Error> = vdiag_checkpoint::Checkpoint::modelfile(a0, a1); }
fn type_checkpoint_8(a0: &vdiag_checkpoint::Checkpoint) { let _: bool = vdiag_checkpoint::Checkpoint::is_in_ollama(a0); }
fn type_checkpoint_9(a0: &vdiag_checkpoint::Checkpoint) { let _: bool = vdiag_checkpoint::Checkpoint::is_quantized(a0); }
fn type_checkpoint_10(a0: &vdiag_checkpoint::Checkpoint, a1: &str) { let _: Option<&[usize]> = vdiag_checkpoint::Checkpoint::shape(a0, a1); }
fn type_checkpoint_11(a0: &vdiag_checkpoint::Checkpoint) { let _: &serde_json::Value = vdiag_checkpoint::Checkpoint::config(a0); }
fn type_checkpoint_12(a0: &vdiag_checkpoint::Checkpoint) { let _: Result<&serde_json::Value, vdiag_checkpoint::Error> = vdiag_checkpoint::Checkpoint::preprocessor(a0); }
fn type_checkpoint_13(a0: &vdiag_checkpoint::Checkpoint, a1: &[&str], a2: &mut dyn FnMut(u64, u64)) { let _: Result<vdiag_checkpoint::Tensors, vdiag_checkpoint::Error> = vdiag_checkpoint::Checkpoint::tensors(a0, a1, a2); }
fn type_checkpoint_14() { fn has<T: Send + Sync>() {} has::<vdiag_checkpoint::Checkpoint>(); }
fn type_error_1(fname: String, freason: &'static str) { let _ = vdiag_checkpoint::Error::NotAModel { name: fname, reason: freason }; }
fn type_error_2(fplace: String, fwhat: String) { let _ = vdiag_checkpoint::Error::Lacks { place: fplace, what: fwhat }; }
fn type_error_3(fpath: std::path::PathBuf, freason: std::io::Error) { let _ = vdiag_checkpoint::Error::Unreadable { path: fpath, reason: freason }; }
fn type_error_4(f0: std::io::Error) { let _ = vdiag_checkpoint::Error::Unwritable { 0: f0 }; }
fn type_error_5(ffile: String, freason: String) { let _ = vdiag_checkpoint::Error::Damaged { file: ffile, reason: freason }; }
fn type_error_6(fname: String, ffound: Vec<usize>, fexpected: Vec<usize>) { let _ = vdiag_checkpoint::Error::Shape { name: fname, found: ffound, expected: fexpected }; }
fn type_error_7(fname: String, fstored: String, fknown: &'static str) { let _ = vdiag_checkpoint::Error::StoredType { name: fname, stored: fstored, known: fknown }; }
fn type_error_8(fmodel: String, farchitecture: String) { let _ = vdiag_checkpoint::Error::NoVision { model: fmodel, architecture: farchitecture }; }
fn type_error_9(f0: std::path::PathBuf) { let _ = vdiag_checkpoint::Error::NoOllamaStore { 0: f0 }; }
fn type_error_10(fname: String, fstore: String, fpresent: Vec<String>) { let _ = vdiag_checkpoint::Error::NotInOllama { name: fname, store: fstore, present: fpresent }; }
fn type_error_11(fmodel: String, freason: vdiag_checkpoint::HubError) { let _ = vdiag_checkpoint::Error::Hub { model: fmodel, reason: freason }; }
fn type_error_12() { fn has<T: Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_checkpoint::Error>(); }
fn type_hub_1() { let _: vdiag_checkpoint::Hub = vdiag_checkpoint::Hub::from_env(); }
fn type_hub_2(a0: &vdiag_checkpoint::Hub) { let _: &std::path::Path = vdiag_checkpoint::Hub::cache(a0); }
fn type_hub_3() { fn has<T: Clone + Send + Sync>() {} has::<vdiag_checkpoint::Hub>(); }
fn type_huberror_1() { let _ = vdiag_checkpoint::HubError::NoSuchModel {  }; }
fn type_huberror_2(fstatus: u16, fmessage: String) { let _ = vdiag_checkpoint::HubError::Refused { status: fstatus, message: fmessage }; }
fn type_huberror_3(f0: String) { let _ = vdiag_checkpoint::HubError::Unreachable { 0: f0 }; }
fn type_huberror_4(f0: String) { let _ = vdiag_checkpoint::HubError::Nonsense { 0: f0 }; }
fn type_huberror_5() { let _ = vdiag_checkpoint::HubError::MalformedToken {  }; }
fn type_huberror_6() { let _ = vdiag_checkpoint::HubError::Offline {  }; }
fn type_huberror_7(fpath: std::path::PathBuf, freason: std::io::Error) { let _ = vdiag_checkpoint::HubError::Cache { path: fpath, reason: freason }; }
fn type_huberror_8() { fn has<T: Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_checkpoint::HubError>(); }
fn type_modelfile_1(it: vdiag_checkpoint::Modelfile) { let _: String = it.text; }
fn type_modelfile_2(it: vdiag_checkpoint::Modelfile) { let _: String = it.model; }
fn type_modelfile_3(it: vdiag_checkpoint::Modelfile) { let _: String = it.tag; }
fn type_modelfile_4(it: vdiag_checkpoint::Modelfile) { let _: Vec<String> = it.left_out; }
fn type_modelfile_5() { fn has<T: Send + Sync>() {} has::<vdiag_checkpoint::Modelfile>(); }
fn type_stored_1() { let _ = vdiag_checkpoint::Stored::F32 {  }; }
fn type_stored_2() { let _ = vdiag_checkpoint::Stored::F16 {  }; }
fn type_stored_3() { let _ = vdiag_checkpoint::Stored::Bf16 {  }; }
fn type_stored_4() { let _ = vdiag_checkpoint::Stored::Q8_0 {  }; }
fn type_stored_5() { let _ = vdiag_checkpoint::Stored::Q4K {  }; }
fn type_stored_6() { let _ = vdiag_checkpoint::Stored::Q6K {  }; }
fn type_stored_7(a0: vdiag_checkpoint::Stored) { let _: &'static str = vdiag_checkpoint::Stored::name(a0); }
fn type_stored_8(a0: vdiag_checkpoint::Stored) { let _: bool = vdiag_checkpoint::Stored::is_quantized(a0); }
fn type_stored_9() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_checkpoint::Stored>(); }
fn type_tensor_1(a0: &vdiag_checkpoint::Tensor) { let _: &str = vdiag_checkpoint::Tensor::name(a0); }
fn type_tensor_2(a0: &vdiag_checkpoint::Tensor) { let _: &[usize] = vdiag_checkpoint::Tensor::shape(a0); }
fn type_tensor_3(a0: &vdiag_checkpoint::Tensor) { let _: vdiag_checkpoint::Stored = vdiag_checkpoint::Tensor::stored(a0); }
fn type_tensor_4(a0: &vdiag_checkpoint::Tensor, a1: std::ops::Range<usize>) { let _: vdiag_checkpoint::Tensor = vdiag_checkpoint::Tensor::rows(a0, a1); }
fn type_tensor_5(a0: &vdiag_checkpoint::Tensor) { let _: Result<Vec<f32>, vdiag_checkpoint::Error> = vdiag_checkpoint::Tensor::read(a0); }
fn type_tensor_6() { fn has<T: Clone + Send + Sync>() {} has::<vdiag_checkpoint::Tensor>(); }
fn type_tensors_1(a0: &vdiag_checkpoint::Tensors) { let _: &str = vdiag_checkpoint::Tensors::sha256(a0); }
fn type_tensors_2(a0: &vdiag_checkpoint::Tensors) { let _: &dyn Iterator<Item = &str> = &vdiag_checkpoint::Tensors::names(a0); }
fn type_tensors_3(a0: &vdiag_checkpoint::Tensors, a1: &str) { let _: Option<&[usize]> = vdiag_checkpoint::Tensors::shape(a0, a1); }
fn type_tensors_4(a0: &vdiag_checkpoint::Tensors, a1: &str, a2: &[usize]) { let _: Result<vdiag_checkpoint::Tensor, vdiag_checkpoint::Error> = vdiag_checkpoint::Tensors::get(a0, a1, a2); }
fn type_tensors_5() { fn has<T: Send + Sync>() {} has::<vdiag_checkpoint::Tensors>(); }
fn expand_home_1(a0: impl AsRef<std::path::Path>) { let _: std::path::PathBuf = vdiag_checkpoint::expand_home(a0); }
fn read_text_1(a0: &std::path::Path, a1: u64) { let _: std::io::Result<String> = vdiag_checkpoint::read_text(a0, a1); }
}

mod uses_vdiag_cuda {
use super::any;
fn type_cuda_1() { let _: Result<usize, vdiag_cuda::Error> = vdiag_cuda::Cuda::count(); }
fn type_cuda_2(a0: usize, a1: Option<&std::path::Path>) { let _: Result<vdiag_cuda::Cuda, vdiag_cuda::Error> = vdiag_cuda::Cuda::open(a0, a1); }
fn type_cuda_3(a0: usize, a1: Option<&std::path::Path>) { let _: Result<vdiag_cuda::Cuda, vdiag_cuda::Error> = vdiag_cuda::Cuda::open_tested(a0, a1); }
fn type_cuda_4(a0: &vdiag_cuda::Cuda) { let _: Result<vdiag_cuda::Observations, vdiag_cuda::Error> = vdiag_cuda::Cuda::observe(a0); }
fn type_cuda_5(a0: &vdiag_cuda::Cuda) { let _: Result<Vec<vdiag_cuda::Trial>, vdiag_cuda::Error> = vdiag_cuda::Cuda::self_test(a0); }
fn type_cuda_6() { fn has<T: vdiag_tower::Backend>() {} has::<vdiag_cuda::Cuda>(); }
fn type_error_1(f0: String) { let _ = vdiag_cuda::Error::NoDriver { 0: f0 }; }
fn type_error_2(f0: String) { let _ = vdiag_cuda::Error::OldDriver { 0: f0 }; }
fn type_error_3(findex: usize, fcount: usize) { let _ = vdiag_cuda::Error::NoSuchDevice { index: findex, count: fcount }; }
fn type_error_4(fname: String, fcapability: String) { let _ = vdiag_cuda::Error::OldCard { name: fname, capability: fcapability }; }
fn type_error_5(f0: String) { let _ = vdiag_cuda::Error::NoCublas { 0: f0 }; }
fn type_error_6() { let _ = vdiag_cuda::Error::OutOfMemory {  }; }
fn type_error_7(f0: String) { let _ = vdiag_cuda::Error::Driver { 0: f0 }; }
fn type_error_8(fcall: &'static str, fstatus: i32) { let _ = vdiag_cuda::Error::Cublas { call: fcall, status: fstatus }; }
fn type_error_9(f0: String) { let _ = vdiag_cuda::Error::SelfTest { 0: f0 }; }
fn type_error_10(f0: String) { let _ = vdiag_cuda::Error::NoKernel { 0: f0 }; }
fn type_error_11() { fn has<T: From<cudarc::driver::DriverError> + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_cuda::Error>(); }
fn type_error_12() { fn has<T: From<vdiag_cuda::Error>>() {} has::<vdiag_tower::Error>(); }
fn type_observations_1(it: vdiag_cuda::Observations) { let _: bool = it.partial_sum_overflows; }
fn type_observations_2(it: vdiag_cuda::Observations) { let _: usize = it.equal_to_emulator; }
fn type_observations_3(it: vdiag_cuda::Observations) { let _: usize = it.compared; }
fn type_observations_4() { fn has<T: Clone + Copy + Send + Sync + std::fmt::Debug>() {} has::<vdiag_cuda::Observations>(); }
fn type_trial_1(it: vdiag_cuda::Trial) { let _: String = it.name; }
fn type_trial_2(it: vdiag_cuda::Trial) { let _: Option<String> = it.failure; }
fn type_trial_3() { fn has<T: Clone + Send + Sync + std::fmt::Debug>() {} has::<vdiag_cuda::Trial>(); }
}

mod uses_vdiag_experiment {
use super::any;
fn type_bench_1(a0: vdiag_tower::Tower, a1: vdiag_experiment::Machine, a2: vdiag_tower::Options) { let _: Result<vdiag_experiment::Bench, vdiag_experiment::Error> = vdiag_experiment::Bench::new(a0, a1, a2); }
fn type_budget_1(it: vdiag_experiment::Budget) { let _: std::time::Duration = it.time; }
fn type_budget_2(it: vdiag_experiment::Budget) { let _: Option<usize> = it.tries; }
fn type_budget_3(it: vdiag_experiment::Budget) { let _: f32 = it.enough; }
fn type_budget_4() { fn has<T: Clone + Copy + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_experiment::Budget>(); }
fn type_choice_1(it: vdiag_experiment::Choice) { let _: vdiag_experiment::Device = it.device; }
fn type_choice_2(it: vdiag_experiment::Choice) { let _: Option<vdiag_tower::Architecture> = it.emulate; }
fn type_choice_3(it: vdiag_experiment::Choice) { let _: bool = it.exact; }
fn type_choice_4(it: vdiag_experiment::Choice) { let _: Option<std::path::PathBuf> = it.cublas; }
fn type_choice_5(a0: &vdiag_experiment::Choice) { let _: Result<vdiag_experiment::Machine, vdiag_experiment::Error> = vdiag_experiment::Choice::open(a0); }
fn type_choice_6() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_experiment::Choice>(); }
fn type_device_1() { let _ = vdiag_experiment::Device::Auto {  }; }
fn type_device_2() { let _ = vdiag_experiment::Device::Cpu {  }; }
fn type_device_3(f0: usize) { let _ = vdiag_experiment::Device::Cuda { 0: f0 }; }
fn type_device_4() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_experiment::Device>(); }
fn type_effort_1(it: vdiag_experiment::Effort) { let _: Option<vdiag_experiment::Follow> = it.follow; }
fn type_effort_2(it: vdiag_experiment::Effort) { let _: usize = it.samples; }
fn type_effort_3(it: vdiag_experiment::Effort) { let _: usize = it.repeats; }
fn type_effort_4() { fn has<T: Clone + Copy + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_experiment::Effort>(); }
fn type_error_1(fpath: std::path::PathBuf, freason: String) { let _ = vdiag_experiment::Error::File { path: fpath, reason: freason }; }
fn type_error_2(fpath: std::path::PathBuf, fline: usize, freason: String) { let _ = vdiag_experiment::Error::Line { path: fpath, line: fline, reason: freason }; }
fn type_error_3(f0: String) { let _ = vdiag_experiment::Error::Invalid { 0: f0 }; }
fn type_error_4(f0: String) { let _ = vdiag_experiment::Error::Changed { 0: f0 }; }
fn type_error_5(f0: vdiag_tower::Error) { let _ = vdiag_experiment::Error::Tower { 0: f0 }; }
fn type_error_6(f0: vdiag_image::Error) { let _ = vdiag_experiment::Error::Image { 0: f0 }; }
fn type_error_7(f0: String) { let _ = vdiag_experiment::Error::Unsaved { 0: f0 }; }
fn type_error_8(f0: vdiag_cuda::Error) { let _ = vdiag_experiment::Error::Cuda { 0: f0 }; }
fn type_error_9() { let _ = vdiag_experiment::Error::Interrupted {  }; }
fn type_error_10() { fn has<T: From<vdiag_cuda::Error> + From<vdiag_image::Error> + From<vdiag_tower::Error> + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_experiment::Error>(); }
fn type_event_1<'a>() { let _ = vdiag_experiment::Event::Starting {  }; }
fn type_event_2<'a>(f0: &'a vdiag_record::Step) { let _ = vdiag_experiment::Event::Sending { 0: f0 }; }
fn type_event_3<'a>() { let _ = vdiag_experiment::Event::Computing {  }; }
fn type_event_4<'a>() { fn has<T: Send + Sync>() {} has::<vdiag_experiment::Event<'a>>(); }
fn type_experiment_1<'a>(a0: &'a vdiag_experiment::Plan, a1: &std::path::Path, a2: &vdiag_probe::Interrupt) { let _: vdiag_experiment::Experiment<'a> = vdiag_experiment::Experiment::new(a0, a1, a2); }
fn type_experiment_2<'a>(a0: &mut vdiag_experiment::Experiment<'a>, a1: vdiag_record::Matrix) { let _: Result<(), vdiag_experiment::Error> = vdiag_experiment::Experiment::resume(a0, a1); }
fn type_experiment_3<'a>(a0: &vdiag_experiment::Experiment<'a>) { let _: Vec<usize> = vdiag_experiment::Experiment::pending(a0); }
fn type_experiment_4<'a>(a0: &mut vdiag_experiment::Experiment<'a>, a1: usize, a2: &mut dyn FnMut(vdiag_experiment::Event<'_>)) { let _: Result<&vdiag_record::Cell, vdiag_experiment::Error> = vdiag_experiment::Experiment::run(a0, a1, a2); }
fn type_experiment_5<'a>(a0: &vdiag_experiment::Experiment<'a>) { let _: vdiag_record::Matrix = vdiag_experiment::Experiment::result(a0); }
fn type_follow_1(f0: vdiag_record::Outcome) { let _ = vdiag_experiment::Follow::Outcome { 0: f0 }; }
fn type_follow_2() { let _ = vdiag_experiment::Follow::Sticky {  }; }
fn type_follow_3() { let _ = vdiag_experiment::Follow::AnyFailure {  }; }
fn type_follow_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_experiment::Follow>(); }
fn type_machine_1(a0: &vdiag_experiment::Machine) { let _: Option<&vdiag_cuda::Error> = vdiag_experiment::Machine::why_not_a_card(a0); }
fn type_machine_2(a0: &vdiag_experiment::Machine) { let _: vdiag_record::Device = vdiag_experiment::Machine::device(a0); }
fn type_machine_3(a0: &vdiag_experiment::Machine) { let _: vdiag_tower::Architecture = vdiag_experiment::Machine::architecture(a0); }
fn type_machine_4(a0: &vdiag_experiment::Machine, a1: &vdiag_tower::Tower, a2: &vdiag_tower::Options) { let _: Result<(), vdiag_tower::Error> = vdiag_experiment::Machine::check_options(a0, a1, a2); }
fn type_machine_5(a0: &vdiag_experiment::Machine, a1: &vdiag_tower::Tower, a2: vdiag_image::Size, a3: &vdiag_tower::Options) { let _: Result<f64, vdiag_tower::Error> = vdiag_experiment::Machine::work(a0, a1, a2, a3); }
fn type_machine_6(a0: &vdiag_experiment::Machine, a1: &vdiag_tower::Tower, a2: &vdiag_image::RgbImage, a3: &vdiag_tower::Options, a4: &mut dyn FnMut(f64)) { let _: Result<vdiag_record::Image, vdiag_tower::Error> = vdiag_experiment::Machine::run(a0, a1, a2, a3, a4); }
fn type_plan_1(a0: &std::path::Path) { let _: Result<vdiag_experiment::Plan, vdiag_experiment::Error> = vdiag_experiment::Plan::read(a0); }
fn type_plan_2(a0: &vdiag_experiment::Plan) { let _: &[String] = vdiag_experiment::Plan::axes(a0); }
fn type_plan_3(a0: &vdiag_experiment::Plan, a1: &str) { let _: String = vdiag_experiment::Plan::hide_secrets(a0, a1); }
fn type_plan_4(a0: &vdiag_experiment::Plan) { let _: &[String] = vdiag_experiment::Plan::warnings(a0); }
fn type_plan_5(a0: &vdiag_experiment::Plan) { let _: &dyn Iterator<Item = vdiag_experiment::Rehearsal> = &vdiag_experiment::Plan::rehearse(a0); }
fn type_plan_6(a0: &vdiag_experiment::Probe) { let _: Result<vdiag_experiment::Plan, vdiag_experiment::Error> = vdiag_experiment::Plan::probe(a0); }
fn type_plan_7() { fn has<T: Send + Sync>() {} has::<vdiag_experiment::Plan>(); }
fn type_probe_1(it: vdiag_experiment::Probe) { let _: Vec<std::path::PathBuf> = it.suspects; }
fn type_probe_2(it: vdiag_experiment::Probe) { let _: String = it.url; }
fn type_probe_3(it: vdiag_experiment::Probe) { let _: Option<std::path::PathBuf> = it.good; }
fn type_probe_4(it: vdiag_experiment::Probe) { let _: Option<String> = it.sequence; }
fn type_probe_5(it: vdiag_experiment::Probe) { let _: Option<String> = it.model; }
fn type_probe_6(it: vdiag_experiment::Probe) { let _: Option<vdiag_probe::Dialect> = it.dialect; }
fn type_probe_7(it: vdiag_experiment::Probe) { let _: Option<String> = it.key_variable; }
fn type_probe_8(it: vdiag_experiment::Probe) { let _: Option<std::path::PathBuf> = it.log; }
fn type_probe_9(it: vdiag_experiment::Probe) { let _: Vec<Vec<String>> = it.reset; }
fn type_probe_10(it: vdiag_experiment::Probe) { let _: Option<String> = it.prompt; }
fn type_probe_11(it: vdiag_experiment::Probe) { let _: Option<u32> = it.max_tokens; }
fn type_probe_12(it: vdiag_experiment::Probe) { let _: std::collections::BTreeMap<String, serde_json::Value> = it.options; }
fn type_probe_13(it: vdiag_experiment::Probe) { let _: vdiag_probe::Timeouts = it.timeouts; }
fn type_probe_14(it: vdiag_experiment::Probe) { let _: vdiag_probe::HostAddress = it.image_host; }
fn type_probe_15(it: vdiag_experiment::Probe) { let _: Option<String> = it.weights; }
fn type_probe_16(it: vdiag_experiment::Probe) { let _: vdiag_tower::Options = it.feeding; }
fn type_probe_17(a0: &vdiag_experiment::Probe, a1: &str) { let _: String = vdiag_experiment::Probe::hide_secrets(a0, a1); }
fn type_probe_18() { fn has<T: Clone + Default + Send + Sync>() {} has::<vdiag_experiment::Probe>(); }
fn type_rehearsal_1(it: vdiag_experiment::Rehearsal) { let _: std::collections::BTreeMap<String, serde_json::Value> = it.axes; }
fn type_rehearsal_2(it: vdiag_experiment::Rehearsal) { let _: std::collections::BTreeMap<String, Option<String>> = it.env; }
fn type_rehearsal_3(it: vdiag_experiment::Rehearsal) { let _: Vec<(&'static str, Vec<String>)> = it.commands; }
fn type_rehearsal_4(it: vdiag_experiment::Rehearsal) { let _: Option<String> = it.url; }
fn type_rehearsal_5(it: vdiag_experiment::Rehearsal) { let _: Option<String> = it.tower; }
fn type_rehearsal_6(it: vdiag_experiment::Rehearsal) { let _: Vec<vdiag_record::Step> = it.steps; }
fn type_rehearsal_7(it: vdiag_experiment::Rehearsal) { let _: Option<&'static str> = it.check; }
fn type_rehearsal_8() { fn has<T: Send + Sync>() {} has::<vdiag_experiment::Rehearsal>(); }
fn type_scanner_1<'a>(a0: &'a vdiag_experiment::Bench, a1: &std::path::Path, a2: vdiag_experiment::Shard, a3: &std::path::Path, a4: bool) { let _: Result<vdiag_experiment::Scanner<'a>, vdiag_experiment::Error> = vdiag_experiment::Scanner::new(a0, a1, a2, a3, a4); }
fn type_scanner_2<'a>(a0: &vdiag_experiment::Scanner<'a>) { let _: usize = vdiag_experiment::Scanner::pending(a0); }
fn type_scanner_3<'a>(a0: &mut vdiag_experiment::Scanner<'a>) { let _: Result<Option<String>, vdiag_experiment::Error> = vdiag_experiment::Scanner::step(a0); }
fn type_scanner_4<'a>(a0: &mut vdiag_experiment::Scanner<'a>) { let _: vdiag_record::Scan = vdiag_experiment::Scanner::result(a0); }
fn type_search_1(a0: vdiag_experiment::Search<'_>, a1: &vdiag_experiment::Bench, a2: &[(String, vdiag_image::ImageFile)]) { let _: Result<vdiag_record::Bisect, vdiag_experiment::Error> = vdiag_experiment::Search::layers(a0, a1, a2); }
fn type_search_2(a0: vdiag_experiment::Search<'_>, a1: &mut vdiag_experiment::Tester<'_>, a2: &vdiag_image::ImageFile, a3: &str) { let _: Result<(vdiag_record::Bisect, Option<vdiag_image::RgbImage>), vdiag_experiment::Error> = vdiag_experiment::Search::region(a0, a1, a2, a3); }
fn type_search_3(a0: vdiag_experiment::Search<'_>, a1: &mut vdiag_experiment::Experiment<'_>, a2: &str, a3: &[(String, String)], a4: &mut dyn FnMut(vdiag_experiment::Event<'_>)) { let _: Result<vdiag_record::Bisect, vdiag_experiment::Error> = vdiag_experiment::Search::axis(a0, a1, a2, a3, a4); }
fn type_search_4(a0: vdiag_experiment::Search<'_>, a1: &mut vdiag_experiment::Tester<'_>, a2: &vdiag_image::ImageFile, a3: vdiag_experiment::Span) { let _: Result<vdiag_record::Bisect, vdiag_experiment::Error> = vdiag_experiment::Search::size(a0, a1, a2, a3); }
fn type_search_5(a0: vdiag_experiment::Search<'_>, a1: &mut vdiag_experiment::Tester<'_>, a2: Option<&vdiag_image::ImageFile>, a3: vdiag_experiment::Span) { let _: Result<vdiag_record::Bisect, vdiag_experiment::Error> = vdiag_experiment::Search::prompt(a0, a1, a2, a3); }
fn type_search_6<'a>(a0: vdiag_record::Bisect, a1: vdiag_experiment::Effort, a2: &'a mut dyn FnMut(&vdiag_record::Bisect) -> Result<(), vdiag_experiment::Error>) { let _: vdiag_experiment::Search<'a> = vdiag_experiment::Search::new(a0, a1, a2); }
fn type_shard_1() { const _: vdiag_experiment::Shard = vdiag_experiment::Shard::WHOLE; }
fn type_shard_2() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_experiment::Shard>(); }
fn type_span_1(a0: u32, a1: u32, a2: u32) { let _: Result<vdiag_experiment::Span, vdiag_experiment::Error> = vdiag_experiment::Span::new(a0, a1, a2); }
fn type_span_2() { fn has<T: Clone + Copy + Send + Sync + std::fmt::Debug>() {} has::<vdiag_experiment::Span>(); }
fn type_tester_1<'a>(a0: &vdiag_experiment::Probe, a1: &vdiag_probe::Interrupt, a2: &'a mut dyn FnMut(vdiag_experiment::Event<'_>)) { let _: Result<vdiag_experiment::Tester<'a>, vdiag_experiment::Error> = vdiag_experiment::Tester::on_server(a0, a1, a2); }
fn type_tester_2<'a>(a0: &'a vdiag_experiment::Bench, a1: &'a mut dyn FnMut(vdiag_experiment::Event<'_>)) { let _: vdiag_experiment::Tester<'a> = vdiag_experiment::Tester::on_tower(a0, a1); }
fn built_in_patterns_1() { let _: Result<Vec<(String, vdiag_image::ImageFile)>, vdiag_experiment::Error> = vdiag_experiment::built_in_patterns(); }
fn find_engine_1(a0: &str, a1: &std::path::Path) { let _: Result<vdiag_tower::Engine, vdiag_experiment::Error> = vdiag_experiment::find_engine(a0, a1); }
fn hunt_1(a0: &vdiag_experiment::Bench, a1: vdiag_experiment::Budget, a2: Option<&mut vdiag_experiment::Tester<'_>>, a3: &vdiag_probe::Interrupt, a4: &mut dyn FnMut(&vdiag_record::Candidate)) { let _: Result<(vdiag_record::Hunt, vdiag_image::RgbImage), vdiag_experiment::Error> = vdiag_experiment::hunt(a0, a1, a2, a3, a4); }
fn ranked_rows_1(a0: &[std::path::PathBuf], a1: &mut dyn FnMut(vdiag_record::Scanned) -> std::io::Result<()>) { let _: std::io::Result<()> = vdiag_experiment::ranked_rows(a0, a1); }
fn read_text_1(a0: &std::path::Path) { let _: Result<String, vdiag_experiment::Error> = vdiag_experiment::read_text(a0); }
fn repair_1(a0: &vdiag_experiment::Bench, a1: &[(String, vdiag_image::ImageFile)], a2: vdiag_checkpoint::Stored, a3: &std::path::Path, a4: &mut dyn FnMut(&str, bool)) { let _: Result<vdiag_record::Repair, vdiag_experiment::Error> = vdiag_experiment::repair(a0, a1, a2, a3, a4); }
}

mod uses_vdiag_image {
use super::any;
fn type_alpha_1() { let _ = vdiag_image::Alpha::OverWhite {  }; }
fn type_alpha_2() { let _ = vdiag_image::Alpha::OverBlack {  }; }
fn type_alpha_3() { let _ = vdiag_image::Alpha::Dropped {  }; }
fn type_alpha_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_image::Alpha>(); }
fn type_changes_1(it: vdiag_image::Changes) { let _: Option<vdiag_image::Alpha> = it.alpha; }
fn type_changes_2(it: vdiag_image::Changes) { let _: Option<bool> = it.exif; }
fn type_changes_3(it: vdiag_image::Changes) { let _: Option<vdiag_image::Rounding> = it.rounding; }
fn type_changes_4(it: vdiag_image::Changes) { let _: Option<std::num::NonZeroU64> = it.min_pixels; }
fn type_changes_5(it: vdiag_image::Changes) { let _: Option<std::num::NonZeroU64> = it.max_pixels; }
fn type_changes_6(it: vdiag_image::Changes) { let _: Option<std::num::NonZeroU64> = it.min_tokens; }
fn type_changes_7(it: vdiag_image::Changes) { let _: Option<std::num::NonZeroU64> = it.max_tokens; }
fn type_changes_8(it: vdiag_image::Changes) { let _: Option<vdiag_image::Filter> = it.filter; }
fn type_changes_9(it: vdiag_image::Changes) { let _: Option<vdiag_image::Fit> = it.fit; }
fn type_changes_10(it: vdiag_image::Changes) { let _: Option<[u8; 3]> = it.bars; }
fn type_changes_11(it: vdiag_image::Changes) { let _: Option<bool> = it.split; }
fn type_changes_12(it: vdiag_image::Changes) { let _: Option<vdiag_image::Filter> = it.overview_filter; }
fn type_changes_13(it: vdiag_image::Changes) { let _: Option<vdiag_image::Fit> = it.overview_fit; }
fn type_changes_14() { fn has<T: Clone + Default + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_image::Changes>(); }
fn type_decoding_1() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_image::Decoding>(); }
fn type_direction_1() { let _ = vdiag_image::Direction::Vertical {  }; }
fn type_direction_2() { let _ = vdiag_image::Direction::Horizontal {  }; }
fn type_direction_3() { let _ = vdiag_image::Direction::Diagonal {  }; }
fn type_direction_4(it: vdiag_image::Direction) { match it { vdiag_image::Direction::Vertical { .. } | vdiag_image::Direction::Horizontal { .. } | vdiag_image::Direction::Diagonal { .. } => {} } }
fn type_direction_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_image::Direction>(); }
fn type_error_1() { let _ = vdiag_image::Error::Missing {  }; }
fn type_error_2(f0: std::io::Error) { let _ = vdiag_image::Error::Unreadable { 0: f0 }; }
fn type_error_3(f0: &'static str) { let _ = vdiag_image::Error::NotAnImage { 0: f0 }; }
fn type_error_4(fformat: &'static str, freason: String) { let _ = vdiag_image::Error::Damaged { format: fformat, reason: freason }; }
fn type_error_5(fformat: &'static str, freason: String) { let _ = vdiag_image::Error::Unsupported { format: fformat, reason: freason }; }
fn type_error_6(f0: vdiag_image::Size) { let _ = vdiag_image::Error::TooLarge { 0: f0 }; }
fn type_error_7(f0: vdiag_image::Size) { let _ = vdiag_image::Error::TooThin { 0: f0 }; }
fn type_error_8(fsize: vdiag_image::Size, fleast: u32) { let _ = vdiag_image::Error::SideTooShort { size: fsize, least: fleast }; }
fn type_error_9(f0: String) { let _ = vdiag_image::Error::NotASize { 0: f0 }; }
fn type_error_10(f0: String) { let _ = vdiag_image::Error::Settings { 0: f0 }; }
fn type_error_11(f0: String) { let _ = vdiag_image::Error::Encode { 0: f0 }; }
fn type_error_12() { fn has<T: Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_image::Error>(); }
fn type_filter_1() { let _ = vdiag_image::Filter::Nearest {  }; }
fn type_filter_2() { let _ = vdiag_image::Filter::Lanczos {  }; }
fn type_filter_3() { let _ = vdiag_image::Filter::Bilinear {  }; }
fn type_filter_4() { let _ = vdiag_image::Filter::Bicubic {  }; }
fn type_filter_5() { let _ = vdiag_image::Filter::Box {  }; }
fn type_filter_6() { let _ = vdiag_image::Filter::Hamming {  }; }
fn type_filter_7() { let _ = vdiag_image::Filter::MtmdBilinear {  }; }
fn type_filter_8() { let _ = vdiag_image::Filter::MtmdBicubic {  }; }
fn type_filter_9() { let _ = vdiag_image::Filter::GoBilinear {  }; }
fn type_filter_10(a0: usize) { let _: Option<vdiag_image::Filter> = vdiag_image::Filter::from_pillow(a0); }
fn type_filter_11() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_image::Filter>(); }
fn type_fit_1() { let _ = vdiag_image::Fit::Stretch {  }; }
fn type_fit_2() { let _ = vdiag_image::Fit::Bars {  }; }
fn type_fit_3() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_image::Fit>(); }
fn type_imagefile_1(a0: &std::path::Path) { let _: Result<vdiag_image::ImageFile, vdiag_image::Error> = vdiag_image::ImageFile::read(a0); }
fn type_imagefile_2(a0: Vec<u8>) { let _: Result<vdiag_image::ImageFile, vdiag_image::Error> = vdiag_image::ImageFile::from_bytes(a0); }
fn type_imagefile_3(a0: &vdiag_image::ImageFile) { let _: &[u8] = vdiag_image::ImageFile::bytes(a0); }
fn type_imagefile_4(a0: &vdiag_image::ImageFile) { let _: String = vdiag_image::ImageFile::sha256(a0); }
fn type_imagefile_5(a0: &vdiag_image::ImageFile) { let _: Result<vdiag_image::RgbImage, vdiag_image::Error> = vdiag_image::ImageFile::decode(a0); }
fn type_imagefile_6(a0: &vdiag_image::ImageFile, a1: vdiag_image::Decoding) { let _: Result<vdiag_image::RgbImage, vdiag_image::Error> = vdiag_image::ImageFile::decode_with(a0, a1); }
fn type_imagefile_7() { fn has<T: Clone + Send + Sync>() {} has::<vdiag_image::ImageFile>(); }
fn type_pattern_1(fcell: u32, foffset: (i32, i32)) { let _ = vdiag_image::Pattern::Checker { cell: fcell, offset: foffset }; }
fn type_pattern_2(fcell: u32, foffset: (i32, i32), fdirection: vdiag_image::Direction) { let _ = vdiag_image::Pattern::Stripes { cell: fcell, offset: foffset, direction: fdirection }; }
fn type_pattern_3(fcell: u32, foffset: (i32, i32)) { let _ = vdiag_image::Pattern::Rings { cell: fcell, offset: foffset }; }
fn type_pattern_4(fcell: u32, fseed: u64) { let _ = vdiag_image::Pattern::Noise { cell: fcell, seed: fseed }; }
fn type_pattern_5() { const _: u32 = vdiag_image::Pattern::USUAL_CELL; }
fn type_pattern_6() { const _: vdiag_image::Size = vdiag_image::Pattern::USUAL_SIZE; }
fn type_pattern_7(a0: &str) { let _: Result<(i32, i32), &'static str> = vdiag_image::Pattern::parse_offset(a0); }
fn type_pattern_8(a0: vdiag_image::Pattern, a1: vdiag_image::Size) { let _: Result<vdiag_image::RgbImage, vdiag_image::Error> = vdiag_image::Pattern::draw(a0, a1); }
fn type_pattern_9() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_image::Pattern>(); }
fn type_plan_1(a0: &vdiag_image::Plan) { let _: vdiag_image::Size = vdiag_image::Plan::canvas(a0); }
fn type_plan_2(a0: &vdiag_image::Plan) { let _: vdiag_image::Size = vdiag_image::Plan::content(a0); }
fn type_plan_3(a0: &vdiag_image::Plan) { let _: vdiag_image::Size = vdiag_image::Plan::tile(a0); }
fn type_plan_4(a0: &vdiag_image::Plan) { let _: Vec<vdiag_image::Region> = vdiag_image::Plan::regions(a0); }
fn type_plan_5(a0: &vdiag_image::Plan, a1: &vdiag_image::RgbImage) { let _: Vec<vdiag_image::RgbImage> = vdiag_image::Plan::cut(a0, a1); }
fn type_plan_6() { fn has<T: Clone + Send + Sync + std::fmt::Debug>() {} has::<vdiag_image::Plan>(); }
fn type_preprocessor_1(a0: &mut vdiag_image::Preprocessor, a1: &vdiag_image::Changes) { let _: () = vdiag_image::Preprocessor::change(a0, a1); }
fn type_preprocessor_2(a0: &vdiag_image::Preprocessor) { let _: bool = vdiag_image::Preprocessor::has_pixel_limits(a0); }
fn type_preprocessor_3(a0: &vdiag_image::Preprocessor) { let _: bool = vdiag_image::Preprocessor::has_tiles(a0); }
fn type_preprocessor_4(a0: &vdiag_image::Preprocessor) { let _: bool = vdiag_image::Preprocessor::has_longest_edge(a0); }
fn type_preprocessor_5(a0: &vdiag_image::Preprocessor) { let _: Option<u32> = vdiag_image::Preprocessor::tile_side(a0); }
fn type_preprocessor_6(a0: &vdiag_image::Preprocessor) { let _: vdiag_image::Decoding = vdiag_image::Preprocessor::decoding(a0); }
fn type_preprocessor_7(a0: &vdiag_image::Preprocessor, a1: usize, a2: u8) { let _: f32 = vdiag_image::Preprocessor::normalised(a0, a1, a2); }
fn type_preprocessor_8(a0: &vdiag_image::Preprocessor, a1: vdiag_image::Size) { let _: Result<vdiag_image::Plan, vdiag_image::Error> = vdiag_image::Preprocessor::plan(a0, a1); }
fn type_preprocessor_9(a0: &serde_json::Value, a1: u32) { let _: Result<vdiag_image::Preprocessor, vdiag_image::Error> = vdiag_image::Preprocessor::qwen(a0, a1); }
fn type_preprocessor_10(a0: &serde_json::Value) { let _: Result<vdiag_image::Preprocessor, vdiag_image::Error> = vdiag_image::Preprocessor::idefics3(a0); }
fn type_preprocessor_11(a0: &serde_json::Value) { let _: Result<vdiag_image::Preprocessor, vdiag_image::Error> = vdiag_image::Preprocessor::gemma3(a0); }
fn type_preprocessor_12(a0: &serde_json::Value) { let _: Result<vdiag_image::Preprocessor, vdiag_image::Error> = vdiag_image::Preprocessor::clip(a0); }
fn type_preprocessor_13() { fn has<T: Clone + Send + Sync + std::fmt::Debug>() {} has::<vdiag_image::Preprocessor>(); }
fn type_region_1(it: vdiag_image::Region) { let _: f32 = it.left; }
fn type_region_2(it: vdiag_image::Region) { let _: f32 = it.top; }
fn type_region_3(it: vdiag_image::Region) { let _: f32 = it.width; }
fn type_region_4(it: vdiag_image::Region) { let _: f32 = it.height; }
fn type_region_5() { let _: vdiag_image::Region = vdiag_image::Region { left: any(), top: any(), width: any(), height: any() }; }
fn type_region_6() { fn has<T: Clone + Copy + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_image::Region>(); }
fn type_rgbimage_1() { use vdiag_image::RgbImage; }
fn type_rounding_1() { let _ = vdiag_image::Rounding::Transformers {  }; }
fn type_rounding_2() { let _ = vdiag_image::Rounding::Mtmd {  }; }
fn type_rounding_3() { let _ = vdiag_image::Rounding::Go {  }; }
fn type_rounding_4() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_image::Rounding>(); }
fn type_size_1(it: vdiag_image::Size) { let _: u32 = it.width; }
fn type_size_2(it: vdiag_image::Size) { let _: u32 = it.height; }
fn type_size_3() { let _: vdiag_image::Size = vdiag_image::Size { width: any(), height: any() }; }
fn type_size_4(a0: u32, a1: u32) { let _: vdiag_image::Size = vdiag_image::Size::new(a0, a1); }
fn type_size_5(a0: &vdiag_image::RgbImage) { let _: vdiag_image::Size = vdiag_image::Size::of(a0); }
fn type_size_6(a0: vdiag_image::Size) { let _: u64 = vdiag_image::Size::area(a0); }
fn type_size_7(a0: vdiag_image::Size) { let _: Result<vdiag_image::Size, vdiag_image::Error> = vdiag_image::Size::within_limit(a0); }
fn type_size_8(a0: vdiag_image::Size, a1: impl Fn(f64) -> f64) { let _: vdiag_image::Size = vdiag_image::Size::map(a0, a1); }
fn type_size_9() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display + std::str::FromStr<Err = vdiag_image::Error>>() {} has::<vdiag_image::Size>(); }
fn encode_1(a0: &vdiag_image::RgbImage, a1: &std::path::Path) { let _: Result<Vec<u8>, vdiag_image::Error> = vdiag_image::encode(a0, a1); }
fn preview_1(a0: &vdiag_image::RgbImage) { let _: Result<Vec<u8>, vdiag_image::Error> = vdiag_image::preview(a0); }
fn repeat_1(a0: &vdiag_image::RgbImage, a1: vdiag_image::Size) { let _: Result<vdiag_image::RgbImage, vdiag_image::Error> = vdiag_image::repeat(a0, a1); }
fn resize_1(a0: &vdiag_image::RgbImage, a1: vdiag_image::Size, a2: vdiag_image::Filter) { let _: vdiag_image::RgbImage = vdiag_image::resize(a0, a1, a2); }
fn small_and_large_png_1(a0: &vdiag_image::RgbImage) { let _: Result<[Vec<u8>; 2], vdiag_image::Error> = vdiag_image::small_and_large_png(a0); }
}

mod uses_vdiag_numerics {
use super::any;
fn type_activation_1() { let _ = vdiag_numerics::Activation::Gelu {  }; }
fn type_activation_2() { let _ = vdiag_numerics::Activation::GeluTanh {  }; }
fn type_activation_3() { let _ = vdiag_numerics::Activation::QuickGelu {  }; }
fn type_activation_4() { let _ = vdiag_numerics::Activation::Silu {  }; }
fn type_activation_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Activation>(); }
fn type_bound_1(a0: vdiag_numerics::Family, a1: usize) { let _: vdiag_numerics::Bound = vdiag_numerics::Bound::new(a0, a1); }
fn type_bound_2(a0: &vdiag_numerics::Bound, a1: f32, a2: f32) { let _: f32 = vdiag_numerics::Bound::by_norms(a0, a1, a2); }
fn type_bound_3(a0: &vdiag_numerics::Bound, a1: f32) { let _: f32 = vdiag_numerics::Bound::on_partial_sums(a0, a1); }
fn type_bound_4(a0: &vdiag_numerics::Bound, a1: [&[f32]; 2], a2: vdiag_numerics::Site, a3: vdiag_numerics::Order) { let _: vdiag_numerics::Overflow = vdiag_numerics::Bound::explain(a0, a1, a2, a3); }
fn type_bound_5() { fn has<T: Clone + Copy + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Bound>(); }
fn type_cause_1() { let _ = vdiag_numerics::Cause::Input {  }; }
fn type_cause_2() { let _ = vdiag_numerics::Cause::Weight {  }; }
fn type_cause_3() { let _ = vdiag_numerics::Cause::PartialSum {  }; }
fn type_cause_4() { let _ = vdiag_numerics::Cause::Output {  }; }
fn type_cause_5(it: vdiag_numerics::Cause) { match it { vdiag_numerics::Cause::Input { .. } | vdiag_numerics::Cause::Weight { .. } | vdiag_numerics::Cause::PartialSum { .. } | vdiag_numerics::Cause::Output { .. } => {} } }
fn type_cause_6() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Cause>(); }
fn type_f16_max_1() { const _: f32 = vdiag_numerics::F16_MAX; }
fn type_f16_overflow_1() { const _: f32 = vdiag_numerics::F16_OVERFLOW; }
fn type_family_1() { let _ = vdiag_numerics::Family::Volta {  }; }
fn type_family_2() { let _ = vdiag_numerics::Family::Ampere {  }; }
fn type_family_3() { let _ = vdiag_numerics::Family::Hopper {  }; }
fn type_family_4(it: vdiag_numerics::Family) { match it { vdiag_numerics::Family::Volta { .. } | vdiag_numerics::Family::Ampere { .. } | vdiag_numerics::Family::Hopper { .. } => {} } }
fn type_family_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Family>(); }
fn type_format_1() { let _ = vdiag_numerics::Format::F16 {  }; }
fn type_format_2() { let _ = vdiag_numerics::Format::Bf16 {  }; }
fn type_format_3() { let _ = vdiag_numerics::Format::F32 {  }; }
fn type_format_4(it: vdiag_numerics::Format) { match it { vdiag_numerics::Format::F16 { .. } | vdiag_numerics::Format::Bf16 { .. } | vdiag_numerics::Format::F32 { .. } => {} } }
fn type_format_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Format>(); }
fn type_halfmeter_1(it: vdiag_numerics::HalfMeter) { let _: f32 = it.bound; }
fn type_halfmeter_2(it: vdiag_numerics::HalfMeter) { let _: Option<f32> = it.partial_max; }
fn type_halfmeter_3(it: vdiag_numerics::HalfMeter) { let _: usize = it.exact_rows; }
fn type_halfmeter_4(it: vdiag_numerics::HalfMeter) { let _: Option<vdiag_numerics::Overflow> = it.overflow; }
fn type_halfmeter_5() { let _: vdiag_numerics::HalfMeter = vdiag_numerics::HalfMeter { bound: any(), partial_max: any(), exact_rows: any(), overflow: any() }; }
fn type_halfmeter_6(a0: &vdiag_numerics::HalfMeter) { let _: bool = vdiag_numerics::HalfMeter::may_overflow(a0); }
fn type_halfmeter_7() { fn has<T: Clone + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::HalfMeter>(); }
fn type_halfweights_1(a0: ndarray::ArcArray2<f32>, a1: vdiag_numerics::Family) { let _: vdiag_numerics::HalfWeights = vdiag_numerics::HalfWeights::new(a0, a1); }
fn type_halfweights_2(a0: &vdiag_numerics::HalfWeights, a1: ndarray::ArrayView2<'_, f32>, a2: f32, a3: bool) { let _: (ndarray::Array2<f32>, vdiag_numerics::HalfMeter) = vdiag_numerics::HalfWeights::multiply(a0, a1, a2, a3); }
fn type_halfweights_3(a0: &vdiag_numerics::HalfWeights, a1: ndarray::ArrayView2<'_, f32>, a2: f32) { let _: vdiag_numerics::HalfMeter = vdiag_numerics::HalfWeights::judge(a0, a1, a2); }
fn type_halfweights_4() { fn has<T: Send + Sync>() {} has::<vdiag_numerics::HalfWeights>(); }
fn type_mode_1() { let _ = vdiag_numerics::Mode::F16ToF16 {  }; }
fn type_mode_2() { let _ = vdiag_numerics::Mode::F16ToF32 {  }; }
fn type_mode_3() { let _ = vdiag_numerics::Mode::Bf16ToF32 {  }; }
fn type_mode_4() { let _ = vdiag_numerics::Mode::Tf32ToF32 {  }; }
fn type_mode_5(it: vdiag_numerics::Mode) { match it { vdiag_numerics::Mode::F16ToF16 { .. } | vdiag_numerics::Mode::F16ToF32 { .. } | vdiag_numerics::Mode::Bf16ToF32 { .. } | vdiag_numerics::Mode::Tf32ToF32 { .. } => {} } }
fn type_mode_6(a0: vdiag_numerics::Mode) { let _: vdiag_numerics::Format = vdiag_numerics::Mode::operand(a0); }
fn type_mode_7(a0: vdiag_numerics::Mode) { let _: vdiag_numerics::Format = vdiag_numerics::Mode::accumulator(a0); }
fn type_mode_8() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Mode>(); }
fn type_narrow_1() { let _ = vdiag_numerics::Narrow::F16 {  }; }
fn type_narrow_2() { let _ = vdiag_numerics::Narrow::Bf16 {  }; }
fn type_narrow_3() { let _ = vdiag_numerics::Narrow::Tf32 {  }; }
fn type_narrow_4(it: vdiag_numerics::Narrow) { match it { vdiag_numerics::Narrow::F16 { .. } | vdiag_numerics::Narrow::Bf16 { .. } | vdiag_numerics::Narrow::Tf32 { .. } => {} } }
fn type_narrow_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Narrow>(); }
fn type_normkind_1() { let _ = vdiag_numerics::NormKind::Layer {  }; }
fn type_normkind_2() { let _ = vdiag_numerics::NormKind::Rms {  }; }
fn type_normkind_3(it: vdiag_numerics::NormKind) { match it { vdiag_numerics::NormKind::Layer { .. } | vdiag_numerics::NormKind::Rms { .. } => {} } }
fn type_normkind_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::NormKind>(); }
fn type_order_1() { let _ = vdiag_numerics::Order::RisingK {  }; }
fn type_order_2() { let _ = vdiag_numerics::Order::Unknown {  }; }
fn type_order_3(it: vdiag_numerics::Order) { match it { vdiag_numerics::Order::RisingK { .. } | vdiag_numerics::Order::Unknown { .. } => {} } }
fn type_order_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Order>(); }
fn type_overflow_1(it: vdiag_numerics::Overflow) { let _: vdiag_numerics::Cause = it.cause; }
fn type_overflow_2(it: vdiag_numerics::Overflow) { let _: u64 = it.outputs; }
fn type_overflow_3(it: vdiag_numerics::Overflow) { let _: usize = it.row; }
fn type_overflow_4(it: vdiag_numerics::Overflow) { let _: usize = it.channel; }
fn type_overflow_5(it: vdiag_numerics::Overflow) { let _: f32 = it.size; }
fn type_overflow_6(it: vdiag_numerics::Overflow) { let _: Option<f32> = it.result; }
fn type_overflow_7(it: vdiag_numerics::Overflow) { let _: bool = it.every_order; }
fn type_overflow_8() { let _: vdiag_numerics::Overflow = vdiag_numerics::Overflow { cause: any(), outputs: any(), row: any(), channel: any(), size: any(), result: any(), every_order: any() }; }
fn type_overflow_9(a0: vdiag_numerics::Cause, a1: vdiag_numerics::Site, a2: f32) { let _: vdiag_numerics::Overflow = vdiag_numerics::Overflow::of_operand(a0, a1, a2); }
fn type_overflow_10() { fn has<T: Clone + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Overflow>(); }
fn type_peaks_1(it: vdiag_numerics::Peaks) { let _: Vec<f32> = it.by_row; }
fn type_peaks_2(it: vdiag_numerics::Peaks) { let _: Vec<f32> = it.by_column; }
fn type_peaks_3(it: vdiag_numerics::Peaks) { let _: u64 = it.non_finite; }
fn type_peaks_4(it: vdiag_numerics::Peaks) { let _: (usize, usize) = it.at; }
fn type_peaks_5() { let _: vdiag_numerics::Peaks = vdiag_numerics::Peaks { by_row: any(), by_column: any(), non_finite: any(), at: any() }; }
fn type_peaks_6(a0: &vdiag_numerics::Peaks) { let _: f32 = vdiag_numerics::Peaks::max_abs(a0); }
fn type_peaks_7() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Peaks>(); }
fn type_productmeter_1(it: vdiag_numerics::ProductMeter) { let _: f32 = it.output_max; }
fn type_productmeter_2(it: vdiag_numerics::ProductMeter) { let _: vdiag_numerics::HalfMeter = it.half; }
fn type_productmeter_3() { let _: vdiag_numerics::ProductMeter = vdiag_numerics::ProductMeter { output_max: any(), half: any() }; }
fn type_productmeter_4(a0: vdiag_numerics::ProductMeter, a1: vdiag_numerics::ProductMeter) { let _: vdiag_numerics::ProductMeter = vdiag_numerics::ProductMeter::merged(a0, a1); }
fn type_productmeter_5() { fn has<T: Clone + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::ProductMeter>(); }
fn type_site_1(it: vdiag_numerics::Site) { let _: u64 = it.outputs; }
fn type_site_2(it: vdiag_numerics::Site) { let _: usize = it.row; }
fn type_site_3(it: vdiag_numerics::Site) { let _: usize = it.channel; }
fn type_site_4() { let _: vdiag_numerics::Site = vdiag_numerics::Site { outputs: any(), row: any(), channel: any() }; }
fn type_site_5() { fn has<T: Clone + Copy + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::Site>(); }
fn type_tensorcore_1(a0: vdiag_numerics::Family, a1: vdiag_numerics::Mode) { let _: Option<vdiag_numerics::TensorCore> = vdiag_numerics::TensorCore::new(a0, a1); }
fn type_tensorcore_2(a0: &vdiag_numerics::TensorCore, a1: &[u32], a2: &[u32], a3: u32) { let _: u32 = vdiag_numerics::TensorCore::dot(a0, a1, a2, a3); }
fn type_tensorcore_3() { fn has<T: Clone + Copy + Send + Sync + std::fmt::Debug>() {} has::<vdiag_numerics::TensorCore>(); }
fn type_wideweights_1(a0: ndarray::ArcArray2<f32>) { let _: vdiag_numerics::WideWeights = vdiag_numerics::WideWeights::new(a0); }
fn type_wideweights_2(a0: &vdiag_numerics::WideWeights, a1: ndarray::ArrayView2<'_, f32>, a2: Option<vdiag_numerics::Narrow>) { let _: ndarray::Array2<f32> = vdiag_numerics::WideWeights::multiply(a0, a1, a2); }
fn type_wideweights_3() { fn has<T: Send + Sync>() {} has::<vdiag_numerics::WideWeights>(); }
fn activate_1(a0: ndarray::ArrayViewMut2<'_, f32>, a1: vdiag_numerics::Activation) { let _: () = vdiag_numerics::activate(a0, a1); }
fn add_1(a0: ndarray::ArrayViewMut2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>) { let _: () = vdiag_numerics::add(a0, a1); }
fn attention_1(a0: ndarray::ArrayView2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>, a2: ndarray::ArrayView2<'_, f32>, a3: usize, a4: &[std::ops::Range<usize>]) { let _: ndarray::Array2<f32> = vdiag_numerics::attention(a0, a1, a2, a3, a4); }
fn attention_in_f16_1(a0: [ndarray::ArrayView2<'_, f32>; 3], a1: usize, a2: &[std::ops::Range<usize>], a3: (vdiag_numerics::Family, f32, bool)) { let _: (ndarray::Array2<f32>, [vdiag_numerics::ProductMeter; 2]) = vdiag_numerics::attention_in_f16(a0, a1, a2, a3); }
fn clamp_1(a0: ndarray::ArrayViewMut2<'_, f32>, a1: f32) { let _: () = vdiag_numerics::clamp(a0, a1); }
fn fast_dot_1(a0: vdiag_numerics::Family, a1: &[u32], a2: &[u32], a3: u32) { let _: u32 = vdiag_numerics::fast_dot(a0, a1, a2, a3); }
fn kernel_name_1() { let _: &'static str = vdiag_numerics::kernel_name(); }
fn matmul_1(a0: ndarray::ArrayView2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>) { let _: ndarray::Array2<f32> = vdiag_numerics::matmul(a0, a1); }
fn max_abs_1(a0: f32, a1: f32) { let _: f32 = vdiag_numerics::max_abs(a0, a1); }
fn may_reach_1(a0: f32, a1: f32) { let _: bool = vdiag_numerics::may_reach(a0, a1); }
fn multiply_1(a0: ndarray::ArrayViewMut2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>) { let _: () = vdiag_numerics::multiply(a0, a1); }
fn normalise_1(a0: ndarray::ArrayView2<'_, f32>, a1: vdiag_numerics::NormKind, a2: ndarray::ArrayView2<'_, f32>, a3: f32) { let _: ndarray::Array2<f32> = vdiag_numerics::normalise(a0, a1, a2, a3); }
fn peaks_1(a0: ndarray::ArrayView2<'_, f32>) { let _: vdiag_numerics::Peaks = vdiag_numerics::peaks(a0); }
fn relative_error_1(a0: ndarray::ArrayView2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>) { let _: f32 = vdiag_numerics::relative_error(a0, a1); }
fn rotate_1(a0: ndarray::ArrayViewMut2<'_, f32>, a1: ndarray::ArrayView2<'_, f32>, a2: ndarray::ArrayView2<'_, f32>) { let _: () = vdiag_numerics::rotate(a0, a1, a2); }
fn rounded_1(a0: ndarray::ArrayView2<'_, f32>, a1: vdiag_numerics::Narrow) { let _: ndarray::Array2<f32> = vdiag_numerics::rounded(a0, a1); }
fn vector_features_1() { let _: Vec<&'static str> = vdiag_numerics::vector_features(); }
}

mod uses_vdiag_probe {
use super::any;
fn type_baseurl_1(a0: &vdiag_probe::BaseUrl) { let _: bool = vdiag_probe::BaseUrl::is_listening(a0); }
fn type_baseurl_2(a0: &vdiag_probe::BaseUrl) { let _: bool = vdiag_probe::BaseUrl::is_local(a0); }
fn type_baseurl_3() { fn has<T: Clone + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display + std::hash::Hash + std::str::FromStr<Err = vdiag_probe::Error>>() {} has::<vdiag_probe::BaseUrl>(); }
fn type_client_1(a0: &vdiag_probe::BaseUrl, a1: Option<vdiag_probe::Dialect>, a2: Option<String>, a3: vdiag_probe::Timeouts, a4: &vdiag_probe::Interrupt, a5: &mut dyn FnMut() -> Result<bool, vdiag_probe::Error>) { let _: Result<vdiag_probe::Client, vdiag_probe::Error> = vdiag_probe::Client::connect(a0, a1, a2, a3, a4, a5); }
fn type_client_2(a0: &vdiag_probe::Client) { let _: vdiag_probe::Dialect = vdiag_probe::Client::dialect(a0); }
fn type_client_3(a0: &vdiag_probe::Client) { let _: Option<&str> = vdiag_probe::Client::version(a0); }
fn type_client_4(a0: &mut vdiag_probe::Client, a1: Option<&str>) { let _: Result<&str, vdiag_probe::Error> = vdiag_probe::Client::choose_model(a0, a1); }
fn type_client_5(a0: &vdiag_probe::Client, a1: &vdiag_probe::Question<'_>) { let _: Result<(), vdiag_probe::Error> = vdiag_probe::Client::load(a0, a1); }
fn type_client_6(a0: &vdiag_probe::Client) { let _: bool = vdiag_probe::Client::is_text_only(a0); }
fn type_client_7(a0: &vdiag_probe::Client, a1: &vdiag_probe::Question<'_>) { let _: Result<(), vdiag_probe::Error> = vdiag_probe::Client::load_even_if_text_only(a0, a1); }
fn type_client_8(a0: &vdiag_probe::Client, a1: &vdiag_probe::Question<'_>) { let _: vdiag_probe::Exchange = vdiag_probe::Client::ask(a0, a1); }
fn type_client_9(a0: &vdiag_probe::Client, a1: &vdiag_probe::Manner, a2: &vdiag_probe::Question<'_>) { let _: vdiag_probe::Exchange = vdiag_probe::Client::ask_in(a0, a1, a2); }
fn type_client_10(a0: &vdiag_probe::Client, a1: &vdiag_probe::Question<'_>) { let _: Option<bool> = vdiag_probe::Client::first_token_is_nan(a0, a1); }
fn type_client_11(a0: &vdiag_probe::Client, a1: &vdiag_probe::Question<'_>) { let _: Option<u64> = vdiag_probe::Client::prompt_tokens(a0, a1); }
fn type_client_12(a0: &vdiag_probe::Client) { let _: vdiag_probe::Residency = vdiag_probe::Client::residency(a0); }
fn type_client_13(a0: &vdiag_probe::Client) { let _: bool = vdiag_probe::Client::unload(a0); }
fn type_client_14() { fn has<T: Send + Sync>() {} has::<vdiag_probe::Client>(); }
fn type_container_1(it: vdiag_probe::Container) { let _: Option<String> = it.engine; }
fn type_container_2(it: vdiag_probe::Container) { let _: String = it.image; }
fn type_container_3(it: vdiag_probe::Container) { let _: u16 = it.port; }
fn type_container_4(it: vdiag_probe::Container) { let _: String = it.published_port; }
fn type_container_5(it: vdiag_probe::Container) { let _: Vec<String> = it.args; }
fn type_container_6(it: vdiag_probe::Container) { let _: Vec<String> = it.command; }
fn type_container_7() { let _: vdiag_probe::Container = vdiag_probe::Container { engine: any(), image: any(), port: any(), published_port: any(), args: any(), command: any() }; }
fn type_container_8(a0: &vdiag_probe::Container, a1: &vdiag_probe::Launch) { let _: Vec<String> = vdiag_probe::Container::pull_command(a0, a1); }
fn type_container_9(a0: &vdiag_probe::Container, a1: &vdiag_probe::Launch) { let _: Vec<String> = vdiag_probe::Container::remove_command(a0, a1); }
fn type_container_10(a0: &vdiag_probe::Container, a1: &vdiag_probe::Launch) { let _: Result<(), vdiag_probe::Error> = vdiag_probe::Container::pull(a0, a1); }
fn type_container_11() { fn has<T: Clone + Default + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Container>(); }
fn type_dialect_1() { let _ = vdiag_probe::Dialect::Ollama {  }; }
fn type_dialect_2() { let _ = vdiag_probe::Dialect::LlamaServer {  }; }
fn type_dialect_3() { let _ = vdiag_probe::Dialect::Vllm {  }; }
fn type_dialect_4() { let _ = vdiag_probe::Dialect::Sglang {  }; }
fn type_dialect_5() { let _ = vdiag_probe::Dialect::LmStudio {  }; }
fn type_dialect_6() { let _ = vdiag_probe::Dialect::Tgi {  }; }
fn type_dialect_7() { let _ = vdiag_probe::Dialect::OpenAi {  }; }
fn type_dialect_8(a0: vdiag_probe::Dialect) { let _: &'static str = vdiag_probe::Dialect::name(a0); }
fn type_dialect_9(a0: vdiag_probe::Dialect) { let _: bool = vdiag_probe::Dialect::may_take_urls(a0); }
fn type_dialect_10() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::str::FromStr<Err = String>>() {} has::<vdiag_probe::Dialect>(); }
fn type_error_1(f0: String) { let _ = vdiag_probe::Error::Address { 0: f0 }; }
fn type_error_2(fprogram: String, freason: std::io::Error) { let _ = vdiag_probe::Error::Spawn { program: fprogram, reason: freason }; }
fn type_error_3(f0: String) { let _ = vdiag_probe::Error::Command { 0: f0 }; }
fn type_error_4(f0: String) { let _ = vdiag_probe::Error::NotReady { 0: f0 }; }
fn type_error_5(f0: String) { let _ = vdiag_probe::Error::Model { 0: f0 }; }
fn type_error_6() { let _ = vdiag_probe::Error::Interrupted {  }; }
fn type_error_7() { fn has<T: Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_probe::Error>(); }
fn type_exchange_1(it: vdiag_probe::Exchange) { let _: vdiag_probe::Judgement = it.judgement; }
fn type_exchange_2(it: vdiag_probe::Exchange) { let _: vdiag_record::Reply = it.reply; }
fn type_exchange_3(it: vdiag_probe::Exchange) { let _: u64 = it.pieces; }
fn type_exchange_4(it: vdiag_probe::Exchange) { let _: Option<vdiag_probe::Refusal> = it.refusal; }
fn type_exchange_5(it: vdiag_probe::Exchange) { let _: Option<vdiag_record::Repetition> = it.repetition; }
fn type_exchange_6() { fn has<T: Send + Sync>() {} has::<vdiag_probe::Exchange>(); }
fn type_hostaddress_1(a0: Option<&str>, a1: Option<&str>) { let _: Result<vdiag_probe::HostAddress, vdiag_probe::Error> = vdiag_probe::HostAddress::parse(a0, a1); }
fn type_hostaddress_2(a0: &vdiag_probe::HostAddress) { let _: bool = vdiag_probe::HostAddress::is_loopback(a0); }
fn type_hostaddress_3() { fn has<T: Clone + Default + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::HostAddress>(); }
fn type_imagehost_1(a0: &vdiag_probe::HostAddress, a1: Vec<u8>) { let _: Result<vdiag_probe::ImageHost, vdiag_probe::Error> = vdiag_probe::ImageHost::start(a0, a1); }
fn type_imagehost_2(a0: &vdiag_probe::ImageHost, a1: vdiag_probe::Route) { let _: String = vdiag_probe::ImageHost::url(a0, a1); }
fn type_imagehost_3(a0: &vdiag_probe::ImageHost, a1: vdiag_probe::Route) { let _: bool = vdiag_probe::ImageHost::was_asked(a0, a1); }
fn type_imagehost_4(a0: &vdiag_probe::ImageHost, a1: vdiag_probe::Route) { let _: bool = vdiag_probe::ImageHost::was_fetched(a0, a1); }
fn type_imagehost_5() { fn has<T: Send + Sync>() {} has::<vdiag_probe::ImageHost>(); }
fn type_interrupt_1(a0: &vdiag_probe::Interrupt) { let _: () = vdiag_probe::Interrupt::raise(a0); }
fn type_interrupt_2(a0: &vdiag_probe::Interrupt) { let _: bool = vdiag_probe::Interrupt::is_raised(a0); }
fn type_interrupt_3() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Interrupt>(); }
fn type_judgement_1(it: vdiag_probe::Judgement) { let _: vdiag_record::Outcome = it.outcome; }
fn type_judgement_2(it: vdiag_probe::Judgement) { let _: Option<String> = it.reason; }
fn type_judgement_3(a0: vdiag_record::Outcome, a1: impl Into<String>) { let _: vdiag_probe::Judgement = vdiag_probe::Judgement::new(a0, a1); }
fn type_judgement_4() { fn has<T: Clone + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Judgement>(); }
fn type_launch_1(it: vdiag_probe::Launch) { let _: std::path::PathBuf = it.folder; }
fn type_launch_2(it: vdiag_probe::Launch) { let _: std::collections::BTreeMap<String, Option<String>> = it.env; }
fn type_launch_3(it: vdiag_probe::Launch) { let _: vdiag_probe::Secrets = it.secrets; }
fn type_launch_4(it: vdiag_probe::Launch) { let _: vdiag_probe::Interrupt = it.interrupt; }
fn type_launch_5() { let _: vdiag_probe::Launch = vdiag_probe::Launch { folder: any(), env: any(), secrets: any(), interrupt: any() }; }
fn type_launch_6() { fn has<T: Clone + Default + Send + Sync>() {} has::<vdiag_probe::Launch>(); }
fn type_logfacts_1(it: vdiag_probe::LogFacts) { let _: std::collections::VecDeque<String> = it.tail; }
fn type_logfacts_2(it: vdiag_probe::LogFacts) { let _: Option<(vdiag_record::Processor, String)> = it.tower; }
fn type_logfacts_3(it: vdiag_probe::LogFacts) { let _: Option<f32> = it.gpu_share; }
fn type_logfacts_4(it: vdiag_probe::LogFacts) { let _: std::collections::BTreeSet<String> = it.unknown_options; }
fn type_logfacts_5(it: vdiag_probe::LogFacts) { let _: bool = it.cut_a_prompt; }
fn type_logfacts_6(a0: impl std::io::Read, a1: &vdiag_probe::Secrets) { let _: vdiag_probe::LogFacts = vdiag_probe::LogFacts::read(a0, a1); }
fn type_logfacts_7(a0: &std::path::Path, a1: &vdiag_probe::Secrets) { let _: std::io::Result<vdiag_probe::LogFacts> = vdiag_probe::LogFacts::of_file(a0, a1); }
fn type_logfacts_8() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::LogFacts>(); }
fn type_manner_1(it: vdiag_probe::Manner) { let _: Option<String> = it.image_url; }
fn type_manner_2(it: vdiag_probe::Manner) { let _: Option<String> = it.text_before; }
fn type_manner_3(it: vdiag_probe::Manner) { let _: bool = it.allows_cache; }
fn type_manner_4(it: vdiag_probe::Manner) { let _: Option<u64> = it.hang_up_after; }
fn type_manner_5(it: vdiag_probe::Manner) { let _: u32 = it.queued_behind; }
fn type_manner_6() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Manner>(); }
fn type_mentions_1(a0: &mut vdiag_probe::Mentions, a1: &vdiag_probe::Running) { let _: Option<Vec<String>> = vdiag_probe::Mentions::unread(a0, a1); }
fn type_mentions_2() { fn has<T: Default + Send + Sync>() {} has::<vdiag_probe::Mentions>(); }
fn type_program_1(f0: Vec<String>) { let _ = vdiag_probe::Program::Command { 0: f0 }; }
fn type_program_2(f0: vdiag_probe::Container) { let _ = vdiag_probe::Program::Container { 0: f0 }; }
fn type_program_3(it: vdiag_probe::Program) { match it { vdiag_probe::Program::Command { .. } | vdiag_probe::Program::Container { .. } => {} } }
fn type_program_4(a0: &vdiag_probe::Program, a1: &vdiag_probe::Launch) { let _: Vec<String> = vdiag_probe::Program::command(a0, a1); }
fn type_program_5(a0: &vdiag_probe::Program, a1: &vdiag_probe::Launch, a2: &std::path::Path) { let _: Result<vdiag_probe::Running, vdiag_probe::Error> = vdiag_probe::Program::start(a0, a1, a2); }
fn type_program_6(a0: &vdiag_probe::Program, a1: &vdiag_probe::Launch) { let _: vdiag_probe::Launch = vdiag_probe::Program::outside(a0, a1); }
fn type_program_7() { fn has<T: Clone + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Program>(); }
fn type_question_1<'a>(it: vdiag_probe::Question<'a>) { let _: &'a str = it.prompt; }
fn type_question_2<'a>(it: vdiag_probe::Question<'a>) { let _: Option<&'a [u8]> = it.image; }
fn type_question_3<'a>(it: vdiag_probe::Question<'a>) { let _: u64 = it.pixels; }
fn type_question_4<'a>(it: vdiag_probe::Question<'a>) { let _: u32 = it.max_tokens; }
fn type_question_5<'a>(it: vdiag_probe::Question<'a>) { let _: &'a std::collections::BTreeMap<String, serde_json::Value> = it.options; }
fn type_question_6<'a>() { let _: vdiag_probe::Question<'a> = vdiag_probe::Question { prompt: any(), image: any(), pixels: any(), max_tokens: any(), options: any() }; }
fn type_question_7<'a>() { fn has<T: Clone + Copy + Send + Sync>() {} has::<vdiag_probe::Question<'a>>(); }
fn type_refusal_1(ftokens: Option<u64>) { let _ = vdiag_probe::Refusal::TooLong { tokens: ftokens }; }
fn type_refusal_2() { let _ = vdiag_probe::Refusal::Unsupported {  }; }
fn type_refusal_3() { let _ = vdiag_probe::Refusal::Unfit {  }; }
fn type_refusal_4() { let _ = vdiag_probe::Refusal::Other {  }; }
fn type_refusal_5() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Refusal>(); }
fn type_residency_1(it: vdiag_probe::Residency) { let _: Option<f32> = it.gpu_share; }
fn type_residency_2(it: vdiag_probe::Residency) { let _: Option<u64> = it.context_length; }
fn type_residency_3() { fn has<T: Default + Send + Sync>() {} has::<vdiag_probe::Residency>(); }
fn type_route_1() { let _ = vdiag_probe::Route::Plain {  }; }
fn type_route_2() { let _ = vdiag_probe::Route::Redirect {  }; }
fn type_route_3() { let _ = vdiag_probe::Route::Query {  }; }
fn type_route_4() { let _ = vdiag_probe::Route::Missing {  }; }
fn type_route_5() { fn has<T: Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Route>(); }
fn type_running_1(a0: &mut vdiag_probe::Running) { let _: Result<(), vdiag_probe::Error> = vdiag_probe::Running::check_alive(a0); }
fn type_running_2(a0: vdiag_probe::Running) { let _: vdiag_probe::LogFacts = vdiag_probe::Running::stop(a0); }
fn type_running_3() { fn has<T: Send>() {} has::<vdiag_probe::Running>(); }
fn type_secrets_1(a0: Option<&str>, a1: impl IntoIterator<Item = (String, String)>) { let _: vdiag_probe::Secrets = vdiag_probe::Secrets::new(a0, a1); }
fn type_secrets_2(a0: &vdiag_probe::Secrets, a1: &str) { let _: String = vdiag_probe::Secrets::hide(a0, a1); }
fn type_secrets_3(a0: &vdiag_probe::Secrets, a1: &mut serde_json::Value) { let _: () = vdiag_probe::Secrets::hide_in(a0, a1); }
fn type_secrets_4() { fn has<T: Clone + Default + Send + Sync>() {} has::<vdiag_probe::Secrets>(); }
fn type_timeouts_1(it: vdiag_probe::Timeouts) { let _: std::time::Duration = it.startup; }
fn type_timeouts_2(it: vdiag_probe::Timeouts) { let _: std::time::Duration = it.first_token; }
fn type_timeouts_3(it: vdiag_probe::Timeouts) { let _: std::time::Duration = it.reply; }
fn type_timeouts_4() { let _: vdiag_probe::Timeouts = vdiag_probe::Timeouts { startup: any(), first_token: any(), reply: any() }; }
fn type_timeouts_5(a0: &str) { let _: Result<std::time::Duration, String> = vdiag_probe::Timeouts::parse_seconds(a0); }
fn type_timeouts_6() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_probe::Timeouts>(); }
fn classify_1(a0: &str, a1: Option<&str>) { let _: vdiag_probe::Judgement = vdiag_probe::classify(a0, a1); }
fn classify_with_thinking_1(a0: &str, a1: &str, a2: Option<&str>) { let _: vdiag_probe::Judgement = vdiag_probe::classify_with_thinking(a0, a1, a2); }
fn free_port_1() { let _: Result<u16, vdiag_probe::Error> = vdiag_probe::free_port(); }
fn run_command_1(a0: &[String], a1: &vdiag_probe::Launch, a2: std::time::Duration) { let _: Result<(), vdiag_probe::Error> = vdiag_probe::run_command(a0, a1, a2); }
}

mod uses_vdiag_record {
use super::any;
fn type_activations_1(it: vdiag_record::Activations) { let _: String = it.version; }
fn type_activations_2(it: vdiag_record::Activations) { let _: String = it.started; }
fn type_activations_3(it: vdiag_record::Activations) { let _: Vec<String> = it.command; }
fn type_activations_4(it: vdiag_record::Activations) { let _: vdiag_record::Model = it.model; }
fn type_activations_5(it: vdiag_record::Activations) { let _: String = it.engine; }
fn type_activations_6(it: vdiag_record::Activations) { let _: Vec<vdiag_record::Engine> = it.engines; }
fn type_activations_7(it: vdiag_record::Activations) { let _: vdiag_record::Device = it.device; }
fn type_activations_8(it: vdiag_record::Activations) { let _: Vec<String> = it.compute; }
fn type_activations_9(it: vdiag_record::Activations) { let _: f32 = it.margin; }
fn type_activations_10(it: vdiag_record::Activations) { let _: Vec<vdiag_record::Scale> = it.scales; }
fn type_activations_11(it: vdiag_record::Activations) { let _: Vec<vdiag_record::Image> = it.images; }
fn type_activations_12(it: vdiag_record::Activations) { let _: Vec<String> = it.not_measured; }
fn type_activations_13() { let _ = vdiag_record::Activations { ..Default::default() }; }
fn type_activations_14(a0: &vdiag_record::Activations, a1: &vdiag_record::Image) { let _: String = vdiag_record::Activations::title(a0, a1); }
fn type_activations_15(a0: &vdiag_record::Activations, a1: &vdiag_record::Image) { let _: Option<&vdiag_record::Engine> = vdiag_record::Activations::engine_of(a0, a1); }
fn type_activations_16() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Activations>(); }
fn type_answer_1() { let _ = vdiag_record::Answer::Good {  }; }
fn type_answer_2() { let _ = vdiag_record::Answer::Bad {  }; }
fn type_answer_3() { let _ = vdiag_record::Answer::Untestable {  }; }
fn type_answer_4(it: vdiag_record::Answer) { match it { vdiag_record::Answer::Good { .. } | vdiag_record::Answer::Bad { .. } | vdiag_record::Answer::Untestable { .. } => {} } }
fn type_answer_5(a0: vdiag_record::Answer) { let _: &'static str = vdiag_record::Answer::name(a0); }
fn type_answer_6() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Answer>(); }
fn type_attempt_1(it: vdiag_record::Attempt) { let _: String = it.pattern; }
fn type_attempt_2(it: vdiag_record::Attempt) { let _: vdiag_record::Reading = it.reading; }
fn type_attempt_3(it: vdiag_record::Attempt) { let _: Vec<vdiag_record::Step> = it.steps; }
fn type_attempt_4(it: vdiag_record::Attempt) { let _: Option<vdiag_record::Server> = it.server; }
fn type_attempt_5(it: vdiag_record::Attempt) { let _: Option<vdiag_record::PredictingTower> = it.tower; }
fn type_attempt_6(it: vdiag_record::Attempt) { let _: Vec<String> = it.warnings; }
fn type_attempt_7(it: vdiag_record::Attempt) { let _: Option<vdiag_record::Check> = it.check; }
fn type_attempt_8() { let _ = vdiag_record::Attempt { ..Default::default() }; }
fn type_attempt_9(a0: &vdiag_record::Attempt) { let _: bool = vdiag_record::Attempt::has_gaps(a0); }
fn type_attempt_10(a0: &vdiag_record::Attempt) { let _: &str = vdiag_record::Attempt::letters(a0); }
fn type_attempt_11() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Attempt>(); }
fn type_bisect_1(it: vdiag_record::Bisect) { let _: vdiag_record::Origin = it.origin; }
fn type_bisect_2(it: vdiag_record::Bisect) { let _: vdiag_record::Subject = it.subject; }
fn type_bisect_3(it: vdiag_record::Bisect) { let _: Vec<String> = it.images; }
fn type_bisect_4(it: vdiag_record::Bisect) { let _: String = it.key; }
fn type_bisect_5(it: vdiag_record::Bisect) { let _: bool = it.complete; }
fn type_bisect_6(it: vdiag_record::Bisect) { let _: Option<String> = it.follows; }
fn type_bisect_7(it: vdiag_record::Bisect) { let _: String = it.along; }
fn type_bisect_8(it: vdiag_record::Bisect) { let _: usize = it.points; }
fn type_bisect_9(it: vdiag_record::Bisect) { let _: Option<u32> = it.step; }
fn type_bisect_10(it: vdiag_record::Bisect) { let _: Vec<vdiag_record::Trial> = it.trials; }
fn type_bisect_11(it: vdiag_record::Bisect) { let _: Vec<vdiag_record::Boundary> = it.boundaries; }
fn type_bisect_12(it: vdiag_record::Bisect) { let _: Option<String> = it.largest_safe; }
fn type_bisect_13(it: vdiag_record::Bisect) { let _: Vec<String> = it.promote; }
fn type_bisect_14(it: vdiag_record::Bisect) { let _: Option<vdiag_record::Reduced> = it.reduced; }
fn type_bisect_15(it: vdiag_record::Bisect) { let _: Vec<vdiag_record::Server> = it.left_broken; }
fn type_bisect_16() { let _ = vdiag_record::Bisect { ..Default::default() }; }
fn type_bisect_17() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Bisect>(); }
fn type_boundary_1(it: vdiag_record::Boundary) { let _: String = it.before; }
fn type_boundary_2(it: vdiag_record::Boundary) { let _: String = it.after; }
fn type_boundary_3(it: vdiag_record::Boundary) { let _: vdiag_record::Answer = it.becomes; }
fn type_boundary_4(it: vdiag_record::Boundary) { let _: usize = it.open; }
fn type_boundary_5() { let _ = vdiag_record::Boundary { ..Default::default() }; }
fn type_boundary_6() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Boundary>(); }
fn type_ceiling_1() { const _: f32 = vdiag_record::CEILING; }
fn type_candidate_1(it: vdiag_record::Candidate) { let _: Vec<String> = it.command; }
fn type_candidate_2(it: vdiag_record::Candidate) { let _: vdiag_record::Risk = it.risk; }
fn type_candidate_3(it: vdiag_record::Candidate) { let _: Option<vdiag_record::Attempt> = it.observed; }
fn type_candidate_4() { let _ = vdiag_record::Candidate { ..Default::default() }; }
fn type_candidate_5(a0: &vdiag_record::Candidate) { let _: bool = vdiag_record::Candidate::is_confirmed(a0); }
fn type_candidate_6() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Candidate>(); }
fn type_cell_1(it: vdiag_record::Cell) { let _: std::collections::BTreeMap<String, serde_json::Value> = it.axes; }
fn type_cell_2(it: vdiag_record::Cell) { let _: String = it.key; }
fn type_cell_3(it: vdiag_record::Cell) { let _: vdiag_record::Attempt = it.shown; }
fn type_cell_4(it: vdiag_record::Cell) { let _: Vec<vdiag_record::Attempt> = it.other_repeats; }
fn type_cell_5(it: vdiag_record::Cell) { let _: std::collections::BTreeMap<String, usize> = it.rates; }
fn type_cell_6(it: vdiag_record::Cell) { let _: Option<String> = it.expect; }
fn type_cell_7(it: vdiag_record::Cell) { let _: Option<vdiag_record::Attempt> = it.prediction; }
fn type_cell_8() { let _ = vdiag_record::Cell { ..Default::default() }; }
fn type_cell_9(a0: &vdiag_record::Cell) { let _: &dyn Iterator<Item = (&vdiag_record::Step, &vdiag_record::Step)> = &vdiag_record::Cell::predictions(a0); }
fn type_cell_10(a0: &vdiag_record::Cell) { let _: &dyn Iterator<Item = &vdiag_record::Attempt> = &vdiag_record::Cell::attempts(a0); }
fn type_cell_11(a0: &vdiag_record::Cell) { let _: bool = vdiag_record::Cell::has_fault(a0); }
fn type_cell_12(a0: &vdiag_record::Cell) { let _: bool = vdiag_record::Cell::has_gaps(a0); }
fn type_cell_13(a0: &vdiag_record::Cell, a1: &str) { let _: String = vdiag_record::Cell::label(a0, a1); }
fn type_cell_14() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Cell>(); }
fn type_change_1() { let _ = vdiag_record::Change::NotCompared {  }; }
fn type_change_2() { let _ = vdiag_record::Change::Nothing {  }; }
fn type_change_3() { let _ = vdiag_record::Change::Recovery {  }; }
fn type_change_4() { let _ = vdiag_record::Change::Failure {  }; }
fn type_change_5(it: vdiag_record::Change) { match it { vdiag_record::Change::NotCompared { .. } | vdiag_record::Change::Nothing { .. } | vdiag_record::Change::Recovery { .. } | vdiag_record::Change::Failure { .. } => {} } }
fn type_change_6() { fn has<T: Clone + Copy + Default + Eq + Ord + PartialEq + PartialOrd + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Change>(); }
fn type_channel_1(it: vdiag_record::Channel) { let _: usize = it.channel; }
fn type_channel_2(it: vdiag_record::Channel) { let _: vdiag_record::Number = it.max_abs; }
fn type_channel_3() { let _ = vdiag_record::Channel { ..Default::default() }; }
fn type_channel_4() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Channel>(); }
fn type_check_1(it: vdiag_record::Check) { let _: String = it.name; }
fn type_check_2(it: vdiag_record::Check) { let _: Vec<vdiag_record::Finding> = it.findings; }
fn type_check_3() { let _ = vdiag_record::Check { ..Default::default() }; }
fn type_check_4(a0: &vdiag_record::Check) { let _: &dyn Iterator<Item = &str> = &vdiag_record::Check::faults(a0); }
fn type_check_5() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Check>(); }
fn type_counts_1(it: vdiag_record::Counts) { let _: u64 = it.safe; }
fn type_counts_2(it: vdiag_record::Counts) { let _: u64 = it.marginal; }
fn type_counts_3(it: vdiag_record::Counts) { let _: u64 = it.overflows; }
fn type_counts_4(it: vdiag_record::Counts) { let _: u64 = it.not_measured; }
fn type_counts_5(it: vdiag_record::Counts) { let _: u64 = it.passed_over; }
fn type_counts_6() { let _ = vdiag_record::Counts { ..Default::default() }; }
fn type_counts_7() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Counts>(); }
fn type_device_1(it: vdiag_record::Device) { let _: String = it.kind; }
fn type_device_2(it: vdiag_record::Device) { let _: Option<String> = it.emulates; }
fn type_device_3(it: vdiag_record::Device) { let _: bool = it.exact; }
fn type_device_4(it: vdiag_record::Device) { let _: String = it.kernels; }
fn type_device_5(it: vdiag_record::Device) { let _: usize = it.threads; }
fn type_device_6(it: vdiag_record::Device) { let _: String = it.platform; }
fn type_device_7(it: vdiag_record::Device) { let _: Option<vdiag_record::Gpu> = it.gpu; }
fn type_device_8() { let _ = vdiag_record::Device { ..Default::default() }; }
fn type_device_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Device>(); }
fn type_effect_1(it: vdiag_record::Effect) { let _: String = it.axis; }
fn type_effect_2(it: vdiag_record::Effect) { let _: vdiag_record::Change = it.change; }
fn type_effect_3(it: vdiag_record::Effect) { let _: Option<String> = it.first; }
fn type_effect_4(it: vdiag_record::Effect) { let _: Vec<String> = it.same_as_first; }
fn type_effect_5() { let _ = vdiag_record::Effect { ..Default::default() }; }
fn type_effect_6() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Effect>(); }
fn type_engine_1(it: vdiag_record::Engine) { let _: String = it.name; }
fn type_engine_2(it: vdiag_record::Engine) { let _: String = it.about; }
fn type_engine_3(it: vdiag_record::Engine) { let _: Option<String> = it.checked; }
fn type_engine_4(it: vdiag_record::Engine) { let _: Vec<String> = it.unmodelled; }
fn type_engine_5(it: vdiag_record::Engine) { let _: bool = it.narrow_stream; }
fn type_engine_6(it: vdiag_record::Engine) { let _: Option<String> = it.widens_gemms; }
fn type_engine_7(it: vdiag_record::Engine) { let _: Option<String> = it.widens_sums; }
fn type_engine_8(it: vdiag_record::Engine) { let _: Option<String> = it.profile; }
fn type_engine_9() { let _ = vdiag_record::Engine { ..Default::default() }; }
fn type_engine_10() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Engine>(); }
fn type_finding_1(it: vdiag_record::Finding) { let _: Option<String> = it.fault; }
fn type_finding_2(it: vdiag_record::Finding) { let _: String = it.text; }
fn type_finding_3(it: vdiag_record::Finding) { let _: Option<String> = it.next; }
fn type_finding_4() { let _ = vdiag_record::Finding { ..Default::default() }; }
fn type_finding_5() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Finding>(); }
fn type_gemm_1(it: vdiag_record::Gemm) { let _: String = it.name; }
fn type_gemm_2(it: vdiag_record::Gemm) { let _: String = it.compute; }
fn type_gemm_3(it: vdiag_record::Gemm) { let _: Option<String> = it.stored; }
fn type_gemm_4(it: vdiag_record::Gemm) { let _: [usize; 3] = it.shape; }
fn type_gemm_5(it: vdiag_record::Gemm) { let _: vdiag_record::Number = it.input_max; }
fn type_gemm_6(it: vdiag_record::Gemm) { let _: vdiag_record::Number = it.output_max; }
fn type_gemm_7(it: vdiag_record::Gemm) { let _: Option<vdiag_record::InF16> = it.in_f16; }
fn type_gemm_8() { let _ = vdiag_record::Gemm { ..Default::default() }; }
fn type_gemm_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Gemm>(); }
fn type_gpu_1(it: vdiag_record::Gpu) { let _: usize = it.index; }
fn type_gpu_2(it: vdiag_record::Gpu) { let _: String = it.name; }
fn type_gpu_3(it: vdiag_record::Gpu) { let _: String = it.architecture; }
fn type_gpu_4(it: vdiag_record::Gpu) { let _: String = it.compute_capability; }
fn type_gpu_5(it: vdiag_record::Gpu) { let _: u64 = it.memory; }
fn type_gpu_6(it: vdiag_record::Gpu) { let _: String = it.driver; }
fn type_gpu_7(it: vdiag_record::Gpu) { let _: String = it.cublas; }
fn type_gpu_8(it: vdiag_record::Gpu) { let _: String = it.cublas_path; }
fn type_gpu_9(it: vdiag_record::Gpu) { let _: Vec<String> = it.rounded_only; }
fn type_gpu_10() { let _ = vdiag_record::Gpu { ..Default::default() }; }
fn type_gpu_11() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Gpu>(); }
fn type_headroom_1(it: vdiag_record::Headroom) { let _: String = it.gemm; }
fn type_headroom_2(it: vdiag_record::Headroom) { let _: vdiag_record::Status = it.status; }
fn type_headroom_3(it: vdiag_record::Headroom) { let _: vdiag_record::Part = it.part; }
fn type_headroom_4(it: vdiag_record::Headroom) { let _: vdiag_record::Number = it.max_abs; }
fn type_headroom_5(it: vdiag_record::Headroom) { let _: vdiag_record::Number = it.bound; }
fn type_headroom_6() { let _ = vdiag_record::Headroom { ..Default::default() }; }
fn type_headroom_7(a0: &vdiag_record::Headroom) { let _: bool = vdiag_record::Headroom::is_in_f16(a0); }
fn type_headroom_8<'a>(a0: impl IntoIterator<Item = &'a vdiag_record::Headroom>) { let _: Option<&'a vdiag_record::Headroom> = vdiag_record::Headroom::tightest(a0); }
fn type_headroom_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Headroom>(); }
fn type_hotpatch_1(it: vdiag_record::HotPatch) { let _: f32 = it.x; }
fn type_hotpatch_2(it: vdiag_record::HotPatch) { let _: f32 = it.y; }
fn type_hotpatch_3(it: vdiag_record::HotPatch) { let _: f32 = it.width; }
fn type_hotpatch_4(it: vdiag_record::HotPatch) { let _: f32 = it.height; }
fn type_hotpatch_5(it: vdiag_record::HotPatch) { let _: vdiag_record::Number = it.max_abs; }
fn type_hotpatch_6() { let _ = vdiag_record::HotPatch { ..Default::default() }; }
fn type_hotpatch_7() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::HotPatch>(); }
fn type_hottest_1(it: vdiag_record::Hottest) { let _: String = it.gemm; }
fn type_hottest_2(it: vdiag_record::Hottest) { let _: String = it.lane; }
fn type_hottest_3(it: vdiag_record::Hottest) { let _: vdiag_record::Part = it.part; }
fn type_hottest_4(it: vdiag_record::Hottest) { let _: Vec<vdiag_record::HotPatch> = it.patches; }
fn type_hottest_5(it: vdiag_record::Hottest) { let _: vdiag_record::Number = it.median_patch; }
fn type_hottest_6(it: vdiag_record::Hottest) { let _: vdiag_record::Outliers = it.input; }
fn type_hottest_7(it: vdiag_record::Hottest) { let _: vdiag_record::Outliers = it.output; }
fn type_hottest_8() { let _ = vdiag_record::Hottest { ..Default::default() }; }
fn type_hottest_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Hottest>(); }
fn type_hunt_1(it: vdiag_record::Hunt) { let _: vdiag_record::Origin = it.origin; }
fn type_hunt_2(it: vdiag_record::Hunt) { let _: vdiag_record::PredictingTower = it.tower; }
fn type_hunt_3(it: vdiag_record::Hunt) { let _: f64 = it.seconds; }
fn type_hunt_4(it: vdiag_record::Hunt) { let _: usize = it.tried; }
fn type_hunt_5(it: vdiag_record::Hunt) { let _: Vec<vdiag_record::Candidate> = it.candidates; }
fn type_hunt_6(it: vdiag_record::Hunt) { let _: Option<usize> = it.best; }
fn type_hunt_7(it: vdiag_record::Hunt) { let _: Option<String> = it.file; }
fn type_hunt_8(it: vdiag_record::Hunt) { let _: Option<String> = it.preview; }
fn type_hunt_9(it: vdiag_record::Hunt) { let _: Vec<vdiag_record::Server> = it.left_broken; }
fn type_hunt_10() { let _ = vdiag_record::Hunt { ..Default::default() }; }
fn type_hunt_11() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Hunt>(); }
fn type_image_1(it: vdiag_record::Image) { let _: String = it.path; }
fn type_image_2(it: vdiag_record::Image) { let _: String = it.sha256; }
fn type_image_3(it: vdiag_record::Image) { let _: String = it.engine; }
fn type_image_4(it: vdiag_record::Image) { let _: [u32; 2] = it.size; }
fn type_image_5(it: vdiag_record::Image) { let _: [u32; 2] = it.resized; }
fn type_image_6(it: vdiag_record::Image) { let _: Option<[u32; 2]> = it.content; }
fn type_image_7(it: vdiag_record::Image) { let _: usize = it.tiles; }
fn type_image_8(it: vdiag_record::Image) { let _: usize = it.patches; }
fn type_image_9(it: vdiag_record::Image) { let _: usize = it.tokens; }
fn type_image_10(it: vdiag_record::Image) { let _: Option<vdiag_record::Verdict> = it.verdict; }
fn type_image_11(it: vdiag_record::Image) { let _: Option<String> = it.judged_in; }
fn type_image_12(it: vdiag_record::Image) { let _: Option<vdiag_record::Overflow> = it.first_overflow; }
fn type_image_13(it: vdiag_record::Image) { let _: Option<vdiag_record::Overflow> = it.contained; }
fn type_image_14(it: vdiag_record::Image) { let _: bool = it.clamped; }
fn type_image_15(it: vdiag_record::Image) { let _: Vec<vdiag_record::Headroom> = it.headroom; }
fn type_image_16(it: vdiag_record::Image) { let _: Option<vdiag_record::Hottest> = it.hottest; }
fn type_image_17(it: vdiag_record::Image) { let _: std::collections::BTreeMap<String, vdiag_record::Lane> = it.lanes; }
fn type_image_18(it: vdiag_record::Image) { let _: Option<String> = it.preview; }
fn type_image_19() { let _ = vdiag_record::Image { ..Default::default() }; }
fn type_image_20(a0: &vdiag_record::Image) { let _: Option<&vdiag_record::Headroom> = vdiag_record::Image::tightest(a0); }
fn type_image_21() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Image>(); }
fn type_inf16_1(it: vdiag_record::InF16) { let _: Option<vdiag_record::Number> = it.partial_max; }
fn type_inf16_2(it: vdiag_record::InF16) { let _: vdiag_record::Number = it.bound; }
fn type_inf16_3(it: vdiag_record::InF16) { let _: bool = it.may_overflow; }
fn type_inf16_4(it: vdiag_record::InF16) { let _: usize = it.exact_rows; }
fn type_inf16_5(it: vdiag_record::InF16) { let _: Option<vdiag_record::Overflow> = it.overflow; }
fn type_inf16_6() { let _ = vdiag_record::InF16 { ..Default::default() }; }
fn type_inf16_7() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::InF16>(); }
fn type_lane_1(it: vdiag_record::Lane) { let _: f64 = it.seconds; }
fn type_lane_2(it: vdiag_record::Lane) { let _: Vec<vdiag_record::Stage> = it.stages; }
fn type_lane_3(it: vdiag_record::Lane) { let _: Vec<vdiag_record::Gemm> = it.gemms; }
fn type_lane_4() { let _ = vdiag_record::Lane { ..Default::default() }; }
fn type_lane_5(a0: &vdiag_record::Lane, a1: &str) { let _: Option<&vdiag_record::Stage> = vdiag_record::Lane::stage(a0, a1); }
fn type_lane_6(a0: &vdiag_record::Lane, a1: &str) { let _: Option<&vdiag_record::Gemm> = vdiag_record::Lane::gemm(a0, a1); }
fn type_lane_7(a0: &vdiag_record::Lane) { let _: u64 = vdiag_record::Lane::non_finite_outputs(a0); }
fn type_lane_8(a0: &vdiag_record::Lane) { let _: Option<&vdiag_record::Stage> = vdiag_record::Lane::first_non_finite(a0); }
fn type_lane_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Lane>(); }
fn type_matrix_1(it: vdiag_record::Matrix) { let _: String = it.version; }
fn type_matrix_2(it: vdiag_record::Matrix) { let _: String = it.started; }
fn type_matrix_3(it: vdiag_record::Matrix) { let _: Vec<String> = it.command; }
fn type_matrix_4(it: vdiag_record::Matrix) { let _: String = it.title; }
fn type_matrix_5(it: vdiag_record::Matrix) { let _: Vec<String> = it.axes; }
fn type_matrix_6(it: vdiag_record::Matrix) { let _: usize = it.planned; }
fn type_matrix_7(it: vdiag_record::Matrix) { let _: Vec<vdiag_record::Cell> = it.cells; }
fn type_matrix_8(it: vdiag_record::Matrix) { let _: Vec<vdiag_record::Effect> = it.effects; }
fn type_matrix_9(it: vdiag_record::Matrix) { let _: Vec<String> = it.warnings; }
fn type_matrix_10(it: vdiag_record::Matrix) { let _: Vec<vdiag_record::Server> = it.left_broken; }
fn type_matrix_11() { let _ = vdiag_record::Matrix { ..Default::default() }; }
fn type_matrix_12() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Matrix>(); }
fn type_model_1(it: vdiag_record::Model) { let _: String = it.name; }
fn type_model_2(it: vdiag_record::Model) { let _: String = it.family; }
fn type_model_3(it: vdiag_record::Model) { let _: Option<String> = it.revision; }
fn type_model_4(it: vdiag_record::Model) { let _: String = it.sha256; }
fn type_model_5(it: vdiag_record::Model) { let _: Option<vdiag_record::StandIn> = it.stand_in_for; }
fn type_model_6(it: vdiag_record::Model) { let _: Vec<String> = it.unused_tensors; }
fn type_model_7(it: vdiag_record::Model) { let _: std::collections::BTreeMap<String, usize> = it.stored; }
fn type_model_8() { let _ = vdiag_record::Model { ..Default::default() }; }
fn type_model_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Model>(); }
fn type_number_1(it: vdiag_record::Number) { let _: f32 = it.0; }
fn type_number_2() { let _: vdiag_record::Number = vdiag_record::Number { 0: any() }; }
fn type_number_3() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Number>(); }
fn type_origin_1(it: vdiag_record::Origin) { let _: String = it.version; }
fn type_origin_2(it: vdiag_record::Origin) { let _: String = it.started; }
fn type_origin_3(it: vdiag_record::Origin) { let _: Vec<String> = it.command; }
fn type_origin_4() { let _ = vdiag_record::Origin { ..Default::default() }; }
fn type_origin_5() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Origin>(); }
fn type_outcome_1() { let _ = vdiag_record::Outcome::Healthy {  }; }
fn type_outcome_2() { let _ = vdiag_record::Outcome::GlyphRun {  }; }
fn type_outcome_3() { let _ = vdiag_record::Outcome::Loop {  }; }
fn type_outcome_4() { let _ = vdiag_record::Outcome::Gibberish {  }; }
fn type_outcome_5() { let _ = vdiag_record::Outcome::Empty {  }; }
fn type_outcome_6() { let _ = vdiag_record::Outcome::Crash {  }; }
fn type_outcome_7() { let _ = vdiag_record::Outcome::Hang {  }; }
fn type_outcome_8() { let _ = vdiag_record::Outcome::Rejected {  }; }
fn type_outcome_9() { let _ = vdiag_record::Outcome::WrongImage {  }; }
fn type_outcome_10() { let _ = vdiag_record::Outcome::Miscounted {  }; }
fn type_outcome_11() { let _ = vdiag_record::Outcome::Truncated {  }; }
fn type_outcome_12() { let _ = vdiag_record::Outcome::NotMeasured {  }; }
fn type_outcome_13(it: vdiag_record::Outcome) { match it { vdiag_record::Outcome::Healthy { .. } | vdiag_record::Outcome::GlyphRun { .. } | vdiag_record::Outcome::Loop { .. } | vdiag_record::Outcome::Gibberish { .. } | vdiag_record::Outcome::Empty { .. } | vdiag_record::Outcome::Crash { .. } | vdiag_record::Outcome::Hang { .. } | vdiag_record::Outcome::Rejected { .. } | vdiag_record::Outcome::WrongImage { .. } | vdiag_record::Outcome::Miscounted { .. } | vdiag_record::Outcome::Truncated { .. } | vdiag_record::Outcome::NotMeasured { .. } => {} } }
fn type_outcome_14(a0: vdiag_record::Outcome) { let _: char = vdiag_record::Outcome::letter(a0); }
fn type_outcome_15(a0: vdiag_record::Outcome) { let _: &'static str = vdiag_record::Outcome::name(a0); }
fn type_outcome_16() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Outcome>(); }
fn type_outliers_1(it: vdiag_record::Outliers) { let _: Vec<vdiag_record::Channel> = it.channels; }
fn type_outliers_2(it: vdiag_record::Outliers) { let _: vdiag_record::Number = it.median; }
fn type_outliers_3() { let _ = vdiag_record::Outliers { ..Default::default() }; }
fn type_outliers_4() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Outliers>(); }
fn type_overflow_1(it: vdiag_record::Overflow) { let _: String = it.gemm; }
fn type_overflow_2(it: vdiag_record::Overflow) { let _: vdiag_record::Part = it.cause; }
fn type_overflow_3(it: vdiag_record::Overflow) { let _: vdiag_record::Number = it.size; }
fn type_overflow_4(it: vdiag_record::Overflow) { let _: Option<vdiag_record::Number> = it.result; }
fn type_overflow_5(it: vdiag_record::Overflow) { let _: bool = it.every_order; }
fn type_overflow_6(it: vdiag_record::Overflow) { let _: u64 = it.outputs; }
fn type_overflow_7(it: vdiag_record::Overflow) { let _: vdiag_record::Place = it.at; }
fn type_overflow_8() { let _ = vdiag_record::Overflow { ..Default::default() }; }
fn type_overflow_9() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Overflow>(); }
fn type_part_1() { let _ = vdiag_record::Part::Input {  }; }
fn type_part_2() { let _ = vdiag_record::Part::Weight {  }; }
fn type_part_3() { let _ = vdiag_record::Part::PartialSum {  }; }
fn type_part_4() { let _ = vdiag_record::Part::Output {  }; }
fn type_part_5() { let _ = vdiag_record::Part::Stored {  }; }
fn type_part_6(it: vdiag_record::Part) { match it { vdiag_record::Part::Input { .. } | vdiag_record::Part::Weight { .. } | vdiag_record::Part::PartialSum { .. } | vdiag_record::Part::Output { .. } | vdiag_record::Part::Stored { .. } => {} } }
fn type_part_7() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Part>(); }
fn type_place_1(it: vdiag_record::Place) { let _: usize = it.channel; }
fn type_place_2(it: vdiag_record::Place) { let _: usize = it.patch; }
fn type_place_3(it: vdiag_record::Place) { let _: u32 = it.x; }
fn type_place_4(it: vdiag_record::Place) { let _: u32 = it.y; }
fn type_place_5() { let _ = vdiag_record::Place { ..Default::default() }; }
fn type_place_6() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Place>(); }
fn type_predictingtower_1(it: vdiag_record::PredictingTower) { let _: vdiag_record::Model = it.model; }
fn type_predictingtower_2(it: vdiag_record::PredictingTower) { let _: Option<vdiag_record::Engine> = it.engine; }
fn type_predictingtower_3(it: vdiag_record::PredictingTower) { let _: vdiag_record::Device = it.device; }
fn type_predictingtower_4(it: vdiag_record::PredictingTower) { let _: Option<String> = it.why_not_a_card; }
fn type_predictingtower_5(it: vdiag_record::PredictingTower) { let _: Vec<String> = it.compute; }
fn type_predictingtower_6(it: vdiag_record::PredictingTower) { let _: Vec<vdiag_record::Scale> = it.scales; }
fn type_predictingtower_7() { let _ = vdiag_record::PredictingTower { ..Default::default() }; }
fn type_predictingtower_8() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::PredictingTower>(); }
fn type_processor_1() { let _ = vdiag_record::Processor::Cpu {  }; }
fn type_processor_2() { let _ = vdiag_record::Processor::Gpu {  }; }
fn type_processor_3(it: vdiag_record::Processor) { match it { vdiag_record::Processor::Cpu { .. } | vdiag_record::Processor::Gpu { .. } => {} } }
fn type_processor_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Processor>(); }
fn type_readerror_1(f0: u32) { let _ = vdiag_record::ReadError::Newer { 0: f0 }; }
fn type_readerror_2(f0: serde_json::Error) { let _ = vdiag_record::ReadError::Malformed { 0: f0 }; }
fn type_readerror_3() { let _ = vdiag_record::ReadError::Implausible {  }; }
fn type_readerror_4() { fn has<T: From<serde_json::Error> + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_record::ReadError>(); }
fn type_reading_1() { let _ = vdiag_record::Reading::Healthy {  }; }
fn type_reading_2() { let _ = vdiag_record::Reading::Recovers {  }; }
fn type_reading_3() { let _ = vdiag_record::Reading::StaysPoisoned {  }; }
fn type_reading_4() { let _ = vdiag_record::Reading::Fails {  }; }
fn type_reading_5() { let _ = vdiag_record::Reading::FailsAfterwards {  }; }
fn type_reading_6() { let _ = vdiag_record::Reading::BrokenFromTheStart {  }; }
fn type_reading_7() { let _ = vdiag_record::Reading::NotMeasured {  }; }
fn type_reading_8(it: vdiag_record::Reading) { match it { vdiag_record::Reading::Healthy { .. } | vdiag_record::Reading::Recovers { .. } | vdiag_record::Reading::StaysPoisoned { .. } | vdiag_record::Reading::Fails { .. } | vdiag_record::Reading::FailsAfterwards { .. } | vdiag_record::Reading::BrokenFromTheStart { .. } | vdiag_record::Reading::NotMeasured { .. } => {} } }
fn type_reading_9() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Reading>(); }
fn type_record_1(f0: vdiag_record::Activations) { let _ = vdiag_record::Record::Activations { 0: f0 }; }
fn type_record_2(f0: vdiag_record::Matrix) { let _ = vdiag_record::Record::Matrix { 0: f0 }; }
fn type_record_3(f0: vdiag_record::Bisect) { let _ = vdiag_record::Record::Bisect { 0: f0 }; }
fn type_record_4(f0: vdiag_record::Hunt) { let _ = vdiag_record::Record::Hunt { 0: f0 }; }
fn type_record_5(f0: vdiag_record::Scan) { let _ = vdiag_record::Record::Scan { 0: f0 }; }
fn type_record_6(f0: vdiag_record::Repair) { let _ = vdiag_record::Record::Repair { 0: f0 }; }
fn type_record_7(a0: &vdiag_record::Record) { let _: String = vdiag_record::Record::to_json(a0); }
fn type_record_8(a0: &str) { let _: Result<vdiag_record::Record, vdiag_record::ReadError> = vdiag_record::Record::from_json(a0); }
fn type_record_9() { fn has<T: Clone + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Record>(); }
fn type_reduced_1(it: vdiag_record::Reduced) { let _: String = it.file; }
fn type_reduced_2(it: vdiag_record::Reduced) { let _: [u32; 4] = it.within; }
fn type_reduced_3(it: vdiag_record::Reduced) { let _: f32 = it.kept; }
fn type_reduced_4(it: vdiag_record::Reduced) { let _: Option<String> = it.preview; }
fn type_reduced_5() { let _ = vdiag_record::Reduced { ..Default::default() }; }
fn type_reduced_6() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Reduced>(); }
fn type_repair_1(it: vdiag_record::Repair) { let _: vdiag_record::Origin = it.origin; }
fn type_repair_2(it: vdiag_record::Repair) { let _: Option<String> = it.output; }
fn type_repair_3(it: vdiag_record::Repair) { let _: String = it.stored_as; }
fn type_repair_4(it: vdiag_record::Repair) { let _: Vec<String> = it.promote; }
fn type_repair_5(it: vdiag_record::Repair) { let _: Vec<String> = it.tensors; }
fn type_repair_6(it: vdiag_record::Repair) { let _: u64 = it.bytes_added; }
fn type_repair_7(it: vdiag_record::Repair) { let _: Vec<String> = it.beyond_repair; }
fn type_repair_8(it: vdiag_record::Repair) { let _: bool = it.clean; }
fn type_repair_9(it: vdiag_record::Repair) { let _: vdiag_record::Activations = it.before; }
fn type_repair_10(it: vdiag_record::Repair) { let _: vdiag_record::Activations = it.after; }
fn type_repair_11(it: vdiag_record::Repair) { let _: Option<Vec<String>> = it.ollama_create; }
fn type_repair_12(it: vdiag_record::Repair) { let _: Vec<String> = it.warnings; }
fn type_repair_13() { let _ = vdiag_record::Repair { ..Default::default() }; }
fn type_repair_14() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Repair>(); }
fn type_repetition_1(it: vdiag_record::Repetition) { let _: usize = it.start; }
fn type_repetition_2(it: vdiag_record::Repetition) { let _: usize = it.period; }
fn type_repetition_3(it: vdiag_record::Repetition) { let _: usize = it.times; }
fn type_repetition_4(it: vdiag_record::Repetition) { let _: Option<usize> = it.start_token; }
fn type_repetition_5(it: vdiag_record::Repetition) { let _: Option<usize> = it.period_tokens; }
fn type_repetition_6() { let _ = vdiag_record::Repetition { ..Default::default() }; }
fn type_repetition_7() { fn has<T: Clone + Copy + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Repetition>(); }
fn type_reply_1(it: vdiag_record::Reply) { let _: Option<u16> = it.status; }
fn type_reply_2(it: vdiag_record::Reply) { let _: String = it.text; }
fn type_reply_3(it: vdiag_record::Reply) { let _: String = it.thinking; }
fn type_reply_4(it: vdiag_record::Reply) { let _: Option<String> = it.finish_reason; }
fn type_reply_5(it: vdiag_record::Reply) { let _: Option<String> = it.error; }
fn type_reply_6(it: vdiag_record::Reply) { let _: Option<u64> = it.prompt_tokens; }
fn type_reply_7(it: vdiag_record::Reply) { let _: Option<u64> = it.cached_tokens; }
fn type_reply_8(it: vdiag_record::Reply) { let _: Option<u64> = it.completion_tokens; }
fn type_reply_9(it: vdiag_record::Reply) { let _: Option<f64> = it.first_token_seconds; }
fn type_reply_10(it: vdiag_record::Reply) { let _: f64 = it.seconds; }
fn type_reply_11() { let _ = vdiag_record::Reply { ..Default::default() }; }
fn type_reply_12() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Reply>(); }
fn type_request_1(it: vdiag_record::Request) { let _: Option<String> = it.image; }
fn type_request_2(it: vdiag_record::Request) { let _: Option<String> = it.image_sha256; }
fn type_request_3(it: vdiag_record::Request) { let _: String = it.prompt; }
fn type_request_4(it: vdiag_record::Request) { let _: u32 = it.max_tokens; }
fn type_request_5(it: vdiag_record::Request) { let _: std::collections::BTreeMap<String, serde_json::Value> = it.options; }
fn type_request_6() { let _ = vdiag_record::Request { ..Default::default() }; }
fn type_request_7() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Request>(); }
fn type_risk_1(it: vdiag_record::Risk) { let _: Option<vdiag_record::Verdict> = it.verdict; }
fn type_risk_2(it: vdiag_record::Risk) { let _: Option<String> = it.gemm; }
fn type_risk_3(it: vdiag_record::Risk) { let _: Option<vdiag_record::Number> = it.share; }
fn type_risk_4() { let _ = vdiag_record::Risk { ..Default::default() }; }
fn type_risk_5(a0: &vdiag_record::Image) { let _: vdiag_record::Risk = vdiag_record::Risk::of(a0); }
fn type_risk_6(a0: &vdiag_record::Risk) { let _: (Option<vdiag_record::Verdict>, u32) = vdiag_record::Risk::rank(a0); }
fn type_risk_7() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Risk>(); }
fn type_schema_1() { const _: u32 = vdiag_record::SCHEMA; }
fn type_scale_1(it: vdiag_record::Scale) { let _: String = it.gemm; }
fn type_scale_2(it: vdiag_record::Scale) { let _: f32 = it.factor; }
fn type_scale_3() { let _ = vdiag_record::Scale { ..Default::default() }; }
fn type_scale_4() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_record::Scale>(); }
fn type_scan_1(it: vdiag_record::Scan) { let _: vdiag_record::Origin = it.origin; }
fn type_scan_2(it: vdiag_record::Scan) { let _: String = it.folder; }
fn type_scan_3(it: vdiag_record::Scan) { let _: vdiag_record::PredictingTower = it.tower; }
fn type_scan_4(it: vdiag_record::Scan) { let _: String = it.key; }
fn type_scan_5(it: vdiag_record::Scan) { let _: u32 = it.shard_count; }
fn type_scan_6(it: vdiag_record::Scan) { let _: Vec<u32> = it.shards; }
fn type_scan_7(it: vdiag_record::Scan) { let _: Vec<u32> = it.unfinished; }
fn type_scan_8(it: vdiag_record::Scan) { let _: vdiag_record::Counts = it.counts; }
fn type_scan_9(it: vdiag_record::Scan) { let _: [u64; 16] = it.histogram; }
fn type_scan_10(it: vdiag_record::Scan) { let _: Vec<vdiag_record::Scanned> = it.worst; }
fn type_scan_11(it: vdiag_record::Scan) { let _: Vec<vdiag_record::Scanned> = it.unreadable; }
fn type_scan_12() { let _ = vdiag_record::Scan { ..Default::default() }; }
fn type_scan_13() { const _: usize = vdiag_record::Scan::PICTURED; }
fn type_scan_14() { const _: u32 = vdiag_record::Scan::MOST_SHARDS; }
fn type_scan_15(a0: &mut vdiag_record::Scan, a1: vdiag_record::Scanned) { let _: () = vdiag_record::Scan::add(a0, a1); }
fn type_scan_16(a0: &mut vdiag_record::Scan, a1: vdiag_record::Scan) { let _: Result<(), String> = vdiag_record::Scan::merge(a0, a1); }
fn type_scan_17(a0: &vdiag_record::Scan) { let _: &dyn Iterator<Item = u32> = &vdiag_record::Scan::missing_shards(a0); }
fn type_scan_18() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Scan>(); }
fn type_scanned_1(it: vdiag_record::Scanned) { let _: String = it.path; }
fn type_scanned_2(it: vdiag_record::Scanned) { let _: Option<String> = it.sha256; }
fn type_scanned_3(it: vdiag_record::Scanned) { let _: Option<[u32; 2]> = it.size; }
fn type_scanned_4(it: vdiag_record::Scanned) { let _: vdiag_record::Risk = it.risk; }
fn type_scanned_5(it: vdiag_record::Scanned) { let _: Option<String> = it.error; }
fn type_scanned_6(it: vdiag_record::Scanned) { let _: Option<String> = it.preview; }
fn type_scanned_7() { let _ = vdiag_record::Scanned { ..Default::default() }; }
fn type_scanned_8() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Scanned>(); }
fn type_server_1(it: vdiag_record::Server) { let _: String = it.url; }
fn type_server_2(it: vdiag_record::Server) { let _: Vec<String> = it.command; }
fn type_server_3(it: vdiag_record::Server) { let _: std::collections::BTreeMap<String, String> = it.env; }
fn type_server_4(it: vdiag_record::Server) { let _: Option<String> = it.dialect; }
fn type_server_5(it: vdiag_record::Server) { let _: Option<String> = it.version; }
fn type_server_6(it: vdiag_record::Server) { let _: Option<String> = it.model; }
fn type_server_7(it: vdiag_record::Server) { let _: Option<f32> = it.gpu_share; }
fn type_server_8(it: vdiag_record::Server) { let _: Option<vdiag_record::Processor> = it.tower; }
fn type_server_9(it: vdiag_record::Server) { let _: Option<vdiag_record::Processor> = it.required_tower; }
fn type_server_10(it: vdiag_record::Server) { let _: Option<String> = it.tower_evidence; }
fn type_server_11(it: vdiag_record::Server) { let _: Vec<String> = it.unread_env; }
fn type_server_12(it: vdiag_record::Server) { let _: Option<f64> = it.startup_seconds; }
fn type_server_13(it: vdiag_record::Server) { let _: Vec<String> = it.log_tail; }
fn type_server_14(it: vdiag_record::Server) { let _: Option<String> = it.log_file; }
fn type_server_15() { let _ = vdiag_record::Server { ..Default::default() }; }
fn type_server_16() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Server>(); }
fn type_stage_1(it: vdiag_record::Stage) { let _: String = it.name; }
fn type_stage_2(it: vdiag_record::Stage) { let _: vdiag_record::Number = it.max_abs; }
fn type_stage_3(it: vdiag_record::Stage) { let _: u64 = it.non_finite; }
fn type_stage_4(it: vdiag_record::Stage) { let _: vdiag_record::Place = it.at; }
fn type_stage_5(it: vdiag_record::Stage) { let _: Option<vdiag_record::Number> = it.error; }
fn type_stage_6() { let _ = vdiag_record::Stage { ..Default::default() }; }
fn type_stage_7() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Stage>(); }
fn type_standin_1(it: vdiag_record::StandIn) { let _: String = it.model; }
fn type_standin_2(it: vdiag_record::StandIn) { let _: String = it.reason; }
fn type_standin_3() { let _ = vdiag_record::StandIn { ..Default::default() }; }
fn type_standin_4() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::StandIn>(); }
fn type_status_1() { let _ = vdiag_record::Status::NotMeasured {  }; }
fn type_status_2() { let _ = vdiag_record::Status::Wide {  }; }
fn type_status_3() { let _ = vdiag_record::Status::Fits {  }; }
fn type_status_4() { let _ = vdiag_record::Status::NotModelled {  }; }
fn type_status_5() { let _ = vdiag_record::Status::NearCeiling {  }; }
fn type_status_6() { let _ = vdiag_record::Status::DependsOnOrder {  }; }
fn type_status_7() { let _ = vdiag_record::Status::Overflows {  }; }
fn type_status_8(it: vdiag_record::Status) { match it { vdiag_record::Status::NotMeasured { .. } | vdiag_record::Status::Wide { .. } | vdiag_record::Status::Fits { .. } | vdiag_record::Status::NotModelled { .. } | vdiag_record::Status::NearCeiling { .. } | vdiag_record::Status::DependsOnOrder { .. } | vdiag_record::Status::Overflows { .. } => {} } }
fn type_status_9() { fn has<T: Clone + Copy + Default + Eq + Ord + PartialEq + PartialOrd + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Status>(); }
fn type_step_1(it: vdiag_record::Step) { let _: String = it.name; }
fn type_step_2(it: vdiag_record::Step) { let _: vdiag_record::Outcome = it.outcome; }
fn type_step_3(it: vdiag_record::Step) { let _: Option<String> = it.reason; }
fn type_step_4(it: vdiag_record::Step) { let _: Option<bool> = it.nan_confirmed; }
fn type_step_5(it: vdiag_record::Step) { let _: Option<vdiag_record::Verdict> = it.verdict; }
fn type_step_6(it: vdiag_record::Step) { let _: Option<vdiag_record::Number> = it.share; }
fn type_step_7(it: vdiag_record::Step) { let _: vdiag_record::Request = it.request; }
fn type_step_8(it: vdiag_record::Step) { let _: Option<vdiag_record::Reply> = it.reply; }
fn type_step_9(it: vdiag_record::Step) { let _: Option<u64> = it.image_tokens; }
fn type_step_10(it: vdiag_record::Step) { let _: Option<u64> = it.predicted_tokens; }
fn type_step_11(it: vdiag_record::Step) { let _: Option<bool> = it.fetched; }
fn type_step_12(it: vdiag_record::Step) { let _: Option<vdiag_record::Repetition> = it.repetition; }
fn type_step_13(it: vdiag_record::Step) { let _: bool = it.excused; }
fn type_step_14() { let _ = vdiag_record::Step { ..Default::default() }; }
fn type_step_15(a0: &vdiag_record::Step) { let _: bool = vdiag_record::Step::is_suspect(a0); }
fn type_step_16() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Step>(); }
fn type_subject_1() { let _ = vdiag_record::Subject::Axis {  }; }
fn type_subject_2() { let _ = vdiag_record::Subject::Size {  }; }
fn type_subject_3() { let _ = vdiag_record::Subject::Prompt {  }; }
fn type_subject_4() { let _ = vdiag_record::Subject::Region {  }; }
fn type_subject_5() { let _ = vdiag_record::Subject::Layers {  }; }
fn type_subject_6(it: vdiag_record::Subject) { match it { vdiag_record::Subject::Axis { .. } | vdiag_record::Subject::Size { .. } | vdiag_record::Subject::Prompt { .. } | vdiag_record::Subject::Region { .. } | vdiag_record::Subject::Layers { .. } => {} } }
fn type_subject_7() { fn has<T: Clone + Copy + Default + Eq + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Subject>(); }
fn type_trial_1(it: vdiag_record::Trial) { let _: String = it.label; }
fn type_trial_2(it: vdiag_record::Trial) { let _: Option<usize> = it.point; }
fn type_trial_3(it: vdiag_record::Trial) { let _: vdiag_record::Answer = it.answer; }
fn type_trial_4(it: vdiag_record::Trial) { let _: vdiag_record::Outcome = it.outcome; }
fn type_trial_5(it: vdiag_record::Trial) { let _: vdiag_record::Attempt = it.attempt; }
fn type_trial_6(it: vdiag_record::Trial) { let _: Option<String> = it.culprit; }
fn type_trial_7() { let _ = vdiag_record::Trial { ..Default::default() }; }
fn type_trial_8() { fn has<T: Clone + Default + PartialEq + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Trial>(); }
fn type_verdict_1() { let _ = vdiag_record::Verdict::Safe {  }; }
fn type_verdict_2() { let _ = vdiag_record::Verdict::Marginal {  }; }
fn type_verdict_3() { let _ = vdiag_record::Verdict::Overflows {  }; }
fn type_verdict_4(it: vdiag_record::Verdict) { match it { vdiag_record::Verdict::Safe { .. } | vdiag_record::Verdict::Marginal { .. } | vdiag_record::Verdict::Overflows { .. } => {} } }
fn type_verdict_5() { fn has<T: Clone + Copy + Eq + Ord + PartialEq + PartialOrd + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_record::Verdict>(); }
fn label_1(a0: &serde_json::Value) { let _: String = vdiag_record::label(a0); }
}

mod uses_vdiag_report {
use super::any;
fn type_format_1() { let _ = vdiag_report::Format::Html {  }; }
fn type_format_2() { let _ = vdiag_report::Format::Markdown {  }; }
fn type_format_3() { let _ = vdiag_report::Format::Csv {  }; }
fn type_format_4() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug>() {} has::<vdiag_report::Format>(); }
fn type_redactor_1(a0: Option<&str>, a1: bool) { let _: vdiag_report::Redactor = vdiag_report::Redactor::new(a0, a1); }
fn type_redactor_2(a0: &mut vdiag_report::Redactor, a1: &[vdiag_record::Record]) { let _: Vec<vdiag_record::Record> = vdiag_report::Redactor::records(a0, a1); }
fn type_redactor_3(a0: &mut vdiag_report::Redactor, a1: vdiag_record::Scanned) { let _: vdiag_record::Scanned = vdiag_report::Redactor::row(a0, a1); }
fn type_redactor_4() { fn has<T: Send + Sync>() {} has::<vdiag_report::Redactor>(); }
fn type_scancsv_1<W: std::io::Write>(a0: W) { let _: std::io::Result<vdiag_report::ScanCsv<W>> = vdiag_report::ScanCsv::new(a0); }
fn type_scancsv_2<W: std::io::Write>(a0: &mut vdiag_report::ScanCsv<W>, a1: &vdiag_record::Scanned) { let _: std::io::Result<()> = vdiag_report::ScanCsv::add(a0, a1); }
fn type_scancsv_3<W: std::io::Write>(a0: vdiag_report::ScanCsv<W>) { let _: std::io::Result<()> = vdiag_report::ScanCsv::finish(a0); }
fn type_terminal_1(a0: &vdiag_report::Terminal, a1: &vdiag_record::Matrix) { let _: String = vdiag_report::Terminal::matrix(a0, a1); }
fn type_terminal_2(a0: &vdiag_report::Terminal, a1: &[String], a2: &vdiag_record::Cell) { let _: String = vdiag_report::Terminal::cell(a0, a1, a2); }
fn type_terminal_3(a0: Option<u16>, a1: bool) { let _: vdiag_report::Terminal = vdiag_report::Terminal::new(a0, a1); }
fn type_terminal_4(a0: &vdiag_report::Terminal, a1: &vdiag_record::Activations) { let _: String = vdiag_report::Terminal::heading(a0, a1); }
fn type_terminal_5(a0: &vdiag_report::Terminal, a1: &vdiag_record::Activations, a2: &vdiag_record::Image) { let _: String = vdiag_report::Terminal::image(a0, a1, a2); }
fn type_terminal_6(a0: &vdiag_report::Terminal, a1: &vdiag_record::Activations) { let _: String = vdiag_report::Terminal::summary(a0, a1); }
fn type_terminal_7(a0: &vdiag_report::Terminal, a1: &vdiag_record::Record) { let _: String = vdiag_report::Terminal::page(a0, a1); }
fn type_terminal_8(a0: &vdiag_report::Terminal, a1: &vdiag_record::Bisect) { let _: String = vdiag_report::Terminal::trial(a0, a1); }
fn type_terminal_9(a0: &vdiag_report::Terminal, a1: &vdiag_record::Candidate) { let _: String = vdiag_report::Terminal::candidate(a0, a1); }
fn type_terminal_10(a0: &vdiag_report::Terminal, a1: &vdiag_record::Scan) { let _: Vec<String> = vdiag_report::Terminal::gaps(a0, a1); }
fn type_terminal_11(a0: &vdiag_report::Terminal, a1: &vdiag_record::Model, a2: &[vdiag_record::Image]) { let _: String = vdiag_report::Terminal::tokens(a0, a1, a2); }
fn type_terminal_12(a0: &vdiag_report::Terminal, a1: &[String], a2: usize) { let _: String = vdiag_report::Terminal::labelled_lines(a0, a1, a2); }
fn type_terminal_13() { fn has<T: Clone + Copy + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_report::Terminal>(); }
fn command_line_1(a0: &[String]) { let _: String = vdiag_report::command_line(a0); }
fn html_1(a0: &vdiag_record::Activations) { let _: String = vdiag_report::html(a0); }
fn join_1(a0: &[vdiag_record::Record], a1: vdiag_report::Format) { let _: Option<String> = vdiag_report::join(a0, a1); }
fn matrix_html_1(a0: &vdiag_record::Matrix) { let _: String = vdiag_report::matrix_html(a0); }
fn printable_1(a0: &str) { let _: String = vdiag_report::printable(a0); }
fn render_1(a0: &vdiag_record::Record, a1: vdiag_report::Format) { let _: Option<String> = vdiag_report::render(a0, a1); }
}

mod uses_vdiag_tower {
use super::any;
fn type_architecture_1() { let _ = vdiag_tower::Architecture::Volta {  }; }
fn type_architecture_2() { let _ = vdiag_tower::Architecture::Turing {  }; }
fn type_architecture_3() { let _ = vdiag_tower::Architecture::Ampere {  }; }
fn type_architecture_4() { let _ = vdiag_tower::Architecture::Ada {  }; }
fn type_architecture_5() { let _ = vdiag_tower::Architecture::Hopper {  }; }
fn type_architecture_6() { let _ = vdiag_tower::Architecture::Blackwell {  }; }
fn type_architecture_7() { let _ = vdiag_tower::Architecture::X86 {  }; }
fn type_architecture_8() { const _: &[vdiag_tower::Architecture] = vdiag_tower::Architecture::ALL; }
fn type_architecture_9(a0: vdiag_tower::Architecture) { let _: &'static str = vdiag_tower::Architecture::name(a0); }
fn type_architecture_10(a0: vdiag_tower::Architecture) { let _: vdiag_numerics::Family = vdiag_tower::Architecture::family(a0); }
fn type_architecture_11() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_tower::Architecture>(); }
fn type_arithmetic_1() { let _ = vdiag_tower::Arithmetic::F16 {  }; }
fn type_arithmetic_2() { let _ = vdiag_tower::Arithmetic::F16Acc32 {  }; }
fn type_arithmetic_3() { let _ = vdiag_tower::Arithmetic::Bf16 {  }; }
fn type_arithmetic_4() { let _ = vdiag_tower::Arithmetic::Tf32 {  }; }
fn type_arithmetic_5() { let _ = vdiag_tower::Arithmetic::F32 {  }; }
fn type_arithmetic_6(it: vdiag_tower::Arithmetic) { match it { vdiag_tower::Arithmetic::F16 { .. } | vdiag_tower::Arithmetic::F16Acc32 { .. } | vdiag_tower::Arithmetic::Bf16 { .. } | vdiag_tower::Arithmetic::Tf32 { .. } | vdiag_tower::Arithmetic::F32 { .. } => {} } }
fn type_arithmetic_7(a0: vdiag_tower::Arithmetic) { let _: &'static str = vdiag_tower::Arithmetic::name(a0); }
fn type_arithmetic_8() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + serde::de::DeserializeOwned + std::fmt::Debug>() {} has::<vdiag_tower::Arithmetic>(); }
fn type_backend_1() { struct Own; impl vdiag_tower::Backend for Own {
    type Tensor = ();
    type Weights = ();
    fn device(self: &Self) -> vdiag_record::Device { any() }
    fn architecture(self: &Self) -> vdiag_tower::Architecture { any() }
    fn cost(self: &Self, arithmetic: vdiag_tower::Arithmetic) -> f64 { any() }
    fn upload(self: &Self, values: ndarray::Array2<f32>) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn download(self: &Self, x: &Self::Tensor) -> Result<ndarray::Array2<f32>, vdiag_tower::Error> { any() }
    fn upload_weights(self: &Self, values: ndarray::Array2<f32>) -> Result<Self::Weights, vdiag_tower::Error> { any() }
    fn matmul(self: &Self, x: &Self::Tensor, weights: &Self::Weights, arithmetic: vdiag_tower::Arithmetic, watch: f32) -> Result<(Self::Tensor, Option<vdiag_numerics::HalfMeter>), vdiag_tower::Error> { any() }
    fn judge_in_f16(self: &Self, x: &Self::Tensor, weights: &Self::Weights, watch: f32) -> Result<vdiag_numerics::HalfMeter, vdiag_tower::Error> { any() }
    fn add(self: &Self, x: Self::Tensor, y: &Self::Tensor) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn multiply(self: &Self, x: Self::Tensor, y: &Self::Tensor) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn round(self: &Self, x: &Self::Tensor, format: vdiag_numerics::Narrow) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn clamp(self: &Self, x: Self::Tensor, limit: f32) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn activate(self: &Self, x: Self::Tensor, activation: vdiag_numerics::Activation) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn normalise(self: &Self, x: &Self::Tensor, kind: vdiag_numerics::NormKind, weight: &Self::Tensor, epsilon: f32) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn rotate(self: &Self, x: Self::Tensor, cos: &Self::Tensor, sin: &Self::Tensor) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn attention(self: &Self, qkv: [&Self::Tensor; 3], heads: usize, spans: &[std::ops::Range<usize>]) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn attention_in_f16(self: &Self, qkv: [&Self::Tensor; 3], heads: usize, spans: &[std::ops::Range<usize>], watch: f32) -> Result<(Self::Tensor, [vdiag_numerics::ProductMeter; 2]), vdiag_tower::Error> { any() }
    fn regroup(self: &Self, x: &Self::Tensor, order: &[usize], group: usize) -> Result<Self::Tensor, vdiag_tower::Error> { any() }
    fn peaks(self: &Self, x: &Self::Tensor) -> Result<vdiag_numerics::Peaks, vdiag_tower::Error> { any() }
    fn relative_error(self: &Self, x: &Self::Tensor, reference: &Self::Tensor) -> Result<f32, vdiag_tower::Error> { any() }
} }
fn type_compute_1() { let _ = vdiag_tower::Compute::F16 {  }; }
fn type_compute_2() { let _ = vdiag_tower::Compute::Bf16 {  }; }
fn type_compute_3() { let _ = vdiag_tower::Compute::F32 {  }; }
fn type_compute_4() { let _ = vdiag_tower::Compute::F16Forced {  }; }
fn type_compute_5() { let _ = vdiag_tower::Compute::F16Acc32 {  }; }
fn type_compute_6() { let _ = vdiag_tower::Compute::Tf32 {  }; }
fn type_compute_7(a0: vdiag_tower::Compute) { let _: &'static str = vdiag_tower::Compute::name(a0); }
fn type_compute_8(a0: vdiag_tower::Compute) { let _: bool = vdiag_tower::Compute::is_f16(a0); }
fn type_compute_9() { fn has<T: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug + std::fmt::Display + std::str::FromStr<Err = &'static str>>() {} has::<vdiag_tower::Compute>(); }
fn type_cpu_1(a0: vdiag_tower::Architecture, a1: bool) { let _: vdiag_tower::Cpu = vdiag_tower::Cpu::new(a0, a1); }
fn type_cpu_2() { fn has<T: Send + Sync + vdiag_tower::Backend>() {} has::<vdiag_tower::Cpu>(); }
fn type_default_model_1() { const _: &str = vdiag_tower::DEFAULT_MODEL; }
fn type_engine_1() { let _: &dyn Iterator<Item = &'static str> = &vdiag_tower::Engine::names(); }
fn type_engine_2(a0: &str) { let _: Result<vdiag_tower::Engine, vdiag_tower::Error> = vdiag_tower::Engine::find(a0); }
fn type_engine_3(a0: &str, a1: &str) { let _: Result<vdiag_tower::Engine, vdiag_tower::Error> = vdiag_tower::Engine::parse(a0, a1); }
fn type_engine_4(a0: &vdiag_tower::Engine) { let _: &str = vdiag_tower::Engine::name(a0); }
fn type_engine_5() { fn has<T: Clone + Send + Sync + std::fmt::Debug>() {} has::<vdiag_tower::Engine>(); }
fn type_error_1(f0: vdiag_checkpoint::Error) { let _ = vdiag_tower::Error::Checkpoint { 0: f0 }; }
fn type_error_2(f0: vdiag_image::Error) { let _ = vdiag_tower::Error::Image { 0: f0 }; }
fn type_error_3(fmodel: String, ffound: String, fknown: String) { let _ = vdiag_tower::Error::UnknownFamily { model: fmodel, found: ffound, known: fknown }; }
fn type_error_4(f0: String) { let _ = vdiag_tower::Error::Config { 0: f0 }; }
fn type_error_5(f0: String) { let _ = vdiag_tower::Error::Unsupported { 0: f0 }; }
fn type_error_6(fname: String, fknown: String) { let _ = vdiag_tower::Error::UnknownEngine { name: fname, known: fknown }; }
fn type_error_7(fname: String, freason: String) { let _ = vdiag_tower::Error::Profile { name: fname, reason: freason }; }
fn type_error_8(fengine: String, freason: String) { let _ = vdiag_tower::Error::Refused { engine: fengine, reason: freason }; }
fn type_error_9(f0: vdiag_tower::Compute) { let _ = vdiag_tower::Error::NoF16Accumulator { 0: f0 }; }
fn type_error_10(f0: Box<dyn std::error::Error + Send + Sync>) { let _ = vdiag_tower::Error::Device { 0: f0 }; }
fn type_error_11(fsize: vdiag_image::Size, fpatch: usize) { let _ = vdiag_tower::Error::TooSmall { size: fsize, patch: fpatch }; }
fn type_error_12(fsize: vdiag_image::Size, fpatches: u64, flimit: u64) { let _ = vdiag_tower::Error::TooManyPatches { size: fsize, patches: fpatches, limit: flimit }; }
fn type_error_13(fmodel: String, fname: String, fknown: String) { let _ = vdiag_tower::Error::UnknownGemm { model: fmodel, name: fname, known: fknown }; }
fn type_error_14() { fn has<T: From<vdiag_checkpoint::Error> + From<vdiag_image::Error> + Send + Sync + std::error::Error + std::fmt::Debug + std::fmt::Display>() {} has::<vdiag_tower::Error>(); }
fn type_model_1(a0: &str, a1: &vdiag_checkpoint::Hub) { let _: Result<vdiag_tower::Model, vdiag_tower::Error> = vdiag_tower::Model::find(a0, a1); }
fn type_model_2(a0: &vdiag_tower::Model) { let _: vdiag_record::Model = vdiag_tower::Model::identity(a0); }
fn type_model_3(a0: &vdiag_tower::Model) { let _: &vdiag_checkpoint::Checkpoint = vdiag_tower::Model::checkpoint(a0); }
fn type_model_4(a0: &vdiag_tower::Model) { let _: vdiag_tower::Engine = vdiag_tower::Model::usual_engine(a0); }
fn type_model_5(a0: &vdiag_tower::Model, a1: &vdiag_tower::Options, a2: Option<vdiag_tower::Architecture>) { let _: vdiag_record::Engine = vdiag_tower::Model::engine(a0, a1, a2); }
fn type_model_6(a0: &vdiag_tower::Model, a1: &vdiag_tower::Options) { let _: Vec<String> = vdiag_tower::Model::warnings(a0, a1); }
fn type_model_7(a0: &vdiag_tower::Model, a1: &vdiag_image::ImageFile, a2: &vdiag_tower::Options) { let _: Result<vdiag_image::RgbImage, vdiag_tower::Error> = vdiag_tower::Model::decode(a0, a1, a2); }
fn type_model_8(a0: &vdiag_tower::Model, a1: vdiag_image::Size, a2: &vdiag_tower::Options) { let _: Result<vdiag_record::Image, vdiag_tower::Error> = vdiag_tower::Model::sizes(a0, a1, a2); }
fn type_model_9(a0: &vdiag_tower::Model, a1: vdiag_image::Size) { let _: Result<(), vdiag_tower::Error> = vdiag_tower::Model::check_size(a0, a1); }
fn type_model_10(a0: vdiag_tower::Model, a1: &mut dyn FnMut(u64, u64)) { let _: Result<vdiag_tower::Tower, vdiag_tower::Error> = vdiag_tower::Model::load(a0, a1); }
fn type_model_11() { fn has<T: Send + Sync>() {} has::<vdiag_tower::Model>(); }
fn type_options_1(it: vdiag_tower::Options) { let _: Vec<vdiag_tower::Compute> = it.lanes; }
fn type_options_2(it: vdiag_tower::Options) { let _: f32 = it.margin; }
fn type_options_3(it: vdiag_tower::Options) { let _: Vec<vdiag_record::Scale> = it.scales; }
fn type_options_4(it: vdiag_tower::Options) { let _: std::collections::BTreeSet<String> = it.widened; }
fn type_options_5(it: vdiag_tower::Options) { let _: Option<vdiag_tower::Engine> = it.engine; }
fn type_options_6(it: vdiag_tower::Options) { let _: Option<std::num::NonZeroU64> = it.max_pixels; }
fn type_options_7(it: vdiag_tower::Options) { let _: bool = it.single_tile; }
fn type_options_8(a0: &str) { let _: Result<f32, &'static str> = vdiag_tower::Options::parse_margin(a0); }
fn type_options_9() { fn has<T: Clone + Default + Send + Sync + std::fmt::Debug>() {} has::<vdiag_tower::Options>(); }
fn type_run_1<B: vdiag_tower::Backend>(it: vdiag_tower::Run<B>) { let _: vdiag_record::Image = it.image; }
fn type_run_2<B: vdiag_tower::Backend>(it: vdiag_tower::Run<B>) { let _: Vec<(vdiag_tower::Compute, B::Tensor)> = it.outputs; }
fn type_tower_1(a0: &vdiag_tower::Tower) { let _: &vdiag_record::Model = vdiag_tower::Tower::identity(a0); }
fn type_tower_2(a0: &vdiag_tower::Tower) { let _: &vdiag_tower::Model = vdiag_tower::Tower::model(a0); }
fn type_tower_3(a0: &vdiag_tower::Tower) { let _: &dyn Iterator<Item = (&str, Vec<&str>)> = &vdiag_tower::Tower::gemms(a0); }
fn type_tower_4(a0: &vdiag_tower::Tower, a1: &impl vdiag_tower::Backend, a2: &vdiag_tower::Options) { let _: Result<(), vdiag_tower::Error> = vdiag_tower::Tower::check_options(a0, a1, a2); }
fn type_tower_5(a0: &vdiag_tower::Tower, a1: &impl vdiag_tower::Backend, a2: vdiag_image::Size, a3: &vdiag_tower::Options) { let _: Result<f64, vdiag_tower::Error> = vdiag_tower::Tower::work(a0, a1, a2, a3); }
fn type_tower_6<B: vdiag_tower::Backend>(a0: &vdiag_tower::Tower, a1: &B, a2: &vdiag_image::RgbImage, a3: &vdiag_tower::Options, a4: &mut dyn FnMut(f64)) { let _: Result<vdiag_tower::Run<B>, vdiag_tower::Error> = vdiag_tower::Tower::run(a0, a1, a2, a3, a4); }
fn type_tower_7<B: vdiag_tower::Backend>(a0: &vdiag_tower::Tower, a1: Option<&mut vdiag_tower::Trail<B>>, a2: &B, a3: &vdiag_image::RgbImage, a4: &vdiag_tower::Options, a5: &mut dyn FnMut(f64)) { let _: Result<vdiag_tower::Run<B>, vdiag_tower::Error> = vdiag_tower::Tower::run_along(a0, a1, a2, a3, a4, a5); }
fn type_tower_8() { fn has<T: Send + Sync>() {} has::<vdiag_tower::Tower>(); }
fn type_trail_1<B: vdiag_tower::Backend>() { fn has<T: Default>() {} has::<vdiag_tower::Trail<B>>(); }
}
