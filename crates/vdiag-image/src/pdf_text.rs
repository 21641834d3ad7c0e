//! Finds the fonts in which a page's text can be drawn. hayro leaves out, without a word, what its own fonts lack.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use hayro::hayro_interpret::font::{FontData, FontQuery, Glyph, GlyphId, GlyphRun, OutlineGlyph, StandardFont};
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, FontResolverFn, Image, ImageDrawProps, InterpreterCache,
    InterpreterSettings, InterpreterWarning, SoftMask, interpret_page,
};
use hayro::hayro_syntax::object::dict::keys::{
    BASE_FONT, DESCENDANT_FONTS, FONT_DESC, FONT_FILE, FONT_FILE2, FONT_FILE3,
};
use hayro::hayro_syntax::object::{Dict, Name};
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Affine, BezPath, Rect};
use skrifa::{FontRef, MetadataProvider};

use crate::Error;

/// A page has lost its text if so many characters are missing, or one in so many. Less is a bullet or a sign.
const MANY: usize = 20;
const ONE_IN: usize = 10;
/// A font with more empty glyphs in use is damaged.
const MOST_KINDS_OF_SPACE: usize = 4;

static SYSTEM_FONTS: LazyLock<fontdb::Database> = LazyLock::new(|| {
    let mut fonts = fontdb::Database::new();
    fonts.load_system_fonts();
    fonts
});

/// What stands in for a font that the file names and does not hold.
#[derive(Clone)]
struct Substitute {
    /// Of the font that is wanted.
    name: Option<String>,
    data: FontData,
    index: u32,
    /// Such a font has no letters, so another is no better.
    is_symbols: bool,
    /// It is the very font that is wanted, so its glyphs have the numbers that the file uses.
    is_the_same: bool,
}

/// By the hash of hayro's query.
type Substitutes = HashMap<u64, Substitute>;

fn key_of(query: &FontQuery) -> u64 {
    let mut hasher = DefaultHasher::new();
    query.hash(&mut hasher);
    hasher.finish()
}

impl Substitute {
    fn built_in(query: &FontQuery) -> Self {
        let (font, name) = match query {
            FontQuery::Standard(font) => (*font, None),
            FontQuery::Fallback(wanted) => (wanted.pick_standard_font(), wanted.post_script_name.clone()),
        };
        let (data, index) = font.get_font_data();
        let is_symbols = matches!(font, StandardFont::Symbol | StandardFont::ZapfDingBats);
        Self { name, data, index, is_symbols, is_the_same: false }
    }

    /// The system's font of that name, or else the plainest of those that have the most of `characters`.
    fn on_the_system(&self, characters: &BTreeSet<char>) -> Option<Self> {
        let count_in = |data: &[u8], index| {
            let map = FontRef::from_index(data, index).ok()?.charmap();
            Some(characters.iter().filter(|&&character| map.map(character).is_some()).count())
        };
        let ranked = SYSTEM_FONTS.faces().filter_map(|face| {
            let count = SYSTEM_FONTS.with_face_data(face.id, count_in)??;
            let is_the_same = self.name.as_ref() == Some(&face.post_script_name);
            let is_plain = face.style == fontdb::Style::Normal && face.weight == fontdb::Weight::NORMAL;
            let name = (std::cmp::Reverse(face.post_script_name.len()), &face.post_script_name);
            (count > 0 || is_the_same).then_some(((is_the_same, count, is_plain, name), face.id))
        });
        let ((is_the_same, ..), best) = ranked.max()?;
        let (data, index) = SYSTEM_FONTS.with_face_data(best, |data, index| (Arc::new(data.to_vec()), index))?;
        Some(Self { data, index, is_the_same, ..self.clone() })
    }

    fn has(&self, character: char) -> bool {
        match FontRef::from_index((*self.data).as_ref(), self.index) {
            Ok(font) => font.charmap().map(character).is_some(),
            // hayro's own fonts are bare CFF, with Western letters and signs.
            Err(_) => self.is_symbols || matches!(character, ' '..='\u{2DD}' | '\u{2010}'..='\u{2265}' | 'ﬁ' | 'ﬂ'),
        }
    }
}

