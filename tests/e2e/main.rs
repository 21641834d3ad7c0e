//! End-to-end tests: the real binary, on files and servers that the tests set up.

mod backends;
mod bad_input;
#[cfg(unix)]
mod bisect;
#[cfg(target_os = "linux")]
mod browser;
mod checks;
mod classify;
#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod compare_others;
#[cfg(target_os = "linux")]
mod cuda;
#[cfg(target_os = "linux")]
mod diagnose;
mod doctor;
mod documents;
mod engines;
#[cfg(target_os = "linux")]
mod faults;
mod for_server;
mod fuzz;
mod gate;
mod gguf;
#[cfg(target_os = "linux")]
mod going_on;
#[cfg(target_os = "linux")]
mod gpu_trace;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod guard_judging;
mod hub;
mod hunt;
mod joined;
#[cfg(target_os = "linux")]
mod known_answers;
mod lanes;
#[cfg(target_os = "linux")]
mod left_working;
#[cfg(target_os = "linux")]
mod limits;
mod manual;
#[cfg(unix)]
mod matrix;
mod matrix_file;
mod newer_servers;
mod ollama_store;
mod overflow;
mod pattern;
mod pixels;
mod probe;
mod published;
#[cfg(target_os = "linux")]
mod python_scripts;
#[cfg(target_os = "linux")]
mod real_answers;
mod real_checks;
#[cfg(target_os = "linux")]
mod real_compare;
#[cfg(target_os = "linux")]
mod real_diagnose;
mod real_engines;
#[cfg(target_os = "linux")]
mod real_fixes;
#[cfg(target_os = "linux")]
mod real_for_server;
#[cfg(target_os = "linux")]
mod real_guard;
#[cfg(target_os = "linux")]
mod real_healing;
#[cfg(target_os = "linux")]
mod real_kernels;
#[cfg(unix)]
mod real_ollama;
#[cfg(target_os = "linux")]
mod real_python;
#[cfg(target_os = "linux")]
mod real_requests;
mod real_servers;
#[cfg(target_os = "linux")]
mod real_trace;
#[cfg(target_os = "linux")]
mod real_wrong_files;
#[cfg(target_os = "linux")]
mod real_wrong_kernels;
#[cfg(target_os = "linux")]
mod redact;
#[cfg(unix)]
mod released;
mod repair;
#[cfg(target_os = "linux")]
mod repair_from;
mod replay;
mod replies;
mod report;
mod rescale;
#[cfg(unix)]
mod resume;
mod scan;
mod schema;
#[cfg(unix)]
mod server_scan;
mod session;
#[cfg(unix)]
mod stranger;
mod support;
#[cfg(target_os = "linux")]
mod text;
mod tokens;
mod towers;
#[cfg(target_os = "linux")]
mod trace;
mod weights;
