//! Recognises logs, source code and arrays, which rightly repeat and follow no grammar of prose.

use std::collections::HashSet;
use std::hash::Hash;

/// The start of `line` up to the end of its timestamp, if it has one there.
fn timestamp(line: &[char]) -> Option<&[char]> {
    const HEAD: usize = 80;
    let head = &line[..line.len().min(HEAD)];
    let fits = |window: &[char], form: &str| {
        window.iter().zip(form.chars()).all(|(&c, wanted)| if wanted == '0' { c.is_ascii_digit() } else { c == wanted })
    };
    let end_of = |form: &&str| Some(head.windows(form.len()).position(|at| fits(at, form))? + form.len());
    let end = ["0:00:00", "00-00 00:00", "000000 000000 ", "0.000000]"].iter().find_map(end_of)?;
    let fraction = line[end..].iter().take_while(|c| c.is_ascii_digit() || ".,:".contains(**c)).count();
    Some(&line[..end + fraction])
}

/// Whether `unit`, which repeats, is lines of a log that all have one timestamp.
pub(super) fn is_one_moment_of_a_log(unit: &[char]) -> bool {
    let Some(line_end) = unit.iter().position(|&c| c == '\n') else { return false };
    let turned = [&unit[line_end + 1..], &unit[..=line_end]].concat();
    let stamps: HashSet<Option<&[char]>> = whole_lines(&turned).into_iter().map(timestamp).collect();
    stamps.len() == 1 && !stamps.contains(&None)
}

/// Whether `text` is lines of a log: they tell of several events or of one at odd times, and their time does not go round.
pub(super) fn is_a_log(text: &[char]) -> bool {
    const LAST_ENTRIES: usize = 6;
    let lines = whole_lines(text);
    let is_an_entry = |line: &&[char]| timestamp(line).is_some() && letters(line).len() >= 12;
    let entries: Vec<&[char]> = lines.iter().copied().filter(is_an_entry).collect();
    let mut moments: Vec<&[char]> = entries.iter().copied().filter_map(timestamp).collect();
    moments.dedup();
    // Several threads may write a few lines out of order.
    let returns = moments.len() - count_different(&moments);
    let events = count_different(entries.iter().take(LAST_ENTRIES).map(|entry| letters(entry)));
    2 * entries.len() >= lines.len()
        && 10 * returns <= moments.len()
        && (events >= 2 || moves_unevenly(&entries))
        && 4 * count_different(&entries) > entries.len()
}

/// Whether the numbers in the last entries take many different steps. Those of a loop take one, with or without a carry.
fn moves_unevenly(entries: &[&[char]]) -> bool {
    let last_digits = |entry: &&[char]| -> Vec<u32> {
        entry.split(|c| !c.is_ascii_digit()).filter_map(|number| number.last()?.to_digit(10)).collect()
    };
    let step = |pair: &[Vec<u32>]| -> Vec<u32> {
        pair[0].iter().zip(&pair[1]).map(|(later, earlier)| (10 + later - earlier) % 10).collect()
    };
    let numbers: Vec<Vec<u32>> = entries.iter().take(8).map(last_digits).collect();
    count_different(numbers.windows(2).map(step)) >= 4
}

/// Whether `text` is code or paths that move on. A loop there would come back to whole lines, and bring no new names.
pub(super) fn is_code_that_moves_on(text: &[char]) -> bool {
    is_technical(text) && (has_different_rows(text) || has_different_paths(text) || has_new_names(text))
}

fn is_technical(text: &[char]) -> bool {
    let is_a_joint = |three: &[char]| match *three {
        [before, '_' | '/' | '.' | '(' | '[' | '=', after] => {
            before.is_ascii_alphanumeric() && after.is_ascii_alphabetic()
        }
        [':', ':', after] | ['-', '-', after] => after.is_ascii_alphabetic(),
        [before, ';', '\n'] => !before.is_whitespace(),
        [before, ' ', '='] => before.is_ascii_alphanumeric(),
        ['"' | '\'' | ')', ',', '\n'] => true,
        _ => false,
    };
    let joints = text.windows(3).filter(|three| is_a_joint(three)).count();
    joints >= 3 && 80 * joints >= text.iter().filter(|c| !c.is_whitespace()).count()
}

/// Whether its lines begin alike, as a churn of tokens does not, and go on differently.
fn has_different_rows(text: &[char]) -> bool {
    let rows: Vec<String> = whole_lines(text).into_iter().map(letters).filter(|row| row.len() >= 4).collect();
    let beginnings = count_different(rows.iter().map(|row| row.chars().take(4).collect::<String>()));
    3 * beginnings <= 2 * rows.len() + 1 && are_different(&rows)
}

fn has_different_paths(text: &[char]) -> bool {
    let is_a_path = |field: &&[char]| field.split(|&c| c == '/').filter(|part| part.len() >= 2).count() >= 3;
    let paths: Vec<String> = text.rsplit(|c| c.is_whitespace()).skip(1).filter(is_a_path).map(letters).collect();
    let has_most_of_it = 2 * paths.iter().map(String::len).sum::<usize>() >= letters(text).len();
    has_most_of_it && are_different(&paths)
}