/// Those that are not embedded. hayro tells only of composite fonts which one it replaces.
fn simple_fonts_named_by(page: &Page) -> Vec<String> {
    let fonts = &page.resources().fonts;
    let is_embedded = |about: Dict| [FONT_FILE, FONT_FILE2, FONT_FILE3].iter().any(|key| about.contains_key(key));
    let is_only_named =
        |font: &Dict| !font.contains_key(DESCENDANT_FONTS) && !font.get::<Dict>(FONT_DESC).is_some_and(is_embedded);
    let named = fonts.keys().filter_map(|key| fonts.get::<Dict>(key)).filter(is_only_named);
    named.filter_map(|font| Some(String::from_utf8_lossy(&font.get::<Name>(BASE_FONT)?).into())).collect()
}

/// The characters of one font on a page.
#[derive(Default)]
struct Usage {
    name: Option<String>,
    characters: BTreeSet<char>,
    lost: usize,
}

/// Draws nothing, and counts the characters that would be missing or wrong.
#[derive(Default)]
struct Audit {
    substitutes: Arc<Mutex<Substitutes>>,
    /// `None` stands for embedded fonts, and for all whose substitute hayro does not tell.
    usage: HashMap<Option<u64>, Usage>,
    /// By an embedded font's hash, the codes whose character is not known and whose glyph is empty.
    empty_codes: HashMap<u128, HashMap<u32, usize>>,
    /// Whether fonts of the system stand in, for which the file may give no widths.
    has_system_fonts: bool,
    simple_fonts: Vec<String>,
    all: usize,
}

