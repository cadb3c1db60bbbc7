"""Finds where sentences end, which a full stop alone does not say."""

import re
from typing import NamedTuple

from talkwire.text.words import CLOSERS, TITLES, Break, Word, has_speech, mark_break, stem

ENGLISH_OPENERS = frozenset(
    "A After Also An And Are As At But Can Do For He Here How However I If In Is It Let My No Now Our Please See She "
    "So That The Then There These They This Those We What When Where Why Would Yes You Your Take Call Turn Thanks "
    "Thank Should Shall Does Did Bring Use Just Once Anything Which".split()
)
GERMAN_MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember Jänner".split()
_THAI_OR_LAO_SENTENCE = re.compile(r"[\u0e00-\u0eff]{20}\s$")  # they have no mark, and spaces only between phrases
# After a number these end a sentence only if a capital follows.
DOTTED_UNITS = frozenset("in ft oz lb lbs min mins hr hrs sec tsp tbsp mi yd gal qt mo mos wk wks yr yrs".split())
_CURRENCY_SIGNS = tuple("$€£¥₹")
_BEFORE_INCHES = re.compile(r"(?:[\d¼-¾⅐-⅞]|\b(?:sq|cu)\.?)\s*\Z")
_DOTTED_NUMBER = re.compile(r"(?:\d\d?\.[-–]?)?\d{1,3}\.")


class Punctuation(NamedTuple):
    """How one language uses the full stop."""

    titles: frozenset[str] = frozenset()  # abbreviations that never end a sentence
    abbreviations: frozenset[str] = frozenset()  # these end one if an opener follows
    openers: frozenset[str] = ENGLISH_OPENERS  # words that have a capital only at a sentence's start
    dotted_ordinals: bool = False  # whether "3rd" is written "3."


def _punctuation(titles: str, abbreviations: str, openers: str, dotted_ordinals: bool = False) -> Punctuation:
    never, maybe, first = (frozenset(words.split()) for words in (titles, abbreviations, openers))
    return Punctuation(never, maybe, first, dotted_ordinals)


_PUNCTUATION = {
    "english": _punctuation(
        "",
        "ext apt ste rm fl bldg hwy rte ln ct pl pkwy sq cu acct appt qty tel ref exp ch rs mon tue tues thu thur "
        "thurs fri incl excl est ex",
        " ".join(ENGLISH_OPENERS),
    ),
    "german": _punctuation(
        "hr fr d u v s bzgl ggf inkl zzgl exkl evtl vgl sog bspw abs tel max mind geb gem lt",
        "a h o str mio mrd tsd std min sek mär mrz okt dez mo di mi do sa mwst",
        "Aber Als Am An Auf Bei Bitte Da Danach Dann Danke Das Dem Den Der Die Dies Diese Dort Du Ein Eine Er Es Für "
        "Haben Hier Ich Ihr Ihre Im In Ist Kann Können Mit Möchten Sie Soll Und Vielen Was Wenn Wie Wir Wo",
        dotted_ordinals=True,
    ),
    "french": _punctuation(
        "mm me av bd env cf ex tél réf art chap ste",
        "janv févr avr juil déc lun mer jeu ven sam dim min max hab",
        "Alors Au Avec Ce Cela Cette Dans Elle En Est-ce Et Il Ils Je La Le Les Mais Merci Nous On Pour Puis Si Un Une "
        "Veuillez Vos Votre Vous",
    ),
    "spanish": _punctuation(
        "sr sres srta dra ud uds av avda núm pág tel ej aprox dpto lic ing a c ee",
        "ene abr ago dic lun mié jue vie sáb dom m min máx mín uu ext",
        "Con El Ella En Es Esta Este Gracias La Las Le Lo Los No Para Pero Por Puede Se Si Su Sus Te Tu Un Una Y",
    ),
    "italian": _punctuation(
        "sig sigg dott avv ing arch geom pag tel es art n v sig.ra dott.ssa",
        "ecc gen mag giu lug ago set ott dic lun mer gio ven sab dom min",
        "Ci Con Grazie Ha I Il In La Le Lei Lo Ma Non Per Poi Può Questa Questo Se Si Ti Un Una È",
    ),
    "portuguese": _punctuation(
        "sr srta dra av r pág tel ex aprox eng profa n apto",
        "fev abr mai ago set out dez seg qua qui sáb dom min ltda",
        "A As Com Ela Ele Em Esta Este Eu Mas Não O Obrigada Obrigado Os Para Por Se Seu Sua Um Uma Você É",
    ),
    **dict.fromkeys(
        "danish norwegian finnish czech polish hungarian turkish".split(), Punctuation(dotted_ordinals=True)
    ),
}


