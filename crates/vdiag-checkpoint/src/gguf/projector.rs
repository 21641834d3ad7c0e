//! Which of a repository's GGUF files holds the tower.

use crate::Error;

/// The quantization that `llama-server -hf` takes where none is named.
const USUAL_TAG: &str = "Q4_K_M";

pub(crate) struct Choice {
    pub(crate) file: String,
    /// Whether another file could be meant.
    pub(crate) is_assumed: bool,
}

fn is_projector(file: &str) -> bool {
    file.to_lowercase().contains("mmproj")
}

/// The last word of a file's name, such as `Q8_0` or `F16`.
fn tag_of(file: &str) -> String {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let is_a_part_number = |word: &&str| *word == "of" || (word.len() == 5 && word.parse::<u32>().is_ok());
    stem.rsplit(['-', '.', '/']).find(|word| !is_a_part_number(word)).unwrap_or_default().to_uppercase()
}

fn bits_of(tag: &str) -> u32 {
    tag.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap_or(0)
}

/// `wanted` is a file, or the quantization of the text model. As llama.cpp does, a text model gets the projector with
/// the same tag, or else with the nearest number of bits.
pub(crate) fn choose_projector(model: &str, files: &[String], wanted: Option<&str>) -> Result<Choice, Error> {
    let mut files: Vec<&String> = files.iter().filter(|file| file.to_lowercase().ends_with(".gguf")).collect();
    files.sort();
    let missing = |reason: String| {
        let present = files.iter().take(20).map(|&file| file.clone()).collect();
        Error::NoSuchFile { model: model.into(), reason, present }
    };
    let projectors: Vec<&String> = files.iter().copied().filter(|file| is_projector(file)).collect();
    let named = files.iter().find(|file| wanted.is_some_and(|wanted| file.eq_ignore_ascii_case(wanted)));
    let tag = match (named, wanted) {
        (Some(&file), _) if is_projector(file) || projectors.is_empty() => {
            return Ok(Choice { file: file.clone(), is_assumed: false });
        }
        (Some(file), _) => tag_of(file),
        (None, Some(wanted)) if wanted.to_lowercase().ends_with(".gguf") || bits_of(wanted) == 0 => {
            return Err(missing(format!("has no file {wanted}")));
        }
        (None, wanted) => wanted.unwrap_or(USUAL_TAG).to_uppercase(),
    };
    let distance = |file: &&&String| (tag_of(file) != tag, bits_of(&tag_of(file)).abs_diff(bits_of(&tag)));
    let Some(&file) = projectors.iter().min_by_key(distance) else {
        return Err(missing(
            "has no projector file (mmproj); if another file holds the tower, name it after a colon".into(),
        ));
    };
    Ok(Choice { file: file.clone(), is_assumed: projectors.len() > 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_model_gets_the_projector_that_llama_cpp_would_load() {
        let files =
            ["m-Q4_K_M.gguf", "m-f16-00001-of-00002.gguf", "mmproj-m-f16.gguf", "mmproj-m-Q8_0.gguf", "README.md"];
        let chosen = |wanted| choose_projector("a/b", &files.map(String::from), wanted).map(|choice| choice.file);
        for wanted in [None, Some("q8_0"), Some("UD-Q4_K_XL"), Some("m-Q4_K_M.gguf")] {
            assert_eq!(chosen(wanted).unwrap(), "mmproj-m-Q8_0.gguf");
        }
        for wanted in ["F16", "BF16", "m-f16-00001-of-00002.gguf", "mmproj-m-f16.gguf"] {
            assert_eq!(chosen(Some(wanted)).unwrap(), "mmproj-m-f16.gguf");
        }
        assert!(chosen(Some("mmproj-f32.gguf")).unwrap_err().to_string().contains("it has m-Q4_K_M.gguf, "));
    }
}