impl Audit {
    fn of<'a>(page: &'a Page<'a>, substitutes: Substitutes) -> Result<Self, Error> {
        let has_system_fonts = !substitutes.is_empty();
        let mut audit = Self {
            substitutes: Arc::new(Mutex::new(substitutes)),
            has_system_fonts,
            simple_fonts: simple_fonts_named_by(page),
            ..Self::default()
        };
        let has_a_broken_font = Arc::new(AtomicBool::new(false));
        let flag = has_a_broken_font.clone();
        let warning_sink = Arc::new(move |warning| {
            flag.fetch_or(matches!(warning, InterpreterWarning::UnsupportedFont), Ordering::Relaxed);
        });
        let settings = InterpreterSettings { font_resolver: audit.resolver(), warning_sink, ..Default::default() };
        let everywhere = Rect::new(-1e9, -1e9, 1e9, 1e9);
        let mut context = Context::new(Affine::IDENTITY, everywhere, &InterpreterCache::new(), page.xref(), settings);
        interpret_page(page, &mut context, &mut audit);
        if has_a_broken_font.load(Ordering::Relaxed) {
            return Err(Error::Damaged { format: "PDF", reason: "a font on this page cannot be read".into() });
        }
        Ok(audit)
    }

    fn resolver(&self) -> FontResolverFn {
        let substitutes = self.substitutes.clone();
        Arc::new(move |query| {
            let mut substitutes = substitutes.lock().unwrap_or_else(PoisonError::into_inner);
            let substitute = substitutes.entry(key_of(query)).or_insert_with(|| Substitute::built_in(query));
            Some((substitute.data.clone(), substitute.index))
        })
    }

    fn substitutes(&self) -> Substitutes {
        self.substitutes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn lost(&self) -> usize {
        let of_damaged_fonts = self.empty_codes.values().filter(|codes| codes.len() > MOST_KINDS_OF_SPACE);
        self.usage.values().map(|usage| usage.lost).chain(of_damaged_fonts.flat_map(HashMap::values).copied()).sum()
    }

    fn has_lost_its_text(&self) -> bool {
        self.lost() >= MANY || (self.lost() > 0 && self.lost() * ONE_IN >= self.all)
    }

    fn count(&mut self, glyph: &OutlineGlyph) {
        let character = glyph.as_unicode().and_then(|text| match text {
            BfString::Char(character) => Some(character),
            BfString::String(text) => text.chars().next(),
        });
        let is_blank = |c: char| {
            c.is_whitespace() || c.is_control() || matches!(c, '\u{AD}' | '\u{200B}'..='\u{200F}' | '\u{FEFF}')
        };
        if character.is_some_and(is_blank) {
            return;
        }
        let font = glyph.font_data();
        let substitutes = self.substitutes.lock().unwrap_or_else(PoisonError::into_inner);
        let is_its_own = |own: &FontData| font.as_ref().is_some_and(|font| Arc::ptr_eq(&font.data, own));
        let substitute = substitutes.iter().find(|(_, substitute)| is_its_own(&substitute.data));
        let is_empty = || glyph.outline().is_empty();
        let is_lost = match (substitute, character) {
            // Then hayro draws whatever glyph has the character's number.
            (Some((_, substitute)), Some(character)) => !substitute.has(character) || is_empty(),
            (Some((_, substitute)), None) => !substitute.is_the_same,
            (None, Some(character)) => {
                let is_a_letter = character.is_lowercase() || character.is_uppercase();
                let is_overprinted =
                    self.has_system_fonts && is_a_letter && glyph.advance_width().is_none_or(|width| width == 0.0);
                // Such a font is named in the same national encoding as its text, which hayro reads as Western bytes.
                let is_misread = !character.is_ascii()
                    && (0x80..0x100).contains(&glyph.char_code())
                    && self.simple_fonts.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER));
                is_empty() || is_overprinted || is_misread
            }
            (None, None) => glyph.glyph_id() == GlyphId::NOTDEF && glyph.char_code() > ' '.into() && is_empty(),
        };
        if let Some(font) = font.as_ref().filter(|_| character.is_none() && !is_lost && is_empty()) {
            *self.empty_codes.entry(font.cache_key).or_default().entry(glyph.char_code()).or_default() += 1;
        }
        let usage = self.usage.entry(substitute.map(|(&key, _)| key)).or_default();
        usage.characters.extend(character);
        usage.lost += usize::from(is_lost);
        if is_lost && usage.name.is_none() {
            usage.name = font.and_then(|font| font.postscript_name);
        }
        self.all += 1;
    }

    /// With a font of the system for each that has lost characters.
    fn better_substitutes(&self) -> Substitutes {
        let mut substitutes = self.substitutes();
        for (key, substitute) in substitutes.iter_mut().filter(|(_, substitute)| !substitute.is_symbols) {
            let Some(usage) = self.usage.get(&Some(*key)).or(self.usage.get(&None)).filter(|usage| usage.lost > 0)
            else {
                continue;
            };
            substitute.name = substitute.name.take().or(usage.name.clone());
            if let Some(better) = substitute.on_the_system(&usage.characters) {
                *substitute = better;
            }
        }
        substitutes
    }

    fn error(&self) -> Error {
        let worst = self.usage.values().max_by_key(|usage| (usage.lost, &usage.name));
        let names = BTreeSet::from_iter(self.simple_fonts.iter().map(String::as_str));
        let font = match worst.and_then(|usage| usage.name.clone()) {
            Some(name) => format!("the font {name}"),
            None if names.is_empty() => "a font".into(),
            None => format!("the font {}", Vec::from_iter(names).join(" or ")),
        };
        Error::LacksAFont { font, lost: self.lost(), all: self.all }
    }
}

impl<'a> Device<'a> for Audit {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, _: DrawProps<'a>, mode: &DrawMode) {
        // OCR programs lay invisible text over a scan.
        for glyph in run.glyphs().iter().filter(|_| !matches!(mode, DrawMode::Invisible)) {
            match &**glyph {
                Glyph::Outline(glyph) => self.count(glyph),
                Glyph::Type3(_) => self.all += 1,
            }
        }
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {}
    fn draw_image(&mut self, _: Image<'a, '_>, _: ImageDrawProps<'a>) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn pop_clip(&mut self) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode) {}
    fn pop_transparency_group(&mut self) {}
}

/// hayro's own fonts where they serve, so that such a page has the same pixels on every machine.
pub(crate) fn fonts_for<'a>(page: &'a Page<'a>) -> Result<FontResolverFn, Error> {
    let mut audit = Audit::of(page, Substitutes::new())?;
    if audit.has_lost_its_text() {
        audit = Audit::of(page, audit.better_substitutes())?;
    }
    if audit.has_lost_its_text() { Err(audit.error()) } else { Ok(audit.resolver()) }
}
