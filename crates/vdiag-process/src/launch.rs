use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use crate::{Interrupt, Secrets};

/// Where and how commands run.
#[derive(Clone, Default)]
pub struct Launch {
    pub folder: PathBuf,
    /// A variable without a value is taken away, so that a control cannot inherit it from the user's shell.
    pub env: BTreeMap<String, Option<String>>,
    pub secrets: Secrets,
    pub interrupt: Interrupt,
}

impl Launch {
    pub fn with_variables(&self, added: &BTreeMap<String, String>) -> Self {
        let mut launch = self.clone();
        launch.env.extend(added.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        launch
    }

    /// `program` as it will be found from the folder, which `Command` leaves to the platform.
    pub fn locate(&self, program: &str) -> PathBuf {
        if Path::new(program).components().count() > 1 {
            return self.folder.join(program);
        }
        let own_path = self.env.get("PATH").cloned().flatten().map(Into::into);
        let path = own_path.or_else(|| env::var_os("PATH")).unwrap_or_default();
        let folders = env::join_paths(env::split_paths(&path).map(|folder| self.folder.join(folder)));
        which::which_in(program, Some(folders.unwrap_or(path)), &self.folder).unwrap_or_else(|_| program.into())
    }
}