class Breaks:
    """Finds the break after each word. One in doubt starts weak, and the next word may strengthen it."""

    def __init__(self, language: str | None = None) -> None:
        self._last = Word("", Break.WORD)
        self._last_follows_name = False
        self.use(language)

    def use(self, language: str | None) -> None:
        """Go on in this language."""
        self._rules = _PUNCTUATION.get(language or "", Punctuation())

    def feed(self, word: Word) -> list[Word]:
        text, last = (word.outside_code() if word.code else word.text).strip(), self._last
        if not text.isascii() and _THAI_OR_LAO_SENTENCE.search(word.text):
            word = word._replace(after=max(word.after, Break.SENTENCE))
        if text.isalpha() and last.text.rstrip().isalpha():  # the usual case, in short
            self._last = word
            return [word]
        found = Break.WORD if word.settled else self._mark_break(text)
        if not has_speech(text) and not text.endswith(_CURRENCY_SIGNS):
            # A stray mark or space after a good place to stop is as good a place.
            self._last = last._replace(after=min(max(found, word.after, last.after), Break.SENTENCE))
            return [word._replace(after=max(self._last.after, word.after))]
        has_ended = last.after < Break.SENTENCE and self._ended_sentence(last.outside_code(), text)
        self._last_follows_name = last.after == Break.WORD and last.text.strip().istitle()
        self._last = word = word._replace(after=found) if found > word.after else word
        return [Word("", Break.SENTENCE), word] if has_ended else [word]

    def _mark_break(self, text: str) -> Break:
        if text.endswith(('?"', '!"', "?”", "!”")):
            return Break.CLAUSE  # "Really?" she asked.
        if text.endswith("."):
            rules, name = self._rules, stem(text).lower()
            limit = Break.CLAUSE if text == "No." else Break.WORD
            is_number_sign = name == "no" and self._last.text and self._last.after <= limit  # ranked No. 5
            is_ordinal = rules.dotted_ordinals and _DOTTED_NUMBER.fullmatch(text)
            is_unit = _ends_in_unit(name) and (name != "in" or _BEFORE_INCHES.search(self._last.text))
            if text in ("Sat.", "Sun.", "Wed."):  # in lower case they are whole words
                return Break.WORD
            if is_number_sign or is_ordinal or is_unit or name in rules.titles or name in rules.abbreviations:
                return Break.WORD
        return mark_break(text)

    def _ended_sentence(self, doubtful: str, following: str) -> bool:
        if not doubtful.rstrip().rstrip(CLOSERS).endswith((".", "?", "!", "…")):
            return False
        name = stem(doubtful).lower()
        is_street = name == "dr" and self._last_follows_name
        if (name in TITLES or name in self._rules.titles) and not is_street:
            return False
        if stem(doubtful) == "Ft":  # Ft. Worth
            return False
        if name == "no" or (_ends_in_unit(name) and self._rules.openers == ENGLISH_OPENERS):
            return following[0].isupper()
        return following.startswith(("¿", "¡")) or re.split(r"['’,]", following)[0] in self._rules.openers


def _ends_in_unit(name: str) -> bool:
    """Whether a word less its full stop is like lbs, 6-qt or $9/mo."""
    return re.split(r"/|\d-?", name)[-1] in DOTTED_UNITS


class GermanItems:
    """Tells a list's numbers from the ordinals that begin a line: "9. November", or "2. Stock" with no list running."""

    def __init__(self) -> None:
        self._held: Word | None = None
        self._last_item = 0

    def feed(self, word: Word) -> list[Word]:
        done = []
        if held := self._held:
            self._held, number = None, int(held.text.strip(" ,"))
            if word.text.strip(" .,:") in GERMAN_MONTHS or number not in (1, self._last_item + 1):
                held = held._replace(text=held.text.replace(",", "."), settled=False, say_as="")
            else:
                self._last_item = number
            done.append(held)
        if word.say_as == "item" and word.written.endswith(".") and word.after == Break.WORD:
            self._held = word
            return done
        return [*done, word]
