//! The options that say how large the pages of a PDF are rendered.

use vdiag_image::Resolution;

#[derive(clap::Args)]
pub struct PageArgs {
    /// The resolution at which the pages of a PDF are rendered [default: 150]
    #[arg(long, global = true, value_parser = Resolution::parse_dpi, help_heading = "PDF")]
    dpi: Option<Resolution>,
    /// Render each page so that its longer side has this many pixels
    #[arg(long, global = true, value_name = "PIXELS", conflicts_with = "dpi", value_parser = clap::value_parser!(u32).range(1..), help_heading = "PDF")]
    longest_side: Option<u32>,
}

impl PageArgs {
    pub fn resolution(&self) -> Resolution {
        self.dpi.or(self.longest_side.map(Resolution::LongestSide)).unwrap_or_default()
    }

    /// The arguments that make the same run again.
    pub fn repeated(&self) -> Vec<String> {
        match (self.dpi, self.longest_side) {
            (Some(Resolution::Dpi(dpi)), _) => vec!["--dpi".into(), dpi.to_string()],
            (_, Some(side)) => vec!["--longest-side".into(), side.to_string()],
            _ => Vec::new(),
        }
    }
}
