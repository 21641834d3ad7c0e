//! The pages of PDF and TIFF files, wherever an image is taken.

use std::process::Command;

use serde_json::{Value, json};
use vdiag_image::{Document, ImageFile, Resolution, RgbImage};

use crate::support::pdf::{Page, in_colours, pdf_in, pdf_with, stream};
use crate::support::server::{Scripted, patterns};
use crate::support::{Ran, Sandbox, fixture, native, oracle, text};

fn with_documents() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("c/book.pdf", in_colours(&["1 0 0", "0 0 1", "0 1 0"]));
    sandbox.write("c/fax.tiff", std::fs::read(fixture("three-pages.tiff")).unwrap());
    sandbox.write("c/notes.txt", "See the header %PDF-1.7 of each file.");
    sandbox
}

fn field(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn pixels(sandbox: &Sandbox, file: &str, page: usize, dpi: f32) -> RgbImage {
    Document::read(&sandbox.path(file)).unwrap().page(page, Resolution::Dpi(dpi)).unwrap().decode().unwrap()
}

#[test]
fn a_file_a_page_or_a_folder_stands_for_its_pages() {
    let sandbox = with_documents();
    let ran = sandbox.run("activations c/book.pdf c/fax.tiff#2 -m qwen --dpi 144 --json").exits(0);
    assert_eq!(ran.stderr.matches("Another renderer").count(), 1);
    let result = ran.json();
    assert_eq!(
        field(&result["images"], "path"),
        json!(["c/book.pdf#1", "c/book.pdf#2", "c/book.pdf#3", "c/fax.tiff#2"])
    );
    assert_eq!(field(&result["images"], "dpi"), json!([144.0, 144.0, 144.0, null]));
    assert!(
        result["images"][0]["size"] == json!([72, 96]) && result["command"].to_string().contains("\"--dpi\",\"144\"")
    );

    let images = sandbox.run("tokens c -m qwen --longest-side 200 --json").exits(0).json()["images"].take();
    assert!(images[2]["size"] == json!([150, 200]) && images[5]["path"] == native("c/fax.tiff#3"), "{images:#}");
    sandbox.write("named#2", sandbox.read("a.png"));
    sandbox.run("tokens named#2 -m qwen").exits(0);
    sandbox.write("film.gif", std::fs::read(fixture("pillow/animated.gif")).unwrap());
    assert!(sandbox.run("tokens film.gif -m qwen").exits(0).stderr.contains("film.gif is an animation"));
    assert!(
        sandbox.run("pattern tile c/book.pdf -o t.png").exits(0).stderr.contains("has 3 pages, and only the first")
    );
}

#[test]
fn a_server_gets_each_page() {
    let sandbox = with_documents();
    let server = Scripted::start(&sandbox, "blue=true");
    let result =
        sandbox.run(&format!("probe c/book.pdf --good c/book.pdf#1 --json --url {}", server.address)).exits(1).json();
    assert!(patterns(&result) == ["HHH", "HXH", "HHH"] && result["cells"][1]["axes"]["suspect"] == "c/book.pdf#2");
    let matrix = format!(
        "server.url = '{}'\nimages.suspect = [{{ file = 'book.pdf#2', dpi = 300 }}, 'fax.tiff']",
        server.address
    );
    sandbox.write("c/m.toml", matrix);
    let result = sandbox.run("matrix c/m.toml --json").exits(1).json();
    assert_eq!(
        field(&field(&result["cells"], "axes"), "suspect"),
        json!(["book.pdf#2", "fax.tiff#1", "fax.tiff#2", "fax.tiff#3"])
    );
}

#[test]
fn a_scan_has_a_row_for_each_page_and_resumes_inside_a_file() {
    let sandbox = with_documents();
    let whole = sandbox.run("scan c -m qwen --resume out --json").exits(0).json();
    assert_eq!(
        whole["counts"],
        json!({"safe": 6, "marginal": 0, "overflows": 0, "not_measured": 0, "passed_over": 1, "rendered": 3})
    );
    assert!(whole["worst"][0]["preview"].is_string());

    let journal = String::from_utf8(sandbox.read("out/images.jsonl")).unwrap();
    sandbox.write("out/images.jsonl", journal.split_inclusive('\n').take(3).collect::<String>());
    sandbox.run("scan c -m qwen --resume out").exits(0).says("vdiag rendered 3 pages");
    assert_eq!(sandbox.read("out/images.jsonl"), journal.as_bytes());
    sandbox.run("scan c -m qwen --resume out --dpi 72").fails(2, "other settings");

    sandbox.write("c/book.pdf", in_colours(&["0 1 1"]));
    let result = sandbox.run("scan c -m qwen --resume out --json").exits(0).json();
    assert!(result["counts"]["safe"] == 4 && result["worst"].to_string().contains("\"book.pdf#1\""));
    assert_eq!(sandbox.run("scan c/fax.tiff -m qwen --json").exits(0).json()["counts"]["safe"], 3);
    sandbox.run("scan c/fax.tiff#2 -m qwen").fails(2, "a scan takes whole files");
}

#[test]
fn a_damaged_pdf_is_never_a_blank_page() {
    let sandbox = with_documents();
    let book = sandbox.read("c/book.pdf");
    let changed = |old: &str, new: &str| String::from_utf8_lossy(&book).replacen(old, new, 1).into_bytes();
    let image = "/Subtype /Image /Width 9 /Height 9 /BitsPerComponent 8 /ColorSpace /DeviceRGB /Filter /DCTDecode";
    for (bytes, words) in [
        (book[..book.len() / 2].into(), "its end is missing"),
        (b"%PDF-1.7\n%%EOF".into(), "its pages cannot be found"),
        (changed("7 0 R 9", "77 0 R 9"), "2 of its 3 pages"),
        (changed("/Contents 8 0", "/Contents 88 0"), "bad.pdf#2: this PDF file is truncated or damaged (the content"),
        (
            pdf_with(&[Page(99, 99, "99 0 0 99 0 0 cm /Im Do".into())], stream(image, b"no JPEG")),
            "an image on this page",
        ),
    ] {
        sandbox.write("bad.pdf", bytes);
        sandbox.run("tokens bad.pdf -m qwen").fails(2, words);
    }
    for (page, words) in [("0", "no page 0"), ("4", "the pages are 1 to 3"), ("last", "by its number")] {
        sandbox.run(&format!("tokens c/book.pdf#{page} -m qwen")).fails(2, words);
    }
    sandbox.write("c/bad.pdf", changed("/Contents 8 0", "/Contents 88 0"));
    let result = sandbox.run("scan c -m qwen --json").exits(125).json();
    assert!(result["counts"]["safe"] == 8 && field(&result["unreadable"], "path") == json!(["bad.pdf#2"]));
}

#[test]
#[cfg(target_os = "linux")]
fn past_a_limit_a_document_is_refused_within_a_cap_on_memory() {
    let sandbox = Sandbox::new();
    let drawn = [Page(99, 99, "99 0 0 99 0 0 cm /Im Do".into())];
    let image = "/Subtype /Image /Width 60000 /Height 60000 /BitsPerComponent 8 /ColorSpace /DeviceRGB";
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut std::io::Read::take(std::io::repeat(b' '), 700 << 20), &mut packer).unwrap();
    let packed = crate::support::pdf::deflated(&packer.finish().unwrap());
    let bomb = |kind: &str| stream(&format!("{kind} /Filter [/FlateDecode /FlateDecode]"), &packed);
    // Without a table of its objects, a reader looks for them in every object stream.
    let mut without_a_table = pdf_with(&drawn, bomb("/Type /ObjStm /N 1 /First 4"));
    let table = without_a_table.windows(5).rposition(|bytes| bytes == b"\nxref").unwrap();
    without_a_table[table + 1] = b'%';
    let capped =
        |line: &str| Ran::of(sandbox.limited("ulimit -d 600000; ulimit -t 20", line).env("RAYON_NUM_THREADS", "2"));
    for (bytes, words) in [
        (in_colours(&["0 0 0"; 10_001]), "more than 10000 pages"),
        (in_colours(&["0 0 0"; 1001]), "the limit is 1000 pages"),
        (pdf_with(&[Page(14_400, 14_400, String::new())], "null".into()), "the limit is 40000000 pixels"),
        (pdf_with(&drawn, stream(image, b"")), "60000x60000 is over the limit"),
        (pdf_with(&drawn, bomb("/Subtype /Form /BBox [0 0 1 1]")), "unpacks to more than"),
        (without_a_table, "unpacks to more than"),
        (pdf_with(&drawn, stream(&format!("/Filter [{}]", "/FlateDecode ".repeat(9)), b"x")), "more than 8 times"),
    ] {
        sandbox.write("big.pdf", bytes);
        capped("tokens big.pdf -m qwen").fails(2, words);
    }
    sandbox.write("big.pdf", pdf_with(&[Page(3030, 3030, "0 0 m 3030 3030 l S".into())], "null".into()));
    capped("tokens big.pdf -m smol").exits(0).says("6313x6313");
}