/// `items` come last first. Those that only grow are a loop all the same.
fn are_different(items: &[String]) -> bool {
    let only_grow = items.is_sorted_by(|later, earlier| later.len() > earlier.len());
    let recent = &items[..items.len().min(6)];
    items.len() >= 4
        && !only_grow
        && 2 * count_different(items) > items.len()
        && 3 * count_different(recent) >= 2 * recent.len()
}

fn has_new_names(text: &[char]) -> bool {
    let mut seen = HashSet::new();
    let mut new_in_the_second_half = 0;
    let mut start = 0;
    // The limit may have cut the last name.
    let settled = &text[..text.iter().rposition(|c| !c.is_alphabetic()).unwrap_or(0)];
    for name in settled.split(|c| !c.is_alphabetic()) {
        // A name that only grows, or joins known ones, has next to no new runs of letters.
        let new_runs = name.windows(3.min(name.len().max(2))).filter(|run| seen.insert(*run)).count();
        if 2 * start >= text.len() && new_runs > 0 && (name.len() <= 4 || new_runs > 2) {
            new_in_the_second_half += 1;
        }
        start += name.len() + 1;
    }
    new_in_the_second_half >= 2
}

/// Whether `text` is an array of numbers in source code, wrapped into lines that end with a comma.
pub(super) fn is_a_wrapped_array(text: &[char]) -> bool {
    let lines = whole_lines(text);
    let is_a_row = |line: &&&[char]| {
        line.len() <= 160
            && line.ends_with(&[','])
            && line.iter().filter(|&&c| c == ',').count() >= 8
            && is_a_list_of_numbers(line)
    };
    2 * lines.iter().filter(is_a_row).count() >= lines.len().max(2)
}

/// Whether `unit` is decimal or hexadecimal numbers and commas. It may begin and end inside one number.
pub(super) fn is_a_list_of_numbers(unit: &[char]) -> bool {
    let Some(comma) = unit.iter().position(|&c| c == ',') else { return false };
    let turned: String = unit[comma..].iter().chain(&unit[..comma]).collect();
    turned.split(',').map(str::trim).all(|number| match number.strip_prefix("0x") {
        Some(digits) => digits.chars().all(|c| c.is_ascii_hexdigit()),
        None => number.chars().all(|c| c.is_ascii_digit() || c == '-' || c == '.'),
    })
}

/// Whether `passage` keeps to a syntax: its brackets nest, or its lines are statements. Salad does neither for long.
pub(super) fn has_syntax(passage: &[char]) -> bool {
    let mut open = Vec::new();
    let mut pairs = 0;
    let mut unopened = 0;
    let mut tags = 0;
    for (at, &c) in passage.iter().enumerate() {
        match c {
            '(' => open.push(')'),
            '[' => open.push(']'),
            '{' => open.push('}'),
            // The passage may begin inside brackets.
            ')' | ']' | '}' => match open.pop() {
                Some(wanted) if wanted != c => return false,
                Some(_) => pairs += 1,
                None => unopened += 1,
            },
            '<' => tags += usize::from(starts_a_tag(&passage[at + 1..])),
            // A chat template that leaks into a reply has brackets that nest, too.
            '%' if passage[..at].ends_with(&['{']) => return false,
            char::REPLACEMENT_CHARACTER => return false,
            _ => {}
        }
    }
    if passage.iter().filter(|c| matches!(c, '<' | '>')).count() <= 3 * tags {
        pairs += tags;
    }
    let is_a_statement = |line: &&[char]| {
        let is_indented = line.starts_with(&[' '; 4]) || line.starts_with(&['\t']);
        let ends_as_code = matches!(line, [.., ';' | '{' | '}']) || is_indented && line.ends_with(&[',']);
        ends_as_code || timestamp(line).is_some()
    };
    pairs + passage.split(|&c| c == '\n').filter(is_a_statement).count() >= 2 + (open.len() + unopened) / 2
}

/// Whether a tag of HTML or XML goes on from here, after its `<`.
fn starts_a_tag(rest: &[char]) -> bool {
    let rest = rest.strip_prefix(&['/']).unwrap_or(rest);
    let end = rest.iter().find(|c| matches!(c, '<' | '>' | '\n'));
    rest.first().is_some_and(char::is_ascii_alphabetic) && end == Some(&'>')
}

fn letters(text: &[char]) -> String {
    text.iter().filter(|c| c.is_alphabetic()).collect()
}

fn count_different<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> usize {
    items.into_iter().collect::<HashSet<T>>().len()
}

/// The lines that are not blank, last first, without the one that the limit may have cut.
fn whole_lines(text: &[char]) -> Vec<&[char]> {
    text.rsplit(|&c| c == '\n').skip(1).filter(|line| !line.iter().all(|c| c.is_whitespace())).collect()
}
