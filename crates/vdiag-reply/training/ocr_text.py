"""Synthetic transcriptions: healthy replies that are no prose, such as lists, forms, codes and formulas."""

import base64
import json
import re
import string
from collections.abc import Callable
from pathlib import Path
from random import choice, choices, randbytes, randint, random, sample

from faker import Faker  # type: ignore[import-not-found]
from faker.config import AVAILABLE_LOCALES  # type: ignore[import-not-found]
from human_text import english_words, glosses, keywords, place_names

CAPITALS, DIGITS = string.ascii_uppercase, string.digits
UNITS = "mg g kg ml L mm cm m km V A W Hz MHz GB % °C kcal mmHg pcs x d wk h min rpm psi € $ ¥".split()
LABELS = "Name Date Total Qty No. Ref ID Tel Fax Address Item Price Code S/N P/N Lot Exp Model Size Note Dr. Rx".split()
LATEX = (
    r"\alpha \beta \pi \theta \lambda \infty \partial \nabla x y z n k i f(x) a_{ij} 2 1 0 e \mathbf{v} \hbar".split()
)


def of(alphabet: str, least: int, most: int) -> str:
    return "".join(choices(alphabet, k=randint(least, most)))


def some(make: Callable[[], str], separator: str, least: int = 5, most: int = 30) -> str:
    return separator.join(make() for _ in range(randint(least, most)))


def number() -> str:
    whole = str(randint(0, choice([9, 99, 999, 99_999])))
    return choice(
        [whole, whole, f"{whole}.{of(DIGITS, 1, 3)}", f"-{whole}", f"{randint(0, 23):02}:{randint(0, 59):02}"]
    )


def abbreviation() -> str:
    forms = [of(CAPITALS, 2, 4), of(string.ascii_lowercase, 1, 3) + choice("./"), of(CAPITALS, 1, 3) + of(DIGITS, 1, 4)]
    return choice([*forms, number() + choice(["", " "]) + choice(UNITS), f"{randint(1, 199)}/{randint(1, 99)}"])


def blank() -> str:
    boxes = choice(["[ ]", "[_]", "☐", "□", "( )", "_ ", "|_", ". "]) * randint(3, 12)
    return choice(
        [boxes, "__/__/____", some(lambda: choice(["[ ] ", "[x] ", "☐ ", "☑ "]) + choice(LABELS), "  ", 2, 4)]
    )


def formula(depth: int = 3) -> str:
    if depth == 0:
        return choice(LATEX)
    forms = r"\frac{A}{B};A + B;A - B;A^{B};\sqrt{A} B;\sum_{A}^{n} B;\left( A \right) B;\int A \, dB;A = B;A \cdot B"
    return (
        choice(forms.split(";")).replace("A", "\0").replace("B", formula(depth - 1)).replace("\0", formula(depth - 1))
    )


def code() -> str:
    """Random by design."""
    groups = of(CAPITALS + DIGITS, 1, 1) + some(lambda: of(CAPITALS + DIGITS, 4, 5), choice("- "), 3, 8)
    bases = some(lambda: of(choice(["ACGT"] * 9 + ["acgt"]), 10, 10), choice(["", " "]))
    atoms = "C C C c1ccccc1 O N (=O) (C) [C@H] Cl = (O) F c2ccncc2 [nH]".split()
    moves = " ".join(
        f"{n}. {of('NBRQK', 0, 1)}{of('x', 0, 1)}{of('abcdefgh', 1, 1)}{randint(1, 8)}" for n in range(1, 25)
    )
    chords = some(lambda: of("ABCDEFG", 1, 1) + choice(["", "", "m", "7", "#m", "sus4"]), choice([" ", " | "]))
    passport = (
        f"P<{of(CAPITALS, 6, 12)}<<{of(CAPITALS, 3, 8)}".ljust(44, "<") + "\n" + of(DIGITS * 5 + CAPITALS, 28, 28)
    )
    intervals = some(lambda: f"{choice('([')}{number()}, {number()}{choice(')]')}", ", ")
    choices_made = " ".join(f"{n}{choice('.)')} {choice('ABCD')}" for n in range(1, 40))
    return choice(
        [groups, bases, "".join(choices(atoms, k=25)), moves, chords, passport + "<" * 14, intervals, choices_made]
        + [
            base64.b64encode(randbytes(randint(24, 200))).decode(),
            randbytes(randint(16, 80)).hex(),
            randbytes(60).hex(" "),
        ]
        + [of("ACDEFGHIKLMNPQRSTVWY", 40, 200), some(lambda: of(".-", 1, 4), " "), some(lambda: of("01", 8, 8), " ")]
    )