#[test]
#[ignore = "needs pdftoppm and qpdf"]
fn pages_look_as_poppler_draws_them_and_a_password_is_named() {
    let sandbox = Sandbox::new();
    let letter = "BT /F 24 Tf 72 700 Td (Invoice 1042: two ferns) Tj ET 0 0 1 rg 72 400 200 100 re f";
    sandbox.write("a.pdf", pdf_with(&[Page(612, 792, letter.into()), Page(595, 842, letter.into())], "null".into()));
    let run = |line: &str| {
        let words: Vec<&str> = line.split(' ').collect();
        Ran::of(Command::new(words[0]).args(&words[1..]).current_dir(sandbox.path(""))).exits(0)
    };
    run("qpdf a.pdf --rotate=90:2 --object-streams=generate --linearize turned.pdf");
    // Its user password is the empty word between the two spaces.
    run("qpdf turned.pdf --encrypt  o 256 -- open.pdf");
    run("qpdf turned.pdf --encrypt u o 256 -- locked.pdf");
    run("pdftoppm -r 100 -png turned.pdf poppler");
    for page in [1, 2] {
        let own = pixels(&sandbox, "open.pdf", page, 100.0);
        let theirs = ImageFile::read(&sandbox.path(&format!("poppler-{page}.png"))).unwrap().decode().unwrap();
        assert_eq!(own.dimensions(), theirs.dimensions());
        let ink = theirs.iter().filter(|&&level| level < 128).count();
        let differing = own.iter().zip(theirs.iter()).filter(|(own, theirs)| own.abs_diff(**theirs) > 128).count();
        assert!(ink > 50_000 && 10 * differing < ink, "{differing} of {ink}");
    }
    sandbox.run("tokens locked.pdf -m qwen").fails(2, "needs a password");
}

