//! Small PDF files.

use std::io::Write;

/// A page of so many points, with its drawing operators. `/Im` is the stream `extra`, and `/F` is Helvetica.
pub struct Page(pub u32, pub u32, pub String);

pub fn stream(entries: &str, content: &[u8]) -> Vec<u8> {
    [format!("<< {entries} /Length {} >>\nstream\n", content.len()).as_bytes(), content, b"\nendstream"].concat()
}

pub fn deflated(content: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(content).unwrap();
    packer.finish().unwrap()
}

pub fn pdf_with(pages: &[Page], extra: Vec<u8>) -> Vec<u8> {
    pdf_in("<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>", pages, extra)
}

/// With another `font` as `/F`.
pub fn pdf_in(font: &str, pages: &[Page], extra: Vec<u8>) -> Vec<u8> {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 5 + 2 * page)).collect();
    let mut objects: Vec<Vec<u8>> = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".into(),
        format!("<< /Type /Pages /Count {} /Kids [{kids}] >>", pages.len()).into(),
        font.into(),
        extra,
    ];
    for Page(width, height, content) in pages {
        let resources = "/Resources << /Font << /F 3 0 R >> /XObject << /Im 4 0 R >> >>";
        let contents = objects.len() + 2;
        objects.push(
            format!(
                "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {width} {height}] {resources} /Contents {contents} 0 R >>"
            )
            .into(),
        );
        objects.push(stream("", content.as_bytes()));
    }
    let mut file = b"%PDF-1.7\n".to_vec();
    let mut table = format!("xref\n0 {}\n0000000000 65535 f \n", objects.len() + 1);
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
    }
    let trailer = format!("trailer\n<< /Size {} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", objects.len() + 1, file.len());
    [file, table.into(), trailer.into()].concat()
}

/// A page of 36 x 48 points in each colour, such as `0 0 1` for blue.
pub fn in_colours(colours: &[&str]) -> Vec<u8> {
    let pages: Vec<Page> = colours.iter().map(|colour| Page(36, 48, format!("{colour} rg 0 0 36 48 re f"))).collect();
    pdf_with(&pages, "null".into())
}
