//! Whole files, healthy and damaged.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::*;
use crate::Stored;
use crate::samples::{Random, healthy};

/// A name, ggml's number for the type, the count of values, and their bytes.
type Sample = (String, u32, usize, Vec<u8>);

const UP: &str = "blk.10.ffn_up.weight";
/// In F16 a tensor of this size takes several pieces.
const VALUES: usize = 3 << 18;

fn gguf(tensors: &[Sample], parts: u16) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let mut file = [&b"GGUF\x03\0\0\0"[..], &(tensors.len() as u64).to_le_bytes(), &1u64.to_le_bytes()].concat();
    file.extend([&text("split.count")[..], &2u32.to_le_bytes(), &parts.to_le_bytes()].concat());
    let mut data = Vec::new();
    for (name, number, values, bytes) in tensors {
        data.resize(data.len().next_multiple_of(32), 0);
        let [values, offset] = [*values, data.len()].map(|count| (count as u64).to_le_bytes());
        file.extend([&text(name)[..], &1u32.to_le_bytes(), &values, &number.to_le_bytes(), &offset].concat());
        data.extend(bytes);
    }
    file.resize(file.len().next_multiple_of(32), 0);
    [file, data].concat()
}

fn floats(name: &str, values: &[f32]) -> Sample {
    (name.into(), 0, values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

/// The middle of the file lies in the tensor `UP`.
fn model(stored: Stored, number: u32) -> Vec<u8> {
    let matrix = |name: &str| (name.into(), number, VALUES, healthy(stored, VALUES, &mut Random(5)));
    gguf(&[matrix("token_embd.weight"), floats("norm.weight", &[1.0; 7]), matrix(UP), matrix("output.weight")], 1)
}

fn overwritten(mut file: Vec<u8>) -> Vec<u8> {
    let middle = file.len() / 2;
    file[middle..][..4096].copy_from_slice(&Random(6).bytes(4096));
    file
}

/// One tensor, `w`, of four bytes.
fn safetensors(dtype: &str, values: usize, bytes: [u8; 4]) -> Vec<u8> {
    let json = json!({"w": {"dtype": dtype, "shape": [values], "data_offsets": [0, 4]}}).to_string();
    [&(json.len() as u64).to_le_bytes()[..], json.as_bytes(), &bytes].concat()
}

fn blob_name(bytes: &[u8]) -> String {
    format!("blobs/sha256-{}", hex::encode(Sha256::digest(bytes)))
}

struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn memory(&self, least_age: Duration) -> Memory {
        Memory { folder: self.0.path().join("cache"), least_age }
    }

    fn check(&self, name: &str) -> Result<Vec<FileCheck>, Error> {
        let files = files_of(self.0.path().join(name).to_str().unwrap())?;
        files.iter().map(|path| check_file(path, &self.memory(Duration::MAX), &|| false)).collect()
    }

    fn one(&self, name: &str, bytes: &[u8]) -> Result<FileCheck, Error> {
        self.write(name, bytes);
        self.check(name).map(|mut checks| checks.remove(0))
    }

    fn damage(&self, name: &str, bytes: &[u8]) -> Vec<Damage> {
        self.one(name, bytes).unwrap().damage
    }
}

fn non_finite(tensor: &str, count: u64) -> Damage {
    Damage::NonFinite { tensor: tensor.into(), count }
}

#[test]
fn random_bytes_in_a_gguf_file_name_their_tensor() {
    use Stored::*;
    let disk = Disk::new();
    for (stored, number) in [(F32, 0), (F16, 1), (Bf16, 30), (Q8_0, 8), (Q4K, 12), (Q6K, 14), (Mxfp4, 39), (Nvfp4, 40)]
    {
        let file = model(stored, number);
        let sound = disk.one("a.gguf", &file).unwrap();
        assert_eq!((sound.bytes, sound.tensors, sound.unchecked_tensors), (file.len() as u64, 4, 0));
        assert_eq!(sound.damage, []);
        match &disk.damage("a.gguf", &overwritten(file))[..] {
            [Damage::NonFinite { tensor, .. }] if !stored.is_quantized() => assert_eq!(tensor, UP),
            [Damage::NonFiniteScales { tensor, .. }] if stored.is_quantized() => assert_eq!(tensor, UP),
            [Damage::HugeValues { tensor, .. }] => assert_eq!(tensor, UP),
            other => panic!("{stored:?}: {other:?}"),
        }
    }
}

#[test]
fn every_piece_of_a_tensor_is_counted_once() {
    let file = gguf(&[floats("a", &vec![f32::NAN; 3_000_001]), floats("empty", &[]), floats("b", &[f32::INFINITY])], 1);
    let expected = [non_finite("a", 3_000_001), non_finite("b", 1)];
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert_eq!(pool.install(|| Disk::new().damage(&blob_name(&file), &file)), expected);
    }
}