#[test]
#[ignore = "needs Python with Pillow"]
fn the_pages_that_pillow_writes_are_read_as_it_reads_them() {
    let sandbox = Sandbox::new();
    oracle("documents.py", &[text(&sandbox.path("a.png")), text(&sandbox.path(""))]);
    for (file, page) in [("reversed-fax.tiff", 1), ("reversed-pages.tiff", 1), ("reversed-pages.tiff", 2)] {
        assert!(pixels(&sandbox, file, page, 72.0) == pixels(&sandbox, "page-2.png", 1, 72.0), "{file}#{page}");
    }
    for page in 1..=5 {
        let expected = ImageFile::read(&sandbox.path(&format!("page-{page}.png"))).unwrap().decode().unwrap();
        for file in ["pages.tiff", "big.tiff"] {
            assert!(pixels(&sandbox, file, page, 72.0) == expected, "{file}#{page}");
        }
        // In a PDF, CMYK goes through a colour profile, and Pillow uses none.
        if page == 5 {
            break;
        }
        let drawn = pixels(&sandbox, "pages.pdf", page, 72.0);
        let error: usize =
            drawn.iter().zip(expected.iter()).map(|(own, theirs)| usize::from(own.abs_diff(*theirs))).sum();
        assert!(drawn.dimensions() == expected.dimensions() && error < 4 * drawn.len(), "page {page}: {error}");
    }
}