class Transcriptions:
    def __init__(self, packages: Path) -> None:
        self.keywords, self.english = keywords(packages), english_words(packages)
        self.words = {
            name: [word for words in table.values() for word in words] for name, table in self.keywords.items()
        }
        self.glosses, self.places = glosses(packages), place_names(packages)
        self.fakers = [Faker(locale) for locale in AVAILABLE_LOCALES if locale != "fr_QC"] + [Faker("en_US")] * 40

    def name(self) -> str:
        fake = choice(self.fakers)
        invented = [fake.name, fake.company, fake.city, fake.street_name, fake.last_name]
        name: str = choice(
            [*invented, lambda: choice(self.places), lambda: choice(self.places), self.title, self.title]
        )()
        return name

    def title(self) -> str:
        return (
            choice(["", "", "The ", "St "])
            + some(lambda: choice(choice([self.english, self.words["en"]])), " ", 1, 2).title()
        )

    def phrase(self) -> str:
        """Two or three words that stand together in a definition, as a tag has them."""
        found = re.findall(r"[a-z]{4,}(?: [a-z]{4,}){1,2}", choice(self.glosses))
        return str(choice(found)) if found else choice(self.english)

    def a_caption(self) -> str:
        """Plain English about things and places with unusual names."""
        joints = " in ; at ; on ; with ; near ; from ; and ; & ; of ; by ;, ;, ; beside the ; called ;. The sign reads "
        makers: list[Callable[[], str]] = [*[self.name] * 3, self.phrase, lambda: choice(self.glosses)[:70]]
        parts = [choice(makers) for _ in range(9)]
        text = "".join(part() + choice(joints.split(";")) for part in parts[: randint(1, 8)]) + parts[8]()
        opening = choice(["", " ", "A ", "The image shows ", "Title: ", "**Description:** ", "This is a photo of "])
        return opening + text + choice(["", ".", ".", ".<end_of_utterance>", ".<|im_end|>", " in the background."])

    def marks(self) -> str:
        """Few values in many cells, as in a register or a list of answers."""
        values = choice(
            ["Yes No", "✓ ✗", "X -", "in out late", "P A L", "true false null", "0 1", "N/A OK", "是 否"]
        ).split()
        values += choice([[], [], [""], ["", "", ""]])
        label, joint, columns = (
            choice([self.name, self.vocabulary(), number]),
            choice([" | ", ",", "\t", " ", ": "]),
            randint(1, 8),
        )
        edge = "|" * (joint == " | ")
        return some(lambda: edge + joint.join([label(), *choices(values, k=columns)]) + edge, "\n", 8, 12)

    def nouns_like(self, text: str) -> list[str]:
        """Everyday words in a script of `text`."""
        scripts = {"ja": "ぁ-ヿ", "zh": "一-鿿", "ko": "가-힣", "th": "ก-๛", "ru": "а-я", "ar": "ء-ي", "hi": "ऀ-ॿ"}
        found = (name for name, letters in scripts.items() if re.search(f"[{letters}]{{2}}", text))
        return self.words[next(found, "en" if " the " in text else choice(["de", "es", "fr", "it", "pl"]))]

    def about_everyday_things(self, text: str) -> str:
        """The packages speak of rights and computers, and replies of whatever a picture shows."""
        nouns = self.nouns_like(text)
        return re.sub(
            r"[一-鿿]{2}|[ก-๛]{6}|[^\W\d]{5,}(?= )", lambda old: choice(nouns) if random() < 0.25 else old[0], text
        )

    def with_identifiers(self, text: str) -> str:
        """Technical prose keeps the names from its code, in any script."""

        def identifier(old: re.Match[str]) -> str:
            first, *rest = choices(self.words["en"], k=randint(1, 3))
            name = choice([first, first.title()]) + "".join(
                choice([word.title(), word.title(), "_" + word]) for word in rest
            )
            gap = choice([" ", " ", " ", "", "`"]) if old[0] != " " else " "
            return f"{gap}{name.replace(' ', '')}{gap}" if random() < 0.15 else old[0]

        return re.sub(r"[一-鿿ぁ-ヿ]{2}| ", identifier, text)

    def in_parallel(self, text: str) -> str:
        """One clause again and again, each time with other nouns."""
        clause = choice(re.findall(r"[^.,，。\n]{6,40}[.,，。\n]? ?", text) or [text])
        nouns, cut = self.nouns_like(text), randint(0, len(clause) - 1)
        cut = clause.find(" ", cut) + 1 if " " in clause[:-1] else cut
        gap = " " * (" " in clause[:-1])
        return some(lambda: clause[:cut] + some(lambda: choice(nouns) + gap, "", 1, 2) + clause[cut:], "", 3, 6) + text

    def related_tags(self) -> str:
        topics = [choice([self.name, self.phrase, self.title])() for _ in range(3)]
        return some(lambda: f"{choice(topics)} {choice(self.words['en'])}" if random() < 0.6 else choice(topics), ", ")

    def vocabulary(self) -> Callable[[], str]:
        words = choice([self.english, self.words["en"], self.words[choice(list(self.words))], self.words["zh"]])
        if random() < 0.25:
            return choice([self.name, self.phrase, self.phrase, lambda: self.phrase().title()])
        cases: list[Callable[[str], str]] = [str, str, str, str.title, str.upper]
        case = choice(cases)
        return lambda: case(choice(words))

    def a_list(self) -> str:
        word, mark = self.vocabulary(), choice(["", "", "", "- ", "* ", "• ", "N. ", "N) ", "☐ ", '"'])
        separator = choice([", ", ", ", ",", "; ", "\n", "\n", " | ", " / ", "、", " #"]) if mark in ('"', "") else "\n"
        marks = "i ii iii iv v vi vii viii ix x xi xii".split() if random() < 0.2 else range(1, randint(6, 40))
        items = [mark.replace("N", str(n)) + word() + '"' * (mark == '"') for n in marks]
        return choice(["", "Keywords: ", "**Tags:** ", "The list reads:\n"]) + separator.join(items)

    def a_sign(self) -> str:
        """Each line says one thing in several languages."""
        usual = "en zh ja ko th ru ar hi el he de fr es".split()
        languages, separator = (
            sample(choice([usual, list(self.keywords)]), randint(2, 6)),
            choice([" ", " / ", "\n", ", "]),
        )
        emojis = sample(list(self.keywords["en"]), 8)
        lines = ([self.keywords[name].get(emoji, [""])[0].capitalize() for name in languages] for emoji in emojis)
        return "\n".join(separator.join(line) for line in lines)

    def a_menu(self) -> str:
        """A name, often again in Latin letters, and a price."""
        word, fake, leader = self.vocabulary(), choice(self.fakers), choice([" ", "  ", " ..... ", " · · · ", " - "])
        latin, currency = choice([fake.first_name, fake.last_name, self.name, str]), choice(["$", "€", "¥", ""])
        return some(lambda: f"{word()} {latin()}{leader}{currency}{number()}", choice(["\n", "\n", ", "]), 6, 12)

    def a_field(self) -> Callable[[], str]:
        fake = choice(self.fakers)
        names = "name address company city email url date job iban license_plate uuid4 ipv4 file_path user_name".split()
        real = [getattr(fake, name) for name in sample(names, 6)]
        field: Callable[[], str] = choice(
            [*real, blank, number, number, number, abbreviation, self.vocabulary(), self.vocabulary()]
        )
        return field

    def a_form(self) -> str:
        label = choice([lambda: choice(LABELS), self.vocabulary()])
        joint = choice([": ", ": ", " ", "\t", " ....... ", ": ____ ", "："])
        return some(lambda: f"{label()}{joint}{self.a_field()()}", choice(["\n", "\n", " ", "; "]), 4, 10)

    def a_table(self) -> str:
        fields = [self.a_field() for _ in range(randint(1, 5))]
        rows = [[field().replace("\n", " ") for field in fields] for _ in range(8)]
        start, joint, end = choice(
            [("| ", " | ", " |\n"), ("", ",", "\n"), ("", "\t", "\n"), ("", " ", "\n"), ("", " & ", " \\\\\n")]
            + [("<tr><td>", "</td><td>", "</td></tr>"), ("<fcel>", "<fcel>", "<ecel><nl>"), ("│ ", " │ ", " │\n")]
        )
        return "".join(start + joint.join(row) + end for row in rows)

    def boxes(self) -> str:
        word = self.vocabulary()
        forms: list[Callable[[list[int]], str]] = [
            lambda box: json.dumps({"bbox_2d": box, "label": word()}, ensure_ascii=False) + ",\n",
            lambda box: word() + "".join(f"<|LOC_{n}|>" for n in box) + "\n",
            lambda box: "".join(f"<loc{n:04}>" for n in box) + f" {word()} ; ",
            lambda box: "<text>" + "".join(f"<loc_{n}>" for n in box) + f"{word()}</text>\n",
            lambda box: f"<|ref|>{word()}<|/ref|><|det|>[{box}]<|/det|>\n",
            lambda box: f"<|object_ref_start|>{word()}<|object_ref_end|><|box_start|>{tuple(box[:2])}<|box_end|>",
        ]
        form = choice(forms)
        return some(lambda: form([randint(0, 999) for _ in range(4)]), "", 1, 8)

    def jargon(self) -> str:
        word = self.vocabulary()
        return some(
            lambda: some(lambda: choice([word, abbreviation, abbreviation])(), " ", 2, 5),
            choice([", ", "; ", ". ", "\n"]),
            3,
            9,
        )

    def emoji(self) -> str:
        table = self.keywords[choice(["en", "en", "zh", "ja", "es"])]
        return "".join(f"{emoji} {table[emoji][0]}{choice(['! ', ', ', chr(10)])}" for emoji in sample(list(table), 15))

    def any(self) -> tuple[str, str]:
        """The kind of a new transcription, and its text."""
        kinds = [self.a_list, self.a_list, self.a_sign, self.a_form, self.a_table, self.boxes, self.jargon, self.emoji]
        make = choice(
            [
                *kinds,
                self.a_caption,
                self.a_caption,
                self.a_caption,
                self.marks,
                self.a_menu,
                self.related_tags,
                code,
                formulas,
                numbers,
            ]
        )
        return make.__name__, make()


def formulas() -> str:
    return some(lambda: choice(["$${}$$", "${}$", r"\[ {} \]"]).format(formula(randint(1, 3))), "\n", 1, 4)


def numbers() -> str:
    return some(number, choice([" ", ", ", "\n", "\t"]), 10, 60)