#[test]
fn only_the_first_sixteen_are_listed() {
    let tensors = Vec::from_iter((0..20).map(|index| floats(&index.to_string(), &[f32::NAN])));
    let expected = Vec::from_iter((0..16).map(|index| non_finite(&index.to_string(), 1)));
    assert_eq!(Disk::new().damage("a.gguf", &gguf(&tensors, 1)), expected);
}

#[test]
fn integers_and_unknown_types_are_counted_as_unchecked() {
    let disk = Disk::new();
    let odd = |number: u32, values| (number.to_string(), number, values, vec![0xFF; 32]);
    let check = disk.one("a.gguf", &gguf(&[odd(24, 32), odd(26, 8), odd(200, 99), floats("w", &[1.0])], 1)).unwrap();
    assert_eq!((check.tensors, check.unchecked_tensors, check.damage), (4, 3, vec![]));
    for (dtype, values) in [("U8", 4), ("I32", 1), ("U32", 1), ("F8_E4M3FNUZ", 4), ("F4", 8)] {
        let check = disk.one("a.safetensors", &safetensors(dtype, values, [0xFF; 4])).unwrap();
        assert_eq!((check.unchecked_tensors, check.damage), (1, vec![]), "{dtype}");
    }
}

#[test]
fn safetensors_files_are_checked_in_each_floating_type() {
    let disk = Disk::new();
    for (dtype, values) in [("F32", 1), ("F16", 2), ("BF16", 2), ("F8_E4M3", 4), ("F8_E5M2", 4), ("F8_E8M0", 4)] {
        assert_eq!(disk.damage("a.safetensors", &safetensors(dtype, values, [0x3C; 4])), []);
        let damage = disk.damage("no-ending", &safetensors(dtype, values, [0xFF; 4]));
        assert_eq!(damage, [non_finite("w", values as u64)], "{dtype}");
    }
}

#[test]
fn a_file_that_is_cut_at_any_byte_is_called_cut() {
    let disk = Disk::new();
    let small = gguf(&[floats("a", &[1.0; 3]), ("b".into(), 26, 2, vec![0; 8])], 1);
    let other = safetensors("F32", 1, [0; 4]);
    for (name, file) in [("a.gguf", &small), (&blob_name(&small), &small), ("a.safetensors", &other)] {
        for length in 0..file.len() {
            let check = disk.one(name, &file[..length]).unwrap();
            let [Damage::Cut { bytes, needed }] = check.damage[..] else { panic!("{name} at {length}: {check:?}") };
            assert!(bytes == length as u64 && bytes < needed && needed <= file.len() as u64, "{check:?}");
            assert_eq!(check.unchecked_tensors, check.tensors);
        }
    }
}

#[test]
fn no_change_to_a_header_causes_a_panic() {
    let disk = Disk::new();
    let small = gguf(&[floats("a", &[1.0; 3]), ("b".into(), 8, 32, vec![0; 34])], 1);
    for (name, file) in [("a.gguf", small), ("a.safetensors", safetensors("F16", 2, [0; 4]))] {
        for (at, byte) in (0..file.len()).flat_map(|at| [0, 1, b'9', 0xFF].map(|byte| (at, byte))) {
            let mut changed = file.clone();
            changed[at] = byte;
            _ = disk.one(name, &changed);
        }
    }
}

#[test]
fn a_blob_is_held_to_its_digest() {
    let disk = Disk::new();
    let file = model(Stored::F16, 1);
    let name = blob_name(&file);
    assert_eq!(disk.damage(&name, &file), []);
    // The lowest bit of a weight, and the magic.
    for at in [file.len() - 2, 0] {
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert_eq!(disk.damage(&name, &changed), [Damage::WrongDigest]);
    }
    assert_eq!(disk.damage(&name, &[&file[..], &[0]].concat()), [Damage::WrongDigest]);
    let damage = disk.damage(&name, &overwritten(file));
    assert!(matches!(&damage[..], [Damage::WrongDigest, Damage::NonFinite { tensor, .. }] if tensor == UP));
    assert!(matches!(disk.one(&blob_name(b"a template"), b"a template"), Err(Error::Damaged { .. })));
}