/// A page of `text` in a composite font that is named and not embedded. `mode` 3 is invisible.
fn in_a_named_font(encoding: &str, ordering: &str, text: &str, mode: u8) -> Vec<u8> {
    let font = format!(
        "<< /Type /Font /Subtype /Type0 /BaseFont /Nobody-Light /Encoding /{encoding} /DescendantFonts [<< /Type /Font \
         /Subtype /CIDFontType0 /BaseFont /Nobody-Light /CIDSystemInfo << /Registry (Adobe) /Ordering ({ordering}) \
         /Supplement 2 >> >>] >>"
    );
    let codes = String::from_iter(text.encode_utf16().map(|code| format!("{code:04x}")));
    pdf_in(&font, &[Page(200, 40, format!("BT /F 20 Tf {mode} Tr 5 10 Td <{codes}> Tj ET"))], "null".into())
}

fn ink(sandbox: &Sandbox, file: &str) -> usize {
    pixels(sandbox, file, 1, 72.0).pixels().filter(|pixel| pixel[0] < 128).count()
}

#[test]
fn a_page_that_would_lack_its_text_is_not_measured() {
    let sandbox = Sandbox::new();
    // These are numbers of glyphs, which mean nothing in any other font.
    sandbox.write("c/lost.pdf", in_a_named_font("Identity-H", "Identity", "Invoice", 0));
    sandbox.write("c/over-a-scan.pdf", in_a_named_font("Identity-H", "Identity", "Invoice", 3));
    sandbox.write("c/western.pdf", in_a_named_font("UniGB-UCS2-H", "GB1", "Invoice 17", 0));
    sandbox.write(
        "c/plain.pdf",
        pdf_with(&[Page(200, 40, "BT /F 20 Tf 5 10 Td (Invoice 17) Tj ET".into())], "null".into()),
    );
    let result = sandbox.run("scan c -m qwen --json").exits(125).json();
    assert!(result["counts"]["safe"] == 3 && result["counts"]["not_measured"] == 1, "{result:#}");
    sandbox.run("activations c/lost.pdf -m qwen").fails(2, "7 of its 7 characters need the font Nobody-Light");
    assert!(ink(&sandbox, "c/western.pdf") > 100);

    // Chinese in GBK under a Western font, and Russian with no widths.
    for font in [
        "/#CB#CE#CC#E5 /Encoding /WinAnsiEncoding",
        "/Helvetica /Encoding << /Differences [183 /afii10018 162 /afii10024] >>",
    ] {
        let (font, text) =
            (format!("<< /Type /Font /Subtype /TrueType /BaseFont {font} >>"), "BT /F 20 Tf <b7a2b7a2> Tj ET");
        sandbox.write("odd.pdf", pdf_in(&font, &[Page(200, 40, text.into())], "null".into()));
        sandbox.run("tokens odd.pdf -m qwen").fails(2, "the text of this page cannot be drawn");
    }
}

#[test]
#[ignore = "needs a font with Cyrillic letters, such as DejaVu"]
fn the_systems_fonts_draw_what_the_renderers_own_lack() {
    let sandbox = Sandbox::new();
    sandbox.write("composite.pdf", in_a_named_font("UniGB-UCS2-H", "GB1", "Счет фактура", 0));
    let font = "<< /Type /Font /Subtype /TrueType /BaseFont /ArialMT /FirstChar 65 /LastChar 67 /Widths [700 900 700] /Encoding << /Differences [65 /afii10018 /afii10024 /afii10049] >> >>";
    sandbox.write(
        "simple.pdf",
        pdf_in(font, &[Page(200, 40, "BT /F 20 Tf 5 10 Td (ABCABC) Tj ET".into())], "null".into()),
    );
    ["composite.pdf", "simple.pdf"].iter().for_each(|file| assert!(ink(&sandbox, file) > 200, "{file}"));
}
