//! Decoding and resizing against Pillow and Go.

use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_image::{Filter, ImageFile, Size, resize};

use crate::support::{fixture, oracle, read_json, text};

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn assert_equal_to_pillow(folder: &Path) {
    let cases = read_json(folder.join("cases.json"));
    let cases = cases.as_array().unwrap();
    let mut failures = Vec::new();
    for case in cases {
        let mut image = match ImageFile::read(&folder.join(case["file"].as_str().unwrap())).unwrap().decode() {
            Ok(image) => image,
            Err(error) => {
                failures.push(format!("{}: {error}", case["file"]));
                continue;
            }
        };
        if let Some(number) = case["resample"].as_u64() {
            let [width, height] = serde_json::from_value(case["size"].clone()).unwrap();
            image = resize(&image, Size::new(width, height), Filter::from_pillow(number as usize).unwrap());
        }
        if case["sha256"] != sha256(image.as_raw()) || case["size"] != json!(image.dimensions()) {
            failures.push(case.to_string());
        }
    }
    assert!(cases.len() > 90 && failures.is_empty(), "of {} cases these differ:\n{}", cases.len(), failures.join("\n"));
}

#[test]
fn every_format_and_filter_equals_pillow_bit_for_bit() {
    assert_equal_to_pillow(&fixture("pillow"));
}

#[test]
#[ignore = "needs Python with Pillow and transformers"]
fn slow_large_images_and_many_sizes_equal_pillow_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    oracle("pillow_cases.py", &[text(folder.path()), "--photo", "--resizes", "25"]);
    assert_equal_to_pillow(folder.path());
}

#[test]
fn ollamas_filter_equals_go_bit_for_bit() {
    let image = ImageFile::read(&fixture("pillow/rgb.png")).unwrap().decode().unwrap();
    let cases = std::fs::read_to_string(fixture("go-bilinear.txt")).unwrap();
    assert_eq!(cases.lines().count(), 7);
    for (size, hash) in cases.lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(sha256(resize(&image, size.parse().unwrap(), Filter::GoBilinear).as_raw()), hash, "{size}");
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_or_still_whole() {
    let folder = tempfile::tempdir().unwrap();
    let cut = folder.path().join("cut");
    for name in [
        "rgb.png",
        "420.jpg",
        "progressive.jpg",
        "lossless.webp",
        "lossy.webp",
        "palette.gif",
        "rgb.bmp",
        "rgb.tiff",
        "tiled.tiff",
    ] {
        let path = fixture("pillow").join(name);
        let (bytes, whole) = (std::fs::read(&path).unwrap(), ImageFile::read(&path).unwrap().decode().unwrap());
        for length in 0..bytes.len() {
            std::fs::write(&cut, &bytes[..length]).unwrap();
            if let Ok(image) = ImageFile::read(&cut).and_then(|file| file.decode()) {
                assert!(image == whole, "{name} cut to {length} of {} bytes gave other pixels", bytes.len());
            }
        }
    }
}

#[test]
fn a_tiff_file_with_any_byte_of_its_directory_changed_gives_pixels_or_an_error() {
    for name in ["tiled.tiff", "tiled-planar.tiff", "planar.tiff", "tiled-palette.tiff"] {
        let bytes = std::fs::read(fixture("pillow").join(name)).unwrap();
        let changed = |(at, value): (usize, u8)| [&bytes[..at], &[value], &bytes[at + 1..]].concat();
        let changes = (bytes.len() - 200..bytes.len()).flat_map(|at| [0, 1, 3, 17].map(|value| (at, value)));
        let refused =
            changes.map(changed).filter(|bytes| ImageFile::from_bytes(bytes.clone()).unwrap().decode().is_err());
        assert!(refused.count() > 100, "{name}");
    }
}