#[test]
fn all_parts_of_a_split_model_are_checked() {
    let disk = Disk::new();
    disk.write("m-00001-of-00002.gguf", &gguf(&[floats("a", &[1.0])], 2));
    assert!(matches!(disk.check("m-00001-of-00002.gguf"), Err(Error::Unreadable { .. })));
    disk.write("m-00002-of-00002.gguf", &gguf(&[floats("b", &[f32::NAN])], 2));
    for name in ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf", ""] {
        let damage = Vec::from_iter(disk.check(name).unwrap().into_iter().map(|check| check.damage));
        assert_eq!(damage, [vec![], vec![non_finite("b", 1)]]);
    }
}

#[test]
fn a_folder_is_checked_by_its_index() {
    let disk = Disk::new();
    assert!(matches!(disk.check(""), Err(Error::Lacks { .. })));
    let index = json!({"weight_map": {"v": "a.safetensors", "w": "b.safetensors"}});
    disk.write("model.safetensors.index.json", index.to_string().as_bytes());
    disk.write("a.safetensors", &safetensors("F32", 1, [0; 4]));
    disk.write("unused.safetensors", b"");
    assert!(matches!(disk.check(""), Err(Error::Lacks { .. })));
    let second = disk.write("b.safetensors", &safetensors("F32", 1, [0xFF; 4]));
    let [sound, damaged] = &disk.check("").unwrap()[..] else { panic!("there are two shards") };
    assert_eq!(sound.damage, []);
    assert_eq!((damaged.file.as_ref(), &damaged.damage[..]), (second.as_path(), &[non_finite("w", 1)][..]));
}

#[test]
fn what_is_missing_or_no_model_is_an_error() {
    let disk = Disk::new();
    assert!(matches!(disk.check("missing.gguf"), Err(Error::Unreadable { .. })));
    assert!(matches!(disk.one("notes.txt", b"some words of text"), Err(Error::NotAModel { .. })));
    for name in ["a.gguf", "a.safetensors"] {
        assert!(disk.one(name, b"version https://git-lfs").unwrap_err().to_string().contains("Git LFS"));
    }
    assert!(matches!(disk.one("a.gguf", b"no"), Err(Error::Damaged { .. })));
    let overlapping = gguf(&[("a".into(), 0, 16, vec![0; 32]), floats("b", &[0.0; 8])], 1);
    assert!(disk.one("a.gguf", &overlapping).unwrap_err().to_string().contains("overlap"));
    // A key's name is followed by a string that claims far more than any header has.
    let mut claiming = gguf(&[floats("a", &[1.0])], 1);
    claiming[43..55].copy_from_slice(&[8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0]);
    assert!(matches!(disk.one("a.gguf", &claiming), Err(Error::Damaged { .. })));
}

#[test]
fn a_stopped_check_is_an_error_and_is_not_remembered() {
    let disk = Disk::new();
    let (path, memory) = (disk.write("a.gguf", &model(Stored::F16, 1)), disk.memory(Duration::ZERO));
    for allowed in 0..3 {
        let asked = AtomicUsize::new(0);
        let result = check_file(&path, &memory, &|| asked.fetch_add(1, Ordering::Relaxed) >= allowed);
        assert!(matches!(result, Err(Error::Stopped)));
    }
    assert!(!check_file(&path, &memory, &|| false).unwrap().remembered);
}

#[cfg(unix)]
#[test]
fn a_result_is_remembered_until_the_file_changes() {
    let disk = Disk::new();
    let memory = disk.memory(Duration::from_millis(50));
    let write = |value: f32| {
        let path = disk.write("a.gguf", &gguf(&[floats("w", &[value])], 1));
        std::thread::sleep(2 * memory.least_age);
        path
    };
    let path = write(1.0);
    let check = |memory: &Memory| check_file(&path, memory, &|| false).unwrap();
    let sound = check(&memory);
    assert!(!sound.remembered && !check(&disk.memory(Duration::MAX)).remembered);
    assert_eq!(check(&memory), FileCheck { remembered: true, ..sound });

    write(f32::NAN);
    let damaged = check(&memory);
    assert_eq!((damaged.remembered, &damaged.damage[..]), (false, &[non_finite("w", 1)][..]));
    assert_eq!(check(&memory), FileCheck { remembered: true, ..damaged.clone() });

    memory.folder.read_dir().unwrap().for_each(|entry| fs::write(entry.unwrap().path(), "{").unwrap());
    assert_eq!(check(&memory), damaged);
    let unwritable = Memory { folder: path.join("cache"), least_age: memory.least_age };
    assert_eq!([check(&unwritable), check(&unwritable)], [damaged.clone(), damaged]);
}
