//! Whether a request passed, and the same for a sequence. Results and reports spell these as letters.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    NotMeasured,
    Passed,
    Failed,
}

/// One grade for each request of a sequence, written as in `HXH`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct Grades(Vec<Grade>);

impl Grade {
    pub fn letter(self) -> char {
        match self {
            Self::NotMeasured => '-',
            Self::Passed => 'H',
            Self::Failed => 'X',
        }
    }

    /// The grade of several requests as one. A failure outranks a gap.
    pub fn of_all(grades: &[Self]) -> Self {
        if grades.contains(&Self::Failed) {
            Self::Failed
        } else if grades.is_empty() || grades.contains(&Self::NotMeasured) {
            Self::NotMeasured
        } else {
            Self::Passed
        }
    }
}

impl Grades {
    pub fn any_failed(&self) -> bool {
        self.contains(&Grade::Failed)
    }

    pub fn any_passed(&self) -> bool {
        self.contains(&Grade::Passed)
    }

    pub fn count(&self, grade: Grade) -> usize {
        self.iter().filter(|&&own| own == grade).count()
    }
}

impl Deref for Grades {
    type Target = [Grade];

    fn deref(&self) -> &[Grade] {
        &self.0
    }
}

impl FromIterator<Grade> for Grades {
    fn from_iter<I: IntoIterator<Item = Grade>>(grades: I) -> Self {
        Self(grades.into_iter().collect())
    }
}

impl fmt::Display for Grades {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.iter().map(|grade| grade.letter()).collect::<String>())
    }
}

impl FromStr for Grades {
    type Err = &'static str;

    fn from_str(letters: &str) -> Result<Self, Self::Err> {
        let all = [Grade::Passed, Grade::Failed, Grade::NotMeasured];
        let grades = letters.chars().map(|letter| all.into_iter().find(|grade| grade.letter() == letter));
        grades.collect::<Option<_>>().ok_or("a pattern has only the letters H, X and -")
    }
}

impl From<Grades> for String {
    fn from(grades: Grades) -> Self {
        grades.to_string()
    }
}

impl TryFrom<String> for Grades {
    type Error = &'static str;

    fn try_from(letters: String) -> Result<Self, Self::Error> {
        letters.parse()
    }
}
