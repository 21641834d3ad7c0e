//! A table that any format can draw.

use vdiag_record::{Answer, CEILING, Grade, Grades, Number, Status, Verdict};

use crate::format::{amount, printable, share};

pub(crate) struct Table {
    pub(crate) header: Vec<Cell>,
    pub(crate) rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Default)]
pub(crate) struct Cell {
    pub(crate) text: String,
    /// The size of the value, if it is a peak. A terminal shows the rows with the largest.
    pub(crate) peak: Option<f32>,
    pub(crate) numeric: bool,
    /// Whether each letter of the text has a tone of its own.
    pub(crate) is_pattern: bool,
    /// Whether it is a pattern in which not every request passed.
    pub(crate) is_loud: bool,
    pub(crate) tone: Tone,
}

/// How alarming something is. Its words or figures always say so too.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
}

impl Table {
    /// A phone shows the rows of such a table one cell below another.
    pub(super) fn is_too_wide_for_a_phone(&self) -> bool {
        const ROOM_FOR_TEXT: usize = 32;
        let text_in = |row: &[Cell]| row.iter().filter(|cell| !cell.numeric).map(|cell| cell.text.len()).sum::<usize>();
        self.rows.iter().any(|row| row.iter().skip(1).any(Cell::is_prose) || text_in(row) > ROOM_FOR_TEXT)
    }
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }

    pub(crate) fn of_verdict(verdict: Option<Verdict>) -> Self {
        match verdict {
            None => Self::Plain,
            Some(Verdict::Safe) => Self::Good,
            Some(Verdict::Marginal) => Self::Warning,
            Some(Verdict::Overflows) => Self::Bad,
        }
    }

    pub(crate) fn of_answer(answer: Answer) -> Self {
        match answer {
            Answer::Good => Self::Good,
            Answer::Bad => Self::Bad,
            Answer::Untestable => Self::Warning,
        }
    }

    pub(crate) fn of_letter(letter: char) -> Self {
        match letter {
            'H' => Self::Good,
            'X' => Self::Bad,
            _ => Self::Warning,
        }
    }

    pub(crate) fn of_status(status: Status) -> Self {
        match status {
            Status::NotMeasured | Status::Wide | Status::Fits => Self::Plain,
            Status::NotModelled | Status::NearCeiling | Status::DependsOnOrder => Self::Warning,
            Status::Overflows => Self::Bad,
        }
    }
}

impl Cell {
    pub(crate) fn text(text: impl AsRef<str>) -> Self {
        Self { text: printable(text.as_ref()), ..Self::default() }
    }

    pub(crate) fn number(text: impl AsRef<str>) -> Self {
        Self { numeric: true, ..Self::text(text) }
    }

    pub(crate) fn pattern(grades: Option<&Grades>) -> Self {
        let is_loud = grades.is_some_and(|grades| grades.iter().any(|&grade| grade != Grade::Passed));
        Self { is_pattern: true, is_loud, ..Self::text(grades.map(Grades::to_string).unwrap_or_default()) }
    }

    pub(crate) fn missing() -> Self {
        Self::number("-")
    }

    /// A size, toned by how close it is to the ceiling.
    pub(crate) fn peak(value: Number, margin: f32) -> Self {
        let tone = match value.0 / CEILING {
            share if share < margin => Tone::Plain,
            ..=1.0 => Tone::Warning,
            _ => Tone::Bad,
        };
        Self { peak: Some(value.0), ..Self::number(amount(value)).toned(tone) }
    }

    /// The fraction of the ceiling that this peak is, for the column beside it.
    pub(crate) fn share(&self) -> Self {
        match self.peak.filter(|peak| peak.is_finite()) {
            Some(peak) => Self::number(share(Number(peak))).toned(self.tone),
            None => Self::missing(),
        }
    }

    /// Whether it is long enough to be worth wrapping.
    pub(super) fn is_prose(&self) -> bool {
        self.text.len() > 20 && self.text.contains(' ')
    }

    pub(crate) fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}
