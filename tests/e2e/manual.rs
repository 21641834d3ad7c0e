//! The manual's matrices are valid, and its links lead somewhere. The binary's own tests parse its commands.

use std::path::PathBuf;

use crate::support::{Sandbox, root, text};

fn pages() -> Vec<(PathBuf, String)> {
    let paths = walkdir::WalkDir::new(root().join("docs")).into_iter().map(|file| file.unwrap().into_path());
    let paths = paths.chain(["README.md", "CHANGELOG.md"].map(|page| root().join(page)));
    paths
        .filter(|path| text(path).ends_with(".md"))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_matrix_is_valid() {
    let (sandbox, mut count) = (Sandbox::new(), 0);
    for (_, page) in pages() {
        for matrix in blocks(&page, "toml").filter(|block| block.contains("[server]")) {
            sandbox.write("m.toml", matrix);
            sandbox.run("matrix m.toml --dry-run").exits(0).says("Cell 1");
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn the_manual_can_be_read_in_one_sitting() {
    let guides = Vec::from_iter(pages().into_iter().filter(|(path, _)| path.parent().unwrap().ends_with("docs")));
    let words: usize = guides.iter().map(|(_, page)| page.split_whitespace().count()).sum();
    assert!((1..=12).contains(&guides.len()) && words <= 12_000, "{} pages, {words} words", guides.len());
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, page) in pages() {
        for link in
            page.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_part = |page: String| {
                page.lines().any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == part)
            };
            assert!(
                target.exists() && (part.is_empty() || std::fs::read_to_string(&target).is_ok_and(has_part)),
                "{path:?}: {link}"
            );
        }
    }
}
