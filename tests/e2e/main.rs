//! End-to-end tests: the real binary, on files and servers that the tests set up.

mod backends;
mod bad_input;
mod bisect;
#[cfg(target_os = "linux")]
mod browser;
mod checks;
mod classify;
mod compare;
mod compare_others;
#[cfg(target_os = "linux")]
mod cuda;
mod desktop;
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
mod going_on;
#[cfg(target_os = "linux")]
mod gpu_trace;
mod guard;
mod guard_judging;
mod hub;
mod hunt;
mod joined;
mod known_answers;
mod lanes;
mod left_working;
#[cfg(target_os = "linux")]
mod limits;
mod manual;
mod matrix;
mod matrix_file;
mod newer_servers;
mod ollama_store;
mod on_any_system;
mod overflow;
mod pattern;
mod pixels;
mod probe;
mod published;
#[cfg(target_os = "linux")]
mod python_scripts;
#[cfg(target_os = "linux")]
mod real_answers;
#[cfg(target_os = "linux")]
mod real_checks;
#[cfg(target_os = "linux")]
mod real_compare;
#[cfg(target_os = "linux")]
mod real_diagnose;
#[cfg(target_os = "linux")]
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
#[cfg(target_os = "linux")]
mod real_servers;
#[cfg(target_os = "linux")]
mod real_trace;
#[cfg(windows)]
mod real_windows;
#[cfg(target_os = "linux")]
mod real_wrong_files;
#[cfg(target_os = "linux")]
mod real_wrong_kernels;
mod redact;
mod released;
mod repair;
mod repair_from;
mod replay;
mod replies;
mod report;
mod rescale;
mod resume;
mod scan;
mod schema;
mod server_scan;
mod session;
#[cfg(unix)]
mod stranger;
mod support;
mod text;
mod tokens;
mod towers;
#[cfg(target_os = "linux")]
mod trace;
mod weights;
