//! `vdiag pattern`

use vdiag_image::{ImageFile, RgbImage};

use crate::support::Sandbox;

fn draw(sandbox: &Sandbox, line: &str) -> RgbImage {
    sandbox.run(&format!("pattern {line} -o drawn.png")).exits(0);
    ImageFile::read(&sandbox.path("drawn.png")).unwrap().decode().unwrap()
}

#[test]
fn the_known_trigger_is_drawn_exactly() {
    let sandbox = Sandbox::new();
    for (flags, right, down) in [("", 0, 0), ("--offset 37,35", 37, 35), ("--offset -56,0", 56, 0)] {
        let checks = draw(&sandbox, &format!("checker --cell 56 --size 1350x1800 {flags}"));
        let level = |x: u32, y: u32| if ((x + right) / 56 + (y + down) / 56) % 2 == 1 { 255 } else { 0 };
        assert!(checks == RgbImage::from_fn(1350, 1800, |x, y| [level(x, y); 3].into()), "{flags}");
    }
}

#[test]
fn each_kind_follows_its_options() {
    let sandbox = Sandbox::new();
    let column = |image: RgbImage| (0..4).map(|y| image[(0, y)][0]).collect::<Vec<_>>();
    assert_eq!(column(draw(&sandbox, "stripes --cell 2 --size 1x4 --direction horizontal")), [0, 0, 255, 255]);
    assert_eq!(column(draw(&sandbox, "rings --cell 1 --size 1x4")), [0, 255, 0, 255]);
    let noise = |seed: u32| draw(&sandbox, &format!("noise --size 31x7 --seed {seed}"));
    assert!(noise(1) == noise(1) && noise(1) != noise(2));
}

#[test]
fn an_image_is_enlarged_or_tiled() {
    let sandbox = Sandbox::new();
    let source = draw(&sandbox, "enlarge a.png --factor 1");
    for (line, size) in [
        ("enlarge a.png", (74, 46)),
        ("enlarge a.png --size 50x90", (50, 90)),
        ("tile a.png --grid 2x2 --size 60x60", (60, 60)),
    ] {
        assert_eq!(draw(&sandbox, line).dimensions(), size, "{line}");
    }
    for (line, (width, height)) in
        [("tile a.png", (74, 46)), ("tile a.png --grid 3x1", (111, 23)), ("tile a.png --size 80x30", (80, 30))]
    {
        assert!(draw(&sandbox, line) == RgbImage::from_fn(width, height, |x, y| source[(x % 37, y % 23)]), "{line}");
    }
}

#[test]
fn bad_patterns_write_nothing() {
    let sandbox = Sandbox::new();
    let source = sandbox.read("a.png");
    for (line, words) in [
        ("checker --cell 0 -o x.png", "--cell"),
        ("checker --size 10x0 -o x.png", "is not a size"),
        ("checker --size 99999x99999 -o x.png", "too large"),
        ("enlarge a.png --factor 1e12 -o x.png", "too large"),
        ("tile a.png --grid 4000000000x1 -o x.png", "too large"),
        ("tile absent.png -o x.png", "no such file"),
        ("checker --size 9", "-o"),
        ("checker --size 9 -o x.doc", "end its name in .png"),
        ("checker --size 9 -o absent/x.png", "cannot be written"),
        ("enlarge a.png -o ./a.png", "overwrite the source"),
    ] {
        sandbox.run(&format!("pattern {line}")).fails(2, words);
    }
    assert!(!sandbox.path("x.png").exists() && sandbox.read("a.png") == source);
}
