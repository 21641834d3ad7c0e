//! `vdiag pattern`

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use vdiag_checkpoint::write_whole;
use vdiag_image::{Direction, Filter, Pattern, Resolution, RgbImage, Size, encode, repeat, resize};
use vdiag_record::printed::Printed;

use super::page_args::PageArgs;
use crate::exit::{Failure, Status};
use crate::invocation::Invocation;
use crate::output::{note, show};

/// Draw a test image that can be shared, or enlarge or tile one of yours
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag pattern checker --cell 56 --size 1350x1800 -o checks.png")]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
    /// The file to write. Its extension chooses the format
    #[arg(long, short, global = true, value_name = "FILE", visible_alias = "output")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pages: PageArgs,
}

#[derive(Subcommand)]
enum Kind {
    /// Black and white checks, black at the top left
    #[command(visible_alias = "checks", alias = "checkerboard")]
    #[command(after_help = "Example: vdiag pattern checker --cell 56 --size 1350x1800 -o checks.png")]
    Checker(Bands),
    /// Black and white stripes
    #[command(after_help = "Example: vdiag pattern stripes --direction diagonal -o stripes.png")]
    Stripes {
        #[command(flatten)]
        bands: Bands,
        /// vertical, horizontal or diagonal
        #[arg(long, default_value = "vertical")]
        direction: Direction,
    },
    /// Black and white rings around the centre
    #[command(after_help = "Example: vdiag pattern rings --cell 5 -o rings.png")]
    Rings(Bands),
    /// Coloured noise. The same seed always gives the same image
    #[command(after_help = "Example: vdiag pattern noise --seed 7 -o noise.png")]
    Noise {
        /// The side of one grain, in pixels
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        cell: u32,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, value_name = "WxH", default_value_t = Pattern::USUAL_SIZE)]
        size: Size,
    },
    /// A printed page with paragraphs and tables, in no language. The same seed always gives the same image
    #[command(after_help = "Example: vdiag pattern page --size 1240x1754 -o page.png")]
    Page {
        /// The height of a letter, in pixels
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        cell: u32,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, value_name = "WxH", default_value_t = Pattern::USUAL_SIZE)]
        size: Size,
    },
    /// An empty white page
    #[command(after_help = "Example: vdiag pattern blank -o blank.png")]
    Blank {
        #[arg(long, value_name = "WxH", default_value_t = Pattern::USUAL_SIZE)]
        size: Size,
    },
    /// Resize an image with Pillow's bicubic filter
    #[command(after_help = "Example: vdiag pattern enlarge photo.jpg --size 1800x860 -o large.png")]
    Enlarge {
        image: PathBuf,
        /// The new size
        #[arg(long, value_name = "WxH", conflicts_with = "factor")]
        size: Option<Size>,
        /// What to multiply both sides by
        #[arg(long, default_value_t = 2.0, value_parser = factor)]
        factor: f64,
    },
    /// Repeat an image side by side
    #[command(after_help = "Example: vdiag pattern tile photo.jpg --grid 2x2 -o tiled.png")]
    Tile {
        image: PathBuf,
        /// The number of copies across and down [default: 2x2, or as many as fill --size]
        #[arg(long, value_name = "COLUMNSxROWS")]
        grid: Option<Size>,
        /// The size of the result. With --grid the copies are stretched to it
        #[arg(long, value_name = "WxH")]
        size: Option<Size>,
    },
}

#[derive(clap::Args)]
struct Bands {
    /// The width of one check, stripe or ring, in pixels
    #[arg(long, default_value_t = Pattern::USUAL_CELL, value_parser = clap::value_parser!(u32).range(1..))]
    cell: u32,
    /// Slide the pattern left and up by this many pixels
    #[arg(long, value_name = "X,Y", default_value = "0,0", allow_hyphen_values = true, value_parser = Pattern::parse_offset)]
    offset: (i32, i32),
    #[arg(long, value_name = "WxH", default_value_t = Pattern::USUAL_SIZE)]
    size: Size,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let out =
        args.out.as_deref().ok_or_else(|| Failure::bad_input("name the file to write with -o, as in -o checks.png"))?;
    let image = draw(&args.kind, out, args.pages.resolution())?;
    let bytes = encode(&image, out).map_err(|error| Failure::bad_file(out, error))?;
    write_whole(out, |file| file.write_all(&bytes))
        .map_err(|error| Failure::bad_file(out, format!("cannot be written: {error}")))?;
    let written = Printed::Pattern { path: out.display().to_string(), size: image.dimensions().into() };
    show(&written, invocation.json).map(|()| Status::NothingFound)
}

fn draw(kind: &Kind, out: &Path, resolution: Resolution) -> Result<RgbImage, Failure> {
    let stretched = |image: &RgbImage, size: Size| Ok(resize(image, size.within_limit()?, Filter::Bicubic));
    let drawn = match *kind {
        Kind::Checker(Bands { cell, offset, size }) => Pattern::Checker { cell, offset }.draw(size),
        Kind::Rings(Bands { cell, offset, size }) => Pattern::Rings { cell, offset }.draw(size),
        Kind::Noise { cell, seed, size } => Pattern::Noise { cell, seed }.draw(size),
        Kind::Page { cell, seed, size } => Pattern::Page { cell, seed }.draw(size),
        Kind::Blank { size } => Pattern::Blank.draw(size),
        Kind::Stripes { bands: Bands { cell, offset, size }, direction } => {
            Pattern::Stripes { cell, offset, direction }.draw(size)
        }
        Kind::Enlarge { ref image, size, factor } => {
            let image = read_source(image, out, resolution)?;
            stretched(&image, size.unwrap_or(Size::of(&image).map(|side| (side * factor).round())))
        }
        Kind::Tile { ref image, grid, size } => {
            let image = read_source(image, out, resolution)?;
            let copies = grid.unwrap_or(Size::new(2, 2));
            let whole =
                Size::new(image.width().saturating_mul(copies.width), image.height().saturating_mul(copies.height));
            match (grid, size) {
                (Some(_), Some(size)) => repeat(&image, whole).and_then(|tiled| stretched(&tiled, size)),
                _ => repeat(&image, size.unwrap_or(whole)),
            }
        }
    };
    drawn.map_err(Failure::bad_input)
}

fn read_source(path: &Path, out: &Path, resolution: Resolution) -> Result<RgbImage, Failure> {
    if path.canonicalize().is_ok_and(|source| out.canonicalize().is_ok_and(|out| out == source)) {
        return Err(Failure::bad_file(out, "this would overwrite the source image; choose another name"));
    }
    let (_, file, warning) = vdiag_predict::read_image(path, resolution)?;
    warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
    file.decode().map_err(|error| Failure::bad_file(path, error))
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0).ok_or("it must be a positive number")
}
